"""This module finds where the times of a series repeat, and where they leave gaps.

The rows come series by series, each in time order, and `groups` gives each row's series.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from nncli.data.series.ordering import group_codes
from nncli.data.series.time_notations import Times
from nncli.diagnostics import NncliError
from nncli.recipe.data_options import DataOptions
from nncli.sources.chunks import Array
from nncli.sources.source import Source

_GAP = 5.01
"""A gap is longer than this many of the usual steps."""
_MONTHLY_GAP = 3.1
_HOLIDAYS = 7.01
"""Among daily rows, a step of up to this many days is never a gap."""
_FEW_STEPS = 30
"""A series with fewer says little of its spacing, so the other series are asked too."""
_SPARSEST_SERIES = 100
"""Ties that lie more times apart than this are not a second series: clocks go back every year."""
_SATURDAY = 2
"""This is the first one, in days since 1970."""


def check_repeats(
    source: Source, options: DataOptions, rows: Array, groups: Array, times: Array
) -> None:
    """Refuse times that repeat throughout: a window would mix the rows of several series."""
    repeats = np.append(False, (times[1:] == times[:-1]) & (np.diff(groups) == 0))
    if np.count_nonzero(repeats) < 2:
        return
    firsts = np.flatnonzero(~repeats)
    sizes = np.diff(firsts, append=len(rows))
    is_shared, owners = sizes > 1, groups[firsts]
    is_faulty = _recurring(is_shared, owners)
    shared = sizes[is_shared].sum()
    if shared == len(rows) or (2 * shared >= len(rows) and is_shared.sum() > 2):
        is_faulty = is_shared
    if not is_faulty.any():
        return
    assert options.order is not None
    first = int(firsts[is_faulty.argmax()])
    row = int(rows[first + 1])
    remedy = "name the column that marks each series in `data.group`"
    if likely := _likely_group(source, rows, repeats):
        remedy = f"if each `{likely}` is a series of its own, set `group: {likely}` in `data`"
        if options.group is not None:
            remedy = f"set `data.group` to a column that joins `{options.group}` and `{likely}`"
    raise NncliError(
        f"{shared:,} of the {len(rows):,} rows of {source.name} share their `{options.order}` "
        f"with another row of the series, as {source.origin.describe(row)} does "
        f"(`{source.column(options.order).cell(row, 0)}`), so they have no order in time",
        help=f"{remedy}; otherwise keep one row for each time, or order by a finer column",
    )


def _recurring(is_shared: Array, groups: Array) -> Array:
    """Flag the shared times that end a long, evenly spaced streak of them, which is not chance.

    Both arguments have an element for each distinct time. A second daily series shares every
    date, and a weekly one every seventh.
    """
    shared = np.flatnonzero(is_shared)
    steps = np.diff(shared, prepend=shared[0])
    is_even = (np.abs(np.diff(steps, prepend=0)) <= steps / 4) & (steps <= _SPARSEST_SERIES)
    is_even &= np.diff(groups[shared], prepend=-1) == 0
    numbers = np.arange(len(shared))
    streaks = 1 + numbers - np.maximum.accumulate(np.where(is_even, 0, numbers))
    found = np.zeros(len(groups), bool)
    found[shared] = (streaks >= 10) & (streaks * steps >= np.bincount(groups)[groups[shared]] / 20)
    return found


def _likely_group(source: Source, rows: Array, repeats: Array) -> str | None:
    """Of the columns that tell the rows of each time apart, the result has the fewest values."""
    start = max(int(repeats.argmax()) - 1, 0)
    rows, moments = rows[start : start + 10_000], (~repeats[start : start + 10_000]).cumsum()
    counts = {}
    for name in source.data_names()[:30]:
        with suppress(NncliError):
            codes = group_codes(source, name, rows)
            pairs = np.unique(moments * (codes.max() + 1) + codes)
            if len(pairs) == len(rows) and 2 * (count := len(np.unique(codes))) <= len(rows):
                counts[name] = count
    return min(counts, key=counts.__getitem__, default=None)


def find_gaps(times: Times, groups: Array) -> Array:
    """The result flags each row that follows a step far longer than its series' usual ones."""
    found = np.zeros(len(groups), bool)
    if not times.has_distances:
        return found
    values = times.values.astype(np.float64) / (times.day or 1)
    places, steps = _steps(values, groups)
    if not len(steps) or steps.max() <= _MONTHLY_GAP * steps.min():
        return found
    if times.day and np.median(steps) < 0.9:
        days = _opening_days(values, places, steps)
        if days is not None:
            places, steps = _steps(days, groups)
    if len(steps):
        found[places] = _are_gaps(steps, groups[places], in_days=bool(times.day))
    return found


