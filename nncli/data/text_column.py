"""A column of text, which keeps its spelling until a field asks for numbers or dates."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncli.data import notation
from nncli.data.arrow import Cells, from_texts, matches, to_numpy, whole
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
        cells: Cells,
        shape: tuple[int, ...],
        *,
        decimal: str | None = None,
        date_format: str | None = None,
    ) -> None:
        """`cells` holds the entries of an array of `shape`, row after row."""
        super().__init__(name, origin, shape[1:])
        self._cells = cells
        self._shape = shape
        self._decimal = decimal
        self._date_format = date_format

    def kind(self, rows: Array) -> Kind:
        if self._date_format and self._share(rows, ~np.isnan(self._distinct_dates)) > MOST:
            return "date"
        if self._plain_numbers is not None:
            return "text" if np.isnan(self._plain_numbers[rows]).all() else "number"
        if self._share(rows, matches(self._distinct, notation.ANY_NUMBER)) > MOST:
            return "number"
        dates = self._share(rows, matches(self._distinct, notation.ANY_DATE))
        return "date" if dates > MOST else "text"

    def numeric_share(self, rows: Array) -> float:
        return self._share(rows, matches(self._distinct, notation.AMOUNT))

    def has_leading_zeros(self, rows: Array) -> bool:
        plain = self._plain_numbers
        if plain is not None and np.any(plain[rows] != plain[rows].round(), where=plain[rows] > 0):
            return False
        padded, fractions = (matches(self._distinct, form) for form in (r"0\d+", r".*\d[.,]\d.*"))
        return self._share(rows, padded) > 0 and not self._share(rows, fractions)

    def values(self, kind: Kind, rows: Array) -> Array:
        if kind == "number" and self._plain_numbers is not None:
            return self._plain_numbers
        parsed = self._distinct_dates if kind == "date" else self._distinct_numbers
        misfits = np.isnan(parsed) & ~self._distinct_missing
        if fault := self.find(self._codes, rows, misfits.take):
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
        return (self._cells[row * self.width + entry].as_py() or "").strip()

    @property
    def _filled(self) -> Cells:
        return pc.coalesce(self._cells, from_texts([""])[0])

    @cached_property
    def _plain_numbers(self) -> Array | None:
        """Most numeric columns are settled here, without a search for their distinct texts."""
        if self._decimal == ",":
            return None
        values = notation.cast_numbers(self._cells)
        if values is None:
            trimmed = pc.utf8_trim_whitespace(self._cells)
            blank = pc.is_in(trimmed, value_set=from_texts(_COMMON_BLANKS))
            values = notation.cast_numbers(pc.if_else(blank, pa.nulls(1, pa.string())[0], trimmed))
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
        return notation.parse_numbers(self._distinct, self._decimal)

    @cached_property
    def _distinct_dates(self) -> Array:
        return notation.parse_dates(self._distinct, self._date_format)

    def _share(self, rows: Array, chosen: Array) -> float:
        """The share of the filled cells whose text is `chosen`, which flags distinct texts."""
        counts = np.bincount(self._codes[rows].ravel(), minlength=len(chosen))
        counts[self._distinct_missing] = 0
        return float(counts[chosen].sum() / max(1, counts.sum()))

    def _remedy(self, kind: Kind, value: str) -> str:
        as_text = "to read the column as text, name it in a `features` field's `categories`"
        if kind == "date":
            return f'correct it, or set `data.date_format` to fit, as in "%d/%m/%Y"; {as_text}'
        if matches(from_texts([value]), notation.ANY_NUMBER)[0]:
            return 'set `data.decimal` to the mark that starts a fraction: "," or "."'
        return f"correct it or leave it blank; {as_text}"
