"""This module numbers the rows by their label in a column such as `data.group`."""

from nncli.data.encoders.labels import merged_indices
from nncli.diagnostics import NncliError
from nncli.sources.chunks import Array
from nncli.sources.columns.column import Column
from nncli.sources.source import Source


def group_codes(source: Source, name: str, rows: Array, merged: bool = True) -> Array:
    """Return a group number for each of `rows`. If `merged`, `1` and `1.0` are one group."""
    column = scalar_column(source, name)
    codes = filled_codes(column, rows)
    return merged_indices(column.labels.texts)[codes] if merged else codes


def scalar_column(source: Source, name: str) -> Column:
    """Return a column that must have one element in each row."""
    column = source.column(name)
    if column.width != 1:
        raise NncliError(
            f"column `{name}` has {column.width} elements in a row",
            help="name a column that has one",
        )
    return column


def label_codes(column: Column, rows: Array) -> Array:
    """Return the index of each row's text among the column's distinct texts."""
    return column.labels.indices(column.labels.values[rows]).ravel()


def filled_codes(column: Column, rows: Array) -> Array:
    """Return `label_codes`, or raise an error that names a blank cell."""
    if cell := column.find(column.labels.values, rows, column.labels.blank()):
        raise cell.error("is blank", "fill it in: `group` and `order` need a value in every row")
    return label_codes(column, rows)
