"""The encoding of one column of a `features` field.

Numbers are standardised, dates also get sines and cosines, and text is one-hot. Two features are
equal when their elements have the same layout and scaling, whatever their columns are called.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Literal, Self

import numpy as np

from nncli.data.encoders.base import FieldData
from nncli.data.encoders.column_stats import ColumnStats
from nncli.data.encoders.labels import LabelIndex
from nncli.data.statistics import Scaling
from nncli.data.transforms import (
    ColumnTransform,
    CyclicDates,
    OneHot,
    OneHotWithFallback,
    ScaledNumbers,
)
from nncli.sources.chunks import Array, chunks
from nncli.sources.columns.column import Column

YEAR, WEEK, DAY = 365.2425, 7.0, 1.0

_TOLERANCE = {YEAR: 2.0, WEEK: 0.0, DAY: 1e-9}  # in days; leap years shift a date within its year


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

    def observe(self, column: Column, rows: Array, is_target: bool) -> Self:
        """Record the training `rows` of a new column."""
        fixed = constant_phases(column.values("date", rows)[rows]) if self.periods else {}
        recorded = self.recorded(column, self.kind, rows, is_target)
        return replace(recorded, fixed=tuple(fixed.items()))

    def observe_more(self, column: Column, rows: Array, is_target: bool) -> Self:
        """Extend the record to further training `rows` of the same column."""
        if fixed := dict(self.fixed):
            fixed = constant_phases(column.values("date", rows, self.trained_notation)[rows], fixed)
        widened = self.widened(column, self.kind, rows, is_target)
        return replace(widened, fixed=tuple(fixed.items()))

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
        cycles = CyclicDates(values, self.periods, self.pinned_phases, fills_blanks=was_filled)
        return [scaled, cycles]


@dataclass(frozen=True)
class TextFeature:
    """A `TextFeature` gives each element of a cell a one-hot vector over `labels`."""

    column: str = field(compare=False)
    kind: Literal["text"]
    shape: tuple[int, ...]
    labels: tuple[str, ...]
    shares: tuple[float, ...] = field(default=(), compare=False)
    """The mean of each one-hot element over the training rows. Format 1 did not save them."""
    is_pinned: bool | None = field(default=None, compare=False)
    """Whether a text that training did not have gets `fallback`. None without `shares`."""

    def __post_init__(self) -> None:
        if len(self.shares) not in (0, self.width) or (self.is_pinned and not self.shares):
            raise ValueError("the shares do not fit the labels")

    def observe(self, column: Column, rows: Array, is_target: bool) -> Self:
        """Record how often each label occurs in the training `rows` of a new column."""
        table, counts = self._index.find(column.labels.texts), np.zeros(self.width)
        starts = np.arange(column.width) * len(self.labels)
        for chunk in chunks(column.labels.values, rows):
            indices = table[column.labels.indices(chunk)]
            counts += np.bincount((starts + indices)[indices >= 0], minlength=self.width)
        return replace(self, shares=tuple((counts / len(rows)).tolist())).pinned(not is_target)

    def observe_more(self, column: Column, rows: Array, is_target: bool) -> Self:
        """Keep the recorded shares through further training on the same column."""
        return self.pinned(False) if is_target else self

    def pinned(self, is_pinned: bool) -> Self:
        return replace(self, is_pinned=is_pinned if self.shares else None)

    @property
    def width(self) -> int:
        return math.prod(self.shape) * len(self.labels)

    @property
    def encoding_key(self) -> tuple[object, ...]:
        """What the encoded values depend on, beyond the attributes that `==` compares."""
        return self.shares if self.is_pinned else ()

    @cached_property
    def is_trained(self) -> Array:
        """Whether training had each label at each element of a cell, as `[elements, labels]`."""
        return np.reshape(self.shares, (-1, len(self.labels))) > 0

    @cached_property
    def fallback(self) -> Array:
        """The vector of a blank or an unseen text at each element, as `[elements, labels]`.

        It is the mean, unless blanks in training have taught the model what zeros stand for.
        """
        shares = np.reshape(self.shares, (-1, len(self.labels)))
        return np.asarray(shares * (shares.sum(axis=1, keepdims=True) > 1 - 1e-9))

    @cached_property
    def _index(self) -> LabelIndex:
        return LabelIndex(self.labels)

    def indices(self, column: Column) -> Array:
        """Return the label index of each of the column's distinct texts, or -1."""
        find = self._index.find_nearest if self.shares else self._index.find
        return find(column.labels.texts)

    def one_hot(self, column: Column, table: Array, data: FieldData) -> OneHot:
        """Check the rows, and return their transform. `table` is the result of `indices`."""
        texts = column.labels
        has_blanks = self.shares and len(self.labels) > 1 and texts.is_blank.any()
        if has_blanks and self.fallback.any(axis=1).all():  # training had none
            data.refuse_all_blank(column, texts.values, texts.blank())
        if self.is_pinned:
            return OneHotWithFallback(texts, table, self.is_trained, self.fallback)
        return OneHot(texts, table, expansion=len(self.labels))


def constant_phases(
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
