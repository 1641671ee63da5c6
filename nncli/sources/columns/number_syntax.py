"""This module parses texts as numbers, with their thousands separators, currencies and units.

The patterns are in RE2 syntax, and pyarrow applies them to whole arrays.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncli.sources import arrow
from nncli.sources.arrow import Cells, from_numpy, from_texts, matches, to_numpy, try_cast
from nncli.sources.chunks import Array
from nncli.sources.columns import units
from nncli.sources.columns.date_syntax import MONTH

MISSING = r"(?i:|#?n/?a|<na>|[+-]?nan|nat|null|nil|none|\\n|\?|\.|--?)"
"""The spellings of a blank among numbers or dates."""

_SIGN = r"[+\-\x{2212}]?"
_SPACES = r" '\x{a0}\x{202f}\x{2019}"  # these group thousands in any notation


def _unsigned(point: str, thousands: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands}{_SPACES}]\d{{3}})+"
    return rf"(?:(?:{grouped}|\d+)(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][+-]?\d+)?"


def _number(point: str, thousands: str) -> str:
    return rf"{_SIGN}(?:{_unsigned(point, thousands)}|(?i:inf|infinity))"


NUMBER = {".": _number(".", ","), ",": _number(",", "."), None: _number(".", "")}
"""The pattern for each decimal mark. While the mark is unknown, `1,234` does not match."""
ANY_NUMBER = f"{NUMBER['.']}|{NUMBER[',']}"
AMOUNT = (
    rf"\(?{_SIGN}\p{{Sc}}? ?(?:{ANY_NUMBER})-?(?: ?[%\p{{Sc}}]| [\pL°/²³]{{1,5}})?\)?"
    r"|(?:\p{Sc}[\d.,]+|\d+[.,]\d+)\pL{1,2}"
)
"""A number, perhaps with a currency, a percent sign or a unit, even if it cannot be read."""
_LEDGER_AMOUNT = r"\D*\d{1,3}(?:[,. ']\d{3})+[.,]\d\d"
"""An amount with grouped thousands and two decimals, as accounts write it: `1,200.00`."""
DASH = r"[\-\x{2013}\x{2014}\x{2212}]"

_SPACE = r"[ \x{a0}\x{202f}]"
_GAP = f"{_SPACE}?"
_CURRENCY = rf"(?:[A-Z]{{0,2}}\p{{Sc}}|{'|'.join(units.CURRENCY_CODES)})"
LETTERS = r"A-Za-z°µ\x{c0}-\x{d6}\x{d8}-\x{f6}\x{f8}-\x{1fff}\x{3040}-\x{d7a3}"  # `\pL` is slow
_UNIT = f"[{LETTERS}][{LETTERS}/²³]*[23.]?"
_OPENING = r"[+\-\x{2212}(]?"
_AMOUNT_PARTS = (
    rf"(?P<first>{_OPENING})(?:{_GAP}(?P<before>{_CURRENCY}){_SPACE}*)?(?P<second>{_OPENING})"
    rf"(?P<number>{_unsigned('.', ',')}|{_unsigned(',', '.')}|{DASH})(?P<inner>\)?)"
    rf"(?P<gap>{_SPACE}*)(?P<after>{_CURRENCY}|[%‰]|{_UNIT})?(?P<outer>\)?)"
)
_EXPONENTS = {"": "", "%": "e-2"} | {
    name: f"e{round(math.log10(size))}" for name, size in units.MULTIPLIERS.items()
}


@dataclass(frozen=True)
class Amounts:
    """`Amounts` holds an array of texts, each split into a number and a unit."""

    bare: Cells
    """The numbers as text: `5`, `-5` and `5e-2` for `$5`, `(5)` and `5%`. Other texts are kept."""
    units: list[str]
    """The distinct units, starting with the empty one."""
    unit_indices: Array
    """Each text's index in `units`."""
    is_bracketed: Array
    """Whether the number is a negative in brackets."""
    is_attached: Array
    """Whether the unit follows the digits with no space, as the letter of a code does."""

    @classmethod
    def of(cls, texts: Cells) -> Amounts:
        """Split trimmed texts. One that is a plain number, or not an amount, gets no unit."""
        unit_indices = np.zeros(len(texts), int)
        is_bracketed, is_attached = np.zeros((2, len(texts)), bool)
        chosen = matches(texts, _AMOUNT_PARTS) & ~matches(texts, f"{ANY_NUMBER}|{MISSING}")
        if not chosen.any():
            return cls(texts, [""], unit_indices, is_bracketed, is_attached)
        found = pc.extract_regex(texts.filter(from_numpy(chosen)), f"^{_AMOUNT_PARTS}$")
        first, before, second, number, inner, gap, after, outer = found.flatten()
        marks = _joined(first, second, inner, outer)
        is_scaled = _is_filled(before) & matches(after, "|".join(units.MULTIPLIERS))  # as in `$5k`
        unit = pc.if_else(from_numpy(is_scaled), before, _joined(before, after))
        is_dash = matches(number, DASH)
        is_valid = matches(marks, rf"{_SIGN}|\(\)")
        is_valid &= is_scaled | ~(_is_filled(before) & _is_filled(after))
        is_valid &= ~matches(after, rf"(?i:[ap]m)|{MONTH}")  # `9 AM` and `1 May` are not amounts
        is_valid &= ~is_dash | matches(unit, _CURRENCY)

        sign = pc.replace_substring(marks, "()", "-")
        digits = pc.replace_substring_regex(number, f"^{DASH}$", "0")
        suffixes = to_numpy(pc.index_in(after, from_texts(list(_EXPONENTS))))
        suffixes = np.where(is_scaled | matches(unit, "%"), suffixes, 0)
        exponent = from_texts(list(_EXPONENTS.values())).take(from_numpy(suffixes))
        bare = _joined(sign, digits, exponent).filter(from_numpy(is_valid)).cast(texts.type)
        spellings = unit.filter(from_numpy(is_valid)).dictionary_encode()
        names = list(map(units.canonical, spellings.dictionary.to_pylist()))
        known = {name: index for index, name in enumerate(dict.fromkeys(["", *names]))}

        chosen[chosen] = is_valid
        codes = np.array([known[name] for name in names], int)
        unit_indices[chosen] = codes[to_numpy(spellings.indices)]
        is_bracketed[chosen] = matches(marks, r"\(\)")[is_valid]
        is_attached[chosen] = (_is_filled(after) & ~_is_filled(gap))[is_valid]
        bare = pc.replace_with_mask(arrow.unchunked(texts), from_numpy(chosen), bare)
        return cls(bare, list(known), unit_indices, is_bracketed, is_attached)

    @property
    def has_unit(self) -> Array:
        return self.unit_indices > 0

    @property
    def is_ledger(self) -> bool:
        """Return whether the texts are written as in accounts, where a lone dash means 0."""
        has_format = self.is_bracketed | (matches(self.bare, _LEDGER_AMOUNT) & ~self.has_unit)
        return any(map(units.is_currency, self.units)) or bool(has_format.any())

    def map_units(self, function: Callable[[str], Any]) -> Array:
        """Return `function` of each text's unit."""
        return np.asarray(np.array(list(map(function, self.units)))[self.unit_indices])


