"""This module defines gather and scatter, index checks, and NumPy's subscript rules."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import field
from types import EllipsisType
from typing import TypeAlias

import numpy as np

from nncli.diagnostics import NncliError
from nncli.ir.graph import Primitive, Value
from nncli.ir.primitives.constant import Constant, constant
from nncli.ir.primitives.elementwise import cast, equal
from nncli.ir.primitives.views import arange, expand_dims, reshape, slice_axis, squeeze, transpose
from nncli.ir.types import ORIGIN, Array, Origin, ShapeError, Type, show

Subscript: TypeAlias = int | slice | Value | EllipsisType | None


class OutOfRange(NncliError):
    """An index was out of range at run time. The error does not say in which row."""


class CheckIndex(Primitive, name="checkindex"):
    """A `CheckIndex` converts whole numbers to indices in `range(size)`, or raises `OutOfRange`."""

    size: int
    from_end: bool
    """Whether negative numbers count from the end."""
    origin: Origin = field(repr=False)
    noun: str = "index"

    def infer(self, x: Type) -> Type:
        return Type(x.shape, "int64", x.batched, self.size)

    def compute(self, out: Array, x: Array) -> None:
        np.copyto(out, x, "unsafe")
        wrong = (out != x) | (out >= self.size) | (out < (-self.size if self.from_end else 0))
        if wrong.any():
            raise self.error(x[wrong][0])
        np.remainder(out, self.size, out=out)

    def error(self, number: float) -> OutOfRange:
        """Return the error for a number that is not a valid index."""
        return OutOfRange(
            f"`{self.origin.path}` got the {self.noun} {number:g}, "
            f"which is not a whole number from 0 to {self.size - 1}",
            self.origin.span,
            help="correct the data, or keep it in range with `clip`",
        )


def as_index(x: Value, size: int, *, from_end: bool = False) -> Value:
    """Return `x` as indices into `size` elements, checked at run time if its range is unknown."""
    if isinstance(x.op, Constant):
        for item in x.op.array.ravel().tolist():
            _check_range(item, size, from_end)
    if x.type.classes is not None and not x.type.classes > size:
        return x
    if x.type.dtype == "bool" and size > 1:
        return cast(x, "int64")
    return CheckIndex(size, from_end, ORIGIN.get())(x)


def _check_range(index: float, size: int, from_end: bool) -> None:
    if index >= size or index < (-size if from_end else 0) or index % 1 != 0:
        raise ShapeError(
            f"index {index} does not fit an axis of {size!r}",
            help=f"an index here is a whole number from 0 to {size - 1!r}",
        )


def matches(index: Value, size: int) -> Value:
    """Return the one-hot booleans of `index`, along a new last axis of length `size`."""
    return equal(expand_dims(as_index(index, size), -1), arange(size))


def _row_numbers(table: Array, index: Array) -> Array:
    """Return the number of each row of `table`, shaped to broadcast with `index`."""
    return np.arange(len(table)).reshape(-1, *(1,) * (index.ndim - 1))


class Gather(Primitive, name="gather"):
    """A `Gather` computes `table[index]`, along the table's first axis."""

    def infer(self, table: Type, index: Type) -> Type:
        shape = index.shape + table.shape[1:]
        return Type(shape, table.dtype, table.batched or index.batched, table.classes)

    def compute(self, out: Array, table: Array, index: Array) -> None:
        if len(table) == 1:
            table[0].take(index, 0, out, "clip")  # in range already; checking would buffer `out`
        else:
            out[...] = table[_row_numbers(table, index), index]

    def gradient(self, dy: Value, y: Value, table: Value, index: Value) -> tuple[Value, None]:
        return ScatterAdd(table.shape[0], rows=not table.type.batched)(dy, index), None


def lookup(table: Value, index: Value) -> Value:
    """Return `table[index]`. A negative index is an error."""
    return Gather()(table, as_index(index, table.shape[0]))


class ScatterAdd(Primitive, name="scatteradd"):
    """A `ScatterAdd` adds updates into a table of `size` zeros at their indices.

    It is the gradient of `Gather`.
    """

    size: int
    rows: bool
    """Whether all rows add into one table."""

    def infer(self, updates: Type, index: Type) -> Type:
        shape = (self.size, *updates.shape[len(index.shape) :])
        return Type(shape, updates.dtype, not self.rows and (updates.batched or index.batched))

    def compute(self, out: Array, updates: Array, index: Array) -> None:
        item = out.shape[2:]
        width = int(np.prod(item))
        starts = (_row_numbers(out, index) * self.size + index) * width
        targets = starts.reshape(starts.shape + (1,) * len(item)) + np.arange(width).reshape(item)
        targets, updates = np.broadcast_arrays(targets, updates)
        out.fill(0)
        np.add.at(out.reshape(-1), targets.ravel(), updates.ravel())  # its fast path is 1-D

    def gradient(self, dy: Value, y: Value, updates: Value, index: Value) -> tuple[Value, None]:
        return Gather()(dy, index), None


def subscript(x: Value, entries: Sequence[Subscript]) -> Value:
    """Return `x[entries]` by NumPy's rules, for integers, slices, index arrays, None and `...`."""
    used = sum(entry is not None and entry is not ... for entry in entries)
    if used > len(x.shape) or list(entries).count(...) > 1:
        raise ShapeError(
            f"too many indices for shape {show(x.shape)}",
            help="indices count within one row: there is no batch axis",
        )
    axis, unindexed = 0, len(x.shape) - used
    indices: dict[int, int | Value] = {}
    for entry in entries:
        if entry is ...:
            axis += unindexed
            continue
        if entry is None:
            x = expand_dims(x, axis)
        elif isinstance(entry, slice):
            x = slice_axis(x, axis, entry)
        else:
            indices[axis] = entry
        axis += 1
    numbers = {axis: picked for axis, picked in indices.items() if isinstance(picked, int)}
    if len(numbers) < len(indices):
        return _gather(x, indices)
    for axis, number in numbers.items():
        _check_range(number, x.shape[axis], from_end=True)
        x = slice_axis(x, axis, slice(number, number + 1 or None))
    return squeeze(x, numbers)


def _gather(x: Value, indices: dict[int, int | Value]) -> Value:
    """Apply NumPy's advanced indexing as one `Gather` on the flattened indexed axes."""
    flat: Value | None = None
    for axis, picked in indices.items():
        picked = picked if isinstance(picked, Value) else constant(picked)
        if picked.type.dtype == "bool" and picked.shape:
            raise ShapeError(
                "booleans cannot select elements, as the shape would differ from row to row",
                help="use `where(condition, x, 0)`",
            )
        index = as_index(picked, x.shape[axis], from_end=True)
        flat = index if flat is None else flat * x.shape[axis] + index
    assert flat is not None
    rest = [axis for axis in range(len(x.shape)) if axis not in indices]
    sizes = [math.prod(x.shape[axis] for axis in indices), *(x.shape[axis] for axis in rest)]
    result = Gather()(reshape(transpose(x, [*indices, *rest]), sizes), flat)
    if max(indices) - min(indices) >= len(indices):
        return result  # NumPy puts the axes of non-adjacent indices first
    new, before = len(flat.shape), len(flat.shape) + min(indices)
    return transpose(result, [*range(new, before), *range(new), *range(before, len(result.shape))])
