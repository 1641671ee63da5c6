"""This module finds the rule by which one time of a series follows another, such as "a month".

Each candidate rule predicts every row's time from the row before, and the best one wins.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nncli.data.series.time_notations import YEAR, Times
from nncli.sources import large
from nncli.sources.chunks import Array
from nncli.wording import counted

_DAY = 86_400_000  # milliseconds
_WEEK = 7 * _DAY
_UNITS = {"week": _WEEK, "day": _DAY, "hour": 3_600_000, "minute": 60_000, "second": 1000}
_REGULAR_SHARE = 0.7
"""A rule must give this share of the times. Holidays and missing rows account for the rest."""


class TimeStep(ABC):
    """A `TimeStep` gives the time after another. Times are numbers, or `datetime64[ms]`."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The step in words, such as "3 months"."""

    @property
    @abstractmethod
    def seasons(self) -> list[int]:
        """The steps in each cycle of the calendar that holds several, from the shortest."""

    @abstractmethod
    def after(self, times: Array) -> Array:
        """Return the time that follows each of `times`."""

    def leads(self, times: Array, later: Array) -> Array:
        """Flag the `later` times that are one step after their `times`."""
        return np.asarray(self.after(times) == later)


@dataclass(frozen=True)
class _NumberStep(TimeStep):
    """A `_NumberStep` adds `size`. With `parts`, the times are whole parts of 1, as of a year."""

    size: float
    parts: int = 0

    @property
    def name(self) -> str:
        return f"1/{self.parts}" if self.parts else f"{self.size:g}"

    @property
    def seasons(self) -> list[int]:
        return [self.parts] if self.parts in (2, 4, 12, 52) else []

    def after(self, times: Array) -> Array:
        return np.round(times * self.parts + 1) / self.parts if self.parts else times + self.size

    def leads(self, times: Array, later: Array) -> Array:
        return np.asarray(np.abs(self.after(times) - later) < 0.2 * self.size)


@dataclass(frozen=True)
class _FixedStep(TimeStep):
    milliseconds: int

    @property
    def name(self) -> str:
        size = self.milliseconds
        unit = next((name for name, length in _UNITS.items() if size % length == 0), None)
        return counted(size // _UNITS[unit], unit) if unit else f"{size} ms"

    @property
    def seasons(self) -> list[int]:
        size = self.milliseconds
        if size >= _WEEK:
            return [count] if (count := round(YEAR * _DAY / size)) > 1 else []
        return [cycle // size for cycle in (_DAY, _WEEK) if cycle > size and cycle % size == 0]

    def after(self, times: Array) -> Array:
        return np.asarray(times + np.timedelta64(self.milliseconds, "ms"))


@dataclass(frozen=True)
class _Timetable(TimeStep):
    """A `_Timetable` visits the same `slots` in each day or week, as business days do."""

    cycle: int
    slots: Array
    """The milliseconds from the start of a cycle, in order."""

    @property
    def name(self) -> str:
        return f"{len(self.slots)} times a {'day' if self.cycle == _DAY else 'week'}"

    @property
    def seasons(self) -> list[int]:
        count = len(self.slots)
        daily = len(np.unique(self.slots % _DAY))
        return sorted({daily, count * _WEEK // self.cycle} - {1})

    def after(self, times: Array) -> Array:
        phase = times.astype(np.int64) % self.cycle
        slots = np.append(self.slots, self.slots[0] + self.cycle)
        ahead = slots[self.slots.searchsorted(phase, "right")] - phase
        return np.asarray(times + ahead.astype("timedelta64[ms]"))


@dataclass(frozen=True)
class _MonthStep(TimeStep):
    """A `_MonthStep` lands on `day`, or on a shorter month's last. `roll` avoids weekends."""

    months: int
    day: int
    roll: Literal["forward", "backward"] | None = None

    @property
    def name(self) -> str:
        years, rest = divmod(self.months, 12)
        return counted(self.months, "month") if rest else counted(years, "year")

    @property
    def seasons(self) -> list[int]:
        return [12 // self.months] if self.months in (1, 2, 3, 4, 6) else []

    def after(self, times: Array) -> Array:
        month = times.astype("datetime64[M]") + self.months
        first, following = month.astype("datetime64[D]"), (month + 1).astype("datetime64[D]")
        days = np.minimum(first + (self.day - 1), following - 1)
        if self.roll:
            days = np.busday_offset(days, 0, self.roll)
        return np.asarray(days + (times - times.astype("datetime64[D]")))


def instants(times: Times) -> Array:
    """Return dates as `datetime64[ms]`, with a period as its first day, and others as numbers."""
    if not times.day:
        return times.values
    days = times.values / times.day
    if times.periods in (4, 12):
        return np.round(days / YEAR * 12).astype("datetime64[M]").astype("datetime64[ms]")
    if times.periods:
        years, index = np.divmod(np.round(days / YEAR * times.periods), times.periods)
        days = years.astype("datetime64[Y]").astype("datetime64[D]").astype(np.int64)
        is_weeks = times.periods < 366  # ISO's first week holds the 4th of January
        days = days + 3 - (days + 6) % 7 + 7 * index if is_weeks else days + index
    return np.round(days * _DAY).astype(np.int64).astype("datetime64[ms]")


def find_step(times: Times, starts: Array) -> tuple[TimeStep | None, Array]:
    """Return the step of the series that begin at `starts`, or None if their times are irregular.

    Also return the positions that are not one step after the row before them.
    """
    values = instants(times)
    later = large.all_but(len(values), starts)
    advances = later[values[later] > values[later - 1]]
    if not times.has_distances or times.cycle or not len(advances):
        return None, later[:0]
    before, after = values[advances - 1], values[advances]
    rules = _calendar_steps(before, after) if times.day else _number_steps(before, after)
    shares = ((large.rowwise(x.leads, before, after).mean(), x) for x in rules)
    share, step = max(shares, key=lambda x: x[0])
    if share < _REGULAR_SHARE:
        return None, later[:0]
    return step, later[~large.rowwise(step.leads, values[later - 1], values[later])]


def _number_steps(before: Array, after: Array) -> Iterator[TimeStep]:
    steps = after - before
    middle = np.quantile(steps, 0.5, method="lower")
    size = float(steps[np.abs(steps - middle) < 0.3 * middle].mean())  # the file may round times
    parts = round(1 / size)
    if parts > 1 and np.abs(after * parts - np.round(after * parts)).max() < 0.1:
        yield _NumberStep(1 / parts, parts)
    yield _NumberStep(round(size) if size == round(size) else size)


def _calendar_steps(before: Array, after: Array) -> Iterator[TimeStep]:
    """Yield the candidates, with those that win a tie first."""
    size = int(np.quantile((after - before).astype(np.int64), 0.5, method="lower"))
    if size >= 28 * _DAY:
        months = round(size / _DAY / YEAR * 12)
        days = after.astype("datetime64[D]") - after.astype("datetime64[M]")
        usual = int(np.bincount(days.astype(np.int64)).argmax()) + 1
        yield from (_MonthStep(months, day) for day in (31, usual))
        yield from (_MonthStep(months, 31, "backward"), _MonthStep(months, 1, "forward"))
    yield _FixedStep(size)
    distinct = np.union1d(before, after).astype(np.int64)
    for cycle in (_DAY, _WEEK):
        if size < cycle < np.ptp(distinct):
            slots, counts = np.unique(distinct % cycle, return_counts=True)
            yield _Timetable(cycle, slots[2 * counts >= counts.max()])
