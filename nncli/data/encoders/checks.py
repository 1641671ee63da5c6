"""Checks that encoders make on a column before encoding it: its shape, infinities and blanks."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nncli.data.encoders.base import FieldData, row_shape
from nncli.diagnostics import NncliError
from nncli.sources.chunks import Array, ElementTest, chunks, rows_where
from nncli.sources.columns.column import BadCell, Column
from nncli.wording import quoted

_MIN_BLANK_ROWS = 2  # a single row may lack a value by chance


def check_shape(columns: Sequence[Column], *shapes: tuple[int, ...]) -> None:
    """Require rows of one of `shapes`, or flat ones. `[3, 8]` does not pass for `[8, 3]`."""

    def squeezed(shape: tuple[int, ...]) -> list[int]:
        return [size for size in shape if size != 1]

    found = row_shape(columns, len(columns) > 1)
    if squeezed(found) not in map(squeezed, [*shapes, (math.prod(shapes[0]),)]):
        names = quoted(column.name for column in columns[:5])
        raise NncliError(
            f"the rows of {names} in {columns[0].origin.files[0].name} have the shape "
            f"{list(found)}, but the training rows have {list(shapes[0])}",
            help="give rows of the same shape",
        )


def check_finite(column: Column, values: Array, rows: Array, dtype: str) -> bool:
    """Refuse numbers that `dtype` cannot hold, and return whether any of `rows` has a blank."""
    if values.dtype.kind != "f":
        return False
    limit = np.float64(min(float(np.finfo(dtype).max), 1e150))  # its square must be finite too
    if all(-limit <= x.min(initial=0) and x.max(initial=0) <= limit for x in chunks(values, rows)):
        return False
    if cell := column.find(values, rows, lambda batch: np.abs(batch) > limit):
        raise cell.error(f"is infinite, or too large for {dtype}", "correct it or leave it blank")
    return True


def refuse_blanks(column: Column, values: Array, is_blank: ElementTest, data: FieldData) -> None:
    """Raise an error that names the first blank cell of the rows, if there is one."""
    if cell := column.find(values, data.rows, is_blank):
        advice = "fill it in, or set `data.blanks` to `drop` such rows, or to `mask` a blank target"
        if data.predicting:
            advice = "fill it in or remove the row: a prediction needs this input"
        raise cell.error("is blank", advice)


def refuse_all_blank(column: Column, values: Array, is_blank: ElementTest, data: FieldData) -> None:
    """Refuse a file with only blanks in a column that had none in training. One row only warns."""
    files = column.origin.files
    file_indices = np.cumsum([file.count for file in files[:-1]]).searchsorted(data.rows, "right")
    is_filled = rows_where(values, data.rows, lambda batch: ~is_blank(batch))
    for index in np.setdiff1d(file_indices, file_indices[is_filled]).tolist():
        message = (
            f"column `{column.name}` of {files[index].name} has only blanks, "
            "but it had none in training"
        )
        advice = "fill it in; if it holds formulas, save the file again from a spreadsheet program"
        if np.count_nonzero(file_indices == index) >= _MIN_BLANK_ROWS:
            raise NncliError(message, help=advice)
        data.warn(f"{message}, so its training mean is used", advice)


def find_unseen(column: Column, table: Array, rows: Array) -> BadCell | None:
    """Find the first cell whose text is not blank, but has -1 in `table`, and so has no class."""
    labels = column.labels
    is_unseen = (table < 0) & ~labels.is_blank
    return column.find(labels.values, rows, labels.among(is_unseen)) if is_unseen.any() else None
