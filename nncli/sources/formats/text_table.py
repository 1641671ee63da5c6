"""This module stores the cells of a CSV file or Excel sheet as text, on disk if they are many.

Text takes more memory than the numbers parsed from it, and is seldom needed after that.
"""

import tempfile
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from nncli.diagnostics import NncliError
from nncli.sources.arrow import Cells, from_numpy, is_blank
from nncli.sources.chunks import Array

IN_MEMORY_BYTES = 1 << 25

_ONE_COLUMN = pa.schema([("cells", pa.string())])


class TextTable:
    """A `TextTable` keeps blocks of rows in a temporary file, and reads them back by column."""

    def __init__(self, header: Sequence[str], blocks: Iterable[Sequence[Cells]]) -> None:
        """Store `blocks`, each of which has an array for every column. Empty rows are not kept."""
        self.column_names = [name.strip() for name in header]
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._spans: list[list[range]] = [[] for _ in header]
        """The bytes of the file that hold each block of each column."""
        kept = [np.zeros(0, bool)]
        for columns in blocks:
            kept.append(_filled_rows(columns))
            for spans, cells in zip(self._spans, columns, strict=True):
                spans.append(self._write(cells))
        self._block_starts = np.cumsum(list(map(len, kept)))
        self.kept: Array = np.concatenate(kept)
        """A mask of the stored rows that are data. Clear an element to drop that row."""
        if len(header) == 1 and self.kept.any():  # in a single column, inner empty rows are blanks
            filled = np.flatnonzero(self.kept)
            self.kept[filled[0] : filled[-1]] = True

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the text as an array, which the workers of one host then share."""
        self._file.seek(0)
        return self.__dict__ | {"_file": np.frombuffer(self._file.read(), np.uint8)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"_file": pa.BufferReader(pa.py_buffer(state["_file"]))}

    def __len__(self) -> int:
        return int(np.count_nonzero(self.kept))

    def column(self, index: int) -> Cells:
        """Read a column's cells in the rows that are kept."""
        cells = pa.chunked_array(map(self._read, self._spans[index]), pa.string())
        return cells if self.kept.all() else cells.filter(from_numpy(self.kept))

    def rows(self, indices: Array) -> list[list[str]]:
        """Read some rows. `indices` are sorted, and count every stored row, kept or not."""
        found: list[list[str]] = []
        blocks = np.searchsorted(self._block_starts, indices, "right") - 1
        for block in dict.fromkeys(blocks.tolist()):
            offsets = from_numpy(indices[blocks == block] - self._block_starts[block])
            columns = [self._read(spans[block]).take(offsets).to_pylist() for spans in self._spans]
            found += ([cell or "" for cell in row] for row in zip(*columns, strict=True))
        return found

    def _write(self, cells: Cells) -> range:
        start = self._file.tell()
        try:
            self._file.write(pa.record_batch([cells], schema=_ONE_COLUMN).serialize())
            self._file.flush()
        except OSError as error:
            with suppress(OSError):  # closing writes what is left, and fails again
                self._file.close()
            raise NncliError(
                f"cannot write a temporary file in {tempfile.tempdir or 'any folder'}: "
                f"{error.strerror}",
                help="free some space there, or set `TMPDIR` to a folder with room for 1.5 times "
                "the table",
            ) from error
        return range(start, self._file.tell())

    def _read(self, span: range) -> Cells:
        self._file.seek(span.start)
        return pa.ipc.read_record_batch(pa.py_buffer(self._file.read(len(span))), _ONE_COLUMN)[0]


def _filled_rows(columns: Sequence[Cells]) -> Array:
    """Return a mask of the rows that have a cell that is not blank."""
    is_empty = is_blank(columns[0])
    for cells in columns[1:]:
        if is_empty.any():
            is_empty[is_empty] = is_blank(cells.filter(from_numpy(is_empty)))
    return ~is_empty
