"""This module encodes the rows of one request, or of several together, as `predict` does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa

from nncli.data.encoders.base import FieldData
from nncli.data.reader import Columns, DatasetReader
from nncli.diagnostics import NncliError
from nncli.recipe.data_options import DataOptions
from nncli.serving.cells import RequestCells
from nncli.serving.inputs import RequestColumn
from nncli.sources.blocks import CellBlocks
from nncli.sources.chunks import Array, ElementTest
from nncli.sources.columns.column import (
    ArrayColumn,
    BadCell,
    Column,
    FileRows,
    Kind,
    Notation,
    RowOrigin,
    TextFormat,
)
from nncli.sources.columns.image_column import ImageColumn
from nncli.sources.columns.text_column import TextColumn
from nncli.sources.formats.memory import MemorySource
from nncli.sources.source import Source

_NAME = "the request"


def request_origin(count: int) -> RowOrigin:
    """Return an origin without a folder, so that no cell can become the path of a file."""
    return RowOrigin([FileRows(_NAME, count, range(count), folder=None)])


class RequestSource(Source):
    """A `RequestSource` has the rows of some requests. If they are several, all `can_share`."""

    def __init__(
        self,
        requests: Sequence[RequestCells],
        columns: Mapping[str, RequestColumn],
        options: DataOptions,
    ) -> None:
        super().__init__(_NAME, list(columns), options.markers)
        self.origin = request_origin(sum(request.count for request in requests))
        self._requests, self._inputs, self._options = requests, columns, options
        self._spellings = dict(zip(self.names, columns, strict=True))
        self._whole: Source | None = None

    def _read(self, name: str) -> Column:
        key, requests, options = self._spellings[name], self._requests, self._options
        if all(key in request.numbers for request in requests):
            arrays = [request.numbers[key] for request in requests]
            return ArrayColumn(name, self.origin, np.concatenate(arrays))
        cells = list(chain.from_iterable(request.lists[key] for request in requests))
        if self._inputs[key].kind == "text":
            texts = CellBlocks.of(pa.array(cells, pa.string()))
            return TextColumn(name, self.origin, (), texts, TextFormat(None, options.decimal))
        if self._inputs[key].kind == "date" and not options.date_format:
            _refuse_timestamps(name, cells)
        if isinstance(cells[0], bytes):
            return ImageColumn(name, self.origin, [""] * len(cells), cells)
        if len(requests) > 1:
            return _ParsedApart(name, self.origin, [x.column(name) for x in self._apart])
        if self._whole is None:
            self._whole = MemorySource(requests[0].lists, (), options)
            self._whole.name, self._whole.origin = self.name, self.origin
        return self._whole.column(name)

    @cached_property
    def _apart(self) -> list[RequestSource]:
        return [RequestSource([each], self._inputs, self._options) for each in self._requests]


def _refuse_timestamps(name: str, cells: Sequence[object]) -> None:
    """Explain the numbers that pandas writes for dates by default. They do not tell their unit."""
    if (row := next((at for at, x in enumerate(cells) if type(x) is int), None)) is not None:
        cell = BadCell(f"row {row} of {_NAME}", name, str(cells[row]), 1)
        raise cell.error("is not a date", 'send it as text, as `to_json(date_format="iso")` does')


class _ParsedApart(ArrayColumn):
    """A `_ParsedApart` column joins numbers or dates that each request parses on its own.

    Its messages are never shown, as requests that have any are read again, one at a time.
    """

    def __init__(self, name: str, origin: RowOrigin, parts: Sequence[Column]) -> None:
        if len({part.row_shape for part in parts}) > 1:
            raise NncliError(f"the requests differ in the shape of `{name}`")
        super().__init__(name, origin, np.broadcast_to(np.nan, (origin.count, *parts[0].row_shape)))
        self._parts = parts
        self._parsed: dict[tuple[Kind, Notation | None], Array] = {}

    def values(self, kind: Kind, rows: Array, trained: Notation | None = None) -> Array:
        if (kind, trained) not in self._parsed:
            own = [x.values(kind, np.arange(x.origin.count), trained) for x in self._parts]
            self._parsed[kind, trained] = np.concatenate(own, dtype=float)
        return self._parsed[kind, trained]

    def without(self, markers: Sequence[str]) -> Column:
        return self  # the parts have left them out


class RequestReader(DatasetReader):
    """A `RequestReader` treats a blank the same, whichever rows come with it."""

    def field_data(self, name: str, columns: Columns, rows: Array) -> FieldData:
        return _RequestData(**vars(super().field_data(name, columns, rows)))


class _RequestData(FieldData):
    def refuse_all_blank(self, column: Column, values: Array, is_blank: ElementTest) -> None:
        """Warn of any blank, as `predict` does for a single row."""
        if not self.is_variant and (cell := column.find(values, self.rows, is_blank)):
            self.warn(cell.message("is blank, which it never was in training"), "fill it in")
