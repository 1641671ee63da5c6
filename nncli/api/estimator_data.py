"""This module turns the `X` and the labels of a scikit-learn estimator into named columns."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nncli.data.encoders.label_index import merged_indices
from nncli.ir.types import Array
from nncli.parallel.machine import memory_shortage
from nncli.sources.source import is_data_name, normalized_name

_BYTES_A_CELL = 32  # as a float64, in the rows file, read from that, and encoded


def dense(matrix: Any) -> Array:
    """Return a sparse matrix as an array whose columns are contiguous."""
    rows, columns = matrix.shape
    if shortage := memory_shortage(rows * columns * _BYTES_A_CELL):
        raise ValueError(
            f"a sparse X of {rows:,} by {columns:,} is made dense, which {shortage}; "
            "give the text or the labels themselves, or fewer columns, as from `TruncatedSVD`"
        )
    return np.asarray(matrix.toarray(order="F"))


def named_columns(table: Any) -> tuple[list[str], list[Any]]:
    """Return the names and the cells of a frame's columns. An array's have no names."""
    if isinstance(table, np.ndarray):
        return [], list(table.swapaxes(0, 1))
    if hasattr(table, "iloc"):
        return list(map(str, table.columns)), [cells for _, cells in table.items()]
    table = pa.table(table)
    return table.column_names, table.columns


def is_categorical(cells: Any) -> bool:
    if isinstance(cells, pa.ChunkedArray):
        return isinstance(cells.type, pa.DictionaryType)
    return str(cells.dtype) == "category"


def usable_names(names: Sequence[str], count: int) -> list[str]:
    """Name `count` columns. One whose name a table would skip or confuse gets a number."""
    names = [name.strip() for name in names] or [""] * count
    uses, found = Counter(map(normalized_name, names)), []
    for number, name in enumerate(names):
        is_usable = is_data_name(name) and uses[normalized_name(name)] == 1
        found.append(name if is_usable else free_name(f"x{number}", uses))
    return found


def free_name(name: str, taken: Collection[str]) -> str:
    """Lengthen `name` until it is none of the normalized names `taken`."""
    while name in taken:
        name += "_"
    return name


def classes_and_codes(labels: Array) -> tuple[Array, Array]:
    """Return the sorted classes, and each label's index. Mixed types sort by their type first."""
    try:
        return np.unique(labels, return_inverse=True)
    except TypeError:
        classes = sorted(dict.fromkeys(labels), key=lambda x: (type(x).__name__, str(x)))
        index = {label: at for at, label in enumerate(classes)}
        return np.fromiter(classes, object), np.array([index[label] for label in labels])


def class_texts(classes: Array, markers: Sequence[str]) -> list[str]:
    """Return each class's own text, or its index if a table would merge or blank some texts."""
    texts = list(map(str, classes))
    is_plain = all(x and x == x.strip() and x.isprintable() for x in texts) and not markers
    is_distinct = len(set(merged_indices(texts).tolist())) == len(texts)
    if is_plain and is_distinct:
        return texts
    return [f"class {number}" for number in range(len(texts))]
