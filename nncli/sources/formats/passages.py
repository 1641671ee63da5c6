"""This module reads .txt files for a pretrained tokenizer, with a row for each short passage.

The rows only give splits and the checks for leaks something to count. The field joins them again.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from nncli.sources.chunks import Array
from nncli.sources.columns.column import ArrayColumn, Column, FileRows, Kind, Labels, RowOrigin
from nncli.sources.files import no_rows, read_utf8
from nncli.sources.source import Source

_PASSAGE = re.compile(r".{1,1000}(?:\n|\Z)|.{1,1000}(?=\s)|.{1,1000}", re.DOTALL)


class PassageColumn(ArrayColumn):
    """A `PassageColumn` holds the consecutive passages of a text."""

    def __init__(self, name: str, origin: RowOrigin, passages: list[str]) -> None:
        super().__init__(name, origin, np.arange(len(passages)))
        self._passages = passages

    def kind(self, rows: Array) -> Kind:
        return "text"

    @cached_property
    def labels(self) -> Labels:
        return Labels(self._array, None, self._passages)

    def joined(self, rows: Array) -> Iterator[tuple[int, str, bool]]:
        """Yield each run of consecutive rows: its first, its text, and whether its file ends."""
        file_ends = np.cumsum([file.count for file in self.origin.files]) - 1
        breaks = (np.diff(rows) != 1) | np.isin(rows[:-1], file_ends)
        for run in np.split(rows, np.flatnonzero(breaks) + 1):
            yield int(run[0]), "".join(self.texts(run)), run[-1] in file_ends


class PassageSource(Source):
    """A `PassageSource` gives its text to the column of each of `names`."""

    def __init__(
        self, name: str, paths: Sequence[Path], encoding: str, names: Sequence[str]
    ) -> None:
        super().__init__(name, names)
        self._passages: list[str] = []
        files = []
        for path in paths:
            text = read_utf8(path, encoding).decode().replace("\r\n", "\n")
            self._passages += (own := _PASSAGE.findall(text))
            lines = np.cumsum([1, *(each.count("\n") for each in own)])
            files.append(FileRows(path.name, len(own), lines))
        self.origin = RowOrigin(files)
        if not len(self):
            raise no_rows(name)

    def _read(self, name: str) -> Column:
        return PassageColumn(name, self.origin, self._passages)
