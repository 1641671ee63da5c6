"""Where the examples lie, in rows that are read as series."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from nncli.data.rows import Timeline
from nncli.data.series.ordering import group_codes, read_times
from nncli.data.series.spacing import check_repeats, find_gaps
from nncli.diagnostics import NncliError, Report
from nncli.recipe.data_options import DataOptions
from nncli.recipe.field_options import FieldOptions
from nncli.sources.chunks import Array
from nncli.sources.source import Source
from nncli.wording import counted


@dataclass(frozen=True)
class Series:
    """A split's rows as runs, one after another. A run is a group's unbroken stretch of rows."""

    rows: Array
    """Rows of the source. A dropped row keeps its place, where a usable one stands in for it."""
    is_dropped: Array
    starts: Array
    """Where each run starts in `rows`."""
    gaps: Array = field(default_factory=lambda: np.arange(0))
    """These places in `rows` follow a gap in time."""

    @property
    def sizes(self) -> Array:
        return np.diff(self.starts, append=len(self.rows))

    def is_whole(self, spans: Iterable[tuple[Array, Array]]) -> Array:
        """For each example, whether no row is dropped from any start of `spans` up to its stop."""
        before = np.concatenate([[0], self.is_dropped.cumsum()])
        whole: Array = np.logical_and.reduce([before[a] == before[b] for a, b in spans])
        return whole

    def next_gap(self, places: Array) -> Array:
        """Each place gets the first later one that follows a gap, or else the end of `rows`."""
        return np.append(self.gaps, len(self.rows))[self.gaps.searchsorted(places, "right")]

    def describe_gap(self, source: Source, order: str | None, place: int) -> str:
        column = source.column(order or "")
        before, after = self.rows[place - 1 : place + 1].tolist()
        return (
            f"`{column.name}` jumps from `{column.cell(before, 0)}` to `{column.cell(after, 0)}` "
            f"at {source.origin.describe(after)}"
        )

    def timeline(self, places: Array, indices: Array, stride: int = 1) -> Timeline:
        """Of the examples at these rising `places`, which have those `indices` in their split."""
        runs = self.starts.searchsorted(places, "right") + self.gaps.searchsorted(places, "right")
        follows = (np.diff(places, prepend=0) == stride) & (np.diff(runs, prepend=-1) == 0)
        return Timeline(indices, follows)

    def timeline_of_rows(self, split: Array) -> Timeline:
        places, order = np.flatnonzero(~self.is_dropped), split.argsort()
        return self.timeline(places, order[split.searchsorted(self.rows[places], sorter=order)])


@dataclass(frozen=True)
class Examples:
    rows: Array
    """As in `Series`."""
    anchors: Array
    """Each example's place in `rows`, from which offsets count. With `pad`, its last row."""
    sizes: Array | None = None
    """With `pad`, the number of rows in each example's run."""
    last: int = 0
    """The offset of the row that stands for an example: the last of its windows."""

    @property
    def last_rows(self) -> Array:
        rows: Array = self.rows[self.anchors + self.last]
        return rows


def as_series(
    source: Source, splits: Sequence[Array], options: DataOptions, report: Report
) -> list[Series]:
    """Each split's rows in `data.order`, group by group. A row in no split was dropped."""
    rows = np.arange(len(source))
    groups = np.zeros_like(rows)
    if options.group is not None:
        with report.catching(options.span("group")):
            codes = group_codes(source, options.group, rows, options.checks_time)
            _, firsts, places = np.unique(codes, return_index=True, return_inverse=True)
            groups = firsts[places]  # so that groups come in the order of the file
    times = None
    if options.order is not None:
        with report.catching(options.span("order")):
            times = read_times(source, options, rows)
            rows = times.values.argsort(kind="stable")
    rows = rows[groups[rows].argsort(kind="stable")]
    groups = groups[rows]

    after_gap = np.zeros(len(rows), bool)
    if times and options.checks_time and _slides(options) and not report.errors:
        with report.catching(options.span("order")):
            check_repeats(source, options, rows, groups, times.values[rows])
            after_gap = find_gaps(times.at(rows), groups)

    owners = np.full(len(rows), -1)
    for number, split in enumerate(splits):
        owners[split] = number
    is_dropped = owners[rows] < 0
    rows = rows[_stand_ins(is_dropped, groups)]

    def series(places: Array) -> Series:
        is_start = (np.diff(places, prepend=-2) > 1) | (np.diff(groups[places], prepend=-1) != 0)
        gaps = np.flatnonzero(after_gap[places] & ~is_start)
        return Series(rows[places], is_dropped[places], np.flatnonzero(is_start), gaps)

    return [series(np.flatnonzero(owners[rows] == number)) for number in range(len(splits))]


