"""How text spells numbers and missing values."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncli.sources.arrow import Cells, from_numpy, from_texts, matches, to_numpy, whole
from nncli.sources.chunks import Array
from nncli.sources.columns import units
from nncli.sources.columns.date_syntax import MONTH

MISSING = r"(?i:|#?n/?a|<na>|[+-]?nan|nat|null|nil|none|\\n|\?|\.|--?)"

_SIGN = r"[+\-\x{2212}]?"
_SPACES = r" '\x{a0}\x{202f}\x{2019}"  # these group thousands in any notation


def _unsigned(point: str, thousands: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands}{_SPACES}]\d{{3}})+"
    return rf"(?:(?:{grouped}|\d+)(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][+-]?\d+)?"


def _number(point: str, thousands: str) -> str:
    return rf"{_SIGN}(?:{_unsigned(point, thousands)}|(?i:inf|infinity))"


NUMBER = {".": _number(".", ","), ",": _number(",", "."), None: _number(".", "")}
"""By decimal mark. While that is unsettled, `1,234` could be either and so is no number."""
ANY_NUMBER = f"{NUMBER['.']}|{NUMBER[',']}"
AMOUNT = (
    rf"\(?{_SIGN}\p{{Sc}}? ?(?:{ANY_NUMBER})-?(?: ?[%\p{{Sc}}]| [\pL°/²³]{{1,5}})?\)?"
    r"|(?:\p{Sc}[\d.,]+|\d+[.,]\d+)\pL{1,2}"
)
"""A number, perhaps with a currency, a percent sign or a unit, even if it cannot be read."""
LEDGER_AMOUNT = r"\D*\d{1,3}(?:[,. ']\d{3})+[.,]\d\d"
"""An amount with grouped thousands and two decimals, as accounts write it: `1,200.00`."""
DASH = r"[\-\x{2013}\x{2014}\x{2212}]"

_SPACE = r"[ \x{a0}\x{202f}]"
_GAP = f"{_SPACE}?"
_CURRENCY = rf"(?:[A-Z]{{0,2}}\p{{Sc}}|{'|'.join(units.CURRENCY_CODES)})"
LETTERS = r"A-Za-z°µ\x{c0}-\x{d6}\x{d8}-\x{f6}\x{f8}-\x{1fff}\x{3040}-\x{d7a3}"  # `\pL` is slow
_UNIT = f"[{LETTERS}][{LETTERS}/²³]*[23.]?"
_OPENING = r"[+\-\x{2212}(]?"
_MARKED = (
    rf"(?P<first>{_OPENING})(?:{_GAP}(?P<before>{_CURRENCY}){_SPACE}*)?(?P<second>{_OPENING})"
    rf"(?P<number>{_unsigned('.', ',')}|{_unsigned(',', '.')}|{DASH})(?P<inner>\)?)"
    rf"(?P<gap>{_SPACE}*)(?P<after>{_CURRENCY}|[%‰]|{_UNIT})?(?P<outer>\)?)"
)
_EXPONENTS = {"": "", "%": "e-2"} | {
    name: f"e{round(math.log10(size))}" for name, size in units.MULTIPLIERS.items()
}


@dataclass(frozen=True)
class Amounts:
    """Texts, each taken apart into a number and a unit."""

    bare: Cells
    """`$5`, `(5)`, `5%` and `5 kg` become `5`, `-5`, `5e-2` and `5`. Other texts stay."""
    units: list[str]
    """The first is the empty one."""
    places: Array
    """Each text's place in `units`."""
    is_bracketed: Array
    is_attached: Array
    """Whether the unit follows the digits with no space, as the letter of a code does."""

    @classmethod
    def of(cls, texts: Cells) -> Amounts:
        places, (is_bracketed, is_attached) = (
            np.zeros(len(texts), int),
            np.zeros((2, len(texts)), bool),
        )
        chosen = matches(texts, _MARKED) & ~matches(texts, f"{ANY_NUMBER}|{MISSING}")
        if not chosen.any():
            return cls(texts, [""], places, is_bracketed, is_attached)
        found = pc.extract_regex(texts.filter(from_numpy(chosen)), f"^{_MARKED}$")
        first, before, second, number, inner, gap, after, outer = found.flatten()
        marks = _joined(first, second, inner, outer)
        is_scaled = _is_filled(before) & matches(after, "|".join(units.MULTIPLIERS))  # as in `$5k`
        unit = pc.if_else(from_numpy(is_scaled), before, _joined(before, after))
        is_dash = matches(number, DASH)
        is_sound = matches(marks, rf"{_SIGN}|\(\)")
        is_sound &= is_scaled | ~(_is_filled(before) & _is_filled(after))
        is_sound &= ~matches(after, rf"(?i:[ap]m)|{MONTH}")  # `9 AM` and `1 May` are no amounts
        is_sound &= ~is_dash | matches(unit, _CURRENCY)

        sign = pc.replace_substring(marks, "()", "-")
        digits = pc.replace_substring_regex(number, f"^{DASH}$", "0")
        suffixes = to_numpy(pc.index_in(after, from_texts(list(_EXPONENTS))))
        suffixes = np.where(is_scaled | matches(unit, "%"), suffixes, 0)
        exponent = from_texts(list(_EXPONENTS.values())).take(from_numpy(suffixes))
        bare = _joined(sign, digits, exponent).filter(from_numpy(is_sound)).cast(texts.type)
        spellings = unit.filter(from_numpy(is_sound)).dictionary_encode()
        names = list(map(units.canonical, spellings.dictionary.to_pylist()))
        known = {name: place for place, name in enumerate(dict.fromkeys(["", *names]))}

        chosen[chosen] = is_sound
        places[chosen] = np.array([known[name] for name in names], int)[to_numpy(spellings.indices)]
        is_bracketed[chosen] = matches(marks, r"\(\)")[is_sound]
        is_attached[chosen] = (_is_filled(after) & ~_is_filled(gap))[is_sound]
        bare = pc.replace_with_mask(whole(texts), from_numpy(chosen), bare)
        return cls(bare, list(known), places, is_bracketed, is_attached)

    def having(self, test: Callable[[str], Any]) -> Array:
        """The result has `test` of each text's unit."""
        return np.asarray(np.array(list(map(test, self.units)))[self.places])


