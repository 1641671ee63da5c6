"""This module lays a split's rows out as series, and finds where the examples lie in them.

Their windows are gathered a batch at a time, from one encoded copy of the series.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from nncli.data.rows import FieldTensors, Timeline, encode_rows
from nncli.data.series.ordering import first_occurrences, group_codes, read_times
from nncli.data.series.spacing import check_repeats, find_gaps
from nncli.data.series.time_notations import Times
from nncli.data.transforms import Encoded
from nncli.diagnostics import NncliError, Report
from nncli.recipe.data_options import DataOptions
from nncli.recipe.field_options import FieldOptions
from nncli.sources import large
from nncli.sources.chunks import Array
from nncli.sources.columns.column import Column
from nncli.sources.source import Source
from nncli.wording import counted


@dataclass(frozen=True)
class Series:
    """A `Series` holds a split's rows as runs, each a stretch of one group's rows in time order.

    A position is an index into `rows`.
    """

    rows: Array
    """Row numbers of the source. A dropped row keeps its position, filled by a usable row."""
    is_dropped: Array
    """Whether the row at each position was dropped for a blank."""
    starts: Array
    """The position at which each run starts."""
    gaps: Array = field(default_factory=lambda: np.arange(0))
    """The positions that follow a gap in time."""
    order: Column | None = None
    """The column of times, if there is one."""
    name: str = ""
    """What messages call the split."""
    times: Times | None = None
    """The time at each position, if there is an `order`."""

    @property
    def sizes(self) -> Array:
        """Return the length of each run."""
        return np.diff(self.starts, append=len(self.rows))

    def of_runs(self, is_kept: Array) -> "Series":
        """Return the series with only some of its runs."""
        kept, sizes = np.flatnonzero(large.repeat(is_kept, self.sizes)), self.sizes[is_kept]
        gaps, times = np.flatnonzero(np.isin(kept, self.gaps)), self.times and self.times.at(kept)
        rows, is_dropped = self.rows[kept], self.is_dropped[kept]
        return Series(rows, is_dropped, sizes.cumsum() - sizes, gaps, self.order, self.name, times)

    def is_complete(self, spans: Iterable[tuple[Array, Array]]) -> Array:
        """Flag the examples with no dropped row in `spans` (starts and stops). Require some."""
        if not self.is_dropped.any():
            return large.full(len(next(iter(spans))[0]), True)
        before = np.concatenate([[0], self.is_dropped.cumsum()])
        complete: Array = reduce(np.logical_and, (before[a] == before[b] for a, b in spans))
        if not complete.any():
            raise NncliError(
                f"every example of {self.name} holds a row that is dropped for a blank",
                help="fill the blanks, shorten `window`, or `mask` those of a target in "
                "`data.blanks`",
            )
        return complete

    def next_gap(self, positions: Array) -> Array:
        """Return, for each position, the next one that follows a gap, or else `len(rows)`."""
        following = np.searchsorted(self.gaps, positions, "right")
        return large.take(np.append(self.gaps, len(self.rows)), following)

    def describe_gap(self, position: int) -> str:
        """Name the gap before `position` for a message."""
        column = self.order
        assert column is not None
        before, after = self.rows[position - 1 : position + 1].tolist()
        return (
            f"`{column.name}` jumps from `{column.cell(before, 0)}` to `{column.cell(after, 0)}` "
            f"at {column.origin.describe(after)}"
        )

    def follows(self, positions: Array, stride: int = 1) -> Array:
        """Flag the examples at sorted `positions` that directly follow the one before in time."""
        runs = np.searchsorted(np.union1d(self.starts, self.gaps), positions, "right")
        is_next = np.diff(positions, prepend=0) == stride
        return np.asarray(is_next & (np.diff(runs, prepend=-1) == 0))

    def timeline_of_rows(self, split: Array) -> Timeline:
        """Return the timeline of a split whose examples are its single rows."""
        positions, order = np.flatnonzero(~self.is_dropped), split.argsort()
        indices = order[split.searchsorted(self.rows[positions], sorter=order)]
        return Timeline(indices, self.follows(positions))


class Examples(NamedTuple):
    """`Examples` has the positions of a split's examples in its `Series`."""

    anchors: Array
    """The position from which each example's offsets count. With `pad`, that of its last row."""
    ends: Array
    """The position that stands for each example in messages and results: its windows' last."""
    sizes: Array | None = None
    """With `pad`, the number of rows in each example's run."""


class LookBack(NamedTuple):
    """A `LookBack` says which earlier rows the runs of a held-out split start with."""

    length: int
    usable: Array
    """The rows that were not dropped for a blank, whether or not they are in a split."""


