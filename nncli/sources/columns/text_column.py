"""This module defines the column of text, which is parsed when a field asks for numbers or dates.

Arrow's casts read plain numbers and ISO dates. Any other column is dictionary-encoded, and
`NumberTexts` or `DateTexts` parses each distinct text once.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncli.sources import arrow
from nncli.sources.arrow import MISSING, Cells, matches
from nncli.sources.chunks import Array
from nncli.sources.columns import clock, dates
from nncli.sources.columns.column import (
    AS_BLANK,
    DECIMAL_NUMBER,
    MOST_LEVELS,
    Column,
    Kind,
    Labels,
    Notation,
    TextFormat,
)
from nncli.sources.columns.numbers import NumberTexts, cast_numbers

_MOST = 0.9
"""A column is numbers, or dates, when more than this fraction of its filled cells are."""

_COMMON_BLANKS = ("", "NA", "N/A", "NULL", "null", "None", "?")


@dataclass(eq=False)
class TextColumn(Column):
    """A `TextColumn` holds cells as the file spells them, and infers their kind and notation."""

    stored: Cells | Callable[[], Cells]
    """The elements of all the rows as one vector, or a function that fetches them from disk."""
    format: TextFormat

    def __getstate__(self) -> dict[str, object]:
        """Leave the parsers out of a pickle, as they hold caches. A worker makes its own."""
        return {key: x for key, x in vars(self).items() if key not in ("_numbers", "_dates")}

    def cells(self) -> Cells:
        return self.stored() if callable(self.stored) else self.stored

    def without(self, markers: Sequence[str]) -> Column:
        decimal = self.format.stated_decimal or self.format.decimal or "."
        pattern = "|".join(_marker_pattern(marker.strip(), decimal) for marker in markers)
        return replace(self, stored=partial(_blanked, self.cells, pattern))

    def kind(self, rows: Array) -> Kind:
        if self.format.date_format:
            days = self._dates.days(self._dates.notation.day_first)
            if self._fraction(rows, ~np.isnan(days)) > _MOST:
                return "date"
        if self._cast_numbers is not None:
            return "text" if np.isnan(self._cast_numbers)[rows].all() else "number"
        if self._cast_dates is not None:
            return "text" if np.isnan(self._cast_dates)[rows].all() else "date"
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
        cells = pc.utf8_trim_whitespace(self.cells().take(arrow.from_numpy(rows)))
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
        return Notation("." if pc.any(pc.match_substring(self.cells(), ".")).as_py() else None)

    def values(self, kind: Kind, rows: Array, trained: Notation | None = None) -> Array:
        if (cast := self._cast(kind, trained or Notation())) is not None:
            return cast

        def refuse(mask: Array, problem: str, help: str) -> None:
            if mask.any() and (cell := self.find(self._codes, rows, mask.take)):
                raise cell.error(problem, help)

        if kind == "number" and (trained or self.notation(kind)) == clock.NOTATION:
            hours = clock.parse_hours(self._distinct)
            help = f"write it as in `18:30`; {AS_BLANK}"
            refuse(np.isnan(hours) & ~self._is_missing, "is not a time of day", help)
            return hours.take(self._codes)
        texts = self._dates if kind == "date" else self._numbers
        return texts.read(trained, refuse).take(self._codes)

    def missing(self) -> Array:
        if self._cast_numbers is None:
            blank = self._numbers.blanks(self._numbers.notation)[self._codes]
        else:
            blank = np.isnan(self._cast_numbers)
        return np.asarray(blank.reshape(-1, self.width).any(axis=1))

    @cached_property
    def labels(self) -> Labels:
        return Labels(self._codes, None, self._distinct.to_pylist())

    def raw_text(self) -> Array:
        texts = np.array(self._filled.to_pylist(), dtype=np.dtypes.StringDType())
        longest = int(np.strings.str_len(texts).max(initial=1))
        return texts.astype(f"U{longest}").reshape(-1, *self.row_shape)

    def texts(self, rows: Array) -> list[str]:
        return list(self._filled.take(arrow.from_numpy(rows)).to_pylist())

    def cell(self, row: int, element: int) -> str:
        return (self.cells()[row * self.width + element].as_py() or "").strip()

    def _cast(self, kind: Kind, expected: Notation) -> Array | None:
        """Return the result of Arrow's cast, unless the notation could change what it means."""
        format = self.format
        if kind == "date":
            return None if "offset" in (expected.zone, format.zone) else self._cast_dates
        decimal = format.stated_decimal or expected.decimal
        may_group = decimal == "," or (format.point_may_group and not (decimal or format.decimal))
        return None if may_group or expected.needs_unit else self._cast_numbers

    @property
    def _filled(self) -> Cells:
        cells = self.cells()
        return pc.coalesce(cells, arrow.EMPTY_TEXT) if cells.null_count else cells

    @cached_property
    def _cast_numbers(self) -> Array | None:
        """Cast the cells to numbers if all are plain or blank, as in most numeric columns."""
        if "," in (self.format.decimal, self.format.stated_decimal):
            return None
        cells = self.cells()
        values = cast_numbers(cells)
        if values is None and cast_numbers(_trimmed(cells[:100])) is not None:
            values = cast_numbers(_trimmed(cells))
        return None if values is None else values.reshape(-1, *self.row_shape)

    @cached_property
    def _cast_dates(self) -> Array | None:
        """Cast the cells to days if all are ISO 8601. This skips the dictionary encoding."""
        values = None if self.format.date_format else dates.cast_dates(self.cells())
        return None if values is None else values.reshape(-1, *self.row_shape)

    @cached_property
    def _dictionary(self) -> Cells:
        trimmed = pc.utf8_trim_whitespace(self._filled).cast(pa.large_string())
        return arrow.unchunked(trimmed).dictionary_encode()

    @property
    def _distinct(self) -> Cells:
        return self._dictionary.dictionary

    @cached_property
    def _codes(self) -> Array:
        """Return each element's index among the distinct texts."""
        return arrow.to_numpy(self._dictionary.indices).reshape(-1, *self.row_shape)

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
        counts = np.bincount(self._codes.ravel(), minlength=len(self._distinct))
        return NumberTexts(self._distinct, counts, self.format)

    @cached_property
    def _dates(self) -> dates.DateTexts:
        return dates.DateTexts(self._distinct, self.format)

    def _counts(self, rows: Array) -> Array:
        """Count each distinct text in `rows`, with 0 for one that means a blank."""
        counts = np.bincount(self._codes[rows].ravel(), minlength=len(self._distinct))
        counts[self._is_missing] = 0
        return counts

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


def _blanked(fetch: Callable[[], Cells], pattern: str) -> Cells:
    """Fetch the cells, with a null for each that matches `pattern`."""
    is_marker = pc.match_substring_regex(cells := fetch(), rf"^\s*(?:{pattern})\s*$")
    return pc.if_else(is_marker, pa.nulls(1, cells.type)[0], cells)


def _trimmed(cells: Cells) -> Cells:
    """Trim the cells, and replace the common spellings of a missing number by null."""
    return arrow.null_where(pc.utf8_trim_whitespace(cells), _COMMON_BLANKS)
