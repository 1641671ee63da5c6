"""This module defines the column of text, which is parsed when a field asks for numbers or dates.

Arrow's casts read plain numbers and ISO dates. Any other column is dictionary-encoded, and
`NumberTexts` or `DateTexts` parses each distinct text once. If a large column has too many of
those, evenly spaced cells give its kind and notation, and each block is then read as new rows are.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncli.diagnostics import NncliError
from nncli.sources import arrow, large
from nncli.sources.arrow import MISSING, Cells, matches
from nncli.sources.blocks import CellBlocks
from nncli.sources.chunks import Array, any_row, is_filled
from nncli.sources.columns import clock, dates
from nncli.sources.columns.column import (
    AS_BLANK,
    DECIMAL_NUMBER,
    MOST_LEVELS,
    Column,
    FileRows,
    Kind,
    Labels,
    Notation,
    RowOrigin,
    TextFormat,
    count_codes,
    text_array,
)
from nncli.sources.columns.dictionary import Dictionary, dictionary_of, filled, varied_dictionary
from nncli.sources.columns.numbers import NumberTexts, cast_numbers
from nncli.sources.progress import activity

_MOST = 0.9
"""A column is numbers, or dates, when more than this fraction of its filled cells are."""

_SAMPLE_CELLS = 200_000
_COMMON_BLANKS = ("", "NA", "N/A", "NULL", "null", "None", "?")

_Problem = tuple[Array, str, str]
"""The arguments of a `Refuse`."""


@dataclass(eq=False)
class TextColumn(Column):
    """A `TextColumn` holds cells as the file spells them, and infers their kind and notation."""

    cells: CellBlocks
    """The elements of all the rows as one vector."""
    format: TextFormat

    def __getstate__(self) -> dict[str, object]:
        """Leave the parsers out of a pickle, as they hold caches. A worker makes its own."""
        parsers = "_numbers", "_dates", "_readings"
        return {key: x for key, x in vars(self).items() if key not in parsers}

    def without(self, markers: Sequence[str]) -> Column:
        decimal = self.format.stated_decimal or self.format.decimal or "."
        pattern = "|".join(_marker_pattern(marker.strip(), decimal) for marker in markers)
        return replace(self, cells=self.cells.map(partial(_blanked, pattern)))

    def kind(self, rows: Array) -> Kind:
        if self.format.date_format:
            days = self._dates.days(self._dates.notation.day_first)
            if self._fraction(rows, ~np.isnan(days)) > _MOST:
                return "date"
        if self._cast_numbers is not None:
            return "number" if any_row(self._cast_numbers, rows, is_filled) else "text"
        if self._cast_dates is not None:
            return "date" if any_row(self._cast_dates, rows, is_filled) else "text"
        if self._fraction(rows, matches(self._distinct, dates.ANY_DATE)) > _MOST:
            return "text" if self._has_times_of_day else "date"
        return "number" if self._fraction(rows, self._numbers.numbers()) > _MOST else "text"

    def feature_kind(self, rows: Array) -> Kind:
        """Read times of day as hours. A few repeated ones are labels, as are `1 day`, `1 week`."""
        kind = self.kind(rows)
        if kind == "date" or self._cast_numbers is not None:
            return kind
        counts = self._counts(rows)
        is_few = np.count_nonzero(counts) <= min(MOST_LEVELS, counts.sum() / 2)
        if kind == "text":
            return "number" if not is_few and self._has_times_of_day else kind
        return "text" if is_few and self._fraction(rows, self._numbers.worded()) > 0.5 else kind

    def numeric_share(self, rows: Array) -> float:
        return self._fraction(rows, self._numbers.lookalikes())

    def distinct_amounts(self, rows: Array) -> int:
        return int(np.count_nonzero(self._counts(rows)[self._numbers.sure_amounts()]))

    def has_leading_zeros(self, rows: Array) -> bool:
        cells = pc.utf8_trim_whitespace(self.cells.take(large.loaded(rows)))
        return bool(matches(cells, r"0\d+").any() and not matches(cells, r".*\d[.,]\d.*").any())

    def notation(self, kind: Kind) -> Notation:
        if kind == "date":
            if (days := self._cast_dates) is None:
                return self._dates.notation
            ends = np.array([pick.reduce(days, None) for pick in (np.fmin, np.fmax)])
            first_year = dates.first_year(ends, np.zeros(2, bool))
            return Notation(first_year=first_year, zone=self.format.zone or "none")
        if self._cast_numbers is None:
            return clock.NOTATION if self._has_times_of_day else self._numbers.notation
        if self.format.decimal or self.format.stated_decimal or self.format.has_typed_numbers:
            return Notation(self.format.stated_decimal or self.format.decimal)
        return Notation("." if _has_point(self.cells) else None)

    def values(self, kind: Kind, rows: Array, trained: Notation | None = None) -> Array:
        if (cast := self._cast(kind, trained or Notation())) is not None:
            return cast
        if self._dictionary is None:
            return self._values_by_block(kind, rows, trained or self.notation(kind))

        def refuse(mask: Array, problem: str, help: str) -> None:
            if mask.any() and (cell := self.find(self._codes, rows, mask.take)):
                raise cell.error(problem, help)

        if kind == "number" and (trained or self.notation(kind)) == clock.NOTATION:
            hours = clock.parse_hours(self._distinct)
            help = f"write it as in `18:30`; {AS_BLANK}"
            refuse(np.isnan(hours) & ~self._is_missing, "is not a time of day", help)
            return self._looked_up(hours)
        if (kind, trained) not in self._readings:
            texts = self._dates if kind == "date" else self._numbers
            found: list[_Problem] = []
            self._readings[kind, trained] = texts.read(trained, lambda *x: found.append(x)), found
        table, problems = self._readings[kind, trained]
        for problem in problems:
            refuse(*problem)
        return self._looked_up(table)

    def missing(self) -> Array:
        if self._cast_numbers is not None:
            blank = np.isnan(self._cast_numbers)
        elif self._dictionary is None:
            notation = self._numbers.notation
            parts = (x._looked_up(x._numbers.blanks(notation)) for x in self._block_columns())
            blank = self.cells.collect(parts)
        else:
            blank = self._looked_up(self._numbers.blanks(self._numbers.notation))
        return blank.reshape(-1, self.width).any(axis=1)  # type: ignore[return-value]

    @cached_property
    def labels(self) -> Labels:
        if self._dictionary is not None:
            return Labels(self._codes, None, self._distinct.to_pylist())
        with activity(f"finding the texts of column `{self.name}`"):
            distinct, codes = varied_dictionary(self.cells)
        return Labels(codes.reshape(-1, *self.row_shape), None, distinct.texts())

    @property
    def is_varied(self) -> bool:
        is_plain = self._cast_numbers is not None or self._cast_dates is not None
        return self.cells.is_large and not is_plain and self._dictionary is None

    def raw_text(self) -> Array:
        if not self.cells.is_large:
            texts = text_array(filled(self.cells.whole()).to_pylist())
            return texts.reshape(-1, *self.row_shape)
        read = partial(_texts_of_rows, self.cells, self.row_shape)
        return large.rowwise(read, large.arange(self.origin.count, to_disk=True))

    def texts(self, rows: Array) -> list[str]:
        return list(filled(self.cells.take(large.loaded(rows))).to_pylist())

    def cell(self, row: int, element: int) -> str:
        return self.texts(np.array([row * self.width + element]))[0].strip()

    def _looked_up(self, table: Array) -> Array:
        """Return, for each element, the value that `table` has for its text."""
        return large.rowwise(table.take, self._codes)

    def _block_columns(self) -> Iterator["TextColumn"]:
        """Yield each block as a column of its own, whose messages name the rows of the source."""
        for block, start in zip(self.cells, self.cells.starts, strict=False):
            origin = replace(self.origin, first=start // self.width)
            yield replace(self, origin=origin, cells=CellBlocks.of(block))

    def _values_by_block(self, kind: Kind, rows: Array, notation: Notation) -> Array:
        with activity(f"parsing column `{self.name}`"):
            if (kind, notation) not in self._parsed:
                self._parsed[kind, notation] = _parsed(self.cells, self.format, kind, notation)
            if (values := self._parsed[kind, notation]) is not None:
                return values.reshape(-1, *self.row_shape)
            rows = np.sort(rows)  # some cell cannot be read, which only matters in these

            def read(column: TextColumn) -> Array:
                first, count = column.origin.first, len(column.cells) // self.width
                own = large.loaded(rows, slice(*rows.searchsorted([first, first + count])))
                return column.values(kind, own - first, notation)

            return self.cells.collect(map(read, self._block_columns()))

    @cached_property
    def _parsed(self) -> dict[tuple[Kind, Notation], Array | None]:
        return {}

    @cached_property
    def _readings(self) -> dict[tuple[Kind, Notation | None], tuple[Array, list[_Problem]]]:
        """The values of the distinct texts. Each of an ensemble's members asks for them."""
        return {}

    def _cast(self, kind: Kind, expected: Notation) -> Array | None:
        """Return the result of Arrow's cast, unless the notation could change what it means."""
        format = self.format
        if kind == "date":
            return None if "offset" in (expected.zone, format.zone) else self._cast_dates
        decimal = format.stated_decimal or expected.decimal
        may_group = decimal == "," or (format.point_may_group and not (decimal or format.decimal))
        return None if may_group or expected.needs_unit else self._cast_numbers

    @cached_property
    def _cast_numbers(self) -> Array | None:
        """Cast the cells to numbers if all are plain or blank, as in most numeric columns."""
        is_comma = "," in (self.format.decimal, self.format.stated_decimal)
        return None if is_comma else self._cast_by(_numbers_or_blanks)

    @cached_property
    def _cast_dates(self) -> Array | None:
        """Cast the cells to days if all are ISO 8601. This skips the dictionary encoding."""
        return None if self.format.date_format else self._cast_by(dates.cast_dates)

    def _cast_by(self, cast: Callable[[Cells], Array | None]) -> Array | None:
        with activity(f"parsing column `{self.name}`"):
            values = _cast_blocks(self.cells, cast)
        return None if values is None else values.reshape(-1, *self.row_shape)

    @cached_property
    def _dictionary(self) -> Dictionary | None:
        with activity(f"finding the texts of column `{self.name}`"):
            return dictionary_of(self.cells)

    @cached_property
    def _typical(self) -> Dictionary:
        """The dictionary of the column or, if it is too varied, of evenly spaced cells."""
        found = self._dictionary or dictionary_of(CellBlocks.of(_sample(self.cells)))
        assert found
        return found

    @property
    def _distinct(self) -> Cells:
        return self._typical.distinct

    @cached_property
    def _codes(self) -> Array:
        """Return each element's index among the distinct texts."""
        return self._typical.codes.reshape(-1, *self.row_shape)

    @cached_property
    def _is_missing(self) -> Array:
        return matches(self._distinct, MISSING)

    @cached_property
    def _has_times_of_day(self) -> bool:
        """Return whether all cells are times of day. `10.03.04` is one only beside `18.00.00`."""
        texts = self._distinct.filter(arrow.from_numpy(~self._is_missing))
        if not len(texts) or not re.match(r"\d\d?(?::|\.\d\d\.)", texts[0].as_py()):
            return False
        if not any(matches(texts, form).all() for form in clock.FORMS):
            return False
        return bool(matches(texts, clock.MAY_BE_DATE).mean() < _MOST)

    @cached_property
    def _numbers(self) -> NumberTexts:
        counts = count_codes(
            codes := self._typical.codes, large.arange(len(codes)), len(self._distinct)
        )
        return NumberTexts(self._distinct, counts, self.format)

    @cached_property
    def _dates(self) -> dates.DateTexts:
        return dates.DateTexts(self._distinct, self.format)

    def _counts(self, rows: Array) -> Array:
        """Count each distinct text in `rows`, with 0 for one that means a blank."""
        if self._dictionary is None:
            counts = np.bincount(self._typical.codes)
        else:
            counts = count_codes(self._codes, rows, len(self._distinct))
        return np.where(self._is_missing, 0, counts)

    def _fraction(self, rows: Array, chosen: Array) -> float:
        """Return the fraction of filled cells that have one of the `chosen` distinct texts."""
        counts = self._counts(rows)
        return float(counts[chosen].sum() / max(1, counts.sum()))


