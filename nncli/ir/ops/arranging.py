"""Operations that move entries about."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from nncli.ir.graph import Operand, Value
from nncli.ir.ops.arithmetic import constant, unify
from nncli.ir.primitives.views import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from nncli.ir.primitives.windows import Windows
from nncli.ir.types import Shape, ShapeError, Type, broadcast_shapes, is_one, negative_axis, show
from nncli.unknown import Unknown


def broadcast(x: Value, shape: Shape, batched: bool = False) -> Value:
    if broadcast_shapes(x.shape, shape) != shape:
        raise ShapeError(
            f"shape {show(x.shape)} does not broadcast to {show(shape)}",
            help="counting from the last axis, its sizes must be equal to those, or 1",
        )
    unchanged = x.shape == shape and (x.type.batched or not batched)
    return x if unchanged else Broadcast(shape, batched)(x)


def for_each_row(x: Value) -> Value:
    return broadcast(x, x.shape, batched=True)


def full(type: Type, number: float) -> Value:
    return broadcast(constant(number, type.dtype), type.shape, type.batched)


def arange(count: int) -> Value:
    return reshape(constant(np.arange(int(count))), [count])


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
    place = negative_axis(axis, (*x.shape, 1)) + len(x.shape) + 1
    return reshape(x, (*x.shape[:place], 1, *x.shape[place:]))


def squeeze(x: Value, axes: Iterable[int]) -> Value:
    dropped = {axis % len(x.shape) for axis in axes}
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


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


def slice_axis(x: Value, axis: int, picked: slice) -> Value:
    axis = negative_axis(axis, x.shape)
    size = x.shape[axis]
    if picked.step == 0:
        raise ShapeError("a slice cannot step by 0", help="leave the step out")
    if isinstance(size, Unknown):
        return Slice(axis, 0, size)(x)
    entries = range(size)[picked]
    if not entries:
        raise ShapeError(
            f"the slice takes nothing from an axis of {size} in {show(x.shape)}",
            help="a slice runs from its start up to, but not including, its end",
        )
    step = entries.step if len(entries) > 1 else 1  # one beyond the axis could overflow a stride
    return x if entries == range(size) else Slice(axis, entries[0], len(entries), step)(x)


def flip(x: Value, axes: Iterable[int]) -> Value:
    for axis in axes:
        x = x if is_one(x.shape[negative_axis(axis, x.shape)]) else slice_axis(x, axis, np.s_[::-1])
    return x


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


def pad(x: Value, axis: int, width: int, fill: float = 0) -> Value:
    """`width` more entries at each end of an axis."""
    axis = negative_axis(axis, x.shape)
    size = x.shape[axis]
    return Pad(Slice(axis, width, size), size + 2 * width, fill)(x) if width else x


def windows(x: Value, axis: int, size: int, stride: int) -> Value:
    """One axis as two: the windows that fit, and their entries."""
    axis = negative_axis(axis, x.shape)
    count = (x.shape[axis] - size) // stride + 1
    op = Windows(axis, count, size, stride)
    if size != stride:
        return op(x)
    # Windows that tile the axis are a reshape, whose gradient costs nothing.
    return reshape(slice_axis(x, axis, slice(count * size)), op.infer(x.type).shape)
