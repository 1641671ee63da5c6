"""`DatasetReader` has the steps from a source to `Rows`.

In order, they open the source, find each field's columns, drop and sort rows, encode the fields,
and form windows. `dataset.py` fits the encoders and splits the rows in between.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from nncli.data.encoders import Encoder, TokensEncoder
from nncli.data.encoders.base import FieldData, map_checked
from nncli.data.encoders.tokens import check_alignment, count_tokens
from nncli.data.rows import Rows, encode_rows
from nncli.data.series.examples import (
    Examples,
    FieldTensors,
    Series,
    as_series,
    flattened,
    padded_examples,
    sliding_examples,
    windowed_rows,
)
from nncli.data.series.ordering import sorted_rows
from nncli.data.splits.assignment import filled_rows
from nncli.diagnostics import NncliError, Report, Span
from nncli.recipe.data_options import DataOptions, SourceOption
from nncli.sources.chunks import Array
from nncli.sources.columns.column import Column
from nncli.sources.opening import open_source
from nncli.sources.source import Source

Columns = dict[str, Column]
"""A field's columns, by their names as the recipe spells them."""
FieldColumns = dict[str, Columns]
"""The columns of each field, by the field's name."""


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
        is_target, span = name in self.targets, self.options.key_span("fields", name)
        masked = is_target and self.options.blanks == "mask"
        data = name, tuple(columns), list(columns.values()), rows
        return FieldData(*data, self.dtype, masked, self.predicting, self.report, span, is_target)

    def open(self, source: SourceOption, span: Span | None, needed: Sequence[str] = ()) -> Source:
        """Open a source, whose warnings point at `span`. `needed` helps to find its header."""
        warnings = Report()
        try:
            return open_source(source, self.options, warnings, needed)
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

    def usable_rows(
        self, source: Source, kinds: Mapping[str, type[Encoder]], columns: FieldColumns, sort: bool
    ) -> Array:
        """Return the rows that `data.blanks` keeps, in the order of `data.order` if `sort`."""
        if self.predicting:
            return np.arange(len(source))
        fields = [(kinds[name], found.values()) for name, found in columns.items()]
        rows = filled_rows(source, fields, self.options, self.report)
        if sort and self.options.order is not None:
            with self.report.catching(self.options.span("order")):
                # In a series a dropped row keeps its position, and helps to infer the notation.
                is_series = self.options.is_series and len(rows) < len(source)
                ordered = np.arange(len(source)) if is_series else rows
                ordered = sorted_rows(source, self.options, ordered)
                rows = ordered[np.isin(ordered, rows)] if is_series else ordered
        return rows

    def encode(
        self, encoders: Mapping[str, Encoder], columns: FieldColumns, rows: Array
    ) -> FieldTensors:
        """Check and encode `rows` of each field that has both an encoder and columns."""
        names = [name for name in columns if name in encoders]
        data = {name: self.field_data(name, columns[name], rows) for name in names}
        tensors: FieldTensors = {}
        for name in data:
            with self.report.catching(data[name].span):
                tensors[name] = encoders[name].transform(data[name])
                equal = next(x for x in tensors if encoders[x].encodes_as(encoders[name]))
                tensors[name][name] = tensors[equal][equal]  # they share one copy
        tokens = {name: x for name in tensors if isinstance(x := encoders[name], TokensEncoder)}
        for name, tagger in tokens.items():
            if (other := tagger.aligned_with) is not None and other in tokens:
                tags, text = (count_tokens(data[x], tokens[x].unit) for x in (name, other))
                with self.report.catching(data[name].span):
                    check_alignment(tags, text, rows)
        return tensors

    def rows(
        self, source: Source, tensors: FieldTensors, splits: Mapping[str, Array]
    ) -> dict[str, Rows]:
        """Return the examples of each split. Any split but `train` is for evaluation."""
        found = dict.fromkeys(splits, Rows.none())
        if self.report.errors:
            return found
        if not self._needs_series(tensors):
            flat, origin = flattened(tensors), source.origin
            found = {split: Rows(encode_rows(flat, at), origin, at) for split, at in splits.items()}
            if self.options.reads_time and "train" in splits:
                (series,) = as_series(source, [splits["train"]], self.options, self.report)
                found["train"].timeline = series.timeline_of_rows(splits["train"])
            return found
        all_series = as_series(source, list(splits.values()), self.options, self.report)
        if self.report.errors:
            return found
        widest = max(self.options.fields.values(), key=lambda options: options.end)
        for split, series in zip(splits, all_series, strict=True):
            name = source.name if len(splits) == 1 else f"the {split} split of {source.name}"
            with self.report.catching(widest.span("window")):
                examples = self._examples(source, series, tensors, split == "train", name)
                found[split] = windowed_rows(tensors, self.options.fields, examples, source.origin)
                if self.options.reads_time and split == "train":
                    indices = np.arange(len(examples.anchors))
                    positions = examples.anchors + examples.last
                    found[split].timeline = series.timeline(positions, indices, self.options.stride)
        return found

    def _needs_series(self, names: Collection[str]) -> bool:
        """Return whether the examples hold several rows, given the fields that are read."""
        if not self.predicting or self.options.is_padded:
            return self.options.is_series
        return any(self.options.fields[name].reads_series for name in names)

    def _examples(
        self, source: Source, series: Series, names: Collection[str], training: bool, name: str
    ) -> Examples:
        """Choose the windows. Predicting needs room for the fields `names`, and scoring for all."""
        options, predicting = self.options, self.predicting
        fields = [options.fields[each] for each in (names if predicting else options.fields)]
        if options.is_padded:
            return padded_examples(series, fields, name)
        windows = [x.window or 1 for key, x in options.fields.items() if key in self.targets]
        stride = options.stride if training else options.evaluate_stride or min(windows, default=1)
        return sliding_examples(
            series,
            fields,
            1 if predicting else stride,
            predicting=predicting,
            name=name,
            describe_gap=partial(series.describe_gap, source, options.order),
            report=self.report,
        )

    def read(
        self, source: Source, encoders: Mapping[str, Encoder], sort: bool, keep: Sequence[str] = ()
    ) -> Rows:
        """Take all the steps for a whole source, with encoders that are already fitted."""
        columns: FieldColumns = {}
        for name, encoder in encoders.items():
            with self.report.catching():
                columns[name] = self.columns(source, name, encoder.columns)
        kinds = {name: type(encoder) for name, encoder in encoders.items()}
        chosen = self.usable_rows(source, kinds, columns, sort)
        tensors = self.encode(encoders, columns, chosen)
        (rows,) = self.rows(source, tensors, {"test": chosen}).values()
        kept = map_checked(lambda name: source.column(name).raw_text()[rows.source_rows], keep)
        rows.kept = dict(zip(keep, kept, strict=True))
        return rows