def _marker_pattern(marker: str, decimal: str) -> str:
    """Return the pattern of a marker's spellings: `-200` may be `-200.0` or `-200,00`."""
    if not (number := DECIMAL_NUMBER.fullmatch(marker)):
        return "".join(rf"\x{{{ord(each):x}}}" for each in marker)
    whole, fraction = number.groups()
    if fraction:
        return f"{whole}[.,]{fraction}0*"
    return f"{whole}(?:[{decimal}]0*|[.,]00?)?"  # the other mark before `000` groups thousands


class _NotCast(Exception):
    pass


@large.cached
def _cast_blocks(cells: CellBlocks, cast: Callable[[Cells], Array | None]) -> Array | None:
    """Cast every block, or return None if any of them fails."""

    def checked(block: Cells) -> Array:
        if (values := cast(block)) is None:
            raise _NotCast
        return values

    with suppress(_NotCast):
        return cells.collect(map(checked, cells))
    return None


def _numbers_or_blanks(cells: Cells) -> Array | None:
    values = cast_numbers(cells)
    if values is None and cast_numbers(_trimmed(cells[:100])) is not None:
        return cast_numbers(_trimmed(cells))
    return values


@large.cached
def _parsed(cells: CellBlocks, format: TextFormat, kind: Kind, notation: Notation) -> Array | None:
    """Parse every block in a `notation`, or return None if any cell cannot be read."""
    origin = RowOrigin([FileRows("", len(cells))])
    columns = (TextColumn("", origin, (), CellBlocks.of(block), format) for block in cells)
    with suppress(NncliError):
        return cells.collect(x.values(kind, np.arange(len(x.cells)), notation) for x in columns)
    return None


