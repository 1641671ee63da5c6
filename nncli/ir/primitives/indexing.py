"""Lookup by indices that are only known at run time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import EllipsisType
from typing import TypeAlias

import numpy as np

from nncli.diagnostics import NncliError
from nncli.ir.graph import Primitive, Value
from nncli.ir.primitives.constant import Constant, constant
from nncli.ir.primitives.elementwise import cast, equal
from nncli.ir.primitives.views import arange, expand_dims, reshape, slice_axis, squeeze, transpose
from nncli.ir.types import (
    ORIGIN,
    Array,
    Origin,
    ShapeError,
    Type,
    show,
)

Subscript: TypeAlias = int | slice | Value | EllipsisType | None


class OutOfRange(NncliError):
    """It does not say on which row: a kernel knows none."""


@dataclass(frozen=True)
class CheckIndex(Primitive, name="checkindex"):
    """Whole numbers in range, as indices from 0. Anything else stops the run."""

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
        return OutOfRange(
            f"`{self.origin.path}` got the {self.noun} {number:g}, "
            f"which is not a whole number from 0 to {self.size - 1}",
            self.origin.span,
            help="correct the data, or keep it in range with `clip`",
        )


def as_index(x: Value, size: int, *, from_end: bool = False) -> Value:
    """`x` as indices into `size` entries, checked now if its range is known, else as it runs."""
    if isinstance(x.op, Constant):
        for entry in x.op.array.ravel().tolist():
            _check_range(entry, size, from_end)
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
    """Booleans along a new last axis, true at the index."""
    return equal(expand_dims(as_index(index, size), -1), arange(size))


def _row_numbers(table: Array, index: Array) -> Array:
    return np.arange(len(table)).reshape(-1, *(1,) * (index.ndim - 1))


@dataclass(frozen=True)
class Gather(Primitive, name="gather"):
    """`table[index]`, along the table's first axis."""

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
    """`table[index]`, where a negative index is an error."""
    return Gather()(table, as_index(index, table.shape[0]))


@dataclass(frozen=True)
class ScatterAdd(Primitive, name="scatteradd"):
    """A table of `size` entries, each the sum of the updates whose index names it."""

    size: int
    rows: bool
    """Whether all rows add into one table."""

    def infer(self, updates: Type, index: Type) -> Type:
        shape = (self.size, *updates.shape[len(index.shape) :])
        return Type(shape, updates.dtype, (updates.batched or index.batched) and not self.rows)

    def compute(self, out: Array, updates: Array, index: Array) -> None:
        entry = out.shape[2:]
        width = int(np.prod(entry))
        starts = (_row_numbers(out, index) * self.size + index) * width
        places = starts.reshape(starts.shape + (1,) * len(entry)) + np.arange(width).reshape(entry)
        places, updates = np.broadcast_arrays(places, updates)
        out.fill(0)
        np.add.at(out.reshape(-1), places.ravel(), updates.ravel())  # its fast path is 1-D

    def gradient(self, dy: Value, y: Value, updates: Value, index: Value) -> tuple[Value, None]:
        return Gather()(dy, index), None


def subscript(x: Value, entries: Sequence[Subscript]) -> Value:
    used = sum(entry is not None and entry is not ... for entry in entries)
    if used > len(x.shape) or list(entries).count(...) > 1:
        raise ShapeError(
            f"too many indices for shape {show(x.shape)}",
            help="indices count within one row: there is no batch axis",
        )
    axis = 0
    picks: dict[int, int | Value] = {}
    for entry in entries:
        if entry is ...:
            axis += len(x.shape) - axis - _axes_used_after_ellipsis(entries)
            continue
        if entry is None:
            x = expand_dims(x, axis)
        elif isinstance(entry, slice):
            x = slice_axis(x, axis, entry)
        else:
            picks[axis] = entry
        axis += 1
    numbers = {axis: pick for axis, pick in picks.items() if isinstance(pick, int)}
    if len(numbers) < len(picks):
        return _gather(x, picks)
    for axis, number in numbers.items():
        _check_range(number, x.shape[axis], from_end=True)
        x = slice_axis(x, axis, slice(number, number + 1 or None))
    return squeeze(x, numbers)


def _axes_used_after_ellipsis(entries: Sequence[Subscript]) -> int:
    return sum(entry is not None for entry in entries[list(entries).index(...) + 1 :])


def _gather(x: Value, picks: dict[int, int | Value]) -> Value:
    """Index arrays broadcast together into one index of the picked axes, flattened."""
    flat: Value | None = None
    for axis, pick in picks.items():
        pick = pick if isinstance(pick, Value) else constant(pick)
        if pick.type.dtype == "bool" and pick.shape:
            raise ShapeError(
                "booleans cannot select entries, as the shape would differ from row to row",
                help="use `where(condition, x, 0)`",
            )
        index = as_index(pick, x.shape[axis], from_end=True)
        flat = index if flat is None else flat * x.shape[axis] + index
    assert flat is not None
    rest = [axis for axis in range(len(x.shape)) if axis not in picks]
    sizes = [math.prod(x.shape[axis] for axis in picks), *(x.shape[axis] for axis in rest)]
    result = Gather()(reshape(transpose(x, [*picks, *rest]), sizes), flat)
    if max(picks) - min(picks) >= len(picks):  # NumPy puts the axes of parted indices first
        return result
    new, before = len(flat.shape), len(flat.shape) + min(picks)
    return transpose(result, [*range(new, before), *range(new), *range(before, len(result.shape))])
