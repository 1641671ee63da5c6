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


def is_data_name(name: str) -> bool:
    """Tell whether a column has a name of its own, unlike the index that pandas saves."""
    return bool(name) and not _PANDAS_INDEX.fullmatch(normalized_name(name))


class ColumnNames:
    """`ColumnNames` looks up a table's columns by name, without a search through them all."""

    def __init__(self, names: Sequence[str], file: str) -> None:
        self._names, self._file = names, file
        self._indices: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            self._indices.setdefault(normalized_name(name), []).append(index)

    def index(self, name: str) -> int:
        """Return the index of `name`. An exact match wins over one in another case."""
        found = self._indices.get(normalized_name(name), [])
        found = [index for index in found if self._names[index].strip() == name.strip()] or found
        if not found:
            help = suggest(name, filter(None, self._names))
            raise NncliError(f"{self._file} has no column `{name}`", help=help)
        if len(found) > 1:
            message = f"{self._file} has {len(found)} columns named `{name}`"
            raise NncliError(message, help="rename all but one of them")
        return found[0]


class Source(ABC):
    """A `Source` is a table of named columns. It reads each column when it is first asked for."""

    origin: RowOrigin
    """The files that the rows came from. Every subclass sets it."""
    index: Sequence[str] = ()
    """The columns that were a data frame's named index."""

    def __init__(self, name: str, names: Sequence[str], markers: Sequence[str] = ()) -> None:
        """Messages call the source `name`. Its columns are `names`, and `markers` are blanks."""
        self.name = name
        self.names = [each.strip() for each in names]
        self._columns: dict[int, Column] = {}
        self._lookup = ColumnNames(self.names, name)
        self._markers = markers

    @abstractmethod
    def _read(self, name: str) -> Column:
        """Read the column that has exactly this name."""

    def __len__(self) -> int:
        return self.origin.count

    def spelling(self, name: str) -> str:
        """Return the source's own spelling of a column's name."""
        return self.names[self._lookup.index(name)]

    def column(self, name: str) -> Column:
        """Return the column that matches `name`, or raise an error that suggests another."""
        if (index := self._lookup.index(name)) not in self._columns:
            column = self._read(self.names[index])
            if not column.width:
                raise NncliError(
                    f"the rows of column `{name}` of {self.name} hold no elements",
                    help="fill the column, or leave it out",
                )
            self._columns[index] = column.without(self._markers) if self._markers else column
        return self._columns[index]

    def data_names(self) -> list[str]:
        """Return the column names, except those of an index that pandas saved with the data."""
        return [name for name in self.names if is_data_name(name) and name not in self.index]
