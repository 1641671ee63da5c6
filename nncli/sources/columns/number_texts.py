"""This module infers how a text column writes its numbers, and parses the column by that.

A new file is parsed in the notation of the training data, and a cell that contradicts it fails.
"""

from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np

from nncli.sources.arrow import Cells, from_numpy, matches
from nncli.sources.chunks import Array
from nncli.sources.columns import number_syntax as syntax
from nncli.sources.columns import units
from nncli.sources.columns.column import AS_TEXT, ParseFailure, TextFormat
from nncli.sources.columns.notation import Notation

_ORDINALS = ("st", "nd", "rd", "th")
_SET_DECIMAL = 'set `data.decimal` to the mark that starts a fraction: "," or "."'
_WRITE_AS_OTHERS = f"write it as the other numbers of the column are written; {AS_TEXT}"
_CORRECT = f"correct it or leave it blank; {AS_TEXT}"
_OTHER_MARK = "is ambiguous: the file's decimal mark is not that of the training rows"
_ZERO_OR_BLANK = "may be 0, as in accounts, or a blank, as in the training rows"


class NumberTexts:
    """`NumberTexts` parses a column's distinct texts. Each mask has an element for each text."""

    def __init__(self, texts: Cells, counts: Array, format: TextFormat) -> None:
        """`counts` says how often the column has each text."""
        self._texts = texts
        self._counts = counts
        self._format = format
        self._amounts = syntax.Amounts.of(texts)
        self._is_number = matches(self._amounts.bare, syntax.ANY_NUMBER)
        self._has_known_unit = self._amounts.map_units(units.is_known)
        self._is_dash = matches(texts, syntax.DASH)
        self._parsed_with = cache(partial(syntax.parse_numbers, self._amounts.bare))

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
        needs_unit = units.is_multiplier(unit) or bool((np.abs(ratios - 1) > 0).any())
        return Notation(decimal, unit, needs_unit, dash_is_zero=amounts.is_ledger)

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
        return np.asarray(self._amounts.has_unit & matches(self._texts, f".*[{syntax.LETTERS}].*"))

    def lookalikes(self) -> Array:
        """Flag the texts that look like quantities, whether or not they agree."""
        return np.asarray(matches(self._texts, syntax.AMOUNT) | self._has_known_unit)

    def sure_amounts(self) -> Array:
        """Flag the lookalikes, except those that may be names, such as `12 Elm`."""
        is_name = matches(self._texts, r"\d+ \pL+") & ~self._has_known_unit
        return np.asarray(self.lookalikes() & ~is_name)

    def blanks(self, notation: Notation) -> Array:
        """Flag the texts that mean a missing number."""
        is_zero = self._is_dash & notation.dash_is_zero
        return np.asarray(matches(self._texts, syntax.MISSING) & ~is_zero)

    def read(self, trained: Notation | None) -> tuple[Array, list[ParseFailure]]:
        """Parse the texts in the `trained` notation or their own, and list the failures."""
        notation = self._notation_to_use(trained)
        values, is_ambiguous = self._parse(self._format.stated_decimal or notation.decimal)
        values = np.where(self._is_dash & notation.dash_is_zero, 0, values)
        is_unread = np.isnan(values) & ~self.blanks(notation)
        factors = self._amounts.map_units(lambda unit: units.factor(unit, notation))
        has_wrong_unit = np.isnan(factors) & (np.abs(values) > 0)
        is_own = notation.unit == self.notation.unit and not self.notation.needs_unit
        whose = "the other numbers" if trained is None or is_own else "the training rows"
        problem, help = units.mismatch(notation, whose)
        is_new_ledger = self.notation.dash_is_zero and not notation.dash_is_zero
        is_odd_dash = self._is_dash & is_new_ledger & notation.is_recorded
        may_group = self._ambiguous_points(trained)
        is_amount, not_a_number = matches(self._texts, syntax.AMOUNT), "is not a number"
        failures = [
            ParseFailure(is_unread & self._is_number, not_a_number, _SET_DECIMAL),
            ParseFailure(is_unread & is_amount, not_a_number, _WRITE_AS_OTHERS),
            ParseFailure(is_unread | (has_wrong_unit & ~self.lookalikes()), not_a_number, _CORRECT),
            ParseFailure(has_wrong_unit, problem, f"{help}; {AS_TEXT}"),
            ParseFailure(is_ambiguous, _OTHER_MARK, _SET_DECIMAL),
            ParseFailure(may_group, "may have a point for thousands", _SET_DECIMAL),
            ParseFailure(is_odd_dash, _ZERO_OR_BLANK, "write 0, or leave it empty"),
        ]
        return np.where(values == 0, values, values * factors), failures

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
        if not self._format.point_may_group or is_known or syntax.proven_decimal(bare):
            return np.zeros(len(bare), bool)
        return np.asarray(self._is_number & matches(bare, r".*\..*"))

    @cached_property
    def _decimal(self) -> str | None:
        """Return the file's decimal mark, or else the one that the numbers with a unit prove."""
        has_unit = from_numpy(self._amounts.has_unit)
        return self._format.decimal or syntax.proven_decimal(self._amounts.bare.filter(has_unit))

    def _parse(self, expected: str | None) -> tuple[Array, Array]:
        """Parse by the `expected` mark, and flag texts like `2.500` if the file uses the other."""
        own, bare = self._decimal, self._amounts.bare
        unambiguous = np.zeros(len(bare), bool)
        if expected in (None, own):
            return self._parsed_with(own), unambiguous
        other = "." if expected == "," else ","
        fits, fits_other = (matches(bare, syntax.NUMBER[mark]) for mark in (expected, other))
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
