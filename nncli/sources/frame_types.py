"""This module converts the column types of pandas and Polars that Arrow cannot cast to text.

Those are pandas' intervals, as from `pd.cut`, and its periods, and the categories of Polars.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np


def with_plain_types(data: Any) -> Any:
    """Return a frame or a dict of columns with such columns converted, and all else as it is."""
    if isinstance(data, Mapping):
        odd = {name: x for name, x in data.items() if _is_range(getattr(x, "dtype", None))}
        return {**data, **{name: _as_text(x) for name, x in odd.items()}} if odd else data
    if hasattr(data, "isetitem"):  # pandas
        for number in [at for at, dtype in enumerate(data.dtypes) if _is_range(dtype)]:
            (data := data.copy(deep=False)).isetitem(number, _as_text(data.iloc[:, number]))
    elif hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        return _without_views(data)
    return data


def _is_range(dtype: Any) -> bool:
    if dtype is None or isinstance(dtype, np.dtype):
        return False
    values = getattr(getattr(dtype, "categories", None), "dtype", dtype)
    return str(values).startswith(("interval[", "period["))


def _as_text(cells: Any) -> Any:
    """Write the cells as `to_csv` does."""
    pairs = zip(cells, cells.isna(), strict=True)
    return np.array([None if is_blank else str(cell) for cell, is_blank in pairs], object)


def _without_views(frame: Any) -> Any:
    import pyarrow as pa  # it is slow to import

    table = pa.table(frame)
    for number, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type) and field.type.value_type == pa.string_view():
            dtype = pa.dictionary(field.type.index_type, pa.large_string())
            table = table.set_column(number, field.name, table[number].cast(dtype))
    return table
