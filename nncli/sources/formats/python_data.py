"""This module takes a Python caller's data apart into columns, and converts their cells.

The data may be a data frame, a mapping of columns, a list of records, or one array.
"""

import datetime
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nncli.diagnostics import NncliError
from nncli.sources.arrow import Cells
from nncli.sources.formats.tables import json_text, leaves

_SHORT_LIST = 64  # up to this length, NumPy converts a list faster than Arrow does


def named_columns(data: Any, needed: Sequence[str]) -> list[tuple[Any, Any]]:
    """Return the name and the cells of each column."""
    if isinstance(data, Mapping) or (hasattr(data, "items") and hasattr(data, "columns")):
        columns = list(data.items())  # pandas would convert all its columns to Arrow, or none
        levels = getattr(getattr(data, "index", None), "names", ())  # a file has them as columns
        named = [name for name in levels if name is not None and name not in data]
        return [(x, data.index.get_level_values(x).to_series()) for x in named] + columns
    if hasattr(data, "columns") and hasattr(data, "__arrow_c_stream__"):
        try:
            table = pa.table(data)
        except pa.ArrowException as error:
            advice = "cast the column of that type, or leave it out"
            raise NncliError(f"Arrow cannot read the data: {error}", help=advice) from None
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


def flat_columns(name: str, cells: Any) -> Iterator[tuple[str, Any]]:
    """Yield a column, or for nested records their parts, under names such as `address.city`."""
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        yield from leaves(name, cells)
        return
    first = next((x for x in cells if not _is_none(x)), None) if _holds_objects(cells) else None
    is_record = isinstance(first, Mapping) and set(first) != {"bytes", "path"}
    if is_record and all(isinstance(x, Mapping) or _is_blank(x) for x in cells):
        records = [x if isinstance(x, Mapping) else {} for x in cells]
        for key in dict.fromkeys(key for record in records for key in record):
            yield from flat_columns(f"{name}.{key}", [record.get(key) for record in records])
    else:
        yield name, cells


def typed_cells(cells: Any) -> Any:
    """Convert plain numbers to NumPy, and all else to Arrow, which has nulls and dates.

    Mixed types give None.
    """
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        if pa.types.is_dictionary(cells.type) and cells.type.value_type == pa.string_view():
            # Arrow cannot decode these, which are the categories of Polars.
            return cells.cast(pa.dictionary(cells.type.index_type, pa.large_string()))
        return cells
    if np.ma.isMaskedArray(cells):
        cells = cells.tolist()  # masked elements become None
    if isinstance(cells, list) and len(cells) <= _SHORT_LIST and all(map(_is_plain_number, cells)):
        return np.array(cells)
    is_pandas, dtype = hasattr(cells, "isna"), getattr(cells, "dtype", None)
    if is_pandas and isinstance(dtype, np.dtype) and dtype.kind in "iuf":
        return cells.to_numpy()
    if is_pandas and _holds_ranges(dtype):
        return text_cells("", cells)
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
        return typed_cells(np.stack(list(cells)))
    if _holds_objects(cells) and any(getattr(row, "ndim", 0) > 1 for row in cells):
        # Arrow converts only vectors.
        cells = [x.tolist() if isinstance(x, np.ndarray) else x for x in cells]
    if _holds_objects(cells) and _mixes_times(cells):
        return None
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeEncodeError):
        return None


def text_cells(name: str, cells: Any) -> Cells:
    """Write each cell as a file would hold it."""
    values = cells.to_pylist() if hasattr(cells, "to_pylist") else cells
    try:
        return pa.array([None if _is_blank(x) else _text(x) for x in values], pa.string())
    except UnicodeEncodeError as error:
        message = f"{error.object!a} in column `{name}` is not valid Unicode"
        raise NncliError(message, help="read its file in the right encoding") from None


def _holds_ranges(dtype: Any) -> bool:
    """Return whether a type is pandas' interval, as from `pd.cut`, or its period."""
    values = getattr(getattr(dtype, "categories", None), "dtype", dtype)
    return str(values).startswith(("interval[", "period["))


def _text(cell: object) -> str:
    return json_text(cell) if isinstance(cell, dict | list | bool) else str(cell)


def _holds_objects(cells: Any) -> bool:
    is_array = getattr(getattr(cells, "dtype", None), "char", "") == "O" and cells.ndim == 1
    return is_array or isinstance(cells, list | tuple)


def _is_none(cell: object) -> bool:
    """Return whether a cell is None or NaN. This is quicker than `_is_blank`."""
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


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
