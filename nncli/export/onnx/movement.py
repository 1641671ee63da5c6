"""This module translates slices, padding, windows, gather and scatter to ONNX."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from nncli.export.onnx.writer import RULES, OnnxValue, Source, Writer, lowering, rule
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.indexing import CheckIndex, Gather, ScatterAdd
from nncli.ir.primitives.views import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from nncli.ir.primitives.windows import OverlapAdd, Windows
from nncli.ir.types import Array

_BEFORE_THE_FIRST = np.iinfo(np.int64).min

RULES[Constant] = lambda write, op: op.array[None]
RULES[Reshape] = lambda write, op, x: write("Reshape", x, [0, *op.shape])
RULES[Transpose] = lambda write, op, x: write("Transpose", x, perm=[0, *(n + 1 for n in op.order)])
RULES[Broadcast] = lambda write, op, x: write.expanded(x, op.shape, op.batched)


@rule(Slice)
def slice_axis(write: Writer, op: Slice, x: OnnxValue) -> str:
    stop = op.start + op.count * op.step
    end = stop if stop >= 0 else _BEFORE_THE_FIRST
    return write("Slice", x, [op.start], [end], [op.axis], [op.step])


@rule(Pad)
def pad(write: Writer, op: Pad, x: OnnxValue) -> str:
    """Write a `Pad`. A step other than 1 becomes a gather from the values and one fill element."""
    region = op.region

    def padded(before: int, after: int) -> str:
        pads = np.zeros((2, len(x.shape) + 1), np.int64)
        pads[:, region.axis] = before, after
        return write("Pad", x, pads.ravel(), np.array(op.fill, x.type.dtype))

    if region.step == 1:
        return padded(region.start, op.size - region.start - region.count)
    sources = np.full(op.size, region.count)
    sources[region.start + region.step * np.arange(region.count)] = np.arange(region.count)
    return write("Gather", padded(0, 1), sources, axis=region.axis)


@rule(Concat)
def concat(write: Writer, op: Concat, *parts: OnnxValue) -> str:
    batched = any(part.type.batched for part in parts)
    return write("Concat", *(write.expanded(x, x.shape, batched) for x in parts), axis=op.axis)


def _window_indices(windows: Windows) -> Array:
    """Return the index of each element of each window, as `[windows, size]`."""
    return np.arange(windows.count)[:, None] * windows.stride + np.arange(windows.size)


@rule(Windows)
def windows(write: Writer, op: Windows, x: OnnxValue) -> OnnxValue | str:
    """Write a reshape if the windows tile the axis, and otherwise a gather."""
    if op.size == op.stride and op.count * op.size == x.shape[op.axis]:
        return write.reshaped(x, op.infer(x.type).shape)
    return write("Gather", x, _window_indices(op), axis=op.axis)


@lowering(OverlapAdd)
def overlap_add(op: OverlapAdd, x: Value) -> Value:
    """Sum overlapping windows by a scatter along the first axis."""
    rank = len(x.shape)
    at = rank + op.windows.axis - 1
    leading = ops.transpose(x, [at, at + 1, *range(at), *range(at + 2, rank)])
    sums = ScatterAdd(op.size, rows=False)(leading, ops.constant(_window_indices(op.windows)))
    return ops.transpose(sums, [*range(1, at + 1), 0, *range(at + 1, rank - 1)])


@rule(CheckIndex)
def check_index(write: Writer, op: CheckIndex, x: OnnxValue) -> str:
    """Check an index by a lookup in `0..size`, since that is the only way for ONNX to fail."""

    def valid_or_out_of_range(x: Value) -> Value:
        index = ops.cast(x, "int64")
        is_whole = ops.equal(index, x)
        fits = ops.logical_and(is_whole, index >= (-op.size if op.from_end else 0))
        return ops.where(fits, index, op.size)

    identity = write("Range", np.array(0), np.array(op.size), np.array(1))
    return write("Gather", identity, write.lower(valid_or_out_of_range, x))


@rule(Gather)
def gather(write: Writer, op: Gather, table: OnnxValue, index: OnnxValue) -> str:
    if not table.type.batched:
        return write("Gather", write.without_row_axis(table), index)
    if not index.type.batched:
        return write("Gather", table, write.without_row_axis(index), axis=1)
    return write("GatherND", table, write.reshaped(index, (*index.shape, 1)), batch_dims=1)


@rule(ScatterAdd)
def scatter_add(
    write: Writer, op: ScatterAdd, updates: OnnxValue, index: OnnxValue
) -> OnnxValue | Source:
    count, slice_shape = index.type.size, updates.shape[len(index.shape) :]
    shape, batched = (count, math.prod(slice_shape)), updates.type.batched or index.type.batched
    indices = write.expanded(write.reshaped(index, (count, 1)), shape, batched)
    updates = write.expanded(write.reshaped(updates, shape), shape, batched)
    table = replace(updates.type, shape=(op.size, shape[1]))
    # onnxruntime's ScatterND adds from several threads at once, and so loses updates.
    sums = write("ScatterElements", write.zeros(table), indices, updates, axis=1, reduction="add")
    result = write.reshaped(OnnxValue(sums, table), (op.size, *slice_shape))
    return write("ReduceSum", result, [0]) if op.rows else result
