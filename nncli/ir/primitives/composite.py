"""This module defines `Composite`, the base of primitives that other primitives could express."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nncli.ir.graph import Graph, Input, Node, Primitive, Value, copy_node
from nncli.ir.interpreter import interpret
from nncli.ir.types import Array, Type


class Composite(Primitive, name="composite"):
    """A `Composite` stands for its `definition`, so that an engine can give it a faster kernel.

    Whatever has no rule of its own for it uses the definition, as fingerprints do.
    """

    def definition(self, *operands: Value) -> Sequence[Value]:
        """Return the results in terms of other primitives."""
        raise NotImplementedError

    def defined(self, *types: Type) -> Graph:
        """Return the definition as a graph of its own, for operands of these types."""
        arguments = tuple(Input("argument", type)() for type in types)
        return Graph(arguments, tuple(self.definition(*arguments)))

    def compute_all(self, outs: Sequence[Array], inputs: Sequence[Array], rows: int) -> None:
        graph = self.defined(*(Type(x.shape[1:], x.dtype.name, len(x) > 1) for x in inputs))
        for out, result in zip(outs, interpret(graph, inputs, rows), strict=True):
            np.copyto(out, result)


def expand_composite(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    """Replace a `Composite` by its definition. This is a rule for `rewrite`."""
    op = node.op
    return op.definition(*inputs) if isinstance(op, Composite) else copy_node(node, inputs)
