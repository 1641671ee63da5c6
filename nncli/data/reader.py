"""`DatasetReader` reads a source, splits it and encodes it into `Rows`.

In order, they open the source, find each field's columns, drop and sort rows, encode the fields,
and form windows. `dataset.py` fits the encoders and splits the rows in between.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nncli.data.encoders import Encoder, NumberEncoder
from nncli.data.encoders.base import FieldData, map_checked
from nncli.data.rows import FieldTensors, Rows, Timeline, encode_examples, read_ahead, row_layout
from nncli.data.series import examples
from nncli.data.series.examples import Examples, LookBack, Series, as_series
from nncli.data.series.ordering import sorted_rows
from nncli.data.token_targets import Encoders, check_tags
from nncli.diagnostics import NncliError, Report, Span
from nncli.recipe.data_options import DataOptions, SourceOption
from nncli.sources import large
from nncli.sources.chunks import Array, rows_where
from nncli.sources.columns.column import Column, Notation
from nncli.sources.opening import open_source
from nncli.sources.progress import activity
from nncli.sources.source import Source

Columns = dict[str, Column]
"""A field's columns, by their names as the recipe spells them."""
FieldColumns = dict[str, Columns]
"""The columns of each field, by the field's name."""
Kinds = Mapping[str, type[Encoder]]
"""The class of each field's encoder."""


