"""Every kind of matrix product."""

from __future__ import annotations

import string
from dataclasses import dataclass

import numpy as np

from nncli.ir.graph import Primitive, Value
from nncli.ir.primitives.elementwise import real, unify
from nncli.ir.primitives.views import broadcast
from nncli.ir.types import (
    Array,
    ShapeError,
    Type,
    broadcast_shapes,
    show,
)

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


def matmul(a: Value, b: Value) -> Value:
    if not a.shape or not b.shape:
        raise ShapeError("a scalar has no axis to multiply along", help="use `*`")
    if a.shape[-1] != (inner := b.shape[-2:][0]):
        raise ShapeError(
            f"{show(a.shape)} has {a.shape[-1]!r} columns and {show(b.shape)} has {inner!r} rows",
            help="they must be equal; `transpose` swaps a matrix's axes",
        )
    stacks = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    labels = string.ascii_lowercase[3 : 3 + len(stacks)]

    def stacked(x: Value) -> tuple[Value, str]:
        if len(x.shape) <= 2:  # a plain matrix serves every stack as it is
            return x, ""
        return broadcast(x, stacks + x.shape[-2:]), labels

    (a, a_labels), (b, b_labels) = map(stacked, unify(a, b, least="float"))
    m, n = "a" * (len(a.shape) > 1), "c" * (len(b.shape) > 1)
    return Contract(f"{a_labels}{m}b", f"{b_labels}b{n}", labels + m + n)(a, b)


def linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    """`x @ transpose(weight) + bias`, on the last axis."""
    others = string.ascii_lowercase[2 : 1 + len(x.shape)]
    y = Contract(others + "a", "ba", others + "b")(real(x), weight)
    return y if bias is None else y + bias
