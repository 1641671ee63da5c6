"""This module defines sorting along an axis. Ties keep their order, and NaN is the greatest."""

from __future__ import annotations

import math

import numpy as np

from nncli.ir.graph import Primitive, Value
from nncli.ir.primitives.elementwise import unify
from nncli.ir.primitives.indexing import Gather
from nncli.ir.primitives.views import arange, reshape, slice_axis
from nncli.ir.types import Array, ShapeError, Type, negative_axis, show


class ArgSort(Primitive, name="argsort"):
    axis: int
    descending: bool

    def infer(self, x: Type) -> Type:
        return Type(x.shape, "int64", x.batched, x.shape[self.axis])

    def compute(self, out: Array, x: Array) -> None:
        if not self.descending:
            out[...] = x.argsort(self.axis, "stable")
            return
        order = np.flip(x, self.axis).argsort(self.axis, "stable")
        out[...] = x.shape[self.axis] - 1 - np.flip(order, self.axis)


def argsort(x: Value, axis: int = -1, descending: bool = False) -> Value:
    return ArgSort(negative_axis(axis, x.shape), bool(descending))(*unify(x, least="int64"))


def sort(x: Value, axis: int = -1, descending: bool = False) -> Value:
    return _take_along(x, argsort(x, axis, descending), axis)


def top_k(x: Value, k: int, axis: int = -1) -> Value:
    """Return the `k` greatest elements along an axis, the greatest first."""
    order = argsort(x, axis, descending=True)
    if k < 1 or k > x.shape[axis]:
        advice = f"give a number from 1 to {x.shape[axis]!r}"
        raise ShapeError(f"`k` is {k}, which does not fit {show(x.shape)}", help=advice)
    return _take_along(x, slice_axis(order, axis, slice(k)), axis)


def _take_along(x: Value, index: Value, axis: int) -> Value:
    """Pick elements as `np.take_along_axis` does, by one gather from the flattened `x`."""
    axis %= len(x.shape)
    starts = slice_axis(reshape(arange(x.type.size), x.shape), axis, slice(1))
    return Gather()(reshape(x, [-1]), starts + index * math.prod(x.shape[axis + 1 :]))
