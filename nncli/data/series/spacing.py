"""This module checks the spacing of a series' times, for repeats and for gaps.

Times repeat where a file holds several series, whose rows a sliding window would mix. A few ties
among events are accepted. A gap is a step far longer than the usual ones, and no window may cross
one. Nights and weekends without rows are not gaps.
"""

from contextlib import suppress

import numpy as np

from nncli.data.series.ordering import group_codes
from nncli.data.series.time_notations import Times
from nncli.diagnostics import NncliError
from nncli.recipe.data_options import DataOptions
from nncli.sources import large
from nncli.sources.chunks import Array
from nncli.sources.source import Source

_SPARSEST_SERIES = 100
"""The widest spacing of ties that suggests a second series. Clock changes make ties once a year."""

_GAP = 5.01
"""A gap is longer than this many of the usual steps."""
_MONTHLY_GAP = 3.1
"""This factor replaces `_GAP` where the usual step is a month or more."""
_HOLIDAYS = 7.01
"""Among daily rows, a step of up to this many days is never a gap."""
_FEW_STEPS = 30
"""A series with fewer steps says little about its spacing, so the other series count too."""
_SATURDAY = 2
"""The first Saturday, in days since 1970."""


def check_repeats(
    source: Source, options: DataOptions, rows: Array, groups: Array, times: Array
) -> None:
    """Raise an error if half the rows share their time, or if shared times recur evenly.

    `rows` are sorted by group and then by time. `groups` and `times` have an element for each.
    """
    repeats = np.append(False, (times[1:] == times[:-1]) & (np.diff(groups) == 0))
    if np.count_nonzero(repeats) < 2:
        return
    firsts = np.flatnonzero(~repeats)
    sizes = np.diff(firsts, append=len(rows))
    is_shared = sizes > 1
    is_suspect = _recurring(is_shared, groups[firsts])
    shared = sizes[is_shared].sum()
    if shared == len(rows) or (2 * shared >= len(rows) and is_shared.sum() > 2):
        is_suspect = is_shared
    if not is_suspect.any():
        return
    assert options.order is not None
    first = int(firsts[is_suspect.argmax()])
    row = int(rows[first + 1])
    help = "name the column that marks each series in `data.group`"
    if likely := _likely_group(source, rows, repeats):
        help = f"if each `{likely}` is a series of its own, set `group: {likely}` in `data`"
        if options.group is not None:
            help = f"set `data.group` to a column that joins `{options.group}` and `{likely}`"
    raise NncliError(
        f"{shared:,} of the {len(rows):,} rows of {source.name} share their `{options.order}` "
        f"with another row of the series, as {source.origin.describe(row)} does "
        f"(`{source.column(options.order).cell(row, 0)}`), so they have no order in time",
        help=f"{help}; otherwise keep one row for each time, or order by a finer column",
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
    numbers = large.arange(len(shared))
    streaks = 1 + numbers - np.maximum.accumulate(np.where(is_even, 0, numbers))
    found, sizes = large.full(len(groups), False), large.take(np.bincount(groups), groups[shared])
    found[shared] = (streaks >= 10) & (streaks * steps >= sizes / 20)
    return found


def _likely_group(source: Source, rows: Array, repeats: Array) -> str | None:
    """Return the column with the fewest values among those that tell tied rows apart."""
    start = max(int(repeats.argmax()) - 1, 0)
    rows, time_numbers = rows[start : start + 10_000], (~repeats[start : start + 10_000]).cumsum()
    counts = {}
    for name in source.data_names()[:30]:
        with suppress(NncliError):
            codes = group_codes(source, name, rows)
            pairs = np.unique(time_numbers * (codes.max() + 1) + codes)
            if len(pairs) == len(rows) and 2 * (count := len(np.unique(codes))) <= len(rows):
                counts[name] = count
    return min(counts, key=counts.__getitem__, default=None)


def find_gaps(times: Times, groups: Array) -> Array:
    """Flag each row that follows a gap. The rows are sorted by `groups`, and then by time."""
    found = large.full(len(groups), False)
    if not times.has_distances:
        return found
    values = times.values.astype(np.float64) / (times.day or 1)
    indices, steps = _steps(values, groups)
    if not len(steps) or steps.max() <= _MONTHLY_GAP * steps.min():
        return found
    is_intraday = times.day and np.median(steps) < 0.9
    if is_intraday and (days := _opening_days(values, indices, steps)) is not None:
        indices, steps = _steps(days, groups)
    if len(steps):
        found[indices] = _are_gaps(steps, groups[indices], in_days=bool(times.day))
    return found


def _steps(values: Array, groups: Array) -> tuple[Array, Array]:
    """Return the rows at which time advances within a series, and by how much."""
    with np.errstate(invalid="ignore"):
        steps = np.diff(values)
    indices = np.flatnonzero((steps > 0) & np.isfinite(steps) & (np.diff(groups) == 0))
    return indices + 1, steps[indices]


def _opening_days(days: Array, indices: Array, steps: Array) -> Array | None:
    """Return each row's day if there are no rows at night, or none at weekends, and else None."""
    days = days + 1e-9  # so that rounding moves no midnight to the day before
    hours = np.unique(days % 1)
    closed = np.diff(hours, prepend=hours[-1] - 1)
    if closed.max() > max(3 / 24, 2 * np.median(steps)):
        shifted = days - hours[closed.argmax()] + 1e-6  # a day starts at the opening hour
        if np.any(shifted[indices] % 1 <= shifted[indices - 1] % 1 + 1e-7):
            opening_days: Array = np.floor(shifted)
            return opening_days
    weeks, weekdays = np.divmod(days - _SATURDAY - 0.5, 7)  # from Saturday noon
    is_weekend = (weeks[indices] != weeks[indices - 1]) & (steps < 5)
    return np.floor(days) if weekdays.min() > 0.5 and is_weekend.any() else None


def _are_gaps(steps: Array, groups: Array, in_days: bool) -> Array:
    """Flag the steps that are gaps, by a limit for each series.

    A series with a fixed interval and a series of irregular events each have their own rule. All
    series are judged at once: `starts`, `counts` and the limits have an element for each.
    """
    order = steps.argsort(kind="stable")
    order = order[groups[order].argsort(kind="stable")]
    by_length = steps[order]
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    counts = np.diff(starts, append=len(steps))

    def count(flags: Array) -> Array:
        """Count the flagged steps of each series."""
        return np.diff(flags.cumsum()[starts + counts - 1], prepend=0)

    def for_steps(values: Array) -> Array:
        """Give each step the value of its series."""
        return large.repeat(values, counts)

    def quantile(q: float, among: Array) -> Array:
        """Return a quantile of the `among` shortest steps of each series."""
        return large.take(by_length, starts + (q * (among - 1)).astype(np.int64))

    # A series is regular if half its steps are close to the median.
    median = quantile(0.5, counts)
    equal = count(np.abs(by_length / for_steps(median) - 1) < 0.12) - 1  # the median aside
    is_regular = (2 * equal >= counts - 1) & (equal > 0)
    if 2 * equal.sum() < (counts - 1).sum():
        is_regular &= counts >= _FEW_STEPS

    # Weekends and nights are frequent, and so they count among the usual steps.
    # Between whole dates no long step does, however frequent: `_HOLIDAYS` covers their weekends.
    factor = np.where(in_days & (median >= 28), _MONTHLY_GAP, _GAP)
    longest_usual = median * np.where(in_days & (median > 0.9), factor, 24)
    usual = quantile(0.9 if in_days else 0.93, count(by_length <= for_steps(longest_usual)))
    limit = usual * factor

    # Among events, a gap is one of the few longest steps, and stands far above all the others.
    rank = for_steps(starts + counts) - large.arange(len(steps))
    most_gaps = np.maximum(np.clip(counts / 5, 2, 8), counts / 20)
    is_rare = rank <= for_steps(np.minimum(most_gaps, counts / 2))
    shorter = np.append(by_length[-1], by_length[:-1])
    long = np.minimum(for_steps(quantile(0.9, counts)), shorter)
    if len(starts) > 1 and len(steps) >= _FEW_STEPS:
        pooled = np.quantile(steps, 0.9, method="lower")
        long = np.where(for_steps(counts < _FEW_STEPS), np.maximum(long, pooled), long)
    is_apart = is_rare & (by_length > _GAP * shorter) & (by_length > 10 * long)
    apart, event_limit = np.flatnonzero(is_apart), large.full(len(starts), np.inf)
    np.minimum.at(event_limit, np.searchsorted(starts, apart, "right") - 1, shorter[apart])

    limit = np.where(is_regular, limit, event_limit)
    if in_days:
        limit = np.where(median > 0.9, np.maximum(limit, _HOLIDAYS), limit)
    found = large.full(len(steps), False)
    found[order[by_length > for_steps(limit)]] = True
    return found
