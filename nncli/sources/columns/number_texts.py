"""A column's distinct texts as numbers, read in its own notation or in that of training."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from nncli.sources.arrow import Cells, from_numpy, matches
from nncli.sources.chunks import Array
from nncli.sources.columns import units
from nncli.sources.columns.column import AS_TEXT, TextFormat, UnreadableCell
from nncli.sources.columns.notation import Notation
from nncli.sources.columns.number_syntax import (
    AMOUNT,
    ANY_NUMBER,
    DASH,
    LEDGER_AMOUNT,
    LETTERS,
    MISSING,
    NUMBER,
    Amounts,
    parse_numbers,
    proven_decimal,
)

_ORDINALS = ("st", "nd", "rd", "th")
_SET_DECIMAL = 'set `data.decimal` to the mark that starts a fraction: "," or "."'


class NumberTexts:
    def __init__(self, texts: Cells, counts: Array, format: TextFormat) -> None:
        """`counts` tells how often the column has each text."""
        self._texts = texts
        self._counts = counts
        self._format = format
        self._amounts = Amounts.of(texts)
        self._is_number = matches(self._amounts.bare, ANY_NUMBER)
        self._is_dash = matches(texts, DASH)
        self._parsed: dict[str | None, Array] = {}

    @cached_property
    def notation(self) -> Notation:
        """The unit is the commonest. Unless it is a currency, most numbers must have it."""
        amounts = self._amounts
        counts = np.bincount(amounts.places, self._counts * self._is_number, len(amounts.units))
        counts[0] = 0
        unit = amounts.units[counts.argmax()]
        ratios = amounts.having(lambda each: units.ratio(each, unit))
        counts = self._counts * (self._is_number & ~self._is_zero)
        is_rare = counts.any() and 2 * counts[amounts.places > 0].sum() <= counts.sum()
        if is_rare and not units.is_currency(unit):
            unit, ratios = "", np.ones(1)
        decimal = self._format.stated_decimal or self._decimal
        if decimal is None and not self._format.has_typed_numbers:
            has_point = self._is_number & matches(self._texts, r".*\.\d.*|\W*[$£]\d+,\d{3}\)?")
            decimal = "." if has_point.any() else None  # `$1,200` is written where points are
        is_ledger = amounts.is_bracketed | matches(self._texts, LEDGER_AMOUNT)
        return Notation(
            decimal,
            unit,
            needs_unit=units.is_multiplier(unit) or bool((np.abs(ratios - 1) > 0).any()),
            dash_is_zero=units.is_currency(unit) or bool(is_ledger.any()),
        )

    def numbers(self) -> Array:
        """The result flags the texts that are quantities, unlike `12A` or `1st`."""
        amounts, unit = self._amounts, self.notation.unit
        fits = self._is_number & amounts.having(lambda each: np.isfinite(units.ratio(each, unit)))
        is_code = unit in _ORDINALS or (
            not units.is_known(unit)
            and amounts.is_attached[fits].any()
            and not matches(amounts.bare, r".*\d[.,]\d.*")[fits].any()
        )
        is_bare = self._is_number & (amounts.places == 0)
        is_bare |= self._is_dash & self.notation.dash_is_zero
        return np.asarray(is_bare if is_code else is_bare | fits)

    def worded(self) -> Array:
        """Flag the amounts whose unit is written in letters, as in `5 kg` but not `$5`."""
        return np.asarray((self._amounts.places > 0) & matches(self._texts, f".*[{LETTERS}].*"))

    def lookalikes(self) -> Array:
        """The result flags the texts that look like quantities, whether or not they agree."""
        return np.asarray(matches(self._texts, AMOUNT) | self._amounts.having(units.is_known))

    def sure_amounts(self) -> Array:
        """The result leaves out the lookalikes that may be names, such as `12 Elm`."""
        is_name = matches(self._texts, r"\d+ \pL+") & ~self._amounts.having(units.is_known)
        return np.asarray(self.lookalikes() & ~is_name)

    def blanks(self, notation: Notation) -> Array:
        return np.asarray(matches(self._texts, MISSING) & ~(self._is_dash & notation.dash_is_zero))

    def read(self, trained: Notation | None) -> tuple[Array, list[UnreadableCell]]:
        """Each text gets one value, whatever the other texts are, or else it is a misfit."""
        notation = self._agreed(trained)
        values, in_doubt = self._digits(self._format.stated_decimal or notation.decimal)
        values = np.where(self._is_dash & notation.dash_is_zero, 0, values)
        is_unread = np.isnan(values) & ~self.blanks(notation)
        factors = self._amounts.having(lambda unit: units.factor(unit, notation))
        is_foreign = np.isnan(factors) & (np.abs(values) > 0)
        is_own = notation.unit == self.notation.unit and not self.notation.needs_unit
        whose = "the other numbers" if trained is None or is_own else "the training rows"
        problem, help = units.mismatch(notation, whose)
        is_odd_dash = self._is_dash & (self.notation.dash_is_zero > notation.dash_is_zero)
        misfits = [
            UnreadableCell(is_unread & self._is_number, "is not a number", _SET_DECIMAL),
            UnreadableCell(
                is_unread & matches(self._texts, AMOUNT),
                "is not a number",
                f"write it as the other numbers of the column are written; {AS_TEXT}",
            ),
            UnreadableCell(
                is_unread | (is_foreign & ~self.lookalikes()),
                "is not a number",
                f"correct it or leave it blank; {AS_TEXT}",
            ),
            UnreadableCell(is_foreign, problem, f"{help}; {AS_TEXT}"),
            UnreadableCell(
                in_doubt,
                "is in doubt: the file's decimal mark is not that of the training rows",
                _SET_DECIMAL,
            ),
            UnreadableCell(
                self._unsettled_points(trained), "may have a point for thousands", _SET_DECIMAL
            ),
            UnreadableCell(
                is_odd_dash & notation.is_recorded,
                "may be 0, as in accounts, or a blank, as in the training rows",
                "write 0, or leave it empty",
            ),
        ]
        return np.where(values == 0, values, values * factors), misfits

    def _agreed(self, trained: Notation | None) -> Notation:
        own = self.notation
        if trained is None:
            return own
        if not trained.is_recorded and own.unit == "%":
            return replace(trained, unit="%", needs_unit=True)
        # Bare numbers in training may have been money whose sign was only a cell's format.
        is_money = not trained.unit and units.is_currency(own.unit)
        return replace(trained, unit=own.unit) if is_money else trained

    def _unsettled_points(self, trained: Notation | None) -> Array:
        bare = self._amounts.bare
        is_settled = trained is not None and (trained.decimal or not trained.is_recorded)
        if not self._format.point_may_group or is_settled or self._decimal or proven_decimal(bare):
            return np.zeros(len(bare), bool)
        return np.asarray(self._is_number & matches(bare, r".*\..*"))

    @cached_property
    def _is_zero(self) -> Array:
        return matches(self._amounts.bare, r"[^1-9]*(?:e-2)?")

    @cached_property
    def _decimal(self) -> str | None:
        """The file's mark, or else the one that the numbers with a unit prove."""
        has_unit = from_numpy(self._amounts.places > 0)
        return self._format.decimal or proven_decimal(self._amounts.bare.filter(has_unit))

    def _by(self, decimal: str | None) -> Array:
        if decimal not in self._parsed:
            self._parsed[decimal] = parse_numbers(self._amounts.bare, decimal)
        return self._parsed[decimal]

    def _digits(self, expected: str | None) -> tuple[Array, Array]:
        """The result has the numbers, and flags those like `2.500` if the marks disagree."""
        own, bare = self._decimal, self._amounts.bare
        no_doubt = np.zeros(len(bare), bool)
        if expected in (None, own):
            return self._by(own), no_doubt
        other = "." if expected == "," else ","
        fits, fits_other = matches(bare, NUMBER[expected]), matches(bare, NUMBER[other])
        is_either = fits & fits_other & matches(bare, r".*[.,].*")
        may_be_typed = self._format.has_typed_numbers and expected == ","
        # No reader spells a number with a comma or a last 0, so those cells were text.
        if may_be_typed and not matches(bare, r".*,.*|.*\.\d\d0")[fits].any():
            return self._by(own), no_doubt
        disagrees = own == other or may_be_typed or bool((fits_other & ~fits).any())
        if self._format.point_may_group and expected == "." and not self._format.stated_decimal:
            disagrees |= bool(
                matches(bare, ".*,.*")[is_either].any() and self.notation.decimal != "."
            )
        return np.where(fits, self._by(expected), self._by(own)), is_either & disagrees