def _joined(*parts: Cells) -> Cells:
    texts = [arrow.unchunked(part).cast(pa.string()) for part in parts]
    return pc.binary_join_element_wise(*texts, arrow.EMPTY_TEXT)


def _is_filled(texts: Cells) -> Array:
    return to_numpy(pc.binary_length(texts)) > 0


def infer_decimal(cells: list[str]) -> str | None:
    """Return the decimal mark that a sample of cells proves, currencies and `%` aside."""
    texts = from_texts([cell for cell in cells if len(cell) < 40])
    return proven_decimal(pc.replace_substring_regex(texts, rf"{_GAP}[%\p{{Sc}}]{_GAP}", ""))


def proven_decimal(texts: Cells) -> str | None:
    """Return the mark that some texts need, unless other texts need the other one."""
    point, comma = matches(texts, NUMBER["."]), matches(texts, NUMBER[","])
    by_point, by_comma = (point & ~comma).any(), (comma & ~point).any()
    return None if by_point == by_comma else "." if by_point else ","


def cast_numbers(texts: Cells) -> Array | None:
    """Cast plain numbers and nulls to float64. Return None if there is any other text."""
    numbers = try_cast(texts, pa.float64())
    return None if numbers is None else to_numpy(numbers, np.nan)


def parse_numbers(texts: Cells, decimal: str | None) -> Array:
    """Parse trimmed texts to float64, with NaN for each that is not a number."""
    valid = matches(texts, NUMBER[decimal])
    plain = texts.filter(from_numpy(valid))
    plain = pc.replace_substring_regex(plain, f"[{_SPACES}{'.' if decimal == ',' else ','}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "\N{MINUS SIGN}", "-")
    values = np.full(len(texts), np.nan)
    values[valid] = to_numpy(plain.cast(pa.float64()))
    return values