def as_series(
    source: Source,
    splits: Mapping[str, Array],
    options: DataOptions,
    report: Report,
    look_back: LookBack | None = None,
) -> Iterator[Series]:
    """Sort each split's rows by `data.group` and `data.order`. A row in no split was dropped."""
    names = [source.name if len(splits) == 1 else f"the {x} split of {source.name}" for x in splits]
    spans = [range(own[0], own[-1] + 1) for own in splits.values() if len(own)]
    is_whole = len(spans) == len(splits) and sum(map(len, splits.values())) == len(source)
    if options.group is options.order is None and is_whole and sum(map(len, spans)) == len(source):
        for split, name, span in zip(splits, names, spans, strict=True):  # as in a running text
            earlier = look_back.length if look_back and split != "train" else 0
            rows = large.arange(max(span.start - earlier, 0), span.stop)
            yield Series(rows, large.full(len(rows), False), np.arange(1), name=name)
        return
    rows = large.arange(len(source))
    groups = np.zeros_like(rows)
    if options.group is not None:
        with report.catching(options.span("group")):
            codes = group_codes(source, options.group, rows, options.checks_time)
            groups = first_occurrences(codes)  # so that groups come in the order of the file
    times = order = None
    if options.order is not None:
        with report.catching(options.span("order")):
            times, order = read_times(source, options, rows), source.column(options.order)
            rows = times.values.argsort(kind="stable")
    rows = rows[groups[rows].argsort(kind="stable")]
    groups = groups[rows]

    after_gap = large.full(len(rows), False)
    if times and options.checks_time and _slides(options) and not report.errors:
        with report.catching(options.span("order")):
            check_repeats(source, options, rows, groups, times.values[rows])
            after_gap = find_gaps(times.at(rows), groups)

    split_of = large.full(len(rows), -1, np.int8)
    for number, split_rows in enumerate(splits.values()):
        split_of[split_rows] = number
    is_dropped = split_of[rows] < 0
    in_order, rows = rows, rows[_substitutes(is_dropped, groups)]
    for number, (split, name) in enumerate(zip(splits, names, strict=True)):
        own = np.flatnonzero(split_of[rows] == number)
        is_start = (np.diff(own, prepend=-2) > 1) | (np.diff(groups[own], prepend=-1) != 0)
        own_rows, own_dropped = rows[own], is_dropped[own]
        if look_back and split != "train":
            own, is_start, is_earlier = _with_earlier(own, is_start, groups, look_back.length)
            is_input = is_earlier & np.isin(in_order[own], look_back.usable)
            own_rows = np.where(is_input, in_order[own], rows[own])
            own_dropped = is_dropped[own] & ~is_input
        starts, gaps = np.flatnonzero(is_start), np.flatnonzero(after_gap[own] & ~is_start)
        yield Series(own_rows, own_dropped, starts, gaps, order, name, times and times.at(own_rows))


def _with_earlier(
    positions: Array, is_start: Array, groups: Array, count: int
) -> tuple[Array, Array, Array]:
    """Start each run of `positions` up to `count` rows earlier, within its group.

    Return the new positions, which of them start a run, and which were added.
    """
    firsts = positions[is_start]
    added = np.minimum(count, firsts - groups.searchsorted(groups[firsts]))
    sizes = np.diff(np.flatnonzero(is_start), append=len(positions)) + added
    ranks = large.ranks_within(sizes)
    positions = large.repeat(firsts - added, sizes) + ranks
    return positions, ranks == 0, ranks < large.repeat(added, sizes)


def _slides(options: DataOptions) -> bool:
    """Return whether the neighbouring rows of a series are taken to be a step apart."""
    fields = options.fields.values()
    span = max(each.end for each in fields) - min(each.offset for each in fields)
    return (span > 1 or options.reads_time) and not options.is_padded


def _substitutes(is_dropped: Array, groups: Array) -> Array:
    """Return, for each position, the last usable one so far in its group, or else the next."""
    usable = np.flatnonzero(~is_dropped)
    seen = (~is_dropped).cumsum()
    before, after = usable.take(seen - 1, mode="clip"), usable.take(seen, mode="clip")
    return np.where(groups[before] == groups, before, after)


