"""Data that a Python caller holds: a data frame, a mapping of columns, records, or one array."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nncli.diagnostics import NncliError
from nncli.recipe.data_options import DataOptions
from nncli.sources.columns.column import ArrayColumn, Column, FileRows, RowOrigin
from nncli.sources.files import no_rows
from nncli.sources.formats.tables import TableFile, TableSource
from nncli.sources.source import Source

_NAME = "the data"


class MemorySource(Source):
    """A column is converted when it is first asked for, so the others may hold anything."""

    def __init__(self, data: Any, needed: Sequence[str], options: DataOptions) -> None:
        """`needed` names the columns of an array that has no names."""
        columns = _named_columns(data, needed)
        super().__init__(_NAME, [str(name) for name, _ in columns])
        self._cells = dict(zip(self.names, (cells for _, cells in columns), strict=True))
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
        self._origin = RowOrigin([FileRows(_NAME, count)])

    @property
    def origin(self) -> RowOrigin:
        return self._origin

    def _read(self, name: str) -> Column:
        given = self._cells[name]
        if np.ma.isMaskedArray(given):
            given = given.tolist()  # what is masked becomes None
        if isinstance(cells := _typed(given), np.ndarray):
            return ArrayColumn(name, self._origin, cells)
        if is_mixed := cells is None:  # a file would hold them as text
            cells = pa.array([None if _is_blank(x) else str(x) for x in given], pa.string())
        sheet = TableFile(Path(_NAME), pa.table({name: cells}), has_typed_numbers=is_mixed)
        options = self._options
        return TableSource(_NAME, [sheet], options.date_format, options.decimal).column(name)


def _named_columns(data: Any, needed: Sequence[str]) -> list[tuple[Any, Any]]:
    if isinstance(data, Mapping) or (hasattr(data, "items") and hasattr(data, "columns")):
        return list(data.items())  # pandas, whose own conversion to Arrow is all or nothing
    if hasattr(data, "columns") and hasattr(data, "__arrow_c_stream__"):
        table = pa.table(data)
        return list(zip(table.column_names, table.columns, strict=True))
    if isinstance(data, Sequence) and data and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return [(name, [row.get(name) for row in data]) for name in names]
    if isinstance(data, np.ndarray) and data.dtype.names:
        return [(name, data[name]) for name in data.dtype.names]
    if len(needed) == 1:
        return [(needed[0], data)]
    array = np.asarray(data, None if hasattr(data, "__array__") else object)
    if array.shape[1:] != (len(needed),):
        raise NncliError(
            f"the model reads {len(needed)} columns, and got an array of shape {list(array.shape)}",
            help=f"give a data frame, a dict of columns, or an array [rows, {len(needed)}]",
        )
    return list(zip(needed, array.T, strict=True))


def _length(name: str, cells: Any) -> int:
    is_scalar = isinstance(cells, str | bytes | Mapping) or getattr(cells, "ndim", 1) == 0
    if is_scalar or not hasattr(cells, "__len__"):
        raise NncliError(
            f"column `{name}` is one `{type(cells).__name__}`, where it needs a value for each row",
            help="for one row, give a list that holds the value, or the row",
        )
    return len(cells)


def _typed(cells: Any) -> Any:
    """Numbers stay a NumPy array. All else goes through Arrow, which knows blanks and dates.

    Mixed types give None.
    """
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    if hasattr(cells, "__array__") and not hasattr(cells, "isna"):
        cells = np.asarray(cells)
        if cells.dtype.kind in "biuf":
            return cells
        if cells.dtype.kind == "m" and not np.datetime_data(cells.dtype)[0].endswith("s"):
            cells = cells.astype("timedelta64[s]")  # Arrow has no larger unit
        cells = cells if cells.dtype.kind in "Mm" else cells.tolist()
    first = next(iter(cells))
    if isinstance(first, np.ndarray) and len({np.shape(row) for row in cells}) == 1:
        return _typed(np.stack(list(cells)))
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return None


def _is_blank(cell: object) -> bool:
    try:
        return not pa.scalar(cell, from_pandas=True).is_valid
    except (pa.ArrowException, OverflowError):
        return False
