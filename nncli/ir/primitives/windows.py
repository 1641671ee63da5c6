"""Sliding windows along an axis, for pooling."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nncli.ir.graph import Primitive, Value
from nncli.ir.primitives.views import Slice, View, reshape, slice_axis
from nncli.ir.types import (
    Array,
    Type,
    negative_axis,
)


@dataclass(frozen=True)
class Windows(View, name="windows"):
    """One axis becomes two: `count` windows that start `stride` apart, and `size` entries each."""

    axis: int
    count: int
    size: int
    stride: int

    def infer(self, x: Type) -> Type:
        place = len(x.shape) + self.axis
        return x.reshaped((*x.shape[:place], self.count, self.size, *x.shape[place + 1 :]))

    def view(self, x: Array) -> Array:
        every = np.lib.stride_tricks.sliding_window_view(x, self.size, self.axis)
        every = np.moveaxis(every, -1, self.axis)
        return Slice(self.axis - 1, 0, self.count, self.stride).view(every)

    def gradient(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (OverlapAdd(self, x.shape[self.axis])(dy),)


def windows(x: Value, axis: int, size: int, stride: int) -> Value:
    """One axis as two: the windows that fit, and their entries."""
    axis = negative_axis(axis, x.shape)
    count = (x.shape[axis] - size) // stride + 1
    op = Windows(axis, count, size, stride)
    if size != stride:
        return op(x)
    # Windows that tile the axis are a reshape, whose gradient costs nothing.
    return reshape(slice_axis(x, axis, slice(count * size)), op.infer(x.type).shape)


@dataclass(frozen=True)
class OverlapAdd(Primitive, name="overlapadd"):
    """Windows back on an axis of `size`, added where they overlap."""

    windows: Windows
    size: int

    def infer(self, x: Type) -> Type:
        place = len(x.shape) + self.windows.axis - 1
        return x.reshaped((*x.shape[:place], self.size, *x.shape[place + 2 :]))

    def compute(self, out: Array, x: Array) -> None:
        windows = self.windows
        out.fill(0)
        for offset, entries in enumerate(np.moveaxis(x, windows.axis, 0)):
            place = Slice(windows.axis, offset, windows.count, windows.stride).view(out)
            np.add(place, entries, out=place)

    def gradient(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (self.windows(dy),)
