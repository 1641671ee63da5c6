"""This module parses texts as numbers, with their thousands separators, currencies and units.

`NumberTexts` infers how a column writes its numbers, or holds it to the notation of the training
data. The patterns are in RE2 syntax, and pyarrow applies them to whole arrays.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncli.sources import arrow
from nncli.sources.arrow import MISSING, Cells, from_numpy, from_texts, matches, to_numpy, try_cast
from nncli.sources.chunks import Array
from nncli.sources.columns import units
from nncli.sources.columns.column import AS_BLANK, AS_TEXT, Notation, Refuse, TextFormat
from nncli.sources.columns.dates import MONTH

_SIGN = r"[+\-\x{2212}]?"
_SPACES = r" '\x{a0}\x{202f}\x{2019}"  # these group thousands in any notation

_ORDINALS = ("st", "nd", "rd", "th")
_SET_DECIMAL = 'set `data.decimal` to the mark that starts a fraction: "," or "."'
_WRITE_AS_OTHERS = f"write it as the other numbers of the column are written; {AS_TEXT}"
_CORRECT = f"correct it or leave it blank; {AS_BLANK}; {AS_TEXT}"
_LIST = r"\[[-+.,\de\s]*\]|[-+.\de\s]+(?:;[-+.\de\s]+)+"
_AS_LIST = f"to read lists, give a `number` field `length: auto`; {AS_TEXT}"
_OTHER_MARK = "is ambiguous: the file's decimal mark is not that of the training rows"
_ZERO_OR_BLANK = "may be 0, as in accounts, or a blank, as in the training rows"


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


class NumberTexts:
    """`NumberTexts` parses a column's distinct texts. Each mask has an element for each text."""

    def __init__(self, texts: Cells, counts: Array, format: TextFormat) -> None:
        """`counts` says how often the column has each text."""
        self._texts = texts
        self._counts = counts
        self._format = format
        self._amounts = Amounts.of(texts)
        self._is_number = matches(self._amounts.bare, ANY_NUMBER)
        self._has_known_unit = self._amounts.map_units(units.is_known)
        self._is_dash = matches(texts, DASH)
        self._parsed_with = cache(partial(parse_numbers, self._amounts.bare))

    @cached_property
    def notation(self) -> Notation:
        """Infer the column's own notation.

        The unit is the commonest one. Unless that is a currency, most numbers must have a unit.
        """
        amounts = self._amounts
        counts = np.bincount(amounts.unit_indices, self._counts * self._is_number)
        counts[0] = 0
        unit = amounts.units[counts.argmax()]
        ratios = amounts.map_units(partial(units.ratio, wanted=unit))
        is_zero = matches(amounts.bare, r"[^1-9]*(?:e-2)?")
        counts = self._counts * (self._is_number & ~is_zero)
        is_rare = counts.any() and 2 * counts[amounts.has_unit].sum() <= counts.sum()
        if is_rare and not units.is_currency(unit):
            unit, ratios = "", np.ones(1)
        decimal = self._format.stated_decimal or self._decimal
        if decimal is None and not self._format.has_typed_numbers:
            has_point = self._is_number & matches(self._texts, r".*\.\d.*|\W*[$£]\d+,\d{3}\)?")
            decimal = "." if has_point.any() else None  # `$1,200` implies a decimal point
        if self._abbreviates_large_numbers(decimal):
            return Notation(decimal, units.ONES)
        needs_unit = units.is_multiplier(unit) or bool((np.abs(ratios - 1) > 0).any())
        return Notation(decimal, unit, needs_unit, dash_is_zero=amounts.is_ledger)

    def _abbreviates_large_numbers(self, decimal: str | None) -> bool:
        """Return whether bare numbers lead up to ones like `1.2K`, unlike `60` beside `50k`."""
        amounts = self._amounts
        if not amounts.has_unit.any() or not set(amounts.units[1:]) <= units.MULTIPLIERS.keys():
            return False
        sizes = amounts.map_units(lambda unit: units.MULTIPLIERS.get(unit, 1))
        values = np.abs(self._parsed_with(decimal)) * sizes
        bare, scaled = (values[(values > 0) & (amounts.has_unit == x)] for x in (False, True))
        return bool(len(bare) and len(scaled) and 100 <= bare.max() >= scaled.min() / 20)

    def numbers(self) -> Array:
        """Flag the texts that are quantities, unlike `12A` or `1st`."""
        amounts, unit = self._amounts, self.notation.unit
        fits = self._is_number & np.isfinite(amounts.map_units(partial(units.ratio, wanted=unit)))
        is_code = unit in _ORDINALS or (
            not units.is_known(unit)
            and amounts.is_attached[fits].any()
            and not matches(amounts.bare, r".*\d[.,]\d.*")[fits].any()
        )
        is_bare = self._is_number & ~amounts.has_unit
        is_bare |= self._is_dash & self.notation.dash_is_zero
        return np.asarray(is_bare if is_code else is_bare | fits)

    def worded(self) -> Array:
        """Flag the amounts whose unit is written in letters, as in `5 kg` but not `$5`."""
        return np.asarray(self._amounts.has_unit & matches(self._texts, f".*[{LETTERS}].*"))

    def lookalikes(self) -> Array:
        """Flag the texts that look like quantities, whether or not they agree."""
        return np.asarray(matches(self._texts, AMOUNT) | self._has_known_unit)

    def sure_amounts(self) -> Array:
        """Flag the lookalikes, except those that may be names, such as `12 Elm`."""
        is_name = matches(self._texts, r"\d+ \pL+") & ~self._has_known_unit
        return np.asarray(self.lookalikes() & ~is_name)

    def blanks(self, notation: Notation) -> Array:
        """Flag the texts that mean a missing number."""
        is_zero = self._is_dash & notation.dash_is_zero
        return np.asarray(matches(self._texts, MISSING) & ~is_zero)

    def read(self, trained: Notation | None, refuse: Refuse) -> Array:
        """Parse the texts in the `trained` notation or their own, and `refuse` those that fail."""
        notation = self._notation_to_use(trained)
        values, is_ambiguous = self._parse(self._format.stated_decimal or notation.decimal)
        values = np.where(self._is_dash & notation.dash_is_zero, 0, values)
        is_unread = np.isnan(values) & ~self.blanks(notation)
        factors = self._amounts.map_units(notation.factor)
        has_wrong_unit = np.isnan(factors) & (np.abs(values) > 0)
        is_own = notation.unit == self.notation.unit and not self.notation.needs_unit
        whose = "the other numbers" if trained is None or is_own else "the training rows"
        problem, help = notation.mismatch(whose)
        is_new_ledger = self.notation.dash_is_zero and not notation.dash_is_zero
        is_odd_dash = self._is_dash & is_new_ledger & notation.is_recorded
        may_group = self._ambiguous_points(trained)
        not_a_number = "is not a number"
        refuse(is_unread & self._is_number, not_a_number, _SET_DECIMAL)
        if is_unread.any():  # each call compiles its pattern, which for `AMOUNT` takes 4 ms
            refuse(is_unread & matches(self._texts, _LIST), not_a_number, _AS_LIST)
            refuse(is_unread & matches(self._texts, AMOUNT), not_a_number, _WRITE_AS_OTHERS)
        is_no_amount = has_wrong_unit & ~self.lookalikes() if has_wrong_unit.any() else False
        refuse(is_unread | is_no_amount, not_a_number, _CORRECT)
        refuse(has_wrong_unit, problem, f"{help}; {AS_TEXT}")
        refuse(is_ambiguous, _OTHER_MARK, _SET_DECIMAL)
        refuse(may_group, "may have a point for thousands", _SET_DECIMAL)
        refuse(is_odd_dash, _ZERO_OR_BLANK, "write 0, or leave it empty")
        return np.where(values == 0, values, values * factors)

    def _notation_to_use(self, trained: Notation | None) -> Notation:
        """Return the `trained` notation, with the column's own unit where that is safe."""
        own = self.notation
        if trained is None:
            return own
        if not trained.is_recorded and own.unit == "%":
            return replace(trained, unit="%", needs_unit=True)
        # Bare numbers in training may have been money whose sign was only a cell's format.
        is_money = not trained.unit and units.is_currency(own.unit)
        return replace(trained, unit=own.unit) if is_money else trained

    def _ambiguous_points(self, trained: Notation | None) -> Array:
        """Flag numbers like `1.234` in a file of semicolons, if nothing shows the decimal mark."""
        bare = self._amounts.bare
        is_known = self._decimal or (trained and (trained.decimal or not trained.is_recorded))
        if not self._format.point_may_group or is_known or proven_decimal(bare):
            return np.zeros(len(bare), bool)
        return np.asarray(self._is_number & matches(bare, r".*\..*"))

    @cached_property
    def _decimal(self) -> str | None:
        """Return the file's decimal mark, or else the one that the numbers with a unit prove."""
        has_unit = from_numpy(self._amounts.has_unit)
        return self._format.decimal or proven_decimal(self._amounts.bare.filter(has_unit))

    def _parse(self, expected: str | None) -> tuple[Array, Array]:
        """Parse by the `expected` mark, and flag texts like `2.500` if the file uses the other."""
        own, bare = self._decimal, self._amounts.bare
        unambiguous = np.zeros(len(bare), bool)
        if expected in (None, own):
            return self._parsed_with(own), unambiguous
        other = "." if expected == "," else ","
        fits, fits_other = (matches(bare, NUMBER[mark]) for mark in (expected, other))
        is_either = fits & fits_other & matches(bare, r".*[.,].*")
        may_be_typed = self._format.has_typed_numbers and expected == ","
        # No reader writes a number with a comma or a trailing 0, so those cells were text.
        if may_be_typed and not matches(bare, r".*,.*|.*\.\d\d0")[fits].any():
            return self._parsed_with(own), unambiguous
        disagrees = own == other or may_be_typed or bool((fits_other & ~fits).any())
        if self._format.point_may_group and expected == "." and self.notation.decimal != ".":
            disagrees |= bool(matches(bare, ".*,.*")[is_either].any())
        values = np.where(fits, self._parsed_with(expected), self._parsed_with(own))
        return values, is_either & disagrees
