"""This module defines `Call`, which runs a subgraph as one operation."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nncli.ir.graph import Graph, Primitive
from nncli.ir.interpreter import interpret
from nncli.ir.types import Array, Type


class Call(Primitive, name="call"):
    """A `Call` runs `body` on its operands.

    Engines make one for each kernel. That happens after differentiation, so there is no gradient
    rule.
    """

    body: Graph

    def infer_all(self, *types: Type) -> Sequence[Type]:
        return [value.type for value in self.body.outputs]

    def compute_all(self, outs: Sequence[Array], inputs: Sequence[Array], rows: int) -> None:
        for out, result in zip(outs, interpret(self.body, inputs, rows), strict=True):
            np.copyto(out, result)
