"""A column of text, which keeps its spelling until a field asks for numbers or dates."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncli.data import dates, notation
from nncli.data.arrow import Cells, from_numpy, from_texts, matches, to_numpy, whole
from nncli.data.chunks import Array
from nncli.data.column import Column, Kind, Labels, Origin

MOST = 0.9
"""A column is numbers, or dates, when more than this share of its filled cells are."""

_COMMON_BLANKS = ("", "NA", "N/A", "NULL", "null", "None", "?")


class TextColumn(Column):
    def __init__(
        self,
        name: str,
        origin: Origin,
        cells: Callable[[], Cells],
        shape: tuple[int, ...],
        *,
        decimal: str | None = None,
        date_format: str | None = None,
    ) -> None:
        """`cells` fetches the entries of an array of `shape`, row after row. They are not held."""
        super().__init__(name, origin, shape[1:])
        self._cells = cells
        self._shape = shape
        self._decimal = decimal
        self._date_format = date_format
        self._dates: dict[bool | None, Array] = {}

    def kind(self, rows: Array) -> Kind:
        if self._date_format and self._share(rows, ~np.isnan(self._distinct_dates())) > MOST:
            return "date"
        if self._plain_numbers is not None:
            return "text" if np.isnan(self._plain_numbers)[rows].all() else "number"
        if self._plain_dates is not None:
            return "text" if np.isnan(self._plain_dates)[rows].all() else "date"
        if self._share(rows, matches(self._distinct_bare, notation.ANY_NUMBER)) > MOST:
            return "number"
        share = self._share(rows, matches(self._distinct, dates.ANY_DATE))
        return "date" if share > MOST else "text"

    def numeric_share(self, rows: Array) -> float:
        return self._share(rows, matches(self._distinct, notation.AMOUNT))

    def has_leading_zeros(self, rows: Array) -> bool:
        cells = pc.utf8_trim_whitespace(self._cells().take(from_numpy(rows)))
        return bool(matches(cells, r"0\d+").any() and not matches(cells, r".*\d[.,]\d.*").any())

    @cached_property
    def day_first(self) -> bool | None:
        stated = dates.order_of_format(self._date_format)
        if stated is not None or self._plain_dates is not None:
            return stated
        return dates.proven_order(self._distinct)

    def values(self, kind: Kind, rows: Array, day_first: bool | None = None) -> Array:
        if kind == "number" and self._plain_numbers is not None:
            return self._plain_numbers
        if kind == "date" and self._plain_dates is not None:
            return self._plain_dates
        parsed = self._distinct_dates(day_first) if kind == "date" else self._distinct_numbers
        misfits = np.isnan(parsed) & ~self._distinct_missing
        if misfits.any() and (fault := self.find(self._codes, rows, misfits.take)):
            is_unsettled = kind == "date" and self.day_first is None and day_first is None
            if is_unsettled and dates.has_either_order(from_texts([fault.value]))[0]:
                raise fault.error(
                    "may have its day or its month first",
                    'set `data.date_format` to "%d/%m/%Y" or "%m/%d/%Y"',
                )
            raise fault.error(f"is not a {kind}", self._remedy(kind, fault.value))
        values: Array = parsed[self._codes]
        return values

    def missing(self) -> Array:
        plain = self._plain_numbers
        blank = self._distinct_missing[self._codes] if plain is None else np.isnan(plain)
        return np.asarray(blank.reshape(self._shape[0], self.width).any(axis=1))

    @cached_property
    def labels(self) -> Labels:
        return Labels(self._codes, None, self._distinct.to_pylist())

    def spelt(self) -> Array:
        texts = np.array(self._filled.to_pylist(), dtype=np.dtypes.StringDType())
        longest = int(np.strings.str_len(texts).max(initial=1))
        return texts.astype(f"U{longest}").reshape(self._shape)

    def cell(self, row: int, entry: int) -> str:
        return (self._cells()[row * self.width + entry].as_py() or "").strip()

    @property
    def _filled(self) -> Cells:
        return pc.coalesce(self._cells(), from_texts([""])[0])

    @cached_property
    def _plain_numbers(self) -> Array | None:
        """Most numeric columns are settled here, without a search for their distinct texts."""
        if self._decimal == ",":
            return None
        cells = self._cells()
        values = notation.cast_numbers(cells)
        if values is None and notation.cast_numbers(_tidied(cells[:100])) is not None:
            values = notation.cast_numbers(_tidied(cells))
        return None if values is None else values.reshape(self._shape)

    @cached_property
    def _plain_dates(self) -> Array | None:
        """Time stamps seldom repeat, so their distinct texts would be as many as the rows."""
        values = None if self._date_format else dates.cast_dates(self._cells())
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
    def _distinct_numbers(self) -> Array:
        return notation.parse_numbers(self._distinct_bare, self._decimal)

    @cached_property
    def _distinct_bare(self) -> Cells:
        return notation.without_signs(self._distinct)

    def _distinct_dates(self, day_first: bool | None = None) -> Array:
        day_first = day_first if self.day_first is None else self.day_first
        if day_first not in self._dates:
            self._dates[day_first] = dates.parse_dates(self._distinct, self._date_format, day_first)
        return self._dates[day_first]

    def _share(self, rows: Array, chosen: Array) -> float:
        """The share of the filled cells whose text is `chosen`, which flags distinct texts."""
        counts = np.bincount(self._codes[rows].ravel(), minlength=len(chosen))
        counts[self._distinct_missing] = 0
        return float(counts[chosen].sum() / max(1, counts.sum()))

    def _remedy(self, kind: Kind, value: str) -> str:
        as_text = "to read the column as text, name it in a `features` field's `categories`"
        if kind == "date":
            return f'correct it, or set `data.date_format` to fit, as in "%d/%m/%Y"; {as_text}'
        cell = notation.without_signs(from_texts([value]))
        is_readable = matches(cell, notation.NUMBER[self._decimal])[0]
        if not is_readable and matches(cell, notation.ANY_NUMBER)[0]:
            return 'set `data.decimal` to the mark that starts a fraction: "," or "."'
        if matches(cell, notation.AMOUNT)[0]:
            return f"write it as the other numbers of the column are written; {as_text}"
        return f"correct it or leave it blank; {as_text}"


def _tidied(cells: Cells) -> Cells:
    """Without outer spaces, and null for the common spellings of a missing number."""
    trimmed = pc.utf8_trim_whitespace(cells)
    blank = pc.is_in(trimmed, value_set=from_texts(_COMMON_BLANKS))
    return pc.if_else(blank, pa.nulls(1, pa.string())[0], trimmed)
