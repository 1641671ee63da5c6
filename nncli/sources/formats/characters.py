"""This module reads .txt files as one column, `char`, with a row for each character."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nncli.diagnostics import NncliError
from nncli.sources.chunks import Array
from nncli.sources.columns.column import ArrayColumn, Column, FileRows, Kind, Notation, RowOrigin
from nncli.sources.files import SET_ENCODING, no_rows, read_utf8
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
        return self._array.view("<U1")

    def cell(self, row: int, element: int) -> str:
        character = super().cell(row, element)
        return character if character.isprintable() else repr(character)[1:-1]

    def _label(self, value: Any) -> str:
        return chr(value)


class CharacterSource(Source):
    """A `CharacterSource` joins the characters of one or more files into a single text."""

    def __init__(self, name: str, paths: Sequence[Path], encoding: str) -> None:
        super().__init__(name, ["char"])
        texts = (read_utf8(path, encoding).decode() for path in paths)
        parts = [np.frombuffer(text.encode("utf-32-le"), "<u4") for text in texts]
        self._code_points = np.concatenate(parts)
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


def _file_rows(path: Path, code_points: Array) -> FileRows:
    """Record the line that each character is on, for messages."""
    if 0 in code_points[:2]:
        raise NncliError(f"row 1 of {path.name} holds a NUL character", help=SET_ENCODING)
    ends_line = code_points == ord("\n")
    return FileRows(path.name, len(code_points), ends_line.cumsum(dtype=np.int32) - ends_line + 1)
