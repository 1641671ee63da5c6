"""Every kind of matrix product."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nncli.ir.graph import Primitive, Value
from nncli.ir.types import Array, Type

ROW = "Z"


@dataclass(frozen=True)
class Contract(Primitive, name="contract"):
    """A two-operand `einsum` on rows. Each axis label stands in at least two of the three places.

    Its gradients are the same operation with the places swapped, so no transposes arise.
    """

    left: str
    right: str
    result: str
    rows: bool = False
    """Whether the rows are summed over too, as in a weight's gradient."""

    def infer(self, a: Type, b: Type) -> Type:
        sizes = dict(zip(self.left + self.right, a.shape + b.shape, strict=True))
        shape = tuple(sizes[label] for label in self.result)
        return Type(shape, a.dtype, (a.batched or b.batched) and not self.rows)

    def compute(self, out: Array, a: Array, b: Array) -> None:
        kept = "" if self.rows else ROW
        formula = f"{ROW}{self.left},{ROW}{self.right}->{kept}{self.result}"
        out[...] = np.einsum(formula, a, b, optimize=True)

    def gradient(self, dy: Value, y: Value, a: Value, b: Value) -> tuple[Value, Value]:
        def sums_rows(operand: Value) -> bool:
            return dy.type.batched and not operand.type.batched

        # The right operand is usually a weight. Its gradient comes first, while dy is in cache.
        db = Contract(self.result, self.left, self.right, sums_rows(b))(dy, a)
        return Contract(self.result, self.right, self.left, sums_rows(a))(dy, b), db