@large.cached
def _has_point(cells: CellBlocks) -> bool:
    return any(pc.any(pc.match_substring(block, ".")).as_py() for block in cells)


@large.cached
def _sample(cells: CellBlocks) -> Cells:
    """Return evenly spaced cells, cut to a length that no number or date has."""
    step = -(-len(cells) // _SAMPLE_CELLS)
    short = cells.map(partial(pc.utf8_slice_codeunits, start=0, stop=200))
    return arrow.unchunked(short.take(np.arange(0, len(cells), step)))


def _texts_of_rows(cells: CellBlocks, row_shape: tuple[int, ...], rows: Array) -> Array:
    width = math.prod(row_shape)
    texts = filled(cells.take((rows[:, None] * width + np.arange(width)).ravel())).to_pylist()
    return np.array(texts, object).reshape(-1, *row_shape)


def _blanked(pattern: str, cells: Cells) -> Cells:
    """Replace each cell that matches `pattern` by null."""
    is_marker = pc.match_substring_regex(cells, rf"^\s*(?:{pattern})\s*$")
    return pc.if_else(is_marker, pa.nulls(1, cells.type)[0], cells)


def _trimmed(cells: Cells) -> Cells:
    """Trim the cells, and replace the common spellings of a missing number by null."""
    return arrow.null_where(pc.utf8_trim_whitespace(cells), _COMMON_BLANKS)
