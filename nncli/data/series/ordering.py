"""This module turns `data.group` into numbers and `data.order` into times, to sort the rows by.

`time_notations` lists the ways in which the times can be read. This module picks one, using the
spacing of the times and the order of the file, or raises an error if the order stays ambiguous.
"""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from nncli.data.encoders.label_index import merged_indices
from nncli.data.series import time_notations
from nncli.data.series.time_notations import Times
from nncli.diagnostics import NncliError
from nncli.recipe.data_options import DataOptions
from nncli.sources import large
from nncli.sources.chunks import Array
from nncli.sources.columns import units
from nncli.sources.columns.column import Column, Notation
from nncli.sources.source import Source
from nncli.wording import quoted

_OR_REMOVE_ORDER = "if the file is in order already, remove `data.order`"
_SATURDAY_NIGHT = 2 * 24 + 23
"""The first Saturday at 23:00, in hours since 1970. Clocks go back in the five hours from then."""
_MOST_VERSIONS = 10_000
_FEWEST_SORTED = 8
"""The fewest steps that a file must be sorted over, as fewer may be sorted by chance."""


def group_codes(source: Source, name: str, rows: Array, merged: bool = True) -> Array:
    """Return a group number for each of `rows`. If `merged`, `1` and `1.0` are one group."""
    column = _scalar_column(source, name)
    codes = _filled_codes(column, rows)
    return large.take(merged_indices(column.labels.texts), codes) if merged else codes


def first_occurrences(keys: Array) -> Array:
    """Return, for each key, the index of the first key that equals it."""
    _, firsts, indices = np.unique(keys, return_index=True, return_inverse=True)
    return large.take(firsts, indices)


def _scalar_column(source: Source, name: str) -> Column:
    """Return a column that must have one element in each row."""
    column = source.column(name)
    if column.width != 1:
        raise NncliError(
            f"column `{name}` has {column.width} elements in a row",
            help="name a column that has one",
        )
    return column


def _filled_codes(column: Column, rows: Array) -> Array:
    """Return each row's index among the distinct texts, or raise an error that names a blank."""
    if cell := column.find_label(column.labels.is_blank, rows):
        raise cell.error("is blank", "fill it in: `group` and `order` need a value in every row")
    return column.labels.codes(rows)


def sorted_rows(source: Source, options: DataOptions, rows: Array) -> Array:
    """Return `rows` sorted by `data.order`. Ties keep their order."""
    return _sorted_by(rows, read_times(source, options, rows).values)


@large.cached
def _sorted_by(rows: Array, times: Array) -> Array:
    return rows[times.argsort(kind="stable")]


def read_times(source: Source, options: DataOptions, rows: Array) -> Times:
    """Return the time of each of `rows`, which are in the file's order."""
    assert options.order is not None
    column = _scalar_column(source, options.order)
    reader = _TimeReader(source, options, column, rows)
    kind = column.kind(rows)
    unit = column.notation(kind).unit if kind == "number" else ""
    is_label = time_notations.changes_order if options.checks_time else units.is_measure
    if kind == "text" or is_label(unit):
        return reader.from_text()
    values = column.values(kind, rows, None if options.checks_time else Notation(is_recorded=False))
    if cell := column.find(values, rows, np.isnan):
        raise cell.error("is blank", "fill it in: every row needs a time to be sorted by")
    values = large.take(values, rows).ravel()
    if not options.checks_time:
        return Times(values)
    times = reader.from_dates(values) if kind == "date" else reader.from_numbers(values)
    return reader.across_clock_changes(times)


