"""This module reads .txt files as one column, `char`, with a row for each character."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from nncli.diagnostics import NncliError
from nncli.sources import large
from nncli.sources.chunks import Array
from nncli.sources.columns.column import ArrayColumn, Column, FileRows, Kind, Notation, RowOrigin
from nncli.sources.files import SET_ENCODING, decoded, no_rows
from nncli.sources.progress import activity
from nncli.sources.source import Source, normalized_name


class CharacterColumn(ArrayColumn):
    """A `CharacterColumn` holds code points. Each is a label, even white space: none is blank."""

    def kind(self, rows: Array) -> Kind:
        return "text"

    def values(self, kind: Kind, rows: Array, trained: Notation | None = None) -> Array:
        raise NncliError(
            f"column `{self.name}` of {self.origin.files[0].name} holds characters, not {kind}s",
            help="read it as a `category`; if the file is a table, end its name in .csv",
        )

    def raw_text(self) -> Array:
        return large.rowwise(_characters, self._array)

    def cell(self, row: int, element: int) -> str:
        character = super().cell(row, element)
        return character if character.isprintable() else repr(character)[1:-1]

    def _label(self, value: Any) -> str:
        return chr(value)


class CharacterSource(Source):
    """A `CharacterSource` joins the characters of one or more files into a single text."""

    def __init__(self, name: str, paths: Sequence[Path], encoding: str) -> None:
        super().__init__(name, ["char"])
        with activity(f"reading {name}"):
            read = partial(_code_points, paths, encoding)
            self._code_points, counts = large.cached_for_files(
                paths, lambda: ("char", encoding), read
            )
        spans = pairwise(accumulate(counts, initial=0))
        parts = (self._code_points[start:stop] for start, stop in spans)
        self.origin = RowOrigin(list(map(_file_rows, paths, parts)))
        if not len(self):
            raise no_rows(name)

    def column(self, name: str) -> Column:
        if normalized_name(name) != "char":
            raise NncliError(
                f"{self.name} has no column `{name}`: a .txt file has only `char`",
                help="set `column: char`; if the file is a table, end its name in .csv",
            )
        return super().column(name)

    def _read(self, name: str) -> Column:
        return CharacterColumn(name, self.origin, self._code_points)


def _code_points(paths: Sequence[Path], encoding: str) -> tuple[Array, list[int]]:
    """Return the characters of all files, as bytes if they are ASCII, and each file's count."""
    is_ascii = all(text.isascii() for path in paths for text in decoded(path, encoding))
    codec, dtype = ("ascii", "u1") if is_ascii else ("utf-32-le", "<u4")
    spool, ends = large.Spool(), [0]
    spool.append(np.zeros(0, dtype))
    for path in paths:
        for text in decoded(path, encoding):
            spool.append(np.frombuffer(text.encode(codec, "replace"), dtype))
        ends.append(spool.rows)
    return spool.array(), np.diff(ends).tolist()


def _characters(code_points: Array) -> Array:
    return code_points.astype("<u4").view("<U1")


def _file_rows(path: Path, code_points: Array) -> FileRows:
    if 0 in code_points[:2]:
        raise NncliError(f"row 1 of {path.name} holds a NUL character", help=SET_ENCODING)
    return FileRows(path.name, len(code_points), _LineNumbers(code_points))


@dataclass(frozen=True, eq=False)
class _LineNumbers:
    """`_LineNumbers` finds the line that a character is on, when a message needs it."""

    code_points: Array

    def __getitem__(self, index: int) -> int:
        before = large.blocks(self.code_points[:index])
        return 1 + sum(int(np.count_nonzero(block == ord("\n"))) for block in before)