def _slides(options: DataOptions) -> bool:
    """It is true if the neighbouring rows of a series are taken to be a step apart."""
    fields = options.fields.values()
    span = max(each.end for each in fields) - min(each.offset for each in fields)
    return (span > 1 or options.reads_time) and not options.is_padded


def _stand_ins(is_dropped: Array, groups: Array) -> Array:
    """For each place, the usable one at or before it in its group, or else the next."""
    usable = np.flatnonzero(~is_dropped)
    seen = (~is_dropped).cumsum()
    before, after = usable.take(seen - 1, mode="clip"), usable.take(seen, mode="clip")
    return np.where(groups[before] == groups, before, after)


def sliding_examples(
    series: Series,
    fields: Collection[FieldOptions],
    stride: int,
    *,
    predicting: bool,
    name: str,
    describe_gap: Callable[[int], str],
    report: Report,
) -> Examples:
    """One every `stride` rows of each run, as long as all `fields` fit. `name` is for messages."""
    first, end = min(each.offset for each in fields), max(each.end for each in fields)
    if not predicting:  # example 0 holds row `offset`, while a prediction takes every full window
        first = min(first, 0)
    sizes, needed = series.sizes, end - first
    counts = np.maximum((sizes - needed) // stride + 1, 0)
    if not counts.any():
        found = name if len(sizes) == 1 else f"the longest series in {name}"
        raise NncliError(
            f"{found} has {counted(sizes.max(), 'row')}, "
            f"but the windows and offsets need {needed:,}",
            help="give it more rows" + ("" if predicting else ", or shorten `window` or `offset`"),
        )
    if short := np.count_nonzero(counts == 0):
        report.warn(
            f"left out {short:,} of the {len(sizes):,} series in {name}, "
            f"for having fewer than the {needed:,} rows that the windows and offsets need",
            help="with `pad: true`, a group of any length is one example",
        )
    numbers = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    anchors = series.starts.repeat(counts) - first + numbers * stride
    if len(series.gaps):
        gaps = series.next_gap(anchors + min(each.offset for each in fields))
        crosses = gaps < anchors + end
        if crosses.all():
            raise NncliError(
                f"every example of {name} crosses a gap in time: {describe_gap(gaps[0])}",
                help=f"give {counted(needed, 'row')} without a gap, or shorten `window` or "
                "`offset`; to read across gaps, let `data.order` name a column that counts rows",
            )
        if crosses.any():
            report.warn(
                f"left out {counted(crosses.sum(), 'example')} of {name} "
                "that would cross a gap in time",
                help=f"the first gap is where {describe_gap(gaps[crosses.argmax()])}",
            )
        anchors = anchors[~crosses]
    whole = series.is_whole((anchors + each.offset, anchors + each.end) for each in fields)
    last = max((each.end for each in fields if each.window), default=end) - 1
    return Examples(series.rows, anchors[_checked(whole, name)], last=last)


def padded_examples(series: Series, fields: Collection[FieldOptions], name: str) -> Examples:
    """One for each run."""
    sizes, longest = series.sizes, max((each.window or 1 for each in fields), default=1)
    ends = series.starts + sizes
    whole = _checked(series.is_whole([(ends - np.minimum(sizes, longest), ends)]), name)
    return Examples(series.rows, ends[whole] - 1, sizes[whole])


def _checked(whole: Array, name: str) -> Array:
    if not whole.any():
        raise NncliError(
            f"every example of {name} holds a row that is dropped for a blank",
            help="fill the blanks, shorten `window`, or `mask` those of a target in `data.blanks`",
        )
    return whole