def sliding(
    series: Series, fields: Collection[FieldOptions], stride: int, predicting: bool, report: Report
) -> Examples:
    """Start an example every `stride` rows of each run, as long as all `fields` fit.

    Examples that cross a gap or hold a dropped row are left out.
    """
    first, end = min(each.offset for each in fields), max(each.end for each in fields)
    # Example 0 holds row `offset`, while a prediction takes every full window.
    first, stride = (first, 1) if predicting else (min(first, 0), stride)
    name, sizes, needed = series.name, series.sizes, end - first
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
    if len(sizes) == 1:
        anchors = large.arange(-first, int(counts[0]) * stride - first, stride)
    else:
        anchors = large.repeat(series.starts - first, counts) + large.ranks_within(counts) * stride
    if len(series.gaps):
        gaps = series.next_gap(anchors + min(each.offset for each in fields))
        crosses = gaps < anchors + end
        if crosses.all():
            raise NncliError(
                f"every example of {name} crosses a gap in time: {series.describe_gap(gaps[0])}",
                help=f"give {counted(needed, 'row')} without a gap, or shorten `window` or "
                "`offset`; to read across gaps, let `data.order` name a column that counts rows",
            )
        if crosses.any():
            report.warn(
                f"left out {counted(crosses.sum(), 'example')} of {name} "
                "that would cross a gap in time",
                help=f"the first gap is where {series.describe_gap(gaps[crosses.argmax()])}",
            )
        anchors = anchors[~crosses]
    complete = series.is_complete((anchors + each.offset, anchors + each.end) for each in fields)
    last = max((each.end for each in fields if each.window), default=end) - 1
    return Examples(anchors := anchors[complete], anchors + last)


def known_enough(known: Array, total: Array | int) -> Array:
    """Flag the masked input windows that can be forecast from: those at most half blank."""
    return 2 * known >= total


def without_blank_windows(
    series: Series, chosen: Examples, masks: Collection[tuple[FieldOptions, Array]], report: Report
) -> Examples:
    """Leave out the examples with a mostly blank window. A mask has a row for each position."""
    if not masks:
        return chosen
    is_kept = large.full(len(chosen.anchors), True)
    for options, known in masks:
        before = np.append(0, known.reshape(len(known), -1).mean(1).cumsum())
        found = large.take(before, chosen.anchors + options.end) - large.take(
            before, chosen.anchors + options.offset
        )
        is_kept &= known_enough(found, options.window or 1)
    advice = "fill the blanks, or shorten `window`"
    if not is_kept.any():
        message = f"every example of {series.name} has a window that is mostly blank"
        raise NncliError(message, help=advice)
    if count := np.count_nonzero(~is_kept):
        message = f"left out {counted(count, 'example')} of {series.name} for a mostly blank window"
        report.warn(message, help=advice)
    return Examples(chosen.anchors[is_kept], chosen.ends[is_kept])


def padded(series: Series, fields: Collection[FieldOptions]) -> Examples:
    """Make one example of each run, unless its window holds a dropped row."""
    sizes, longest = series.sizes, max((each.window or 1 for each in fields), default=1)
    ends = series.starts + sizes
    complete = series.is_complete([(ends - np.minimum(sizes, longest), ends)])
    return Examples(ends[complete] - 1, ends[complete] - 1, sizes[complete])


@dataclass(frozen=True)
class _Window:
    """A `_Window` acts as an array of all examples' windows, without storing them."""

    series: Encoded
    anchors: Array
    """The position in `series` of each example."""
    steps: Array
    """The rows to take, counted from an anchor. It is a scalar for a field without a window."""
    lengths: Array | None = None
    """With `pad`, how many of each example's steps are real."""

    @property
    def bytes_on_disk(self) -> int:
        return int(getattr(self.series, "bytes_on_disk", 0) * self.steps.size)

    def take(self, indices: Array, axis: int, out: Array, mode: Any) -> None:
        """Write the windows of the examples at `indices` to `out`, as `ndarray.take` would."""
        positions = np.add.outer(self.anchors.take(indices, mode=mode), self.steps)
        self.series.take(positions, axis, out, "clip")  # padding may lie past the last row
        if self.lengths is not None:
            out[self.steps >= self.lengths.take(indices, mode=mode)[:, None]] = 0


def windows(
    tensors: FieldTensors, fields: Mapping[str, FieldOptions], rows: Array, examples: Examples
) -> dict[str, Encoded]:
    """Encode the `rows` of a series once, and return each tensor as the examples' windows."""
    series = encode_rows(tensors, rows)
    arrays: dict[str, Encoded] = {}
    for name, own in tensors.items():
        field, anchors = fields[name], examples.anchors
        steps = np.arange(field.offset, field.end).reshape(field.window or ())
        if not field.pad or examples.sizes is None:
            arrays |= {key: _Window(series[key], anchors, steps) for key in own}
            continue
        lengths = np.minimum(examples.sizes, len(steps))
        firsts = anchors + 1 - lengths
        # Without blanks to mask, every real row is known, and clipping makes one row serve for all.
        known = {f"{name}.known": np.ones((1, *own[name].shape), bool)}
        found = known | {key: series[key] for key in own}
        arrays |= {key: _Window(each, firsts, steps, lengths) for key, each in found.items()}
        arrays[f"{name}.length"] = lengths
    return arrays
