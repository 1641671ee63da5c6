"""This module defines `Column`, through which encoders read a source as numbers, dates or labels.

It also has the simplest implementation, `ArrayColumn`, the `Notation` in which cells are read, and
the classes that let an error name the file, row and cell that caused it.
"""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from nncli.diagnostics import NncliError
from nncli.sources import large
from nncli.sources.chunks import Array, ElementTest, chunks, flat_rows, rows_where
from nncli.sources.columns import units

Zone = Literal["none", "utc", "offset"]
Kind = Literal["number", "date", "text"]
Refuse = Callable[[Array, str, str], None]
"""A function that raises a problem, with its help, if a cell has one of the texts in a mask."""

_LONGEST_PADDED = 64
_MOST_IN_TABLE = 1 << 18
MOST_LEVELS = 12
"""The most distinct amounts that a column may have and still count as a category."""

AS_TEXT = "to read the column as text, name it in a `features` field's `categories`"
AS_BLANK = "if it stands for a blank, list it in `data.missing`"
DECIMAL_NUMBER = re.compile(r"(-?\d+)(?:\.(\d*?)0*)?")
"""A marker that is a number, in two parts. The fraction leaves out its last zeros."""


@dataclass(frozen=True)
class Notation:
    """A `Notation` says how a column writes its numbers or dates.

    A model saves it, so that new cells mean what old ones did. It holds the attributes under these
    names, and leaves out those that have these defaults, for which the column gave no evidence.
    """

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    decimal: str | None = None
    """The decimal mark."""
    unit: str = ""
    """The currency, percent sign or unit that the values are in."""
    needs_unit: bool = False
    """Whether a bare number is ambiguous, as `15` is among percentages."""
    dash_is_zero: bool = False
    """Whether `-` is 0, as it is in accounts, and not a blank."""
    day_first: bool | None = None
    """Whether `01/02/2024` is in February."""
    first_year: int = 1969
    """The first of the hundred years in which two-digit years fall, by default as in `strptime`."""
    zone: Zone | None = None
    """Whether the times have no zone, are all in UTC, or have other offsets."""
    is_recorded: bool = True
    """Whether the model saved a notation. If it did not, each file is read by its own."""

    def factor(self, unit: str) -> float:
        """Return the factor that converts a cell's unit to that of the column, or NaN."""
        return units.ratio(unit, self.unit) if unit or self.needs_unit else 1.0

    def mismatch(self, whose: str) -> tuple[str, str]:
        """Return the problem and the help for a cell whose unit differs from that of `whose`."""
        help = f"write it as {whose} are written"
        if not self.unit:
            return f"has a unit, but {whose} have none", help
        if self.unit.startswith("duration["):  # a file's type gave it, so the user may not know it
            help = "store a duration, or give a unit, as in `90 s`"
            return f"is not a duration, as {whose} are", help
        return f"is not in `{self.unit}`, as {whose} are", help


@dataclass(frozen=True)
class TextFormat:
    """A `TextFormat` holds what the recipe and the file say about a text column, cells aside."""

    decimal: str | None = None
    """The decimal mark that the file was read with."""
    stated_decimal: str | None = None
    """The recipe's `data.decimal`."""
    date_format: str | None = None
    """The recipe's `data.date_format`."""
    has_typed_numbers: bool = False
    """Whether the reader turned some of the file's numbers into text, with a decimal point."""
    point_may_group: bool = False
    """Whether the file is of a kind in which `1.234` is often over a thousand."""
    zone: Zone | None = None
    """The zone of typed timestamps, which the reader wrote as text in UTC."""


@dataclass(frozen=True)
class FileRows:
    """`FileRows` describes the rows that one file gave to a source."""

    name: str
    count: int
    lines: Any = None
    """In a text file, the line on which each row starts."""
    folder: Path | None = Path()
    """The folder from which paths in its cells start. With None, no cell may name a file."""
    row_names: Sequence[str] = ()
    """In a folder of images, each row's file name."""
    are_independent: bool = False
    """Whether the rows are together by chance, so that a column of only blanks is no mistake."""


@dataclass(frozen=True)
class RowOrigin:
    """A `RowOrigin` lists the files that a source's rows came from, in order."""

    files: Sequence[FileRows]
    first: int = field(default=0, kw_only=True)
    """The row of the files that counts as row 0."""

    @property
    def count(self) -> int:
        return sum(file.count for file in self.files)

    def describe(self, row: int) -> str:
        """Name a row of the source for a message, as in `row 7 of sales.csv`."""
        file, index = self.locate(row)
        if file.row_names:
            return f"{file.row_names[index]} in {file.name}"
        number = f"{index} (counting from 0)" if file.lines is None else file.lines[index]
        return f"row {number} of {file.name}"

    def count_rows(self, rows: Array) -> int:
        """Return how many rows of the files hold these distinct `rows`."""
        return len(rows)

    def locate(self, row: int) -> tuple[FileRows, int]:
        """Return a row's file, and its index in that file."""
        row += self.first
        for file in self.files:
            if row < file.count:
                return file, row
            row -= file.count
        raise IndexError(row)


