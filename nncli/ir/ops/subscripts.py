"""NumPy's indexing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import EllipsisType
from typing import TypeAlias

from nncli.ir.graph import Value
from nncli.ir.ops.arithmetic import cast, constant, equal
from nncli.ir.ops.arranging import arange, expand_dims, reshape, slice_axis, squeeze, transpose
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.indexing import CheckIndex, Gather
from nncli.ir.types import ORIGIN, ShapeError, show

Subscript: TypeAlias = int | slice | Value | EllipsisType | None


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


def lookup(table: Value, index: Value) -> Value:
    """`table[index]`, where a negative index is an error."""
    return Gather()(table, as_index(index, table.shape[0]))
