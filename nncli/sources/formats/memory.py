"""This module wraps a Python caller's data as a source.

The data may be a data frame, a mapping of columns, a list of records, or one array.
"""

import datetime
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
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
from nncli.sources.formats.tables import json_text, leaves, to_column
from nncli.sources.source import Source

_NAME = "the data"
_SHORT_LIST = 64  # up to this length, NumPy converts a list faster than Arrow does
_EITHER_MARK = re.compile(r"\D*\d{1,3}[.,]\d{3}\D*")


class MemorySource(Source):
    """A `MemorySource` converts only the columns that are read, so the rest may hold anything."""

    def __init__(self, data: Any, needed: Sequence[str], options: DataOptions) -> None:
        """`needed` names the columns of an array that has no names."""
        columns = _named_columns(data, needed)
        if options.header not in (None, True) and [x for x, _ in columns] == [*range(len(columns))]:
            names = HeaderFinder(options, needed).names(len(columns))  # pandas has numbered them
            if len(names) == len(columns):
                columns = [(name, cells) for name, (_, cells) in zip(names, columns, strict=True)]
        columns = [leaf for name, cells in columns for leaf in _leaves(str(name), cells)]
        super().__init__(_NAME, [name for name, _ in columns], options.markers)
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
        self.origin = RowOrigin([FileRows(_NAME, count)])

    def _read(self, name: str) -> Column:
        given = self._cells[name]
        if np.ma.isMaskedArray(given):
            given = given.tolist()  # masked elements become None
        if isinstance(cells := _to_array(given), np.ndarray):
            return ArrayColumn(name, self.origin, cells)
        if is_mixed := cells is None:  # a file would hold mixed types as text
            cells = pa.array([None if _is_blank(x) else _text(x) for x in given], pa.string())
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


def _text(cell: object) -> str:
    return json_text(cell) if isinstance(cell, dict | list | bool) else str(cell)


def _leaves(name: str, cells: Any) -> Iterator[tuple[str, Any]]:
    """Yield a column, or for nested records their parts, under names such as `address.city`."""
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        yield from leaves(name, cells)
        return
    first = next((x for x in cells if not _is_none(x)), None) if _holds_objects(cells) else None
    is_record = isinstance(first, Mapping) and set(first) != {"bytes", "path"}
    if is_record and all(isinstance(x, Mapping) or _is_blank(x) for x in cells):
        records = [x if isinstance(x, Mapping) else {} for x in cells]
        for key in dict.fromkeys(key for record in records for key in record):
            yield from _leaves(f"{name}.{key}", [record.get(key) for record in records])
    else:
        yield name, cells


def _holds_objects(cells: Any) -> bool:
    is_array = getattr(getattr(cells, "dtype", None), "char", "") == "O" and cells.ndim == 1
    return is_array or isinstance(cells, list | tuple)


def _is_none(cell: object) -> bool:
    """Return whether a cell is None or NaN. This is quicker than `_is_blank`."""
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _named_columns(data: Any, needed: Sequence[str]) -> list[tuple[Any, Any]]:
    """Return the name and the cells of each column."""
    if isinstance(data, Mapping) or (hasattr(data, "items") and hasattr(data, "columns")):
        columns = list(data.items())  # pandas would convert all its columns to Arrow, or none
        levels = getattr(getattr(data, "index", None), "names", ())  # a file has them as columns
        named = [name for name in levels if name is not None and name not in data]
        return [(x, data.index.get_level_values(x).to_series()) for x in named] + columns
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
    """Return a column's number of rows, or raise an error if it is a single value."""
    is_scalar = isinstance(cells, str | bytes | Mapping) or getattr(cells, "ndim", 1) == 0
    if is_scalar or not hasattr(cells, "__len__"):
        raise NncliError(
            f"column `{name}` is one `{type(cells).__name__}`, where it needs a value for each row",
            help="for one row, give a list that holds the value, or the row",
        )
    return len(cells)


def _to_array(cells: Any) -> Any:
    """Convert plain numbers to NumPy, and all else to Arrow, which has nulls and dates.

    Mixed types give None.
    """
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    if isinstance(cells, list) and len(cells) <= _SHORT_LIST and all(map(_is_plain_number, cells)):
        return np.array(cells)
    is_pandas, dtype = hasattr(cells, "isna"), getattr(cells, "dtype", None)
    if is_pandas and isinstance(dtype, np.dtype) and dtype.kind in "iuf":
        return cells.to_numpy()
    if is_pandas and hasattr(array := getattr(cells, "array", None), "__arrow_array__"):
        cells = array  # Arrow is slow to probe a Series
    if hasattr(cells, "__array__") and not is_pandas:
        cells = np.asarray(cells)
        if cells.dtype.kind in "biuf":
            return cells
        if cells.dtype.kind == "m" and not np.datetime_data(cells.dtype)[0].endswith("s"):
            cells = cells.astype("timedelta64[s]")  # Arrow has no larger unit
        cells = cells if cells.dtype.kind in "Mm" else cells.tolist()
    first = next(iter(cells))
    if isinstance(first, np.ndarray) and len({np.shape(row) for row in cells}) == 1:
        return _to_array(np.stack(list(cells)))
    if _holds_objects(cells) and any(getattr(row, "ndim", 0) > 1 for row in cells):
        # Arrow converts only vectors.
        cells = [x.tolist() if isinstance(x, np.ndarray) else x for x in cells]
    if _holds_objects(cells) and _mixes_times(cells):
        return None
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return None


def _mixes_times(cells: Any) -> bool:
    """Return whether dates are mixed with other kinds of value, which Arrow would convert."""
    if not any(issubclass(kind, datetime.date) for kind in set(map(type, cells))):
        return False
    filled = (x for x in cells if not _is_none(x))
    return len({(type(x), getattr(x, "tzinfo", None) is None) for x in filled}) > 1


def _is_plain_number(cell: Any) -> bool:
    """Return whether NumPy and Arrow convert `cell` alike. They differ on NaN and huge integers."""
    return type(cell) in (int, float) and abs(cell) < 2**53


def _is_blank(cell: object) -> bool:
    """Return whether Arrow takes a value for null, as it does None, NaN and pandas' `NA`."""
    try:
        return not pa.scalar(cell, from_pandas=True).is_valid
    except (pa.ArrowException, OverflowError):
        return False
