"""What every kind of source offers: columns, found by name."""

from __future__ import annotations

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence

from nncli.diagnostics import NncliError, suggest
from nncli.sources.columns.column import Column, RowOrigin

_SAVED_INDEX = re.compile(r"unnamed: \d+|__index_level_\d+__")


def normalized_name(name: str) -> str:
    """Column names match whatever their case and outer spaces, and however accents are stored."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def find_column(name: str, names: Sequence[str], file: str) -> int:
    """The place of `name` among `names`. An exact match goes before one in another case."""
    places = [place for place, each in enumerate(names) if each.strip() == name.strip()]
    places = places or [
        place for place, each in enumerate(names) if normalized_name(each) == normalized_name(name)
    ]
    if not places:
        raise NncliError(f"{file} has no column `{name}`", help=suggest(name, filter(None, names)))
    if len(places) > 1:
        raise NncliError(
            f"{file} has {len(places)} columns named `{name}`", help="rename all but one of them"
        )
    return places[0]


class Source(ABC):
    def __init__(self, name: str, names: Sequence[str]) -> None:
        self.name = name
        self.names = [each.strip() for each in names]
        self._columns: dict[int, Column] = {}

    @property
    @abstractmethod
    def origin(self) -> RowOrigin:
        """The rows. Ask for a column first: the arrays of one file may differ in length."""

    @abstractmethod
    def _read(self, name: str) -> Column: ...

    def __len__(self) -> int:
        return sum(file.count for file in self.origin.files)

    def column(self, name: str) -> Column:
        place = find_column(name, self.names, self.name)
        if place not in self._columns:
            column = self._read(self.names[place])
            if not column.width:
                raise NncliError(
                    f"the rows of column `{name}` of {self.name} hold no entries",
                    help="fill the column, or leave it out",
                )
            self._columns[place] = column
        return self._columns[place]

    def data_names(self) -> list[str]:
        """The columns, less any index that pandas saved along with them."""
        return [
            name
            for name in self.names
            if name and not _SAVED_INDEX.fullmatch(normalized_name(name))
        ]
