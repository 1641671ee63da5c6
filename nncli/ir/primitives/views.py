"""This module defines the operations that only rearrange elements, such as reshape and slice."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from nncli.ir.graph import Operand, Primitive, Value
from nncli.ir.primitives.constant import constant
from nncli.ir.primitives.elementwise import aligned, unify
from nncli.ir.types import (
    Array,
    Batched,
    Shape,
    ShapeError,
    Type,
    any_batched,
    broadcast_shapes,
    is_one,
    negative_axis,
    show,
)
from nncli.unknown import Unknown


class View(Primitive, name="view"):
    """A `View` rearranges one operand. Compiled engines implement it by strides where they can."""

    def view(self, x: Array) -> Array:
        """Return `x` rearranged, sharing its memory where NumPy can."""
        raise NotImplementedError

    def compute(self, out: Array, x: Array) -> None:
        np.copyto(out, self.view(x))


class Reshape(View, name="reshape"):
    shape: Shape

    def infer(self, x: Type) -> Type:
        return x.reshaped(self.shape)

    def view(self, x: Array) -> Array:
        return x.reshape(len(x), *self.shape)

    def gradient(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (Reshape(x.shape)(dy),)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    sizes = list(shape)
    free = [axis for axis, size in enumerate(sizes) if size < 0]
    fixed = math.prod(size for axis, size in enumerate(sizes) if axis not in free)
    if len(free) == 1 and sizes[free[0]] == -1 and not fixed < 1:
        sizes[free[0]] = x.type.size // fixed
    if any(size < 0 for size in sizes) or math.prod(sizes) != x.type.size:
        raise ShapeError(
            f"cannot reshape {show(x.shape)} to {show(shape)}",
            help=f"the sizes must multiply to {x.type.size!r}; one of them may be -1",
        )
    return x if show(sizes) == show(x.shape) else Reshape(tuple(sizes))(x)


def expand_dims(x: Value, axis: int) -> Value:
    at = negative_axis(axis, (*x.shape, 1)) + len(x.shape) + 1
    return reshape(x, (*x.shape[:at], 1, *x.shape[at:]))


def squeeze(x: Value, axes: Iterable[int]) -> Value:
    dropped = {axis % len(x.shape) for axis in axes}
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def arange(count: int) -> Value:
    return reshape(constant(np.arange(int(count))), [count])


class Transpose(View, name="transpose"):
    order: tuple[int, ...]  # from 0, within a row

    def infer(self, x: Type) -> Type:
        return x.reshaped([x.shape[axis] for axis in self.order])

    def view(self, x: Array) -> Array:
        return x.transpose(0, *(axis + 1 for axis in self.order))

    def gradient(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (Transpose(tuple(map(self.order.index, range(len(self.order)))))(dy),)


def transpose(x: Value, axes: Sequence[int] | None = None) -> Value:
    rank = len(x.shape)
    given = reversed(range(rank)) if axes is None else axes
    order = tuple(negative_axis(axis, x.shape) + rank for axis in given)
    if sorted(order) != list(range(rank)):
        raise ShapeError(
            f"{show(axes or ())} is not an order of the axes of {show(x.shape)}",
            help="name each axis once",
        )
    return x if order == tuple(range(rank)) else Transpose(order)(x)


class Broadcast(View, name="broadcast"):
    shape: Shape
    batched: Batched

    def infer(self, x: Type) -> Type:
        return replace(x, shape=self.shape, batched=self.batched or x.batched)

    def view(self, x: Array) -> Array:
        return np.broadcast_to(aligned(x, len(self.shape) + 1), (len(x), *self.shape))

    def gradient(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (dy,)


def broadcast(x: Value, shape: Shape, batched: Batched = False) -> Value:
    if broadcast_shapes(x.shape, shape) != shape:
        raise ShapeError(
            f"shape {show(x.shape)} does not broadcast to {show(shape)}",
            help="counting from the last axis, its sizes must be equal to those, or 1",
        )
    unchanged = x.shape == shape and (x.type.batched or not batched)
    return x if unchanged else Broadcast(shape, batched)(x)


def for_each_row(x: Value) -> Value:
    """Return `x` as a batched value, with a copy for each row."""
    return broadcast(x, x.shape, batched=True)


def full(type: Type, number: float) -> Value:
    """Return a value of `type` that is filled with `number`."""
    return broadcast(constant(number, type.dtype), type.shape, type.batched)


class Slice(View, name="slice"):
    """A `Slice` takes `count` elements along one axis, from `start`, `step` apart.

    Fingerprints hash its `repr`, so the class and its fields must keep their names.
    """

    axis: int
    start: int
    count: int
    step: int = 1

    def infer(self, x: Type) -> Type:
        return x.resized(self.axis, self.count)

    def view(self, x: Array) -> Array:
        stop = self.start + self.count * self.step
        picked = slice(self.start, stop if stop >= 0 else None, self.step)
        return x[(..., picked, *(slice(None),) * (-1 - self.axis))]

    def gradient(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (Pad(self, x.shape[self.axis])(dy),)


def slice_axis(x: Value, axis: int, picked: slice) -> Value:
    """Apply a Python slice to one axis of `x`."""
    axis = negative_axis(axis, x.shape)
    size = x.shape[axis]
    if picked.step == 0:
        raise ShapeError("a slice cannot step by 0", help="leave the step out")
    if isinstance(size, Unknown):
        return Slice(axis, 0, size)(x)
    indices = range(size)[picked]
    if not indices:
        raise ShapeError(
            f"the slice takes nothing from an axis of {size} in {show(x.shape)}",
            help="a slice runs from its start up to, but not including, its end",
        )
    step = indices.step if len(indices) > 1 else 1  # one beyond the axis could overflow a stride
    return x if indices == range(size) else Slice(axis, indices[0], len(indices), step)(x)


def flip(x: Value, axes: Iterable[int]) -> Value:
    for axis in axes:
        x = x if is_one(x.shape[negative_axis(axis, x.shape)]) else slice_axis(x, axis, np.s_[::-1])
    return x


class Pad(Primitive, name="unslice"):
    """A `Pad` writes its operand into `region` of an axis of length `size`, and `fill` elsewhere.

    It is the gradient of `Slice`.
    """

    region: Slice
    size: int
    fill: float = 0

    def infer(self, x: Type) -> Type:
        return x.resized(self.region.axis, self.size)

    def compute(self, out: Array, x: Array) -> None:
        out.fill(self.fill)
        np.copyto(self.region.view(out), x)

    def gradient(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (self.region(dy),)


def pad(x: Value, axis: int, width: int, fill: float = 0) -> Value:
    """Add `width` elements of `fill` at each end of an axis."""
    axis = negative_axis(axis, x.shape)
    size = x.shape[axis]
    return Pad(Slice(axis, width, size), size + 2 * width, fill)(x) if width else x


class Concat(Primitive, name="concat"):
    axis: int

    def infer(self, *parts: Type) -> Type:
        joined = parts[0].resized(self.axis, sum(part.shape[self.axis] for part in parts))
        bounds = [part.classes or 0 for part in parts]
        classes = max(bounds) if all(bounds) else None
        return Type(
            joined.shape, joined.dtype, any_batched(part.batched for part in parts), classes
        )

    def compute(self, out: Array, *parts: Array) -> None:
        for region, part in zip(self.regions([part.shape for part in parts]), parts, strict=True):
            np.copyto(region.view(out), part)

    def gradient(self, dy: Value, y: Value, *parts: Value) -> list[Value]:
        return [region(dy) for region in self.regions([part.shape for part in parts])]

    def regions(self, shapes: list[Shape]) -> list[Slice]:
        """Return the slice of the result that each operand occupies."""
        regions, start = [], 0
        for shape in shapes:
            regions.append(Slice(self.axis, start, shape[self.axis]))
            start += shape[self.axis]
        return regions


def concat(parts: Sequence[Operand], axis: int = -1) -> Value:
    first, *others = unify(*parts)
    if not all(part.shape for part in (first, *others)):
        raise ShapeError("a scalar has no axis to join along", help="write it as a list: `[x]`")
    axis = negative_axis(axis, first.shape)
    for part in others:
        ranks_agree = len(part.shape) == len(first.shape)
        if not ranks_agree or part.type.resized(axis, 1).shape != first.type.resized(axis, 1).shape:
            raise ShapeError(
                f"cannot join {show(first.shape)} and {show(part.shape)} along axis {axis}",
                help="all the other axes must be equal",
            )
    return Concat(axis)(first, *others) if others else first


def stack(parts: Sequence[Operand], axis: int = 0) -> Value:
    values = unify(*parts)
    for part in values:
        if part.shape != values[0].shape:
            raise ShapeError(
                f"cannot stack {show(values[0].shape)} and {show(part.shape)}",
                help="their shapes must be equal",
            )
    return concat([expand_dims(part, axis) for part in values], axis)
