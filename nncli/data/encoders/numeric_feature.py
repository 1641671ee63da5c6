"""This module encodes a column of numbers or dates within a `features` field."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Literal, Self

import numpy as np

from nncli.data.encoders.base import FieldData
from nncli.data.encoders.column_stats import ColumnStats
from nncli.data.statistics import Scaling, bin_edges, extremes
from nncli.data.transforms import ColumnTransform, CyclicDates, ElementMap, Quantiles, ScaledNumbers
from nncli.recipe.field_options import FeaturesOptions
from nncli.sources import large
from nncli.sources.chunks import Array, any_row, chunks, is_filled
from nncli.sources.columns.column import Column

YEAR, WEEK, DAY = 365.2425, 7.0, 1.0

_TOLERANCE = {YEAR: 2.0, WEEK: 0.0, DAY: 1e-9}  # in days; leap years shift a date within its year


@dataclass(frozen=True)
class NumericFeature(ColumnStats):
    """A `NumericFeature` scales a column of numbers, or of dates as counts of days."""

    column: str = field(compare=False)
    kind: Literal["number", "date"]
    shape: tuple[int, ...]
    offset: tuple[float, ...]
    scale: tuple[float, ...]
    periods: tuple[float, ...] = ()
    """A date's cycles, in days. Each adds a sine and a cosine after the scaled day count."""
    fixed: tuple[tuple[float, float], ...] = field(default=(), compare=False)
    """The periods in which all training dates had one phase, each paired with such a date."""
    limits: tuple[tuple[float, float], ...] = ()
    """With robust scaling, the bounds of each scaled element, which is then squashed."""
    has_flags: bool = False
    """Whether each element ends with a flag for a blank."""
    edges: tuple[tuple[float, ...], ...] = ()
    """With `bins`, the edges for each element. One without any is not in `FIELD.quantiles`."""

    labels: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        width = math.prod(self.shape)
        if not self.scaling.fits(width) or (self.range and not self.range.fits(width)):
            raise ValueError(f"the scaling or the range does not fit {width} elements")
        if not {len(self.edges), len(self.limits)} <= {0, width}:
            raise ValueError(f"the bins or limits do not fit {width} elements")
        if bool(self.periods) != (self.kind == "date"):
            raise ValueError("dates, and only dates, have periods")

    @classmethod
    def fit(
        cls,
        name: str,
        column: Column,
        kind: Literal["number", "date"],
        rows: Array,
        options: FeaturesOptions,
    ) -> Self:
        """Choose the scaling, the cycles and the bins. `observe` records the rest."""
        values, periods, is_robust = column.values(kind, rows), [], options.normalize == "robust"
        if kind == "date":
            periods = [YEAR, WEEK, DAY] if _has_times(values, rows) else [YEAR, WEEK]
        scaling = (
            Scaling.fit_robust(values, rows) if is_robust else Scaling.fit(values, rows, "standard")
        )
        return cls(
            *(name, kind, column.row_shape, scaling.offset, scaling.scale, tuple(periods)),
            limits=scaling.limits(values, rows) if is_robust else (),
            has_flags=options.flags and _is_sometimes_blank(values, rows),
            edges=bin_edges(values, rows, options.bins) if options.bins else (),
        )

    def observe(self, column: Column, data: FieldData) -> Self:
        """Record the training rows of a new column."""
        fixed = (
            _constant_phases(column.values("date", data.rows), data.rows) if self.periods else {}
        )
        return replace(self.recorded(column, self.kind, data, ()), fixed=tuple(fixed.items()))

    def observe_more(self, column: Column, data: FieldData) -> Self:
        """Extend the record to further training rows of the same column."""
        if fixed := dict(self.fixed):
            days = column.values("date", data.rows, self.trained_notation)
            fixed = _constant_phases(days, data.rows, fixed)
        return replace(self.widened(column, self.kind, data), fixed=tuple(fixed.items()))

    @property
    def scaling(self) -> Scaling:
        return Scaling(self.offset, self.scale)

    @property
    def width(self) -> int:
        return math.prod(self.shape) * (1 + 2 * len(self.periods) + self.has_flags)

    @property
    def quantile_count(self) -> int:
        return sum(map(bool, self.edges))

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

    @property
    def cycles_key(self) -> tuple[object, ...]:
        """All that the sines and cosines of a date depend on."""
        return self.periods, *self.pinned_phases.items(), self.pinned_time, self._was_filled

    @property
    def _was_filled(self) -> bool:
        return self.range is not None and not self.range.has_blanks

    def check(self, column: Column, values: Array, data: FieldData) -> bool:
        """Check the rows of the column's `values`, and return whether any has a blank."""
        has_effect = not self.constants or None in self.constants
        has_blanks = data.check_finite(column, values)
        if has_blanks and self._was_filled and has_effect:
            data.refuse_all_blank(column, values, np.isnan)
        return has_blanks

    def transforms(self, values: Array, has_blanks: bool) -> list[ColumnTransform]:
        """Return the transforms that encode the column's `values`."""
        if (time := self.pinned_time) is not None:
            values = large.rowwise(partial(_at_time, time), values)
        found: list[ColumnTransform]
        found = [ScaledNumbers(values, self.scaling, self.constants, has_blanks, self.limits)]
        if self.periods:
            periods, count = np.array(self.periods), 2 * len(self.periods)
            fixed = np.array([self.pinned_phases.get(period) for period in self.periods], float)
            found.append(CyclicDates(values, periods, fixed, self._was_filled, expansion=count))
        return [*found, ElementMap(values, np.isnan)] if self.has_flags else found

    def quantiles(self, values: Array) -> list[ColumnTransform]:
        """Return a transform for each element that has bins. A blank is read as its `offset`."""
        flat = values.reshape(len(values), -1) if self.edges else values
        pairs = enumerate(zip(self.edges, self.offset, strict=False))
        return [Quantiles(flat[:, at], edges, offset) for at, (edges, offset) in pairs if edges]


def _at_time(time: float, days: Array) -> Array:
    return np.asarray(np.floor(days) + time)


@large.cached
def _has_times(days: Array, rows: Array) -> bool:
    return any_row(days, rows, lambda batch: batch > np.floor(batch))


def _is_sometimes_blank(values: Array, rows: Array) -> bool:
    """Return whether some of the rows have a blank, but not all."""
    has_blanks = extremes(values, rows)[2]
    return has_blanks and any(is_filled(x).all(axis=1).any() for x in chunks(values, rows))


@large.cached
def _constant_phases(
    days: Array, rows: Array, earlier: Mapping[float, float] | None = None
) -> dict[float, float]:
    """Map each period in which all `rows` have the same phase to one day that has that phase.

    Mondays all have one phase of the week, for example. If `earlier` is the result for other
    days, the phase must also be theirs.
    """
    if earlier is None:
        first = float(np.fmin.reduce(extremes(days, rows)[0]))
        earlier = dict.fromkeys(_TOLERANCE, first) if math.isfinite(first) else {}

    def differs(period: float, day: float, batch: Array) -> Array:
        shifts = np.floor(batch) - np.floor(day) if period == WEEK else batch - day
        return np.asarray(abs(shifts - np.round(shifts / period) * period) > _TOLERANCE[period])

    return {
        x: day for x, day in earlier.items() if not any_row(days, rows, partial(differs, x, day))
    }
