"""The steps from a source to encoded rows."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from nncli.data.encoders import Encoder, TokensEncoder
from nncli.data.encoders.base import FieldContext, map_checked
from nncli.data.encoders.tokens import check_alignment, count_tokens
from nncli.data.fields import is_masked
from nncli.data.rows import Rows, encode_rows
from nncli.data.series.examples import (
    Examples,
    Series,
    as_series,
    padded_examples,
    sliding_examples,
)
from nncli.data.series.ordering import sorted_rows
from nncli.data.series.windows import FieldTensors, flattened, windowed_rows
from nncli.data.splits.selection import filled_rows
from nncli.diagnostics import NncliError, Report, Span
from nncli.recipe.data_options import DataOptions, SourceOption
from nncli.sources.chunks import Array
from nncli.sources.columns.column import Column
from nncli.sources.opening import open_source
from nncli.sources.source import Source

FieldColumns = dict[str, dict[str, Column]]
"""By field, then by the column's name as the field spells it."""


@dataclass
class DatasetReader:
    """A field that fails a step is reported and left out of the next."""

    options: DataOptions
    targets: Collection[str]
    dtype: str
    predicting: bool = False
    report: Report = field(default_factory=Report)

    def finish(self, report: Report) -> bool:
        """Hand the diagnostics over, and tell whether all went well."""
        for diagnostic in self.report.diagnostics:
            report.add(diagnostic)
        return not self.report.errors

    def context(self, name: str) -> FieldContext:
        masked = is_masked(name, self.options, self.targets)
        span = self.options.key_span("fields", name)
        is_target = name in self.targets
        return FieldContext(
            name, self.dtype, masked, self.predicting, self.report, span, is_target=is_target
        )

    def open(self, source: SourceOption, span: Span | None, needed: Sequence[str] = ()) -> Source:
        warnings = Report()
        try:
            return open_source(source, self.options, warnings, needed)
        finally:
            for warning in warnings.diagnostics:
                self.report.add(replace(warning, span=span))

    def columns(self, source: Source, name: str, names: Sequence[str]) -> dict[str, Column]:
        options = self.options.fields.get(name)

        def column(place: int, column_name: str) -> Column:
            try:
                return source.column(column_name)
            except NncliError as error:
                span = options.column_span(place) if options else None
                raise NncliError.of(replace(one, span=span) for one in error.diagnostics) from None

        return dict(zip(names, map_checked(column, range(len(names)), names), strict=True))

    def usable_rows(
        self, source: Source, kinds: Mapping[str, type[Encoder]], columns: FieldColumns, sort: bool
    ) -> Array:
        if self.predicting:
            return np.arange(len(source))
        fields = [(kinds[name], found.values()) for name, found in columns.items()]
        rows = filled_rows(source, fields, self.options, self.report)
        if sort and self.options.order is not None:
            with self.report.catching(self.options.span("order")):
                # In a series a dropped row keeps its place, and helps to tell the notation.
                is_series = self.options.is_series and len(rows) < len(source)
                placed = np.arange(len(source)) if is_series else rows
                placed = sorted_rows(source, self.options, placed)
                rows = placed[np.isin(placed, rows)] if is_series else placed
        return rows

    def encode(
        self, encoders: Mapping[str, Encoder], columns: FieldColumns, rows: Array
    ) -> FieldTensors:
        tensors: FieldTensors = {}
        for name, found in columns.items():
            context = self.context(name)
            if name in encoders:
                with self.report.catching(context.span):
                    tensors[name] = encoders[name].transform(list(found.values()), rows, context)
                    twin = next(one for one in tensors if encoders[one].encodes_as(encoders[name]))
                    tensors[name][name] = tensors[twin][twin]
        for name in tensors:
            with self.report.catching(self.context(name).span):
                _check_tags(name, {each: encoders[each] for each in tensors}, columns, rows)
        return tensors

    def rows(
        self, source: Source, tensors: FieldTensors, splits: Mapping[str, Array]
    ) -> dict[str, Rows]:
        """The examples in each split of a source. Any split but `train` is for evaluation."""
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
        for split, series in zip(splits, all_series, strict=True):
            name = source.name if len(splits) == 1 else f"the {split} split of {source.name}"
            with self.report.catching(self._window_span()):
                examples = self._examples(source, series, tensors, split == "train", name)
                found[split] = windowed_rows(tensors, self.options.fields, examples, source.origin)
                if self.options.reads_time and split == "train":
                    indices = np.arange(len(examples.anchors))
                    places = examples.anchors + examples.last
                    found[split].timeline = series.timeline(places, indices, self.options.stride)
        return found

    def _needs_series(self, names: Collection[str]) -> bool:
        if not self.predicting or self.options.is_padded:
            return self.options.is_series
        return any(self.options.fields[name].reads_series for name in names)

    def _examples(
        self, source: Source, series: Series, names: Collection[str], training: bool, name: str
    ) -> Examples:
        """A prediction needs room for the fields that it reads; a score, for them all."""
        options, predicting = self.options, self.predicting
        fields = [
            options.fields[map_checked] for map_checked in (names if predicting else options.fields)
        ]
        if options.is_padded:
            return padded_examples(series, fields, name)
        windows = [
            map_checked.window or 1
            for key, map_checked in options.fields.items()
            if key in self.targets
        ]
        stride = options.stride if training else options.evaluate_stride or min(windows, default=1)
        stride = 1 if predicting else stride
        return sliding_examples(
            series,
            fields,
            stride,
            predicting=predicting,
            name=name,
            describe_gap=partial(series.describe_gap, source, options.order),
            report=self.report,
        )

    def _window_span(self) -> Span:
        return max(self.options.fields.values(), key=lambda map_checked: map_checked.end).span(
            "window"
        )

    def read(
        self, source: Source, encoders: Mapping[str, Encoder], sort: bool, keep: Sequence[str] = ()
    ) -> Rows:
        """A whole source, through encoders that are already learned."""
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


def _check_tags(
    name: str, encoders: Mapping[str, Encoder], columns: FieldColumns, rows: Array
) -> None:
    """If the field `name` tags the tokens of an input, check that each token has one tag."""
    tags = encoders[name]
    if not (isinstance(tags, TokensEncoder) and (other := tags.aligned_with)):
        return
    if isinstance(text := encoders.get(other), TokensEncoder):
        (tag_column,), (text_column,) = columns[name].values(), columns[other].values()
        tag_counts = count_tokens(tag_column, tags.unit)
        token_counts = count_tokens(text_column, text.unit)
        check_alignment(name, tag_counts, other, token_counts, tag_column, rows)