def _steps(values: Array, groups: Array) -> tuple[Array, Array]:
    """The result has the rows at which time moves on within a series, and by how much."""
    with np.errstate(invalid="ignore"):
        steps = np.diff(values)
    places = np.flatnonzero((steps > 0) & np.isfinite(steps) & (np.diff(groups) == 0))
    return places + 1, steps[places]


def _opening_days(days: Array, places: Array, steps: Array) -> Array | None:
    """The result has the day of each row, if there are no rows at night or none at weekends."""
    days = days + 1e-9  # so that rounding moves no midnight to the day before
    hours = np.unique(days % 1)
    closed = np.diff(hours, prepend=hours[-1] - 1)
    if closed.max() > max(3 / 24, 2 * np.median(steps)):
        shifted = days - hours[closed.argmax()] + 1e-6  # a day starts at the opening hour
        if np.any(shifted[places] % 1 <= shifted[places - 1] % 1 + 1e-7):
            return np.asarray(np.floor(shifted))
    weeks, weekdays = np.divmod(days - _SATURDAY - 0.5, 7)  # from Saturday noon
    is_weekend = (weeks[places] != weeks[places - 1]) & (steps < 5)
    return np.floor(days) if weekdays.min() > 0.5 and is_weekend.any() else None


def _are_gaps(steps: Array, groups: Array, in_days: bool) -> Array:
    """Series with a fixed interval and series of irregular events each have their own rule."""
    order = np.lexsort((steps, groups))
    rising = steps[order]
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    counts = np.diff(starts, append=len(steps))

    def count(flags: Array) -> Array:
        return np.add.reduceat(flags, starts, dtype=np.int64)

    def quantile(share: float, among: Array) -> Array:
        return np.asarray(rising[starts + (share * (among - 1)).astype(np.int64)])

    median = quantile(0.5, counts)
    equal = count(np.abs(rising / median.repeat(counts) - 1) < 0.12) - 1  # but for the median
    is_regular = (2 * equal >= counts - 1) & (equal > 0)
    if 2 * equal.sum() < (counts - 1).sum():
        is_regular &= counts >= _FEW_STEPS

    # Weekends and nights are frequent, and so they count among the usual steps.
    # Between whole dates no long step does, however frequent: `_HOLIDAYS` covers their weekends.
    factor = np.where(in_days & (median >= 28), _MONTHLY_GAP, _GAP)
    longest_usual = median * np.where(in_days & (median > 0.9), factor, 24)
    usual = quantile(0.9 if in_days else 0.93, count(rising <= longest_usual.repeat(counts)))
    limit = usual * factor

    # Among events, a gap is one of the few longest steps, and stands far above all the others.
    rank = (starts + counts).repeat(counts) - np.arange(len(steps))
    most_gaps = np.maximum(np.clip(counts / 5, 2, 8), counts / 20)
    is_rare = rank <= np.minimum(most_gaps, counts / 2).repeat(counts)
    shorter = np.roll(rising, 1)
    long = np.minimum(quantile(0.9, counts).repeat(counts), shorter)
    if len(starts) > 1 and len(steps) >= _FEW_STEPS:
        pooled = np.quantile(steps, 0.9, method="lower")
        long = np.where(counts.repeat(counts) < _FEW_STEPS, np.maximum(long, pooled), long)
    is_apart = is_rare & (rising > _GAP * shorter) & (rising > 10 * long)
    event_limit = np.minimum.reduceat(np.where(is_apart, shorter, np.inf), starts)

    limit = np.where(is_regular, limit, event_limit)
    if in_days:
        limit = np.where(median > 0.9, np.maximum(limit, _HOLIDAYS), limit)
    found = np.empty(len(steps), bool)
    found[order] = rising > limit.repeat(counts)
    return found
