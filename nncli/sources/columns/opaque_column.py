"""This module has the base class of columns whose cells are neither numbers nor text."""

from abc import abstractmethod
from typing import NoReturn

from nncli.sources.chunks import Array
from nncli.sources.columns.column import Column, Kind, Notation


class OpaqueColumn(Column):
    """An `OpaqueColumn` refuses to be read as numbers, dates or labels."""

    def kind(self, rows: Array) -> NoReturn:
        self._refuse()

    def values(self, kind: Kind, rows: Array, trained: Notation | None = None) -> NoReturn:
        self._refuse()

    @property
    def labels(self) -> NoReturn:
        self._refuse()

    @abstractmethod
    def _refuse(self) -> NoReturn:
        """Raise an error that says what the column holds."""
