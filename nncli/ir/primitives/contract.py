"""This module defines `Contract`, the primitive for all matrix products, `matmul` and `linear`."""

from __future__ import annotations

import string

import numpy as np

from nncli.ir.graph import Primitive, Value
from nncli.ir.primitives.elementwise import real, unify
from nncli.ir.primitives.views import broadcast
from nncli.ir.types import Array, ShapeError, Type, broadcast_shapes, show

ROW = "Z"
"""The label of the row axis."""


class Contract(Primitive, name="contract"):
    """A `Contract` is an `einsum` of two operands, `left,right->result`, for each row.

    Each axis label occurs in at least two of the three strings. The gradients are contractions with
    the strings swapped, so they need no transposes.
    """

    left: str
    right: str
    result: str
    rows: bool = False
    """Whether the rows are summed over too, as in a weight's gradient."""

    def infer(self, a: Type, b: Type) -> Type:
        sizes = dict(zip(self.left + self.right, a.shape + b.shape, strict=True))
        shape = tuple(sizes[label] for label in self.result)
        return Type(shape, a.dtype, not self.rows and (a.batched or b.batched))

    def compute(self, out: Array, a: Array, b: Array) -> None:
        kept = "" if self.rows else ROW
        formula = f"{ROW}{self.left},{ROW}{self.right}->{kept}{self.result}"
        out[...] = np.einsum(formula, a, b, optimize=True)

    def stacked(self, left: bool, right: bool, result: bool = True) -> Contract:
        """Return the contraction with a new first axis in the chosen operands and result."""
        new = next(x for x in string.ascii_uppercase if x not in self.left + self.right)
        pairs = (self.left, left), (self.right, right), (self.result, result)
        a, b, y = (new + labels if has_axis else labels for labels, has_axis in pairs)
        return Contract(a, b, y, self.rows)

    def gradient(self, dy: Value, y: Value, a: Value, b: Value) -> tuple[Value, Value]:
        # The right operand is usually a weight. Its gradient comes first, while dy is in cache.
        db = Contract(self.result, self.left, self.right, sums_rows(dy, b))(dy, a)
        return Contract(self.result, self.right, self.left, sums_rows(dy, a))(dy, b), db


def sums_rows(dy: Value, operand: Value) -> bool:
    """Return whether the gradient of an operand sums over the rows, which all share it."""
    return bool(dy.type.batched) and not operand.type.batched


def matmul(a: Value, b: Value) -> Value:
    """Return the matrix product, with NumPy's rules for vectors and stacks of matrices."""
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
    m = "a" if len(a.shape) > 1 else ""
    n = "c" if len(b.shape) > 1 else ""
    return Contract(f"{a_labels}{m}b", f"{b_labels}b{n}", labels + m + n)(a, b)


def linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    """Return `x @ transpose(weight) + bias`, along the last axis of `x`."""
    others = string.ascii_lowercase[2 : 1 + len(x.shape)]
    y = Contract(others + "a", "ba", others + "b")(real(x), weight)
    return y if bias is None else y + bias