@dataclass
class DatasetReader:
    """A `DatasetReader` reports a field that fails one step, and leaves it out of the next."""

    options: DataOptions
    targets: Collection[str]
    dtype: str
    predicting: bool = False
    report: Report = field(default_factory=Report)

    def finish(self, report: Report) -> bool:
        """Copy the diagnostics into `report`, and return whether there was no error."""
        for diagnostic in self.report.diagnostics:
            report.add(diagnostic)
        return not self.report.errors

    def field_data(self, name: str, columns: Columns, rows: Array) -> FieldData:
        """Bundle `rows` of a field's columns with the settings that its encoder needs."""
        original = self.options.original(name)
        is_target, span = original in self.targets, self.options.key_span("fields", original)
        masked = self.options.masks(original, is_target)
        data = name, tuple(columns), list(columns.values()), rows, self.dtype, masked
        return FieldData(
            *data, self.predicting, self.report, span, is_target, is_variant=original != name
        )

    def open(self, source: SourceOption, span: Span | None, needed: Sequence[str] = ()) -> Source:
        """Open a source, whose warnings point at `span`. `needed` helps to find its header."""
        warnings = Report()
        try:
            return open_source(source, self.options.without_variants(), warnings, needed)
        finally:
            for warning in warnings.diagnostics:
                self.report.add(replace(warning, span=span))

    def columns(self, source: Source, name: str, names: Sequence[str]) -> Columns:
        """Look up the columns `names` for the field `name`."""
        options = self.options.fields.get(name)

        def column(index: int, column_name: str) -> Column:
            try:
                return source.column(column_name)
            except NncliError as error:
                span = options.column_span(index) if options else None
                raise NncliError.of(replace(one, span=span) for one in error.diagnostics) from None

        return dict(zip(names, map_checked(column, range(len(names)), names), strict=True))

    def usable_rows(self, source: Source, kinds: Kinds, columns: FieldColumns, sort: bool) -> Array:
        """Return the rows that `data.blanks` keeps, in the order of `data.order` if `sort`."""
        rows = large.arange(len(source))
        if self.predicting:
            return rows
        if self.options.blanks == "drop":
            rows = rows[~self._blank_rows(source, kinds, columns)]
        if sort and self.options.order is not None:
            with self.report.catching(self.options.span("order")):
                # In a series a dropped row keeps its position, and helps to infer the notation.
                is_series = self.options.is_series and len(rows) < len(source)
                ordered = large.arange(len(source)) if is_series else rows
                ordered = sorted_rows(source, self.options, ordered)
                rows = ordered[np.isin(ordered, rows)] if is_series else ordered
        return rows

    def _blank_rows(self, source: Source, kinds: Kinds, columns: FieldColumns) -> Array:
        """Flag the rows that have a blank which their field cannot encode, and warn of them."""
        dropped, span = large.full(len(source), False), self.options.span("blanks")
        causes: dict[str, None] = {}
        for name, found in columns.items():
            for column in found.values():
                is_label = getattr(self.options.fields[name], "blank", False)
                blank = None if is_label else kinds[name].blank_rows(column)
                if self.options.rules == 1 and kinds[name] is NumberEncoder:  # `-` was never 0
                    values = column.values("number", np.arange(0), Notation(is_recorded=False))
                    blank = rows_where(values, large.arange(len(source)), np.isnan)
                if blank is not None and blank.any():
                    dropped |= blank
                    causes[f"`{column.name}`"] = None
        names = [*causes] if len(causes) <= 5 else [*[*causes][:5], "others"]
        where = f"a blank in {' or '.join(names)}"
        if dropped.all():
            message = f"every row of {source.name} has {where}"
            raise NncliError(message, span, help="fill the column, or leave it out")
        if count := dropped.sum():
            message = f"dropped {count:,} of the {len(source):,} rows of {source.name} for {where}"
            first = source.origin.describe(int(dropped.argmax()))
            self.report.warn(message, span, help=f"the first is {first}")
        return dropped

    def encode(self, encoders: Encoders, columns: FieldColumns, rows: Array) -> FieldTensors:
        """Check and encode `rows` of each field that has both an encoder and columns."""
        names = [name for name in columns if name in encoders]
        data = {name: self.field_data(name, columns[name], rows) for name in names}
        tensors: FieldTensors = {}
        for name in data:
            if self.options.original(name) not in (name, *tensors):  # its error is reported
                continue
            with self.report.catching(data[name].span), activity(f"checking `{name}`"):
                tensors[name] = encoders[name].transform(data[name])
                others = (name,) if data[name].is_variant else tensors
                equal = next(x for x in others if encoders[x].encodes_as(encoders[name]))
                tensors[name][name] = tensors[equal][equal]  # they share one copy
        check_tags({name: encoders[name] for name in tensors if not data[name].is_variant}, data)
        return tensors

    def rows(
        self, source: Source, tensors: FieldTensors, splits: Mapping[str, Array], usable: Array
    ) -> dict[str, Rows]:
        """Return the examples of each split. Any split but `train` is for evaluation.

        `usable` has all the encoded rows, into which a held-out split may look back.
        """
        found, options, origin = dict.fromkeys(splits, Rows.none()), self.options, source.origin
        if self.report.errors:
            return found
        layout = row_layout(tensors)
        if not self.needs_series(tensors):
            for key, at in splits.items():
                arrays, sources = encode_examples(tensors, at)
                found[key] = Rows(arrays, origin, sources, layout=layout)
                found[key].ahead = read_ahead(arrays, len(sources))
            if options.reads_time and (train := splits.get("train")) is not None:
                (series,) = as_series(source, {"train": train}, options, self.report)
                found["train"].timeline = series.timeline_of_rows(train)
            return found
        looks_back = options.split.look_back and len(splits) > 1
        look_back = LookBack(self._rows_before_targets(), usable) if looks_back else None
        all_series = list(as_series(source, splits, options, self.report, look_back))
        if self.report.errors:
            return found
        widest = max(options.fields.values(), key=lambda each: each.end)
        for split, series in zip(splits, all_series, strict=True):
            with self.report.catching(widest.span("window")):
                chosen = self._examples(series, tensors, training=split == "train")
                arrays = examples.windows(tensors, options.fields, series.rows, chosen)
                ends = large.take(series.rows, chosen.ends)
                found[split] = Rows(arrays, origin, ends, is_windowed=True, layout=layout)
                found[split].ahead = read_ahead(arrays, len(ends))
                if options.reads_time and split == "train":
                    follows = series.follows(chosen.ends, options.stride)
                    found[split].timeline = Timeline(np.arange(len(follows)), follows)
        return found

    def needs_series(self, names: Collection[str]) -> bool:
        """Return whether the examples hold several rows, given the fields that are read."""
        if not self.predicting or self.options.is_padded:
            return self.options.is_series
        return any(self.options.fields[name].reads_series for name in names)

    def _rows_before_targets(self) -> int:
        """Count an example's rows before its first target. Without one, the last field counts."""
        fields = self.options.fields
        last = max(each.end for each in fields.values())
        scored = [x.offset for name, x in fields.items() if name in self.targets]
        scored = scored or [x.offset for x in fields.values() if x.end == last]
        return min(scored) - min(0, *(x.offset for x in fields.values()))

    def _examples(self, series: Series, tensors: FieldTensors, training: bool) -> Examples:
        """Choose the windows. Predicting needs room for `tensors`, and scoring for all fields."""
        options, predicting = self.options, self.predicting
        fields = [options.fields[each] for each in (tensors if predicting else options.fields)]
        if options.is_padded:
            return examples.padded(series, fields)
        lengths = [x.window or 1 for key, x in options.fields.items() if key in self.targets]
        stride = options.stride if training else options.evaluate_stride or min(lengths, default=1)
        chosen = examples.sliding(series, fields, stride, predicting, self.report)
        masks = []
        for name, own in tensors.items():
            is_input = options.original(name) not in self.targets
            if is_input and options.fields[name].window and (mask := own.get(f"{name}.known")):
                mask.fill(series.rows, known := np.empty((len(series.rows), *mask.shape), bool))
                masks.append((options.fields[name], known))
        return examples.without_blank_windows(series, chosen, masks, self.report)

    def read(
        self, source: Source, encoders: Encoders, sort: bool, keep: Sequence[str] = ()
    ) -> Rows:
        """Take all the steps for a whole source, with encoders that are already fitted."""
        columns: FieldColumns = {}
        found: dict[tuple[str, ...], Columns] = {}  # an ensemble's members read the same ones
        for name, encoder in encoders.items():
            with self.report.catching():
                own = found.get(encoder.columns) or self.columns(source, name, encoder.columns)
                columns[name] = found[encoder.columns] = own
        kinds = {name: type(encoder) for name, encoder in encoders.items()}
        chosen = self.usable_rows(source, kinds, columns, sort)
        tensors = self.encode(encoders, columns, chosen)
        (rows,) = self.rows(source, tensors, {"test": chosen}, chosen).values()
        rows.kept = kept_columns(source, keep, rows)
        return rows


def kept_columns(source: Source, names: Sequence[str], rows: Rows) -> dict[str, Array]:
    """Return the cells of `rows` in the columns `names`, as the file has them."""
    cells = map_checked(lambda name: source.column(name).raw_text(), names)
    return {x: large.take(own, rows.source_rows) for x, own in zip(names, cells, strict=True)}
