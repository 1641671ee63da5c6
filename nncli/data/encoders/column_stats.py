"""This module records a column's training values, and warns of new values unlike them.

The `number` encoder keeps a `ColumnStats` for each column. The `features` encoder extends it to a
`NumericFeature`, which standardises numbers, and also gives dates their sines and cosines.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, Self

import numpy as np

from nncli.data.encoders.base import FieldData
from nncli.data.rows import ColumnTransform, CyclicDates, ScaledNumbers
from nncli.data.statistics import Scaling, ValueRange
from nncli.sources.chunks import Array
from nncli.sources.columns.column import BadCell, Column, Kind, Notation
from nncli.wording import counted

NumericColumn = tuple[Column, Array, "ColumnStats"]
"""A column, its cells as numbers, and the record of it from training."""

YEAR, WEEK, DAY = 365.2425, 7.0, 1.0

_TOLERANCE = {YEAR: 2.0, WEEK: 0.0, DAY: 1e-9}  # in days; leap years shift a date within its year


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


@dataclass(frozen=True)
class NumericFeature(ColumnStats):
    """A `NumericFeature` standardises a column of numbers, or of dates as counts of days."""

    column: str = field(compare=False)
    kind: Literal["number", "date"]
    shape: tuple[int, ...]
    offset: tuple[float, ...]
    scale: tuple[float, ...]
    periods: tuple[float, ...] = ()
    """A date's cycles, in days. Each adds a sine and a cosine after the scaled day count."""
    fixed: tuple[tuple[float, float], ...] = field(default=(), compare=False)
    """The periods in which all training dates had one phase, each paired with such a date."""

    labels: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        width = math.prod(self.shape)
        if not self.scaling.fits(width) or (self.range and not self.range.fits(width)):
            raise ValueError(f"the scaling or the range does not fit {width} elements")
        if bool(self.periods) != (self.kind == "date"):
            raise ValueError("dates, and only dates, have periods")

    @classmethod
    def fit(cls, name: str, column: Column, kind: Literal["number", "date"], rows: Array) -> Self:
        """Choose the scaling and the cycles. `observe` records the rest."""
        values, periods = column.values(kind, rows), []
        if kind == "date":
            periods = [YEAR, WEEK, DAY] if np.any(values[rows] % 1 > 0) else [YEAR, WEEK]
        scaling = Scaling.fit(values, rows, "standard")
        return cls(name, kind, column.row_shape, scaling.offset, scaling.scale, tuple(periods))

    def observe(self, column: Column, data: FieldData) -> Self:
        """Record the training rows of a new column."""
        fixed = (
            _constant_phases(column.values("date", data.rows)[data.rows]) if self.periods else {}
        )
        return replace(self.recorded(column, self.kind, data, ()), fixed=tuple(fixed.items()))

    def observe_more(self, column: Column, data: FieldData) -> Self:
        """Extend the record to further training rows of the same column."""
        if fixed := dict(self.fixed):
            days = column.values("date", data.rows, self.trained_notation)
            fixed = _constant_phases(days[data.rows], fixed)
        return replace(self.widened(column, self.kind, data), fixed=tuple(fixed.items()))

    @property
    def scaling(self) -> Scaling:
        return Scaling(self.offset, self.scale)

    @property
    def width(self) -> int:
        return math.prod(self.shape) * (1 + 2 * len(self.periods))

    @property
    def pinned_phases(self) -> dict[float, float]:
        """The periods whose phase is held at that of the training dates, as in `fixed`."""
        return dict(self.fixed) if self.is_pinned else {}

    @property
    def pinned_time(self) -> float | None:
        """The time of day of all training dates, unless summer time may shift it past midnight."""
        day = self.pinned_phases.get(DAY)
        return None if day is None or self.trained_notation.zone == "offset" else day % 1

    @property
    def encoding_key(self) -> tuple[object, ...]:
        return *super().encoding_key, self.pinned_phases

    def transforms(self, column: Column, values: Array, data: FieldData) -> list[ColumnTransform]:
        """Check the rows of the column's `values`, and return the transforms that encode them."""
        was_filled = self.range is not None and not self.range.has_blanks
        has_effect = not self.constants or None in self.constants
        has_blanks = data.check_finite(column, values)
        if has_blanks and was_filled and has_effect:
            data.refuse_all_blank(column, values, np.isnan)
        if (time := self.pinned_time) is not None:
            values = np.floor(values) + time
        scaled = ScaledNumbers(values, self.scaling, self.constants, has_blanks=has_blanks)
        if not self.periods:
            return [scaled]
        periods, count = np.array(self.periods), 2 * len(self.periods)
        fixed = np.array([self.pinned_phases.get(period) for period in self.periods], float)
        return [scaled, CyclicDates(values, periods, fixed, was_filled, expansion=count)]


def _constant_phases(
    days: Array, earlier: Mapping[float, float] | None = None
) -> dict[float, float]:
    """Map each period in which all `days` have the same phase to one day that has that phase.

    Mondays all have one phase of the week, for example. If `earlier` is the result for other
    days, the phase must also be theirs.
    """
    days = days[np.isfinite(days)]
    if earlier is None:
        earlier = dict.fromkeys(_TOLERANCE, float(days.min())) if len(days) else {}

    def is_constant(period: float, day: float) -> bool:
        shifts = np.floor(days) - np.floor(day) if period == WEEK else days - day
        return bool((abs(shifts - np.round(shifts / period) * period) <= _TOLERANCE[period]).all())

    return {period: day for period, day in earlier.items() if is_constant(period, day)}
