"""This module holds the end of each series and its generated rows, in the columns' own units."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from nncli.data.encoders import CategoryEncoder
from nncli.data.encoders.base import map_checked
from nncli.data.series.examples import Series
from nncli.diagnostics import NncliError
from nncli.inference.generation.feedback import ColumnKey, Feedback, WindowField
from nncli.sources import large
from nncli.sources.chunks import Array
from nncli.sources.columns.column import ArrayColumn, Column, Kind, Notation, RowOrigin
from nncli.sources.source import Source, normalized_name
from nncli.wording import counted, quoted


class ParsedColumn(ArrayColumn):
    """A `ParsedColumn` holds numbers, days or texts that need no further parsing."""

    def values(self, kind: Kind, rows: Array, trained: Notation | None = None) -> Array:
        return self._array

    def _label(self, value: Any) -> str:
        return value if isinstance(value, str) else super()._label(value)


@dataclass(frozen=True)
class _SelectedRows(RowOrigin):
    """`_SelectedRows` maps a window's rows back to the source, to name a bad cell's line."""

    rows: Array

    def describe(self, row: int) -> str:
        return super().describe(int(self.rows[row]))


class GeneratedSeries:
    """`GeneratedSeries` holds each column that the model reads as `[series, position, ...]`.

    Step 0 is at position `feedback.context_rows`. A series ends at its last row with a value to
    feed back. Any rows after that supply the columns that the model does not predict.
    """

    def __init__(
        self, feedback: Feedback, source: Source, series: Series, steps: int | None
    ) -> None:
        self.feedback, self.source, self.series = feedback, source, series
        read = feedback.read_columns
        columns = dict(zip(read, map_checked(source.column, read.values()), strict=True))
        blanks = (_blank_rows(columns[x], x) for x in read if x in feedback.predicted_columns)
        filled = np.flatnonzero(~large.take(reduce(np.logical_and, blanks), series.rows))
        counts = np.searchsorted(filled, series.starts + series.sizes)
        ends = np.maximum(np.append(0, filled + 1)[counts], series.starts)
        self.past = ends - series.starts
        """The number of rows that each series has before the first step."""
        self.future = series.sizes - self.past
        """The number of rows that each series has from the first step on."""
        self.steps = steps or int(self.future.min()) or feedback.horizon

        reach = max(0, *(x.options.end - feedback.first_offset for x in feedback.inputs))
        positions = np.add.outer(ends, np.arange(-feedback.context_rows, self.steps + reach))
        bounds = series.starts[:, None], (series.starts + series.sizes - 1)[:, None]
        self.positions: Array = positions.clip(*bounds)
        self.rows: Array = series.rows[self.positions]
        """The source's row at each position, or else the nearest row of the same series."""
        self._cells = {
            key: _read_cells(x, key, self.rows, _notation(feedback, key))
            for key, x in columns.items()
        }

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def step_positions(self) -> Array:
        """The position in `series` of each step, as `[series, steps]`. It may pass a run's end."""
        return np.asarray((self.series.starts + self.past)[:, None] + np.arange(self.steps))

    def describe(self, index: int, group: str | None) -> str:
        """Name a series for a message."""
        if group is None:
            return self.source.name
        label = self.source.column(group).cell(self.rows[index, 0], 0)
        return f"the series `{label}` in {self.source.name}"

    def check_future(self, group: str | None) -> None:
        """Refuse a source with too few rows ahead for the columns that are not predicted."""
        feedback = self.feedback
        last_pass = (self.steps - 1) // feedback.stride * feedback.stride
        predicted, group_name = feedback.predicted_columns, normalized_name(group or "")
        for field in feedback.inputs:
            needed = last_pass + field.options.end - feedback.first_offset
            for key, name in field.column_names.items():
                if key not in predicted and key.name != group_name and needed > self.future.min():
                    shortest = self.describe(int(self.future.argmin()), group)
                    blank = quoted(predicted.values())
                    ahead = counted(self.future.min(), "row")
                    raise NncliError(
                        f"`{field.name}` reads the column `{name}`, which no target predicts, "
                        f"and {shortest} gives it for {ahead} ahead",
                        help=f"end the series with {counted(needed, 'row')} that give it and "
                        f"leave {blank} blank, or lower `--steps`",
                    )

    def window_starts(self, step: int) -> Array:
        """Return each series' first position for `step`, which is never before its first row."""
        return np.asarray(np.maximum(step, self.feedback.context_rows - self.past))

    def window(self, field: WindowField, step: int) -> list[Column]:
        """Return the field's columns for the examples that predict `step`, series after series."""
        feedback, options = self.feedback, field.options
        context, names = feedback.context_rows, field.column_names
        offsets = np.arange(options.offset, options.end) + context - feedback.first_offset
        positions = np.add.outer(self.window_starts(step), offsets)
        if not feedback.predicted_columns.keys().isdisjoint(names):
            positions = np.minimum(positions, context + step - 1)  # the rest is yet to come
        indices = np.arange(len(self)).repeat(len(offsets)), positions.ravel()
        origin = _SelectedRows(self.source.origin.files, self.rows[indices])
        return [ParsedColumn(x, origin, self._cells[key][indices]) for key, x in names.items()]

    def extend(self, step: int, rows: Mapping[ColumnKey, Array]) -> None:
        """Store the `rows` that were generated from `step` on."""
        start = self.feedback.context_rows + step
        for key in rows.keys() & self._cells.keys():
            new_rows = self._cells[key][:, start : start + rows[key].shape[1]]
            new_rows[...] = rows[key].reshape(new_rows.shape)


def _blank_rows(column: Column, key: ColumnKey) -> Array:
    return CategoryEncoder.blank_rows(column) if key.kind == "text" else column.missing()


def _notation(feedback: Feedback, key: ColumnKey) -> Notation | None:
    """Return how the training rows wrote the column's numbers or dates."""
    fields = (x for x in (*feedback.inputs, *feedback.targets) if key in x.column_names)
    return next((field.encoder.notation(field.column_names[key]) for field in fields), None)


def _read_cells(column: Column, key: ColumnKey, rows: Array, trained: Notation | None) -> Array:
    if key.kind != "text":
        return np.array(column.values(key.kind, np.unique(rows), trained)[rows], np.float64)
    labels = column.labels
    return np.asarray(np.array(labels.texts, object)[labels.indices(labels.values[rows])])
