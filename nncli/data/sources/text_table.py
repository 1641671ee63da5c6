"""A table whose cells are all text, kept out of memory when it is large."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncli.data.arrow import Cells, from_numpy, from_texts, is_blank, to_numpy, whole
from nncli.data.chunks import Array
from nncli.data.notation import parse_numbers, without_signs
from nncli.data.sources.layout import total_cell
from nncli.diagnostics import Report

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

    def tidy(self, file: str, lines: Array, report: Report) -> Array:
        """Leave out a total, and warn of what is left out. It returns the `lines` that are kept."""
        for place, name in enumerate(self.column_names):
            # A nameless first column is the index that pandas and R write.
            if place and not name and not is_blank(self.column(place)).all():
                report.warn(
                    f"column {place + 1} of {file} has no name, so it is left out",
                    help="name it in the header",
                )
        if len(self) > 1 and len(self.column_names) > 1:
            self._drop_total(file, lines, report)
        return lines if self.kept.all() else lines[self.kept]

    def _drop_total(self, file: str, lines: Array, report: Report) -> None:
        last = int(np.flatnonzero(self.kept)[-1])
        row = self._row(last)
        if (word := total_cell(row)) is None:
            return
        alike = pc.is_in(self.column(word), value_set=from_texts([row[word]]))
        if to_numpy(alike).sum() > 1:  # so it is a label
            return
        place = f"row {lines[last]} of {file}"
        if any(_ends_in_its_sum(self.column(at)) for at, cell in enumerate(row) if cell):
            self.kept[last] = False
            report.warn(f"{place} is a total, so it is left out", help="remove it from the file")
        else:
            report.warn(f"{place} looks like a total, but is read as data", help="remove it if so")

    def _row(self, place: int) -> list[str]:
        from_end, block = len(self.kept) - place, -1
        while from_end > (count := len(self._read(self._pieces[0][block]))):
            from_end, block = from_end - count, block - 1
        return [self._read(pieces[block])[-from_end].as_py() or "" for pieces in self._pieces]

    def _read(self, piece: tuple[int, int]) -> Any:
        start, size = piece
        self._file.seek(start)
        return pa.ipc.read_record_batch(pa.py_buffer(self._file.read(size)), _ONE_COLUMN)[0]


def _ends_in_its_sum(cells: Cells) -> bool:
    texts = without_signs(pc.utf8_trim_whitespace(whole(cells)))
    for decimal in ".,":
        values = parse_numbers(texts, decimal)
        parts = values[:-1][np.isfinite(values[:-1])]
        if np.count_nonzero(parts) > 1 and np.isclose(parts.sum(), values[-1], rtol=1e-3):
            return True
    return False


def _filled_rows(columns: Sequence[Cells]) -> Array:
    blank = np.flatnonzero(is_blank(columns[0]))
    for cells in columns[1:]:
        if len(blank):
            blank = blank[is_blank(cells.take(from_numpy(blank)))]
    is_filled = np.ones(len(columns[0]), bool)
    is_filled[blank] = False
    return is_filled
