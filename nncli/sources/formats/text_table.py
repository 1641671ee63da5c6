"""A table whose cells are all text, kept out of memory when it is large."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
import pyarrow as pa

from nncli.sources.arrow import Cells, from_numpy, is_blank
from nncli.sources.chunks import Array

IN_MEMORY_BYTES = 1 << 25

_ONE_COLUMN = pa.schema([("cells", pa.string())])


class TextTable:
    """Text takes more room than the numbers it spells, and is seldom needed once they are read."""

    def __init__(self, header: Sequence[str], blocks: Iterable[Sequence[Cells]]) -> None:
        """Each of `blocks` has the columns of some rows."""
        self.column_names = [name.strip() for name in header]
        self._file = SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._pieces: list[list[tuple[int, int]]] = [[] for _ in header]
        kept = [np.zeros(0, bool)]
        for columns in blocks:
            kept.append(_filled_rows(columns))
            for pieces, cells in zip(self._pieces, columns, strict=True):
                content = pa.record_batch([cells], schema=_ONE_COLUMN).serialize()
                pieces.append((self._file.tell(), len(content)))
                self._file.write(content)
        self._starts = np.cumsum(list(map(len, kept)))
        self.kept: Array = np.concatenate(kept)
        """Which of the rows that were given belong to the table."""
        if len(header) == 1 and self.kept.any():  # a lone column keeps its inner blanks
            filled = np.flatnonzero(self.kept)
            self.kept[filled[0] : filled[-1]] = True

    def __len__(self) -> int:
        return int(np.count_nonzero(self.kept))

    def column(self, place: int) -> Cells:
        cells = pa.chunked_array(map(self._read, self._pieces[place]), pa.string())
        return cells if self.kept.all() else cells.filter(from_numpy(self.kept))

    def rows(self, places: Array) -> list[list[str]]:
        """`places` rise, and count all the rows that were given. Only their blocks are read."""
        found: list[list[str]] = []
        blocks = np.searchsorted(self._starts, places, "right") - 1
        for block in dict.fromkeys(blocks.tolist()):
            own = from_numpy(places[blocks == block] - self._starts[block])
            columns = [self._read(pieces[block]).take(own).to_pylist() for pieces in self._pieces]
            found += ([cell or "" for cell in row] for row in zip(*columns, strict=True))
        return found

    def _read(self, piece: tuple[int, int]) -> Any:
        start, size = piece
        self._file.seek(start)
        return pa.ipc.read_record_batch(pa.py_buffer(self._file.read(size)), _ONE_COLUMN)[0]


def _filled_rows(columns: Sequence[Cells]) -> Array:
    blank = np.flatnonzero(is_blank(columns[0]))
    for cells in columns[1:]:
        if len(blank):
            blank = blank[is_blank(cells.take(from_numpy(blank)))]
    is_filled = np.ones(len(columns[0]), bool)
    is_filled[blank] = False
    return is_filled
