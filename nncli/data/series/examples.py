"""This module lays a split's rows out as series, and finds where the examples lie in them.

Their windows are gathered a batch at a time, from one encoded copy of the series.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nncli.data.rows import Encoded, EncodedField, Rows, Timeline, encode_rows
from nncli.data.series.gaps import find_gaps
from nncli.data.series.ordering import group_codes, read_times
from nncli.data.series.repeats import check_repeats
from nncli.diagnostics import NncliError, Report
from nncli.recipe.data_options import DataOptions
from nncli.recipe.field_options import FieldOptions
from nncli.sources.chunks import Array
from nncli.sources.columns.column import RowOrigin
from nncli.sources.source import Source
from nncli.wording import counted

FieldTensors = dict[str, dict[str, EncodedField]]
"""The tensors of each field, by the name a batch uses: `FIELD`, `FIELD.known` or `FIELD.length`."""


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

    @property
    def sizes(self) -> Array:
        """Return the length of each run."""
        return np.diff(self.starts, append=len(self.rows))

    def is_complete(self, spans: Iterable[tuple[Array, Array]]) -> Array:
        """Flag the examples with no dropped row in any of `spans`, given as starts and stops."""
        before = np.concatenate([[0], self.is_dropped.cumsum()])
        complete: Array = np.logical_and.reduce([before[a] == before[b] for a, b in spans])
        return complete

    def next_gap(self, positions: Array) -> Array:
        """Return, for each position, the next one that follows a gap, or else `len(rows)`."""
        return np.append(self.gaps, len(self.rows))[self.gaps.searchsorted(positions, "right")]

    def describe_gap(self, source: Source, order: str | None, position: int) -> str:
        """Name the gap before `position` for a message. `order` is the column of times."""
        column = source.column(order or "")
        before, after = self.rows[position - 1 : position + 1].tolist()
        return (
            f"`{column.name}` jumps from `{column.cell(before, 0)}` to `{column.cell(after, 0)}` "
            f"at {source.origin.describe(after)}"
        )

    def timeline(self, positions: Array, indices: Array, stride: int = 1) -> Timeline:
        """Record which examples at sorted `positions` directly follow the one before in time.

        `indices` are those examples' numbers in their split.
        """
        runs = self.starts.searchsorted(positions, "right") + self.gaps.searchsorted(
            positions, "right"
        )
        follows = (np.diff(positions, prepend=0) == stride) & (np.diff(runs, prepend=-1) == 0)
        return Timeline(indices, follows)

    def timeline_of_rows(self, split: Array) -> Timeline:
        """Return the timeline of a split whose examples are its single rows."""
        positions, order = np.flatnonzero(~self.is_dropped), split.argsort()
        return self.timeline(
            positions, order[split.searchsorted(self.rows[positions], sorter=order)]
        )


@dataclass(frozen=True)
class Examples:
    """`Examples` locates each example of a split in a `Series`."""

    rows: Array
    """The `rows` of the `Series`."""
    anchors: Array
    """Each example's position in `rows`, from which offsets count. With `pad`, its last row."""
    sizes: Array | None = None
    """With `pad`, the number of rows in each example's run."""
    last: int = 0
    """The offset of the row that stands for an example: the last of its windows."""

    @property
    def last_rows(self) -> Array:
        """Return the source row that stands for each example in messages and results."""
        rows: Array = self.rows[self.anchors + self.last]
        return rows


def as_series(
    source: Source, splits: Sequence[Array], options: DataOptions, report: Report
) -> list[Series]:
    """Sort each split's rows by `data.group` and `data.order`. A row in no split was dropped."""
    rows = np.arange(len(source))
    groups = np.zeros_like(rows)
    if options.group is not None:
        with report.catching(options.span("group")):
            codes = group_codes(source, options.group, rows, options.checks_time)
            _, firsts, positions = np.unique(codes, return_index=True, return_inverse=True)
            groups = firsts[positions]  # so that groups come in the order of the file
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

    split_of = np.full(len(rows), -1)
    for number, split in enumerate(splits):
        split_of[split] = number
    is_dropped = split_of[rows] < 0
    rows = rows[_substitutes(is_dropped, groups)]

    def series(positions: Array) -> Series:
        is_start = (np.diff(positions, prepend=-2) > 1) | (
            np.diff(groups[positions], prepend=-1) != 0
        )
        gaps = np.flatnonzero(after_gap[positions] & ~is_start)
        return Series(rows[positions], is_dropped[positions], np.flatnonzero(is_start), gaps)

    return [series(np.flatnonzero(split_of[rows] == number)) for number in range(len(splits))]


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
    """Start an example every `stride` rows of each run, as long as all `fields` fit.

    Examples that cross a gap or hold a dropped row are left out. Messages call the split `name`.
    """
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
    complete = series.is_complete((anchors + each.offset, anchors + each.end) for each in fields)
    last = max((each.end for each in fields if each.window), default=end) - 1
    return Examples(series.rows, anchors[_checked(complete, name)], last=last)


def padded_examples(series: Series, fields: Collection[FieldOptions], name: str) -> Examples:
    """Make one example of each run, unless its window holds a dropped row."""
    sizes, longest = series.sizes, max((each.window or 1 for each in fields), default=1)
    ends = series.starts + sizes
    complete = _checked(series.is_complete([(ends - np.minimum(sizes, longest), ends)]), name)
    return Examples(series.rows, ends[complete] - 1, sizes[complete])


def _checked(complete: Array, name: str) -> Array:
    """Return the mask of complete examples, or raise an error if there are none."""
    if not complete.any():
        raise NncliError(
            f"every example of {name} holds a row that is dropped for a blank",
            help="fill the blanks, shorten `window`, or `mask` those of a target in `data.blanks`",
        )
    return complete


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

    def take(self, indices: Array, axis: int, out: Array, mode: Any) -> None:
        """Write the windows of the examples at `indices` to `out`, as `ndarray.take` would."""
        positions = np.add.outer(self.anchors.take(indices, mode=mode), self.steps)
        self.series.take(positions, axis, out, "clip")  # padding may lie past the last row
        if self.lengths is not None:
            out[self.steps >= self.lengths.take(indices, mode=mode)[:, None]] = 0


def windowed_rows(
    tensors: FieldTensors, fields: Mapping[str, FieldOptions], examples: Examples, origin: RowOrigin
) -> Rows:
    """Encode the series once, and return `Rows` whose examples are windows into it."""
    series = encode_rows(flattened(tensors), examples.rows)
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
    return Rows(arrays, origin, examples.last_rows, is_windowed=True)


def flattened(tensors: FieldTensors) -> dict[str, EncodedField]:
    """Merge the tensors of all fields into one mapping."""
    return {key: tensor for own in tensors.values() for key, tensor in own.items()}
