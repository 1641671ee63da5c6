"""A column of text, which keeps its spelling until a field asks for numbers or dates."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncli.sources.arrow import Cells, from_numpy, from_texts, matches, to_numpy, whole
from nncli.sources.chunks import Array
from nncli.sources.columns import date_syntax as dates
from nncli.sources.columns import number_syntax as notation
from nncli.sources.columns.column import MOST_LEVELS, Column, Kind, Labels, RowOrigin, TextFormat
from nncli.sources.columns.date_texts import DateTexts
from nncli.sources.columns.notation import Notation
from nncli.sources.columns.number_texts import NumberTexts

MOST = 0.9
"""A column is numbers, or dates, when more than this share of its filled cells are."""

_COMMON_BLANKS = ("", "NA", "N/A", "NULL", "null", "None", "?")


class TextColumn(Column):
    def __init__(
        self,
        name: str,
        origin: RowOrigin,
        cells: Callable[[], Cells],
        shape: tuple[int, ...],
        format: TextFormat = TextFormat(),  # noqa: B008 (it is frozen)
    ) -> None:
        """`cells` fetches the entries of an array of `shape`, row after row. They are not held."""
        super().__init__(name, origin, shape[1:])
        self._cells = cells
        self._shape = shape
        self._format = format

    def kind(self, rows: Array) -> Kind:
        if self._format.date_format:
            days = self._dates.days(self._dates.notation.day_first)
            if self._share(rows, ~np.isnan(days)) > MOST:
                return "date"
        if self._plain_numbers is not None:
            return "text" if np.isnan(self._plain_numbers)[rows].all() else "number"
        if self._plain_dates is not None:
            return "text" if np.isnan(self._plain_dates)[rows].all() else "date"
        if self._share(rows, matches(self._distinct, dates.ANY_DATE)) > MOST:
            return "date"
        return "number" if self._share(rows, self._numbers.numbers()) > MOST else "text"

    def feature_kind(self, rows: Array) -> Kind:
        """Treat a few repeated amounts with units, such as `3 months` and `1 year`, as labels."""
        kind = self.kind(rows)
        if kind != "number" or self._plain_numbers is not None:
            return kind
        counts = self._counts(rows)
        is_few = np.count_nonzero(counts) <= min(MOST_LEVELS, counts.sum() / 2)
        return "text" if is_few and self._share(rows, self._numbers.worded()) > 0.5 else kind

    def numeric_share(self, rows: Array) -> float:
        return self._share(rows, self._numbers.lookalikes())

    def distinct_amounts(self, rows: Array) -> int:
        return int(np.count_nonzero(self._counts(rows)[self._numbers.sure_amounts()]))

    def has_leading_zeros(self, rows: Array) -> bool:
        cells = pc.utf8_trim_whitespace(self._cells().take(from_numpy(rows)))
        return bool(matches(cells, r"0\d+").any() and not matches(cells, r".*\d[.,]\d.*").any())

    def notation(self, kind: Kind) -> Notation:
        if kind == "date":
            if (days := self._plain_dates) is None:
                return self._dates.notation
            ends = np.array([pick.reduce(days, None) for pick in (np.fmin, np.fmax)])
            first_year = dates.first_year(ends, np.zeros(2, bool))
            return Notation(first_year=first_year, zone=self._format.zone or "none")
        if self._plain_numbers is None:
            return self._numbers.notation
        if self._format.decimal or self._format.stated_decimal or self._format.has_typed_numbers:
            return Notation(self._format.stated_decimal or self._format.decimal)
        return Notation("." if pc.any(pc.match_substring(self._cells(), ".")).as_py() else None)

    def values(self, kind: Kind, rows: Array, trained: Notation | None = None) -> Array:
        if (plain := self._plain(kind, trained or Notation())) is not None:
            return plain
        parsed, misfits = (self._dates if kind == "date" else self._numbers).read(trained)
        for flags, problem, help in misfits:
            if flags.any() and (fault := self.find(self._codes, rows, flags.take)):
                raise fault.error(problem, help)
        values: Array = parsed[self._codes]
        return values

    def missing(self) -> Array:
        if self._plain_numbers is None:
            blank = self._numbers.blanks(self._numbers.notation)[self._codes]
        else:
            blank = np.isnan(self._plain_numbers)
        return np.asarray(blank.reshape(self._shape[0], self.width).any(axis=1))

    @cached_property
    def labels(self) -> Labels:
        return Labels(self._codes, None, self._distinct.to_pylist())

    def raw_text(self) -> Array:
        texts = np.array(self._filled.to_pylist(), dtype=np.dtypes.StringDType())
        longest = int(np.strings.str_len(texts).max(initial=1))
        return texts.astype(f"U{longest}").reshape(self._shape)

    def cell(self, row: int, entry: int) -> str:
        return (self._cells()[row * self.width + entry].as_py() or "").strip()

    def _plain(self, kind: Kind, expected: Notation) -> Array | None:
        """The quick way serves where the notation could not change a plain cell's meaning."""
        format = self._format
        if kind == "date":
            return None if "offset" in (expected.zone, format.zone) else self._plain_dates
        decimal = format.stated_decimal or expected.decimal
        may_group = decimal == "," or (format.point_may_group and not (decimal or format.decimal))
        return None if may_group or expected.needs_unit else self._plain_numbers

    @property
    def _filled(self) -> Cells:
        return pc.coalesce(self._cells(), from_texts([""])[0])

    @cached_property
    def _plain_numbers(self) -> Array | None:
        """Most numeric columns are settled here, without a search for their distinct texts."""
        if "," in (self._format.decimal, self._format.stated_decimal):
            return None
        cells = self._cells()
        values = notation.cast_numbers(cells)
        if values is None and notation.cast_numbers(_tidied(cells[:100])) is not None:
            values = notation.cast_numbers(_tidied(cells))
        return None if values is None else values.reshape(self._shape)

    @cached_property
    def _plain_dates(self) -> Array | None:
        """Time stamps seldom repeat, so their distinct texts would be as many as the rows."""
        values = None if self._format.date_format else dates.cast_dates(self._cells())
        return None if values is None else values.reshape(self._shape)

    @cached_property
    def _dictionary(self) -> Cells:
        trimmed = pc.utf8_trim_whitespace(self._filled).cast(pa.large_string())
        return whole(trimmed).dictionary_encode()

    @property
    def _distinct(self) -> Cells:
        return self._dictionary.dictionary

    @cached_property
    def _codes(self) -> Array:
        """Each entry's place among the distinct texts."""
        return to_numpy(self._dictionary.indices).reshape(self._shape)

    @cached_property
    def _distinct_missing(self) -> Array:
        return matches(self._distinct, notation.MISSING)

    @cached_property
    def _numbers(self) -> NumberTexts:
        counts = np.bincount(self._codes.ravel(), minlength=len(self._distinct))
        return NumberTexts(self._distinct, counts, self._format)

    @cached_property
    def _dates(self) -> DateTexts:
        return DateTexts(self._distinct, self._format)

    def _counts(self, rows: Array) -> Array:
        """The result has how often each distinct text occurs, or 0 for one that is a blank."""
        counts = np.bincount(self._codes[rows].ravel(), minlength=len(self._distinct))
        counts[self._distinct_missing] = 0
        return counts

    def _share(self, rows: Array, chosen: Array) -> float:
        """The share of the filled cells whose text is `chosen`, which flags distinct texts."""
        counts = self._counts(rows)
        return float(counts[chosen].sum() / max(1, counts.sum()))


def _tidied(cells: Cells) -> Cells:
    """Without outer spaces, and null for the common spellings of a missing number."""
    trimmed = pc.utf8_trim_whitespace(cells)
    blank = pc.is_in(trimmed, value_set=from_texts(_COMMON_BLANKS))
    return pc.if_else(blank, pa.nulls(1, pa.string())[0], trimmed)
