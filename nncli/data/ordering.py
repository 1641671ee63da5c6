"""The columns that `data.order` and `data.group` name, as sort keys and group numbers."""

from __future__ import annotations

import numpy as np

from nncli.data.chunks import Array
from nncli.data.column import Column
from nncli.data.sources.source import Source
from nncli.diagnostics import NncliError


def sorted_rows(source: Source, name: str, rows: Array) -> Array:
    """`rows` by rising value of a column: numbers, dates or text. Ties keep their order."""
    column = _one_value_a_row(source, name)
    if (kind := column.kind(rows)) == "text":
        texts = column.labels.texts
        ranks = np.argsort(sorted(range(len(texts)), key=texts.__getitem__))
        keys = ranks[_filled_codes(column, rows)]
    else:
        values = column.values(kind, rows)
        if fault := column.find(values, rows, np.isnan):
            raise fault.error("is blank", "fill it in: every row needs its place in the order")
        keys = values[rows].ravel()
    return rows[keys.argsort(kind="stable")]


def group_codes(source: Source, name: str, rows: Array) -> Array:
    """For each of `rows`, a number that stands for its group."""
    return _filled_codes(_one_value_a_row(source, name), rows)


def _one_value_a_row(source: Source, name: str) -> Column:
    column = source.column(name)
    if column.width != 1:
        raise NncliError(
            f"column `{name}` has {column.width} entries a row", help="name a column that has one"
        )
    return column


def label_codes(column: Column, rows: Array) -> Array:
    return column.labels.places(column.labels.values[rows]).ravel()


def _filled_codes(column: Column, rows: Array) -> Array:
    if fault := column.find(column.labels.values, rows, column.labels.blank()):
        raise fault.error("is blank", "fill it in: `group` and `order` need a value in every row")
    return label_codes(column, rows)
