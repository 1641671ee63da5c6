"""This module records a column's training values, and warns of new values unlike them.

The `number` and `features` encoders keep a `ColumnStats` for each column of numbers or dates.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from nncli.data.encoders.base import FieldData
from nncli.data.statistics import ValueRange
from nncli.sources.chunks import Array
from nncli.sources.columns.column import BadCell, Column, Kind, Notation
from nncli.wording import counted

NumericColumn = tuple[Column, Array, "ColumnStats"]
"""A column, its cells as numbers, and the record of it from training."""


@dataclass(frozen=True, kw_only=True)
class ColumnStats:
    """`ColumnStats` has a column's notation and range. A model of format 1 has neither."""

    notation: Notation | None = field(default=None, compare=False)
    day_first: bool | None = field(default=None, compare=False)
    """The order of day and month, which is all that format 1 saved of the notation."""
    range: ValueRange | None = field(default=None, compare=False)
    is_pinned: bool | None = field(default=None, compare=False)
    """Whether an element that was constant in training keeps that value. None without `range`."""

    def __post_init__(self) -> None:
        if self.notation and self.notation.decimal not in (None, ".", ","):
            raise ValueError(f"`{self.notation.decimal}` is not a decimal mark")

    @property
    def trained_notation(self) -> Notation:
        """The notation to read new cells in."""
        return self.notation or Notation(day_first=self.day_first, is_recorded=False)

    @property
    def constants(self) -> tuple[float | None, ...]:
        """The values that replace a row's own, because training could not set their weights."""
        return self.range.constants if self.range and self.is_pinned else ()

    @property
    def encoding_key(self) -> tuple[object, ...]:
        """What the encoded values depend on, beyond the attributes that `==` compares."""
        return self.trained_notation, self.constants

    def pinned(self, is_pinned: bool) -> Self:
        return replace(self, is_pinned=is_pinned if self.range else None)

    def recorded(self, column: Column, kind: Kind, data: FieldData, shape: tuple[int, ...]) -> Self:
        """Record a new column's training rows. `shape` is a row's in the model, if not flat."""
        found = ValueRange.fit(column.values(kind, data.rows), data.rows, shape)
        stats = replace(self, notation=column.notation(kind), day_first=None, range=found)
        return stats.pinned(not data.is_target)

    def widened(self, column: Column, kind: Kind, data: FieldData) -> Self:
        """Extend the record to further training rows of the same column."""
        values, found = column.values(kind, data.rows, self.trained_notation), None
        if self.range and self.range.fits(column.width):
            found = self.range.widened(values, data.rows)
        return replace(self, range=found).pinned(bool(self.is_pinned) and not data.is_target)


def warn_of_outliers(columns: Iterable[NumericColumn], data: FieldData) -> None:
    """When predicting, name the columns whose values are far outside their training range."""
    if not data.predicting or data.is_variant:
        return
    far: list[BadCell | None] = []
    ignored: list[BadCell | None] = []
    for column, values, stats in columns:
        is_pixels = values.dtype == np.uint8 and column.width > 1  # the type bounds them
        if stats.range is None or is_pixels:
            continue
        far.append(column.find(values, data.rows, stats.range.is_far))
        if stats.range.constants:
            cell = column.find(values, data.rows, stats.range.differs_from_constant)
            (ignored if stats.constants else far).append(cell)
    help = "check its unit, and leave a cell blank where a code means that it is unknown"
    _warn(far, "is far outside the training range, so the model extrapolates", help, data)
    help = "train on rows in which it varies, or leave it out"
    _warn(ignored, "has no effect, as the column was constant in training", help, data)


def _warn(found: Iterable[BadCell | None], problem: str, help: str, data: FieldData) -> None:
    """Give one warning for the cells that were found, which counts each column's rows."""
    if cells := list(filter(None, found)):
        counts = ", ".join(f"{counted(cell.rows, 'row')} of `{cell.column}`" for cell in cells)
        data.warn(f"{replace(cells[0], rows=1).message(problem)} ({counts})", help)
