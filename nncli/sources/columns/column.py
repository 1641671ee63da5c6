"""A column of a source, to be read as numbers or as labels."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from nncli.diagnostics import NncliError
from nncli.sources.chunks import Array, ElementTest, chunks, flat_rows, rows_where
from nncli.sources.columns import units
from nncli.sources.columns.notation import Notation, Zone

Kind = Literal["number", "date", "text"]

MOST_LEVELS = 12
"""The most distinct amounts that a column may have and still count as a category."""

AS_TEXT = "to read the column as text, name it in a `features` field's `categories`"


@dataclass(frozen=True)
class TextFormat:
    """What the recipe and the file tell of a column of text, apart from its cells."""

    decimal: str | None = None
    """The mark that the file was read with."""
    stated_decimal: str | None = None
    date_format: str | None = None
    has_typed_numbers: bool = False
    point_may_group: bool = False
    """Whether the file is of a kind in which `1.234` is often a thousand and more."""
    zone: Zone | None = None
    """That of typed time stamps, which are spelt in UTC."""


class UnreadableCell(NamedTuple):
    """Some of a column's distinct texts cannot be read, for one reason."""

    flags: Array
    problem: str
    help: str


@dataclass(frozen=True)
class FileRows:
    name: str
    count: int
    lines: Array | None = None
    """In a text file, the line on which each row starts."""
    folder: Path = Path()
    """Where the paths in its cells start."""
    row_names: Sequence[str] = ()
    """In a folder, each row's file."""

    def describe(self, row: int) -> str:
        if self.row_names:
            return f"{self.row_names[row]} in {self.name}"
        place = f"{row} (counting from 0)" if self.lines is None else self.lines[row]
        return f"row {place} of {self.name}"


@dataclass(frozen=True)
class RowOrigin:
    """The files that a source's rows came from, in order."""

    files: Sequence[FileRows]

    def describe(self, row: int) -> str:
        file, place = self.locate(row)
        return file.describe(place)

    def locate(self, row: int) -> tuple[FileRows, int]:
        """A row's file, and its place there."""
        for file in self.files:
            if row < file.count:
                return file, row
            row -= file.count
        raise IndexError(row)


@dataclass(frozen=True)
class Labels:
    """A column's entries as its distinct texts. A blank is the empty text."""

    values: Array
    distinct: Array | None
    """The sorted values that `texts` stand for; `None` where the values are places in `texts`."""
    texts: list[str]

    def indices(self, values: Array) -> Array:
        return values if self.distinct is None else self.distinct.searchsorted(values)

    def count(self, rows: Array) -> Array:
        """How often each text occurs in `rows`."""
        counts = np.zeros(len(self.texts), np.int64)
        for chunk in chunks(self.values, rows):
            counts += np.bincount(self.indices(chunk).ravel(), minlength=len(counts))
        return counts

    def seen(self, rows: Array) -> list[str]:
        present = np.flatnonzero(self.count(rows)).tolist()
        return [self.texts[place] for place in present if self.texts[place]]

    @cached_property
    def is_blank(self) -> Array:
        return np.array([not text for text in self.texts], bool)

    def among(self, chosen: Array) -> ElementTest:
        """A test for the entries whose text is `chosen`, which has a flag for each text."""
        return partial(self._flags, chosen)  # unlike a lambda, it can be sent to a worker

    def _flags(self, chosen: Array, values: Array) -> Array:
        return chosen.take(self.indices(values))

    def blank(self) -> ElementTest:
        return self.among(self.is_blank)