@dataclass(frozen=True)
class Labels:
    """`Labels` is a column in dictionary encoding. A blank is the empty text."""

    values: Array
    """The column's elements, which `indices` turns into indices of `texts`."""
    distinct: Array | None
    """The sorted values that `texts` stand for; None if the values are indices already."""
    texts: Sequence[str]
    """The distinct texts."""

    def indices(self, values: Array) -> Array:
        """Return the index in `texts` of each of `values`."""
        return values if self.distinct is None else large.rowwise(self._index_of, values)

    @cached_property
    def _index_of(self) -> Callable[[Array], Array]:
        if (distinct := self.distinct) is None:
            return np.asarray
        if distinct.dtype.kind not in "iu" or distinct[0] < 0 or distinct[-1] >= _MOST_IN_TABLE:
            return partial(np.searchsorted, distinct)  # type: ignore[return-value]
        return np.searchsorted(distinct, np.arange(int(distinct[-1]) + 1)).take  # it is quicker

    def codes(self, rows: Array | None = None) -> Array:
        """Return the index in `texts` of each element of `rows`, or of all rows, as a vector."""
        return self.indices(self.values if rows is None else large.take(self.values, rows)).ravel()

    def count(self, rows: Array) -> Array:
        """Count how often each text occurs in `rows`."""
        return count_codes(self.values, rows, len(self.texts), self._index_of)

    def seen(self, rows: Array) -> list[str]:
        """Return the texts that occur in `rows`, except the blank."""
        present = np.flatnonzero(self.count(rows)).tolist()
        return [self.texts[index] for index in present if self.texts[index]]

    @cached_property
    def is_blank(self) -> Array:
        return np.fromiter((not text for text in self.texts), bool, len(self.texts))

    def lookup(self, table: Array) -> Callable[[Array], Array]:
        """Return a function that maps elements through `table`, which has a value for each text."""
        return partial(
            _look_up, table, self._index_of
        )  # unlike a lambda, it can be sent to a worker

    def blank(self) -> ElementTest:
        """Return a test for blank elements."""
        return self.lookup(self.is_blank)


def text_array(texts: Sequence[str]) -> Array:
    """Return NumPy's strings, which pad each text to the longest, or for long texts Python's."""
    return np.array(texts, str if max(map(len, texts), default=0) <= _LONGEST_PADDED else object)


def _look_up(table: Array, index_of: Callable[[Array], Array], values: Array) -> Array:
    return large.take(table, large.rowwise(index_of, values))


@large.cached
def count_codes(
    values: Array, rows: Array, size: int, index_of: Callable[[Array], Array] = np.asarray
) -> Array:
    """Count how often each of `size` indices occurs in some rows."""
    if large.is_long(size):
        return np.bincount(large.rowwise(index_of, large.take(values, rows)).ravel(), None, size)
    counts = np.zeros(size, np.int64)
    for chunk in chunks(values, rows):
        counts += np.bincount(index_of(chunk).ravel(), minlength=size)
    return counts


@dataclass(eq=False)
class Column(ABC):
    """A `Column` holds a scalar, or an array of `row_shape`, for each row of a source.

    Methods that take `rows` check those rows only, so a dropped row never causes an error.
    """

    name: str
    origin: RowOrigin
    row_shape: tuple[int, ...]
    mapped = False
    """Whether the values are a memory map."""

    def __post_init__(self) -> None:
        self.width = math.prod(self.row_shape)

    @abstractmethod
    def kind(self, rows: Array) -> Kind:
        """Return what most of the cells are: numbers, dates or text."""

    @abstractmethod
    def values(self, kind: Kind, rows: Array, trained: Notation | None = None) -> Array:
        """Return every row as numbers, or as days since 1970, with NaN for a blank.

        The cells are read in the `trained` notation, or else in the column's own. One that
        cannot be read is an error.
        """

    def notation(self, kind: Kind) -> Notation:
        """Return how the whole column writes its numbers or dates."""
        return Notation()

    @abstractmethod
    def missing(self) -> Array:
        """Return a mask of the rows that hold a blank when they are read as numbers."""

    @property
    @abstractmethod
    def labels(self) -> Labels:
        """Return the column as labels."""

    @abstractmethod
    def raw_text(self) -> Array:
        """Return every row as the file has it."""

    @abstractmethod
    def cell(self, row: int, element: int) -> str:
        """Return the text of one element of a flattened row, for a message."""

    def texts(self, rows: Array) -> list[str]:
        """Return the cells of `rows` as texts. Unlike labels, they keep their outer spaces."""
        return [self.labels.texts[code] for code in self.labels.codes(rows).tolist()]

    def without(self, markers: Sequence[str]) -> Column:
        """Return the column with a blank for each of `markers`. Numbers match by their value."""
        return self

    @property
    def is_varied(self) -> bool:
        """Whether the column is text, with too many different ones to hold them in memory."""
        return False

    def feature_kind(self, rows: Array) -> Kind:
        """Return how a `features` field reads the column by default."""
        return self.kind(rows)

    def numeric_share(self, rows: Array) -> float:
        """Return the fraction of a text column's filled cells that look like numbers."""
        return 0.0

    def distinct_amounts(self, rows: Array) -> int:
        """Count the distinct texts that look like numbers."""
        return 0

    def has_leading_zeros(self, rows: Array) -> bool:
        """Return whether the numbers are written like codes: as integers, and some like `010`."""
        return False

    def find(self, values: Array, rows: Array, test: ElementTest) -> BadCell | None:
        """Return the first element of `values` in `rows` that passes `test`, if there is one."""
        if not (is_found := rows_where(values, rows, test)).any():
            return None
        found = rows[is_found]
        first = np.array([found.min()])
        row, element = int(first[0]), int(test(flat_rows(values, first)).argmax())
        count = self.origin.count_rows(found)
        return BadCell(self.origin.describe(row), self.name, self.cell(row, element), count)

    def find_label(self, chosen: Array, rows: Array) -> BadCell | None:
        """Return the first element in `rows` whose text is in `chosen`, a mask of the labels."""
        labels = self.labels
        return self.find(labels.values, rows, labels.lookup(chosen)) if chosen.any() else None