class _TimeReader:
    """A `_TimeReader` chooses among the candidate readings of an `order` column."""

    def __init__(self, source: Source, options: DataOptions, column: Column, rows: Array) -> None:
        self._source, self._options, self._column, self._rows = source, options, column, rows

    def from_text(self) -> Times:
        """Read labels such as `Jan-15`, `9:00` or `week 2`."""
        texts, indices = self._labels
        if not self._options.checks_time:  # older runs sorted as text, and keep their splits
            return Times(np.argsort(sorted(range(len(texts)), key=texts.__getitem__))).at(indices)
        candidates = [each.at(indices) for each in time_notations.text_candidates(texts)]
        candidates = [x for x in candidates if not x.is_guess or self._file_steps(x).min() >= 0]
        if not candidates:
            raise self._error(
                "has no known order",
                "write numbers, dates, or labels that differ in one number, such as `week 2`",
            )
        times = self._choose(candidates, len(texts))
        self._check_cycle(times)
        return times if times.day or times.cycle else self._as_short_dates(times, times.values)

    def from_numbers(self, values: Array) -> Times:
        """Read numbers, which may be versions such as `1.10`, or dates such as `201501`."""
        if _may_be_versions(values):
            texts, indices = self._labels
            if candidates := time_notations.version_candidates(texts):
                return candidates[0].at(indices)
        candidates = time_notations.number_candidates(values)
        times = self._choose(candidates, None) if candidates else Times(values)
        return self._as_short_dates(times, values)

    def from_dates(self, days: Array) -> Times:
        """Accept dates, unless too few of them show whether the day or the month comes first."""
        first, times = self._column.cell(int(self._rows[0]), 0), Times(days, day=1)
        if self._options.date_format is None and re.match(r"\d\d?[-/]\d\d?[-/]", first):
            # Most real dates have a day above 12. If few do, those may be the misspelt ones.
            dates = np.unique(days.astype("datetime64[D]"))
            proofs = np.count_nonzero((dates - dates.astype("datetime64[M]")).astype(int) >= 12)
            is_weak = 0 < proofs <= max(1, len(dates) / 4)
            if is_weak and not self._is_sorted(times) and not _is_even(dates.astype(int), None):
                raise self._error(
                    "may have its day or its month first",
                    'set `data.date_format` to "%d/%m/%Y" or "%m/%d/%Y"',
                )
        return times

    def across_clock_changes(self, times: Times) -> Times:
        """Keep the file's order in the hour that local clocks repeat when summer time ends.

        In a sorted file, that is an hour of a Saturday night within which the times step back.
        Its rows get new times, spread evenly over the hour.
        """
        if not times.day or self._is_sorted(times):
            return times
        (order, starts_group), steps = self._group_order, self._file_steps(times)
        values = times.values[order].astype(np.float64)
        hours = np.floor(values / times.day * 24 + 1e-6)
        is_new_hour = starts_group | (np.diff(hours, prepend=0) != 0)
        is_rising = np.sign(steps).sum() >= 0
        is_back = steps < 0 if is_rising else steps > 0
        is_change = is_back & ~is_new_hour & ((hours - _SATURDAY_NIGHT) % (7 * 24) < 5)
        if not is_change.any() or np.mean(is_back & ~is_change) > 0.01:
            return times
        hour_numbers = is_new_hour.cumsum() - 1
        positions = large.arange(len(order)) - large.take(np.flatnonzero(is_new_hour), hour_numbers)
        fractions = (positions + 0.5) / large.take(np.bincount(hour_numbers), hour_numbers)
        spread = (hours + (fractions if is_rising else 1 - fractions)) * times.day / 24
        values[order] = np.where(np.isin(hour_numbers, hour_numbers[is_change]), spread, values)
        return replace(times, values=values)

    @cached_property
    def _labels(self) -> tuple[list[str], Array]:
        """Return the distinct texts, and each row's index among them."""
        codes, indices = np.unique(_filled_codes(self._column, self._rows), return_inverse=True)
        texts = self._column.labels.texts
        return [texts[code] for code in codes.tolist()], indices

    @cached_property
    def _group_order(self) -> tuple[Array, Array]:
        """Return the indices that sort `rows` by group alone, and which of them start a group."""
        groups = np.zeros_like(self._rows)
        if self._options.group is not None:
            with suppress(NncliError):  # it is reported where the groups are read
                groups = group_codes(self._source, self._options.group, self._rows)
        order = groups.argsort(kind="stable")
        return order, np.diff(groups[order], prepend=-1) != 0

    def _file_steps(self, times: Times) -> Array:
        """Return each row's time minus that of the row above it in its group, in `_group_order`."""
        order, starts_group = self._group_order
        values = times.values[order]
        return np.where(starts_group, 0, np.diff(values, prepend=values[:1]))

    def _is_sorted(self, times: Times) -> bool:
        """Return whether the file is sorted by these times, in either direction."""
        steps = self._file_steps(times)
        return bool(steps.min() >= 0 or steps.max() <= 0)

    def _choose(self, candidates: list[Times], labels: int | None) -> Times:
        """Pick the candidate that is evenly spaced or sorted, as `Jan-15` is a month or a day."""
        if len(candidates) == 1:
            return candidates[0]
        even = [x for x in candidates if x.has_distances and _is_even(np.unique(x.values), labels)]
        for likely in (even, list(filter(self._is_sorted, even or candidates)), candidates):
            ranks = [np.unique(each.values, return_inverse=True)[1] for each in likely]
            if ranks and all(np.array_equal(ranks[0], each) for each in ranks[1:]):
                return likely[0]
        raise self._error(
            "can be read in ways that differ in their order",
            'write its dates in full, or set `data.date_format`, as in "%b-%y" for `Jan-15`',
        )

    def _as_short_dates(self, times: Times, numbers: Array) -> Times:
        """Read numbers such as `12.14` as dates if only that makes the file sorted."""
        is_short = np.count_nonzero(self._file_steps(times)) < _FEWEST_SORTED
        if is_short or not times.has_distances or self._is_sorted(times):
            return times
        candidates = list(time_notations.short_year_candidates(numbers))
        for dates in filter(self._is_sorted, candidates):
            return dates
        for dates in candidates:
            self._check_cycle(dates)
        return times

    def _check_cycle(self, times: Times) -> None:
        """Refuse times that wrap around, as sorting would put 0:00 before the 23:00 above it."""
        steps = self._file_steps(times)
        if not times.cycle or steps.min() >= 0:
            return
        for forward in (steps, -steps):
            if forward.min() < 0 and np.all(forward % times.cycle <= times.cycle / 4):
                row = int(self._rows[self._group_order[0][(forward < 0).argmax()]])
                raise NncliError(
                    f"{self._column.origin.describe(row)}: column `{self._column.name}` starts "
                    f"again at `{self._column.cell(row, 0)}`, so its values don't tell the order",
                    help="add the date or the year to it, or name separate series in "
                    f"`data.group`; {_OR_REMOVE_ORDER}",
                )

    def _error(self, problem: str, help: str) -> NncliError:
        """Return an error about the column that shows its first few values."""
        cells = (self._column.cell(row, 0)[:40] for row in self._rows[:100].tolist())
        examples = quoted(list(dict.fromkeys(cells))[:3])
        return NncliError(
            f"column `{self._column.name}` of {self._source.name} {problem}: it holds {examples}",
            help=f"{help}; {_OR_REMOVE_ORDER}",
        )


def _may_be_versions(values: Array) -> bool:
    """Return whether `1.9` and `1.10` could both occur. If not, no labels need to be read."""
    if values.dtype.kind != "f" or not np.array_equal(values, values.round(3)):
        return False
    with np.errstate(invalid="ignore"):
        has_nine = np.isclose(values % 1, 0.9).any()
    return bool(has_nine) and len(np.unique(values)) <= _MOST_VERSIONS


def _is_even(distinct: Array, labels: int | None) -> bool:
    """Return whether distinct times have nearly equal steps, and as many as the `labels`."""
    steps = np.diff(distinct)
    return len(steps) > 1 and labels in (None, len(distinct)) and steps.max() < 1.15 * steps.min()
