"""This module defines `Source`, the interface of every data format, and how column names match."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence

from nncli.diagnostics import NncliError, suggest
from nncli.sources.columns.column import Column, RowOrigin

_PANDAS_INDEX = re.compile(r"unnamed: \d+|__index_level_\d+__")


def normalized_name(name: str) -> str:
    """Return the form in which column names are compared: trimmed, case-folded and in NFC."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def find_column(name: str, names: Sequence[str], file: str) -> int:
    """Return the index of `name` in `names`. An exact match wins over one in another case."""
    found = [index for index, each in enumerate(names) if each.strip() == name.strip()]
    found = found or [
        index for index, each in enumerate(names) if normalized_name(each) == normalized_name(name)
    ]
    if not found:
        raise NncliError(f"{file} has no column `{name}`", help=suggest(name, filter(None, names)))
    if len(found) > 1:
        raise NncliError(
            f"{file} has {len(found)} columns named `{name}`", help="rename all but one of them"
        )
    return found[0]


class Source(ABC):
    """A `Source` is a table of named columns. It reads each column when it is first asked for."""

    origin: RowOrigin
    """The files that the rows came from. Every subclass sets it."""

    def __init__(self, name: str, names: Sequence[str]) -> None:
        """Messages call the source `name`. Its columns are called `names`."""
        self.name = name
        self.names = [each.strip() for each in names]
        self._columns: dict[int, Column] = {}
        self._indices: dict[str, int] = {}  # a search takes long among thousands of names

    @abstractmethod
    def _read(self, name: str) -> Column:
        """Read the column that has exactly this name."""

    def __len__(self) -> int:
        return self.origin.count

    def column(self, name: str) -> Column:
        """Return the column that matches `name`, or raise an error that suggests another."""
        if name not in self._indices:
            self._indices[name] = find_column(name, self.names, self.name)
        if (index := self._indices[name]) not in self._columns:
            column = self._read(self.names[index])
            if not column.width:
                raise NncliError(
                    f"the rows of column `{name}` of {self.name} hold no elements",
                    help="fill the column, or leave it out",
                )
            self._columns[index] = column
        return self._columns[index]

    def data_names(self) -> list[str]:
        """Return the column names, except those of an index that pandas saved with the data."""
        named = filter(None, self.names)
        return [name for name in named if not _PANDAS_INDEX.fullmatch(normalized_name(name))]
