"""A subgraph as one operation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nncli.ir.autodiff import pull_back
from nncli.ir.graph import Graph, Input, Node, Primitive, Value
from nncli.ir.interpreter import interpret
from nncli.ir.types import Array, Type


@dataclass(frozen=True)
class Call(Primitive):
    """Runs `body` on its operands. An engine may have one kernel for the whole of it."""

    body: Graph

    def infer_all(self, *types: Type) -> Sequence[Type]:
        return [value.type for value in self.body.outputs]

    def compute_all(self, outs: Sequence[Array], inputs: Sequence[Array]) -> None:
        lengths = {len(array) for array in (*inputs, *outs)} - {1}
        for out, result in zip(
            outs, interpret(self.body, inputs, min(lengths, default=1)), strict=True
        ):
            np.copyto(out, result)

    def backward(
        self, node: Node, cotangents: Sequence[Value | None], wanted: Sequence[bool]
    ) -> Sequence[Value | None]:
        """Another call, which computes the body again rather than have its values kept."""
        given = [(y, dy) for y, dy in zip(self.body.outputs, cotangents, strict=True) if dy]
        seeds = [(y, Input("cotangent", dy.type)()) for y, dy in given]
        sources = [x for x, needed in zip(self.body.inputs, wanted, strict=True) if needed]
        inputs = (*self.body.inputs, *(seed for _, seed in seeds))
        found = pull_back(seeds, sources)
        adjoint = Call(Graph(inputs, tuple(found.values())))
        results = Node(adjoint, (*node.inputs, *(dy for _, dy in given))).outputs
        return list(map(dict(zip(found, results, strict=True)).get, self.body.inputs))
