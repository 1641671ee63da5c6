"""The steps from a source to encoded rows."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nncli.data.chunks import Array
from nncli.data.column import Column
from nncli.data.encoders import Encoder
from nncli.data.encoders.base import Context, each
from nncli.data.fields import is_masked
from nncli.data.rows import Rows, Tensor
from nncli.data.selection import filled_rows, sorted_rows
from nncli.data.sources import open_source
from nncli.data.sources.source import Source
from nncli.diagnostics import NncliError, Report, Span
from nncli.recipe.data_options import DataOptions, SourceOption

FieldColumns = dict[str, dict[str, Column]]
"""By field, then by the column's name as the field spells it."""


@dataclass
class Reader:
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

    def context(self, name: str) -> Context:
        masked = is_masked(name, self.options, self.targets)
        span = self.options.key_span("fields", name)
        return Context(name, self.dtype, masked, self.predicting, self.report, span)

    def open(
        self, source: SourceOption, span: Span | None, lone_column: str | None = None
    ) -> Source:
        warnings = Report()
        try:
            return open_source(source, self.options, warnings, lone_column)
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

        return dict(zip(names, each(column, range(len(names)), names), strict=True))

    def usable_rows(
        self, source: Source, kinds: Mapping[str, type[Encoder]], columns: FieldColumns, sort: bool
    ) -> Array:
        if self.predicting:
            return np.arange(len(source))
        fields = [(kinds[name], found.values()) for name, found in columns.items()]
        rows = filled_rows(source, fields, self.options, self.report)
        if sort and self.options.order is not None:
            with self.report.catching(self.options.span("order")):
                rows = sorted_rows(source, self.options.order, rows)
        return rows

    def encode(
        self, encoders: Mapping[str, Encoder], columns: FieldColumns, rows: Array
    ) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for name, found in columns.items():
            context = self.context(name)
            if name in encoders:
                with self.report.catching(context.span):
                    tensors |= encoders[name].encode(list(found.values()), rows, context)
        return tensors

    def rows(self, source: Source, tensors: Mapping[str, Tensor], rows: Array) -> Rows:
        return Rows.none() if self.report.errors else Rows.of(tensors, source.origin, rows)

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
        rows = self.rows(source, self.encode(encoders, columns, chosen), chosen)
        kept = each(lambda name: source.column(name).spelt()[chosen], keep)
        rows.kept = dict(zip(keep, kept, strict=True))
        return rows
