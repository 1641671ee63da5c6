"""This module infers how a text column writes its dates, and parses the column by that.

A new file is parsed in the notation of the training data, and a cell that contradicts it fails.
"""

from functools import cache, cached_property, partial

import numpy as np

from nncli.sources.arrow import Cells, matches
from nncli.sources.chunks import Array
from nncli.sources.columns import date_syntax as dates
from nncli.sources.columns.column import AS_TEXT, ParseFailure, TextFormat
from nncli.sources.columns.notation import FIRST_YEAR, Notation, Zone
from nncli.sources.columns.number_syntax import MISSING

_TIME = r".*\d:\d\d[\d:.,]*\s?(?i:[ap]m)? ?"
_SET_ORDER = 'set `data.date_format` to "%d/%m/%Y" or "%m/%d/%Y"'


class DateTexts:
    """`DateTexts` parses a column's distinct texts. Each mask has an element for each text."""

    def __init__(self, texts: Cells, format: TextFormat) -> None:
        self._texts = texts
        self._format = format
        self._stated_order = dates.order_of_format(format.date_format)
        self._parse = cache(partial(dates.parse_dates, texts, format.date_format))

    @cached_property
    def notation(self) -> Notation:
        """Infer the column's own order of day and month, century and time zone."""
        stated = self._stated_order
        day_first = dates.proven_order(self._texts) if stated is None else stated
        if day_first is None and matches(self._texts, r"\d\d?\. ?\d\d?\. ?\d\d.*").any():
            day_first = True
        zones: list[Zone] = ["offset", "utc"]
        zone: Zone = next((zone for zone in zones if self._zones[zone].any()), "none")
        first_year = dates.first_year(self.days(day_first), self._has_short_year)
        return Notation(day_first=day_first, first_year=first_year, zone=zone)

    def days(self, day_first: bool | None, short_years: bool = True) -> Array:
        """Parse the texts to days since 1970, with NaN for each that is not a date."""
        return self._parse(day_first, short_years=short_years)

    def read(self, trained: Notation | None) -> tuple[Array, list[ParseFailure]]:
        """Parse the texts in the `trained` notation or their own, and list the failures by cause.

        The order of day and month is the recipe's, or else the trained one, or else the column's.
        """
        notation = trained or self.notation
        orders = (self._stated_order, notation.day_first, self.notation.day_first)
        day_first = next((order for order in orders if order is not None), None)
        days = self.days(day_first, notation.is_recorded)
        if notation.first_year != FIRST_YEAR:
            days, is_short = days.copy(), self._has_short_year & ~np.isnan(days)
            days[is_short] = dates.in_century(days[is_short], notation.first_year)
        whose = "the other rows" if trained is None else "the training rows"
        failures = []

        def fail(mask: Array, problem: str, help: str) -> None:
            failures.append(ParseFailure(mask, problem, help))

        if (is_unread := np.isnan(days) & ~matches(self._texts, MISSING)).any():
            if day_first is None:
                is_either = is_unread & dates.has_either_order(self._texts)
                fail(is_either, "may have its day or its month first", _SET_ORDER)
            else:
                is_flipped = is_unread & ~np.isnan(self.days(not day_first))
                first = "day" if day_first else "month"
                help = f"correct it, or if the whole file has the other order, {_SET_ORDER}"
                fail(is_flipped, f"is not a date with its {first} first, as in {whose}", help)
            help = f'correct it, or set `data.date_format` to fit, as in "%d/%m/%Y"; {AS_TEXT}'
            fail(is_unread, "is not a date", help)
        # A time in UTC reads the same with its zone and without.
        if notation.zone == "none":
            help = "give the time as a clock of the training rows showed it, without a zone"
            fail(self._zones["offset"], f"has a time zone, but {whose} have none", help)
        if notation.zone == "offset":
            help = "add its offset, such as `+01:00`"
            fail(self._zones["none"], f"has no time zone, but {whose} have one", help)
        return days, failures

    @cached_property
    def _has_short_year(self) -> Array:
        is_stated = "%y" in (self._format.date_format or "")  # `%d%m%y` has six digits in a row
        return ~matches(self._texts, r"\d{4}-.*" if is_stated else r"[^:]*\d{4}.*|.* \d{4}")

    @cached_property
    def _zones(self) -> dict[Zone, Array]:
        """Return, for each kind of zone, a mask of the texts with such a time."""
        has_time = matches(self._texts, r".*\d:\d\d.*")
        if zone := self._format.zone:
            return {each: has_time & (each == zone) for each in ("none", "utc", "offset")}
        is_utc = matches(self._texts, rf"{_TIME}(?:Z|UTC|GMT|[+-]00:?(?:00)?)")
        has_offset = matches(self._texts, rf"{_TIME}[+-]\d\d:?(?:\d\d)?") & ~is_utc
        return {"none": has_time & ~is_utc & ~has_offset, "utc": is_utc, "offset": has_offset}