class Column(ABC):
    """Methods that take `rows` look at those rows only, so a dropped row is never at fault."""

    mapped = False
    """Whether the values are a memory map."""

    def __init__(self, name: str, origin: RowOrigin, row_shape: tuple[int, ...]) -> None:
        self.name = name
        self.origin = origin
        self.row_shape = row_shape
        self.width = math.prod(row_shape)

    @abstractmethod
    def kind(self, rows: Array) -> Kind:
        """What most of the cells are."""

    @abstractmethod
    def values(self, kind: Kind, rows: Array, trained: Notation | None = None) -> Array:
        """Every row as numbers, or as days for dates. A blank is NaN; a misfit is an error.

        The cells are read in the `trained` notation, or else in the column's own.
        """

    def notation(self, kind: Kind) -> Notation:
        """The result is how the whole column writes its numbers or dates."""
        return Notation()

    @abstractmethod
    def missing(self) -> Array:
        """Which rows hold a blank, when the column is read as numbers."""

    @property
    @abstractmethod
    def labels(self) -> Labels: ...

    @abstractmethod
    def raw_text(self) -> Array:
        """Every row as the file has it."""

    @abstractmethod
    def cell(self, row: int, entry: int) -> str: ...

    def feature_kind(self, rows: Array) -> Kind:
        """Return how a `features` field reads the column by default."""
        return self.kind(rows)

    def numeric_share(self, rows: Array) -> float:
        """How much of a text column looks like numbers."""
        return 0.0

    def distinct_amounts(self, rows: Array) -> int:
        """The result counts the different texts that look like numbers."""
        return 0

    def has_leading_zeros(self, rows: Array) -> bool:
        """Whether its numbers are spelt as codes are: whole, and some like `010`."""
        return False

    def find(self, values: Array, rows: Array, test: ElementTest) -> BadCell | None:
        """The first entry in `rows` that passes `test`."""
        found = rows[rows_where(values, rows, test)]
        if not len(found):
            return None
        first = found.min(keepdims=True)
        row, entry = int(first[0]), int(test(flat_rows(values, first)).argmax())
        return BadCell(self.origin.describe(row), self.name, self.cell(row, entry), len(found))


@dataclass(frozen=True)
class BadCell:
    """The first of a column's bad cells."""

    location: str
    column: str
    value: str
    rows: int

    def error(self, problem: str, help: str) -> NncliError:
        return NncliError(self.message(problem), help=help)

    def message(self, problem: str) -> str:
        value = self.value if len(self.value) <= 60 else self.value[:57] + "..."
        cell = f"`{value}` in column `{self.column}`" if value else f"column `{self.column}`"
        others = f" ({self.rows:,} such rows)" if self.rows > 1 else ""
        return f"{self.location}: {cell} {problem}{others}"


class ArrayColumn(Column):
    """Numbers or booleans that their file has typed."""

    def __init__(
        self, name: str, origin: RowOrigin, array: Array, *, boolean: bool = False, unit: str = ""
    ) -> None:
        """Durations have a `unit`."""
        super().__init__(name, origin, array.shape[1:])
        self._unit = unit
        self.mapped = isinstance(array, np.memmap)
        self._array = np.asarray(array)
        self._boolean = boolean or array.dtype == bool  # booleans with blanks come as floats

    def kind(self, rows: Array) -> Kind:
        # A lone flag is text, as it is once the table is saved as CSV.
        return "text" if self._boolean and not self.row_shape else "number"

    def values(self, kind: Kind, rows: Array, trained: Notation | None = None) -> Array:
        if kind == "date" and (fault := self.find(self._array, rows, np.isfinite)):
            raise fault.error("is not a date", "give dates, as the training rows did")
        if trained is None or not trained.is_recorded:
            return self._array
        if math.isfinite(factor := units.factor(self._unit, trained)):
            return self._array if factor == 1 else self._array * factor
        if fault := self.find(self._array, rows, lambda batch: np.abs(batch) > 0):
            raise fault.error(*units.mismatch(trained, "the training rows"))
        return self._array

    def notation(self, kind: Kind) -> Notation:
        return Notation(unit=self._unit, needs_unit=bool(self._unit))

    def missing(self) -> Array:
        if self._array.dtype.kind != "f":
            return np.zeros(len(self._array), bool)
        return rows_where(self._array, np.arange(len(self._array)), np.isnan)

    @cached_property
    def labels(self) -> Labels:
        parts = [np.unique(chunk) for chunk in chunks(self._array, np.arange(len(self._array)))]
        distinct = np.unique(np.concatenate(parts))
        return Labels(self._array, distinct, [self._label(value) for value in distinct])

    def raw_text(self) -> Array:
        return self._array

    def cell(self, row: int, entry: int) -> str:
        return self._label(np.ravel(self._array[row])[entry])

    def _label(self, value: Any) -> str:
        if np.isnan(value):
            return ""
        if self._boolean:
            return "true" if value else "false"
        return str(int(value)) if value.is_integer() and abs(int(value)) < 2**64 else str(value)
