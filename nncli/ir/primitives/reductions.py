"""This module defines sums, maxima and other operations along axes, rows and shards.

The primitives keep each reduced axis, with length 1. The functions drop it unless `keepdims` is
set.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from nncli.ir.graph import Primitive, Value
from nncli.ir.primitives.constant import constant
from nncli.ir.primitives.elementwise import cast, equal, mask, real, unify
from nncli.ir.primitives.views import flip, for_each_row, reshape, squeeze
from nncli.ir.types import Array, Type, negative_axis

Axes = int | Sequence[int] | None

_LARGE = 1 << 12  # elements


class Reduction(Primitive, name="reduction"):
    """A `Reduction` combines the elements along `axes` with a binary function."""

    axes: tuple[int, ...]
    rows: bool = False
    """Whether the rows of this shard are reduced too."""

    ufunc: ClassVar[np.ufunc]
    scalar: ClassVar[str]
    """The kernel source that combines a running result {0} with an element {1}."""
    start: ClassVar[float]
    """The identity of that function."""

    @property
    def array_axes(self) -> tuple[int, ...]:
        return (0, *self.axes) if self.rows else self.axes

    def infer(self, x: Type) -> Type:
        rank = len(x.shape)
        shape = tuple(1 if axis - rank in self.axes else n for axis, n in enumerate(x.shape))
        return Type(shape, x.dtype, not self.rows and x.batched)

    def compute(self, out: Array, x: Array) -> None:
        axes = sorted(axis % x.ndim for axis in self.array_axes)
        # NumPy is slow with a short inner loop. Reducing one axis at a time keeps that loop long.
        while len(axes) > 1 and x.size > _LARGE and out.shape[-1] > 1:
            x = self.ufunc.reduce(x, axes.pop(0), out.dtype, keepdims=True)
        self.ufunc.reduce(x, tuple(axes), out=out, keepdims=True)


def axes_of(x: Value, axis: Axes) -> tuple[int, ...]:
    """Return the given axes of `x`, or all for None, sorted and counted from the end."""
    listed = range(len(x.shape)) if axis is None else [axis] if isinstance(axis, int) else axis
    return tuple(sorted({negative_axis(each, x.shape) for each in listed}))


def _reduce(kind: type[Reduction], x: Value, axis: Axes, keepdims: bool) -> Value:
    axes = axes_of(x, axis)
    (x,) = unify(x, least="int64")
    result = kind(axes)(x) if axes else x
    return result if keepdims else squeeze(result, axes)


class Sum(Reduction, name="sum"):
    ufunc, scalar, start = np.add, "{0} + {1}", 0

    def gradient(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (dy,)


def reduce_sum(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return _reduce(Sum, x, axis, keepdims)


def mean(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    count = math.prod(x.shape[each] for each in axes_of(x, axis))
    return reduce_sum(real(x), axis, keepdims) / count


def shard_total(x: Value) -> Value:
    """Return the sum of all elements of all the rows of this shard."""
    return reshape(Sum(axes_of(x, None), rows=True)(for_each_row(real(x))), ())


def shard_sum(x: Value) -> Value:
    """Return the elementwise sum of the rows of this shard."""
    return Sum((), rows=True)(for_each_row(real(x)))


class Max(Reduction, name="max"):
    ufunc, scalar, start = np.maximum, "maximum({0}, {1})", -np.inf

    def gradient(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        winners = equal(x, y)
        ties = Sum(self.axes, self.rows)(cast(winners, x.type.dtype))
        return (mask(winners, dy / ties),)


def reduce_max(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return _reduce(Max, x, axis, keepdims)


class FirstMax(Max, name="firstmax"):
    """A `FirstMax` is a maximum whose gradient goes to the first tie, as in PyTorch's pooling."""

    def gradient(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        rank = len(x.shape)
        shape = [size if axis - rank in self.axes else 1 for axis, size in enumerate(x.shape)]
        precedence = constant(np.arange(np.prod(shape), 0, -1).reshape(shape), x.type.dtype)
        claims = mask(equal(x, y), precedence)
        return (mask(equal(Max(self.axes, self.rows)(claims), precedence), dy),)


class ArgMax(Primitive, name="argmax"):
    axis: int

    def infer(self, x: Type) -> Type:
        return Type(x.resized(self.axis, 1).shape, "int64", x.batched, x.shape[self.axis])

    def compute(self, out: Array, x: Array) -> None:
        x.argmax(self.axis, out, keepdims=True)


def argmax(x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    if axis is None:
        return reshape(ArgMax(-1)(reshape(x, [-1])), (1,) * len(x.shape) if keepdims else ())
    result = ArgMax(negative_axis(axis, x.shape))(x)
    return result if keepdims else squeeze(result, [axis])


class CumSum(Primitive, name="cumsum"):
    axis: int

    def infer(self, x: Type) -> Type:
        return Type(x.shape, x.dtype, x.batched)

    def compute(self, out: Array, x: Array) -> None:
        x.cumsum(self.axis, None, out)

    def gradient(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (flip(self(flip(dy, [self.axis])), [self.axis]),)


def cumsum(x: Value, axis: int = -1) -> Value:
    return CumSum(negative_axis(axis, x.shape))(*unify(x, least="int64"))


class AcrossShards(Primitive, name="acrossshards"):
    """An `AcrossShards` is an all-reduce: the sum of a value over all shards of the batch.

    The runtime performs the sum. With one shard the operation is the identity.
    """

    in_layer: bool = False
    """Whether the sum is a layer's batch statistic, which later values of each row depend on."""

    def infer(self, x: Type) -> Type:
        return x

    def compute(self, out: Array, x: Array) -> None:
        np.copyto(out, x)

    def gradient(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (self(dy),)  # every shard's loss read the total


def sum_rows(x: Value) -> Value:
    """Return the elementwise sum of the rows of the whole batch, on all shards."""
    return AcrossShards()(shard_sum(x))
