"""A column's distinct texts as dates, read in its own notation or in that of training."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from nncli.sources.arrow import Cells, matches
from nncli.sources.chunks import Array
from nncli.sources.columns import date_syntax as dates
from nncli.sources.columns.column import AS_TEXT, TextFormat, UnreadableCell
from nncli.sources.columns.notation import FIRST_YEAR, Notation, Zone
from nncli.sources.columns.number_syntax import MISSING

_TIME = r".*\d:\d\d[\d:.,]*\s?(?i:[ap]m)? ?"
_SET_ORDER = 'set `data.date_format` to "%d/%m/%Y" or "%m/%d/%Y"'


class DateTexts:
    def __init__(self, texts: Cells, format: TextFormat) -> None:
        self._texts = texts
        self._format = format
        self._stated_order = dates.order_of_format(format.date_format)
        self._parsed: dict[tuple[bool | None, bool], Array] = {}

    @cached_property
    def notation(self) -> Notation:
        stated = self._stated_order
        day_first = dates.proven_order(self._texts) if stated is None else stated
        if day_first is None and matches(self._texts, r"\d\d?\. ?\d\d?\. ?\d\d.*").any():
            day_first = True
        zones: list[Zone] = ["offset", "utc"]
        zone: Zone = next((zone for zone in zones if self._zones[zone].any()), "none")
        first_year = dates.first_year(self.days(day_first), self._has_short_year)
        return Notation(day_first=day_first, first_year=first_year, zone=zone)

    def days(self, day_first: bool | None, short_years: bool = True) -> Array:
        if (key := (day_first, short_years)) not in self._parsed:
            self._parsed[key] = dates.parse_dates(
                self._texts, self._format.date_format, day_first, short_years=short_years
            )
        return self._parsed[key]

    def read(self, trained: Notation | None) -> tuple[Array, list[UnreadableCell]]:
        """A stated order goes before that of training, and that before the column's own."""
        notation = trained or self.notation
        orders = (self._stated_order, notation.day_first, self.notation.day_first)
        day_first = next((order for order in orders if order is not None), None)
        days = self.days(day_first, notation.is_recorded)
        if notation.first_year != FIRST_YEAR:
            days, is_short = days.copy(), self._has_short_year & ~np.isnan(days)
            days[is_short] = dates.in_century(days[is_short], notation.first_year)
        whose = "the other rows" if trained is None else "the training rows"
        misfits = []
        if (is_unread := np.isnan(days) & ~matches(self._texts, MISSING)).any():
            if day_first is None:
                is_either = is_unread & dates.has_either_order(self._texts)
                misfits += [
                    UnreadableCell(is_either, "may have its day or its month first", _SET_ORDER)
                ]
            else:
                is_flipped = is_unread & ~np.isnan(self.days(not day_first))
                first = "day" if day_first else "month"
                problem = f"is not a date with its {first} first, as in {whose}"
                advice = f"correct it, or if the whole file has the other order, {_SET_ORDER}"
                misfits += [UnreadableCell(is_flipped, problem, advice)]
            advice = f'correct it, or set `data.date_format` to fit, as in "%d/%m/%Y"; {AS_TEXT}'
            misfits += [UnreadableCell(is_unread, "is not a date", advice)]
        # A time in UTC reads the same with its zone and without.
        if notation.zone == "none":
            problem = f"has a time zone, but {whose} have none"
            advice = "give the time as a clock of the training rows showed it, without a zone"
            misfits += [UnreadableCell(self._zones["offset"], problem, advice)]
        if notation.zone == "offset":
            problem = f"has no time zone, but {whose} have one"
            misfits += [
                UnreadableCell(self._zones["none"], problem, "add its offset, such as `+01:00`")
            ]
        return days, misfits

    @cached_property
    def _has_short_year(self) -> Array:
        is_stated = "%y" in (self._format.date_format or "")  # `%d%m%y` has six digits in a row
        return ~matches(self._texts, r"\d{4}-.*" if is_stated else r"[^:]*\d{4}.*|.* \d{4}")

    @cached_property
    def _zones(self) -> dict[Zone, Array]:
        """Each kind of zone has flags for the texts with such a time."""
        has_time = matches(self._texts, r".*\d:\d\d.*")
        if zone := self._format.zone:
            return {each: has_time & (each == zone) for each in ("none", "utc", "offset")}
        is_utc = matches(self._texts, rf"{_TIME}(?:Z|UTC|GMT|[+-]00:?(?:00)?)")
        has_offset = matches(self._texts, rf"{_TIME}[+-]\d\d:?(?:\d\d)?") & ~is_utc
        return {"none": has_time & ~is_utc & ~has_offset, "utc": is_utc, "offset": has_offset}
