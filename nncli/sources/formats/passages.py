"""This module reads .txt files for a pretrained tokenizer, with a row for each short passage.

The rows only give splits and the checks for leaks something to count. The field joins them again.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from nncli.sources import large
from nncli.sources.chunks import Array
from nncli.sources.columns.column import ArrayColumn, Column, FileRows, Kind, Labels, RowOrigin
from nncli.sources.files import decoded, no_rows
from nncli.sources.progress import activity
from nncli.sources.source import Source

_LONGEST = 1000
_PASSAGE = re.compile(r"X(?:\n|\Z)|X(?=\s)|X".replace("X", f".{{1,{_LONGEST}}}"), re.DOTALL)


class PassageColumn(ArrayColumn):
    """A `PassageColumn` holds the consecutive passages of a text."""

    def __init__(self, name: str, origin: RowOrigin, passages: Sequence[str]) -> None:
        super().__init__(name, origin, large.arange(len(passages)))
        self._passages = passages

    def kind(self, rows: Array) -> Kind:
        return "text"

    @cached_property
    def labels(self) -> Labels:
        return Labels(self._array, None, self._passages)

    def runs(self, rows: Array) -> list[tuple[int, int, bool]]:
        """List each run of consecutive rows: its start, its stop, and whether its file ends."""
        file_ends = np.cumsum([file.count for file in self.origin.files]) - 1
        breaks = (np.diff(rows) != 1) | np.isin(rows[:-1], file_ends)
        edges = pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(rows)])
        return [(int(rows[a]), int(rows[b - 1]) + 1, rows[b - 1] in file_ends) for a, b in edges]


class PassageSource(Source):
    """A `PassageSource` gives its text to the column of each of `names`."""

    def __init__(
        self, name: str, paths: Sequence[Path], encoding: str, names: Sequence[str]
    ) -> None:
        super().__init__(name, names)
        with activity(f"reading {name}"):
            read = partial(_read_passages, paths, encoding)
            cells, lines = large.cached_for_files(paths, lambda: ("passages", encoding), read)
        self._passages = cells.texts()
        pairs = zip(paths, lines, strict=True)
        self.origin = RowOrigin([FileRows(path.name, len(own) - 1, own) for path, own in pairs])
        if not len(self):
            raise no_rows(name)

    def _read(self, name: str) -> Column:
        return PassageColumn(name, self.origin, self._passages)


def _read_passages(paths: Sequence[Path], encoding: str) -> tuple[Any, list[Array]]:
    """Return the passages of all files, and for each file the lines on which they start."""
    from nncli.sources.arrow import from_texts
    from nncli.sources.blocks import CellBlocks

    breaks = [[np.ones(1, int)] for _ in paths]

    def blocks() -> Iterator[Any]:
        for path, own in zip(paths, breaks, strict=True):
            for passages in _passages(decoded(path, encoding)):
                own.append(np.array([each.count("\n") for each in passages], int))
                yield from_texts(passages)

    return CellBlocks.stored(blocks()), [large.collected(own).cumsum() for own in breaks]


def _passages(texts: Iterator[str]) -> Iterator[list[str]]:
    """Cut a text that comes in pieces. A passage near the end of one waits for the next."""
    rest = ""
    for text in texts:
        if rest.endswith("\r") and text.startswith("\n"):
            rest = rest[:-1]
        found, rest = _PASSAGE.findall(rest + text.replace("\r\n", "\n")), ""
        while found and len(rest) <= _LONGEST + 2:
            rest = found.pop() + rest
        yield found
    yield _PASSAGE.findall(rest)
