"""Sums, maxima and products over axes."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence

from nncli.ir.graph import Value
from nncli.ir.ops.arithmetic import real, unify
from nncli.ir.ops.arranging import broadcast, for_each_row, reshape, squeeze
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.reductions import AcrossShards, ArgMax, CumSum, Max, Reduction, Sum
from nncli.ir.types import ShapeError, broadcast_shapes, negative_axis, show

Axes = int | Sequence[int] | None


def axes_of(x: Value, axis: Axes) -> tuple[int, ...]:
    listed = range(len(x.shape)) if axis is None else [axis] if isinstance(axis, int) else axis
    return tuple(sorted({negative_axis(each, x.shape) for each in listed}))


def _reduce(kind: type[Reduction], x: Value, axis: Axes, keepdims: bool) -> Value:
    axes = axes_of(x, axis)
    (x,) = unify(x, least="int64")
    result = kind(axes)(x) if axes else x
    return result if keepdims else squeeze(result, axes)


def reduce_sum(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return _reduce(Sum, x, axis, keepdims)


def reduce_max(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return _reduce(Max, x, axis, keepdims)


def mean(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    count = math.prod(x.shape[each] for each in axes_of(x, axis))
    return reduce_sum(real(x), axis, keepdims) / count


def argmax(x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    if axis is None:
        return reshape(ArgMax(-1)(reshape(x, [-1])), (1,) * len(x.shape) if keepdims else ())
    result = ArgMax(negative_axis(axis, x.shape))(x)
    return result if keepdims else squeeze(result, [axis])


def cumsum(x: Value, axis: int = -1) -> Value:
    return CumSum(negative_axis(axis, x.shape))(*unify(x, least="int64"))


def shard_total(x: Value) -> Value:
    """The sum of all entries of all the rows at hand."""
    return reshape(Sum(axes_of(x, None), rows=True)(for_each_row(real(x))), ())


def shard_sum(x: Value) -> Value:
    """The sum over the rows at hand, entry by entry."""
    return Sum((), rows=True)(for_each_row(real(x)))


def sum_rows(x: Value) -> Value:
    """The sum over the rows of the whole batch, on all shards."""
    return AcrossShards()(shard_sum(x))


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
