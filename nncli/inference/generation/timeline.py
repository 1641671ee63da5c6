"""The end of each series, and the rows that are generated after it, in the columns' own terms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nncli.data.encoders import CategoryEncoder
from nncli.data.encoders.base import map_checked
from nncli.data.series.examples import Series
from nncli.diagnostics import NncliError
from nncli.inference.generation.feedback import Feedback, Field, Track
from nncli.sources.chunks import Array
from nncli.sources.columns.column import ArrayColumn, Column, Kind, RowOrigin
from nncli.sources.columns.notation import Notation
from nncli.sources.source import Source, normalized_name
from nncli.wording import counted, quoted


class Cells(ArrayColumn):
    """Numbers, days or texts that have been read already."""

    def values(self, kind: Kind, rows: Array, trained: Notation | None = None) -> Array:
        return self._array

    def _label(self, value: Any) -> str:
        return value if isinstance(value, str) else super()._label(value)


@dataclass(frozen=True)
class _Picked(RowOrigin):
    """Some rows of a source, so that a bad cell is reported where the file has it."""

    rows: Array

    def describe(self, row: int) -> str:
        return super().describe(int(self.rows[row]))


class GeneratedSeries:
    """Each track is `[series, place, ...]`. Step 0 is at the place `feedback.depth`.

    A series ends at its last row with a value to feed back. Rows after that give other columns.
    """

    def __init__(
        self, feedback: Feedback, source: Source, series: Series, steps: int | None
    ) -> None:
        self.feedback, self.source, self._series = feedback, source, series
        read = feedback.read
        columns = dict(zip(read, map_checked(source.column, read.values()), strict=True))
        is_blank = np.logical_and.reduce(
            [_blank(columns[track], track) for track in read if track in feedback.predicted]
        )
        counts = np.where(is_blank[series.rows], 0, np.arange(1, len(series.rows) + 1))
        ends = np.maximum(np.maximum.reduceat(counts, series.starts), series.starts)
        self.past = ends - series.starts
        self.future = series.sizes - self.past
        self.steps = steps or int(self.future.min()) or feedback.horizon

        reach = max(feedback.ahead, *(x.options.end for x in feedback.inputs)) - feedback.ahead
        places = np.add.outer(ends, np.arange(-feedback.depth, self.steps + reach))
        bounds = series.starts[:, None], (series.starts + series.sizes - 1)[:, None]
        self._places = places.clip(*bounds)
        self.rows: Array = series.rows[self._places]
        """The source's row at each place, or the nearest in the series."""
        self.tracks = {
            track: _cells(x, track, self.rows, _notation(feedback, track))
            for track, x in columns.items()
        }

    def __len__(self) -> int:
        return len(self.rows)

    def check(self, group: str | None) -> None:
        """Refuse a source with too few rows before the first step, or after it."""
        feedback = self.feedback

        def naming(counts: Array) -> str:
            if group is None:
                return self.source.name
            label = self.source.column(group).cell(self.rows[counts.argmin(), 0], 0)
            return f"the series `{label}` in {self.source.name}"

        if self.past.min() < feedback.depth:
            raise NncliError(
                f"{naming(self.past)} has {counted(self.past.min(), 'row')} to continue, "
                f"but the model needs {feedback.depth:,}",
                help="give it more rows" + (", or leave it out" if group else ""),
            )
        last_pass = (self.steps - 1) // feedback.stride * feedback.stride
        for field in feedback.inputs:
            needed = last_pass + field.options.end - feedback.ahead
            for track, name in field.tracks.items():
                is_given = track in feedback.predicted or track[0] == normalized_name(group or "")
                if not is_given and needed > self.future.min():
                    blank = quoted(feedback.predicted.values())
                    ahead = counted(self.future.min(), "row")
                    raise NncliError(
                        f"`{field.name}` reads the column `{name}`, which no target predicts, "
                        f"and {naming(self.future)} gives it for {ahead} ahead",
                        help=f"end the series with {counted(needed, 'row')} that give it and "
                        f"leave {blank} blank, or lower `--steps`",
                    )

    def check_gaps(self, order: str | None) -> None:
        """Refuse a gap in time among the rows that are continued, or those given ahead."""
        gaps = self._series.next_gap(self._places[:, 0])
        if len(crossed := gaps[gaps <= self._places[:, -1]]):
            raise NncliError(
                "the rows to continue cross a gap in time: "
                + self._series.describe_gap(self.source, order, crossed[0]),
                help=f"end the series with {counted(self.feedback.depth, 'row')} that have no "
                "gap, and let any rows ahead follow them directly",
            )

    def first_places(self, step: int) -> Array:
        """Where each series' example starts: at its first row, while it is shorter than one."""
        return np.asarray(np.maximum(step, self.feedback.depth - self.past))

    def window(self, field: Field, step: int) -> list[Column]:
        """The field's columns for the examples that predict `step`, one series after another."""
        feedback, options = self.feedback, field.options
        offsets = np.arange(options.offset, options.end) + feedback.depth - feedback.ahead
        places = np.add.outer(self.first_places(step), offsets)
        if not feedback.predicted.keys().isdisjoint(field.tracks):
            places = np.minimum(places, feedback.depth + step - 1)  # the rest is yet to come
        at = np.arange(len(self)).repeat(len(offsets)), places.ravel()
        origin = _Picked(self.source.origin.files, self.rows[at])
        return [Cells(name, origin, self.tracks[key][at]) for key, name in field.tracks.items()]

    def extend(self, step: int, rows: Mapping[Track, Array]) -> None:
        start = self.feedback.depth + step
        for track in rows.keys() & self.tracks.keys():
            room = self.tracks[track][:, start : start + rows[track].shape[1]]
            room[...] = rows[track].reshape(room.shape)


def _blank(column: Column, track: Track) -> Array:
    return CategoryEncoder.blank_rows(column) if track[1] == "text" else column.missing()


def _notation(feedback: Feedback, track: Track) -> Notation | None:
    """The result is how the training rows wrote the column."""
    fields = (x for x in (*feedback.inputs, *feedback.targets) if track in x.tracks)
    return next((field.encoder.notation(field.tracks[track]) for field in fields), None)


def _cells(column: Column, track: Track, rows: Array, trained: Notation | None) -> Array:
    if track[1] != "text":
        return np.array(column.values(track[1], np.unique(rows), trained)[rows], np.float64)
    labels = column.labels
    return np.asarray(np.array(labels.texts, object)[labels.indices(labels.values[rows])])
