"""Operations that move entries, or reduce them along axes."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from nncli.export.onnx.writer import OnnxValue, Source, Writer
from nncli.ir import ops
from nncli.ir.graph import Primitive, Value
from nncli.ir.primitives.indexing import CheckIndex, ScatterAdd
from nncli.ir.primitives.reductions import ArgMax, Reduction
from nncli.ir.primitives.views import Concat, Pad, Slice
from nncli.ir.primitives.windows import OverlapAdd, Windows
from nncli.ir.types import Array

_BEFORE_THE_FIRST = np.iinfo(np.int64).min
_SHORT = 4  # along such an axis, as in pooling, onnxruntime compares slices faster than it reduces


def _reduced(write: Writer, kind: str, op: Reduction, x: OnnxValue) -> str:
    axes = [axis % (len(x.shape) + 1) for axis in op.array_axes]
    return write(kind, x, axes, noop_with_empty_axes=1)


def _numeric(write: Writer, x: OnnxValue) -> OnnxValue:
    return write.lower(lambda x: ops.cast(x, "int64"), x) if x.dtype == "bool" else x


def total(write: Writer, op: Reduction, x: OnnxValue) -> str:
    return _reduced(write, "ReduceSum", op, x)


def greatest(write: Writer, op: Reduction, x: OnnxValue) -> str:
    if x.type.is_float and not op.rows and all(x.shape[axis] <= _SHORT for axis in op.axes):
        found = write.name(x)
        for axis in op.axes:
            names = [write.fresh("part") for _ in range(x.shape[axis])]
            parts = write.several("Split", [found], names, axis=axis, num_outputs=len(names))
            found = write("Max", *parts)
        return found
    found = _reduced(write, "ReduceMax", op, _numeric(write, x))
    if not x.type.is_float:
        return write.cast(found, x.dtype)
    # onnxruntime passes over a NaN. A sum of magnitudes is NaN only if an entry is.
    norm = _reduced(write, "ReduceL1", op, x)
    return write("Where", write("IsNaN", norm), norm, found)


def place_of_greatest(write: Writer, op: ArgMax, x: OnnxValue) -> str:
    return write("ArgMax", _numeric(write, x), axis=op.axis)


def sliced(write: Writer, op: Slice, x: OnnxValue) -> str:
    stop = op.start + op.count * op.step
    return write(
        "Slice", x, [op.start], [stop if stop >= 0 else _BEFORE_THE_FIRST], [op.axis], [op.step]
    )


def unsliced(write: Writer, op: Pad, x: OnnxValue) -> str:
    place = op.region

    def padded(before: int, after: int) -> str:
        pads = np.zeros((2, len(x.shape) + 1), np.int64)
        pads[:, place.axis] = before, after
        return write("Pad", x, pads.ravel(), np.array(op.fill, x.dtype))

    if place.step == 1:
        return padded(place.start, op.size - place.start - place.count)
    sources = np.full(op.size, place.count)
    sources[place.start + place.step * np.arange(place.count)] = np.arange(place.count)
    return write("Gather", padded(0, 1), sources, axis=place.axis)


def concat(write: Writer, op: Concat, *parts: OnnxValue) -> str:
    batched = any(part.batched for part in parts)
    return write("Concat", *(write.expanded(x, x.shape, batched) for x in parts), axis=op.axis)


def _places(windows: Windows) -> Array:
    places: Array = np.add.outer(np.arange(windows.count) * windows.stride, np.arange(windows.size))
    return places


def windows(write: Writer, op: Windows, x: OnnxValue) -> OnnxValue | str:
    if op.size == op.stride and op.count * op.size == x.shape[op.axis]:
        return write.reshaped(x, op.infer(x.type).shape)
    return write("Gather", x, _places(op), axis=op.axis)


def overlap_add(write: Writer, op: OverlapAdd, x: OnnxValue) -> OnnxValue:
    def added(x: Value) -> Value:
        rank = len(x.shape)
        at = rank + op.windows.axis - 1
        leading = ops.transpose(x, [at, at + 1, *range(at), *range(at + 2, rank)])
        sums = ScatterAdd(op.size, rows=False)(leading, ops.constant(_places(op.windows)))
        return ops.transpose(sums, [*range(1, at + 1), 0, *range(at + 1, rank - 1)])

    return write.lower(added, x)


def check_index(write: Writer, op: CheckIndex, x: OnnxValue) -> str:
    """ONNX cannot raise an error, but a lookup out of range is one."""

    def fitting(x: Value) -> Value:
        index = ops.cast(x, "int64")
        is_whole = ops.equal(index, x)
        fits = ops.logical_and(is_whole, index >= (-op.size if op.from_end else 0))
        return ops.where(fits, index, op.size)

    counting = write("Range", np.array(0), np.array(op.size), np.array(1))
    return write("Gather", counting, write.lower(fitting, x))


def gather(write: Writer, op: Primitive, table: OnnxValue, index: OnnxValue) -> str:
    if not table.batched:
        return write("Gather", write.bare(table), index)
    if not index.batched:
        return write("Gather", table, write.bare(index), axis=1)
    return write("GatherND", table, write.reshaped(index, (*index.shape, 1)), batch_dims=1)


def scatter_add(
    write: Writer, op: ScatterAdd, updates: OnnxValue, index: OnnxValue
) -> OnnxValue | Source:
    count, entry = index.type.size, updates.shape[len(index.shape) :]
    shape, batched = (count, math.prod(entry)), updates.batched or index.batched
    places = write.expanded(write.reshaped(index, (count, 1)), shape, batched)
    updates = write.expanded(write.reshaped(updates, shape), shape, batched)
    table = replace(updates.type, shape=(op.size, shape[1]))
    # onnxruntime's ScatterND adds from several threads at once, and so loses updates.
    sums = write("ScatterElements", write.zeros(table), places, updates, axis=1, reduction="add")
    result = write.reshaped(OnnxValue(sums, table), (op.size, *entry))
    return write("ReduceSum", result, [0]) if op.rows else result
