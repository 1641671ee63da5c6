"""This module wraps a Python caller's data as a source."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nncli.diagnostics import NncliError
from nncli.recipe.data_options import DataOptions
from nncli.sources.blocks import CellBlocks
from nncli.sources.columns.column import ArrayColumn, Column, FileRows, RowOrigin, TextFormat
from nncli.sources.columns.numbers import infer_decimal
from nncli.sources.files import no_rows
from nncli.sources.formats.header import HeaderFinder
from nncli.sources.formats.layout import SAMPLE_ROWS
from nncli.sources.formats.python_data import flat_columns, named_columns, text_cells, typed_cells
from nncli.sources.formats.tables import to_column
from nncli.sources.source import Source

_NAME = "the data"
_EITHER_MARK = re.compile(r"\D*\d{1,3}[.,]\d{3}\D*")


class MemorySource(Source):
    """A `MemorySource` converts only the columns that are read, so the rest may hold anything."""

    def __init__(
        self,
        data: Any,
        needed: Sequence[str],
        options: DataOptions,
        are_independent: bool = False,
        folder: Path | None = Path(),
    ) -> None:
        """`needed` names the columns of an array that has no names."""
        columns = named_columns(data, needed)
        if options.header not in (None, True) and [x for x, _ in columns] == [*range(len(columns))]:
            names = HeaderFinder(options, needed).names(len(columns))  # pandas has numbered them
            if len(names) == len(columns):
                columns = [(name, cells) for name, (_, cells) in zip(names, columns, strict=True)]
        columns = [leaf for name, cells in columns for leaf in flat_columns(str(name), cells)]
        super().__init__(_NAME, [name for name, _ in columns], options.markers)
        self.given = [cells for _, cells in columns]
        """The cells of each of `names`, as the caller has them."""
        self._cells = dict(zip(self.names, self.given, strict=True))
        self._options = options
        lengths = {name: _length(name, cells) for name, cells in self._cells.items()}
        if len(set(lengths.values())) > 1:
            short, *_, long = sorted(lengths, key=lengths.__getitem__)
            raise NncliError(
                f"column `{short}` has {lengths[short]:,} rows, but `{long}` has {lengths[long]:,}",
                help="the first axis of every column counts the same rows",
            )
        if not (count := max(lengths.values(), default=0)):
            raise no_rows(_NAME)
        self.origin = RowOrigin(
            [FileRows(_NAME, count, folder=folder, are_independent=are_independent)]
        )

    def _read(self, name: str) -> Column:
        given = self._cells[name]
        if isinstance(cells := typed_cells(given), np.ndarray):
            return ArrayColumn(name, self.origin, cells)
        if is_mixed := cells is None:  # a file would hold mixed types as text
            cells = text_cells(name, given)
        options, decimal = self._options, None
        if cells.type in (pa.string(), pa.large_string(), pa.string_view()):
            first = filter(None, cells[:SAMPLE_ROWS].to_pylist())
            decimal = self._decimal if any(map(_EITHER_MARK.fullmatch, first)) else None
        format = TextFormat(decimal, options.decimal, options.date_format, is_mixed)
        return to_column(self, name, CellBlocks.of(cells), cells.type, format)

    @cached_property
    def _decimal(self) -> str | None:
        """Return the point if the first rows prove it, as they would between commas."""
        cells = [str(x) for own in self._cells.values() for x in islice(own, SAMPLE_ROWS)]
        return self._options.decimal or ("." if infer_decimal(cells) == "." else None)


def _length(name: str, cells: Any) -> int:
    """Return a column's number of rows, or raise an error if it is a single value."""
    is_scalar = isinstance(cells, str | bytes | Mapping) or getattr(cells, "ndim", 1) == 0
    if is_scalar or not hasattr(cells, "__len__"):
        raise NncliError(
            f"column `{name}` is one `{type(cells).__name__}`, where it needs a value for each row",
            help="for one row, give a list that holds the value, or the row",
        )
    return len(cells)
