"""This module defines sliding windows along an axis, which pooling uses, and their gradient."""

from __future__ import annotations

import numpy as np

from nncli.ir.graph import Primitive, Value
from nncli.ir.primitives.views import Slice, View, reshape, slice_axis
from nncli.ir.types import Array, Type, negative_axis


class Windows(View, name="windows"):
    """A `Windows` view splits an axis into `count` windows of `size` elements, `stride` apart.

    Fingerprints hash its `repr`, so the class and its fields must keep their names.
    """

    axis: int
    count: int
    size: int
    stride: int

    def infer(self, x: Type) -> Type:
        at = len(x.shape) + self.axis
        return x.reshaped((*x.shape[:at], self.count, self.size, *x.shape[at + 1 :]))

    def view(self, x: Array) -> Array:
        every = np.lib.stride_tricks.sliding_window_view(x, self.size, self.axis)
        every = np.moveaxis(every, -1, self.axis)
        return Slice(self.axis - 1, 0, self.count, self.stride).view(every)

    def gradient(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (OverlapAdd(self, x.shape[self.axis])(dy),)


def windows(x: Value, axis: int, size: int, stride: int) -> Value:
    """Replace one axis by two: the windows that fit, and the elements of each."""
    axis = negative_axis(axis, x.shape)
    count = (x.shape[axis] - size) // stride + 1
    op = Windows(axis, count, size, stride)
    if size != stride:
        return op(x)
    # Windows that tile the axis are a reshape, whose gradient costs nothing.
    return reshape(slice_axis(x, axis, slice(count * size)), op.infer(x.type).shape)


class OverlapAdd(Primitive, name="overlapadd"):
    """An `OverlapAdd` puts windows back on an axis of length `size`, adding where they overlap."""

    windows: Windows
    size: int

    def infer(self, x: Type) -> Type:
        at = len(x.shape) + self.windows.axis - 1
        return x.reshaped((*x.shape[:at], self.size, *x.shape[at + 2 :]))

    def compute(self, out: Array, x: Array) -> None:
        windows = self.windows
        out.fill(0)
        for offset, elements in enumerate(np.moveaxis(x, windows.axis, 0)):
            target = Slice(windows.axis, offset, windows.count, windows.stride).view(out)
            np.add(target, elements, out=target)

    def gradient(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (self.windows(dy),)
