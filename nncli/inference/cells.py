"""This module turns predictions into cells of varying size: lists, or pictures."""

from __future__ import annotations

from functools import partial

import numpy as np

from nncli.data.encoders import MaskEncoder
from nncli.data.images.masks import nearest
from nncli.data.rows import Rows
from nncli.ir.types import Array
from nncli.sources import large
from nncli.sources.columns.list_column import list_cells
from nncli.storage.picture_files import Picture


def lists(column: Array, is_kept: Array, separator: str) -> Array:
    """Return, for each row, the list of the elements that its flags keep."""
    return large.rowwise(partial(_lists, separator), column, is_kept)


def _lists(separator: str, column: Array, is_kept: Array) -> Array:
    outer = is_kept.shape[:-1]  # a window has a list for each of its rows
    found = [column[index][is_kept[index]] for index in np.ndindex(outer)]
    return list_cells(found, separator if column.ndim == is_kept.ndim else "").reshape(outer)


def pictures(encoder: MaskEncoder, column: Array, rows: Rows) -> Array:
    """Stretch each row to the size of its input picture, and note where that came from."""
    sizes, files = np.full((len(rows), 2), encoder.size), np.full(len(rows), "", object)
    if picture := encoder.aligned_with:
        rows.gather(f"{picture}.own_size", np.arange(len(rows)), sizes)
        rows.gather(f"{picture}.file", np.arange(len(rows)), files)
    palette = np.zeros((256, 3), np.uint8)
    has_palette = encoder.palette and column.ndim == 3 and column.dtype == np.uint8
    if has_palette:
        palette[encoder.stored_values()] = encoder.colours()
    stretch = partial(_pictures, column, palette.tobytes() if has_palette else b"")
    is_large = large.is_long(int(sizes.prod(1).sum()))
    return large.rowwise(
        stretch, large.arange(len(rows), to_disk=is_large), sizes, files, rows.source_rows
    )


def _pictures(
    column: Array, palette: bytes, rows: Array, sizes: Array, files: Array, numbers: Array
) -> Array:
    cells = np.empty(len(rows), object)
    for at, row in enumerate(rows.tolist()):
        cells[at] = picture = nearest(column[row], sizes[at]).view(Picture)
        picture.source, picture.row, picture.palette = files[at], int(numbers[at]), palette
    return cells