@dataclass(frozen=True)
class BadCell:
    """A `BadCell` words a message about the first of a column's cells that have some problem."""

    location: str
    column: str
    value: str
    rows: int
    """The number of rows that have the problem."""

    def error(self, problem: str, help: str) -> NncliError:
        return NncliError(self.message(problem), help=help)

    def message(self, problem: str) -> str:
        value = self.value if len(self.value) <= 60 else self.value[:57] + "..."
        cell = f"`{value}` in column `{self.column}`" if value else f"column `{self.column}`"
        others = f" ({self.rows:,} such rows)" if self.rows > 1 else ""
        return f"{self.location}: {cell} {problem}{others}"


class ArrayColumn(Column):
    """An `ArrayColumn` wraps a NumPy array of numbers or booleans, which needs no parsing."""

    def __init__(
        self, name: str, origin: RowOrigin, array: Array, *, boolean: bool = False, unit: str = ""
    ) -> None:
        """Set `boolean` for floats that stand for booleans and blanks, and `unit` for durations."""
        super().__init__(name, origin, array.shape[1:])
        self._unit = unit
        self.mapped = isinstance(array, np.memmap)
        self._array = large.on_disk(array)
        self._boolean = boolean or array.dtype == bool

    def kind(self, rows: Array) -> Kind:
        # A single boolean is text, as it is once the table is saved as CSV.
        return "text" if self._boolean and not self.row_shape else "number"

    def values(self, kind: Kind, rows: Array, trained: Notation | None = None) -> Array:
        if kind == "date" and (cell := self.find(self._array, rows, np.isfinite)):
            raise cell.error("is not a date", "give dates, as the training rows did")
        if trained is None or not trained.is_recorded:
            return self._array
        if math.isfinite(factor := trained.factor(self._unit)):
            return self._array if factor == 1 else self._array * factor
        if cell := self.find(self._array, rows, lambda batch: np.abs(batch) > 0):
            raise cell.error(*trained.mismatch("the training rows"))
        return self._array

    def notation(self, kind: Kind) -> Notation:
        return Notation(unit=self._unit, needs_unit=bool(self._unit))

    def without(self, markers: Sequence[str]) -> Column:
        numbers = np.array([float(x) for x in markers if DECIMAL_NUMBER.fullmatch(x)])
        if self._array.dtype.kind == "f":  # -99.9 is another number in float32
            numbers = numbers.astype(self._array.dtype)
        if self._boolean or not (is_marker := np.isin(self._array, numbers)).any():
            return self
        array = np.where(is_marker, np.nan, self._array)
        return ArrayColumn(self.name, self.origin, array, unit=self._unit)

    def missing(self) -> Array:
        if self._array.dtype.kind != "f":
            return large.full(len(self._array), False)
        return rows_where(self._array, large.arange(len(self._array)), np.isnan)

    @cached_property
    def labels(self) -> Labels:
        distinct = _distinct(self._array)
        return Labels(self._array, distinct, [self._label(value) for value in distinct])

    def raw_text(self) -> Array:
        return self._array

    def cell(self, row: int, element: int) -> str:
        return self._label(np.ravel(self._array[row])[element])

    def _label(self, value: Any) -> str:
        """Write a value as a CSV file would."""
        if np.isnan(value):
            return ""
        if self._boolean:
            return "true" if value else "false"
        return str(int(value)) if value.is_integer() and abs(int(value)) < 2**64 else str(value)


@large.cached
def _distinct(array: Array) -> Array:
    if large.is_large(array):
        return np.unique(array)
    return np.unique(np.concatenate([*map(np.unique, chunks(array, large.arange(len(array))))]))