def _joined(*parts: Cells) -> Cells:
    texts = [whole(part).cast(pa.string()) for part in parts]
    return pc.binary_join_element_wise(*texts, from_texts([""])[0])


def _is_filled(texts: Cells) -> Array:
    return to_numpy(pc.binary_length(texts)) > 0


def without_signs(texts: Cells) -> Cells:
    return Amounts.of(texts).bare


def infer_decimal(cells: list[str]) -> str | None:
    """The decimal mark, if some cells can be read with it only, and none with the other only."""
    texts = from_texts([cell for cell in cells if len(cell) < 40])
    texts = pc.replace_substring_regex(texts, rf"{_GAP}[%\p{{Sc}}]{_GAP}", "")
    return proven_decimal(texts)


def proven_decimal(texts: Cells) -> str | None:
    point, comma = matches(texts, NUMBER["."]), matches(texts, NUMBER[","])
    by_point, by_comma = (point & ~comma).any(), (comma & ~point).any()
    return None if by_point == by_comma else "." if by_point else ","


def cast_numbers(texts: Cells) -> Array | None:
    """The quick way: every text is a plain number or null, or else the result is `None`."""
    with suppress(pa.ArrowInvalid):
        texts[:100].cast(pa.float64())  # a failing cast is slow, so let it fail early
        return to_numpy(texts.cast(pa.float64()), np.nan)
    return None


def parse_numbers(texts: Cells, decimal: str | None) -> Array:
    """Trimmed texts as float64, with NaN for each that is not a number."""
    valid = matches(texts, NUMBER[decimal])
    plain = texts.filter(from_numpy(valid))
    plain = pc.replace_substring_regex(plain, f"[{_SPACES}{'.' if decimal == ',' else ','}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "\N{MINUS SIGN}", "-")
    values = np.full(len(texts), np.nan)
    values[valid] = to_numpy(plain.cast(pa.float64()))
    return values
