"""This module parses texts as dates, giving days since 1970.

`DateTexts` infers how a column writes its dates, or holds it to the notation of the training data.
Each usual spelling is rewritten with its year first, and then parsed as that. The patterns are in
RE2 syntax, and pyarrow applies them to whole arrays.
"""

import re
from functools import cache, cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncli.sources.arrow import EMPTY_TEXT, MISSING, Cells, from_numpy, matches, to_numpy, try_cast
from nncli.sources.chunks import Array
from nncli.sources.columns.column import AS_TEXT, Notation, Refuse, TextFormat, Zone
from nncli.sources.columns.gregorian import MONTH_NAMES, SECONDS_A_DAY, days_since_1970

FIRST_YEAR = Notation().first_year
_YEAR_1000 = np.datetime64("1000-01-01").astype(int)

_MONTHS = ["sep(?:t|tember)?" if x == "september" else f"{x[:3]}(?:{x[3:]})?" for x in MONTH_NAMES]
MONTH = rf"((?i:{'|'.join(_MONTHS)}))\.?"
_WEEKDAY = r"(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAY = r"(\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(\d{4}|\d\d)"
_TIME = r"((?:,?[T ] ?\d\d?(?::|\.\d\d\.)\d\d.*)?)"

_EITHER_ORDER = (rf"(\d\d?)/(\d\d?)/{_YEAR}{_TIME}", rf"(\d\d?)-(\d\d?)-(\d{{4}}){_TIME}")
_DAY_FIRST, _MONTH_FIRST = r"\3-\2-\1\4", r"\3-\1-\2\4"
_UNAMBIGUOUS = {
    rf"(\d\d?)\. ?(\d\d?)\. ?(\d{{4}}){_TIME}": _DAY_FIRST,
    rf"([0-3]\d)\.([01]\d)\.(\d\d){_TIME}": _DAY_FIRST,
    rf"{_WEEKDAY}{_DAY}[- /]?{MONTH},?[- /]?{_YEAR}{_TIME}": _DAY_FIRST,
    rf"{_WEEKDAY}{MONTH}[- ]{_DAY},?[- ]{_YEAR}{_TIME}": _MONTH_FIRST,
    rf"{MONTH}[- ](\d{{4}})": r"\2-\1-1",
    r"((?:1[6-9]|20)\d\d)-(0[1-9]|1[0-2])": r"\1-\2-1",
}
"""Each spelling that shows its order, with the replacement that puts its year first."""
_YEAR_FIRST = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)"
    r"(?:,?[T ] ?(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:\.\d+)?))?"
    r"[ \x{202f}]?(?P<half>(?i:[ap]m))?"
    r" ?(?:Z|UTC|GMT|(?P<zone_hours>[+-]\d\d):?(?P<zone_minutes>\d\d)?)?)?"
)
ANY_DATE = "|".join(
    [rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?-\d\d?-\d\d){_TIME}", *_EITHER_ORDER, *_UNAMBIGUOUS]
)
"""The pattern of all that looks like a date, even if it is ambiguous or names no real day."""

_UP_TO_ZONE = r".*\d:\d\d[\d:.,]*\s?(?i:[ap]m)? ?"
_SET_ORDER = 'set `data.date_format` to "%d/%m/%Y" or "%m/%d/%Y"'


def _proven_order(texts: Cells) -> bool | None:
    """Return whether days come first, by a majority of the dates with a number above 12."""
    by_day = matches(texts, r"(?:1[3-9]|[23]\d)[-/]\d\d?[-/]\d\d.*").sum()
    by_month = matches(texts, r"\d\d?[-/](?:1[3-9]|[23]\d)[-/]\d\d.*").sum()
    return None if by_day == by_month else bool(by_day > by_month)


def first_year(days: Array, is_short: Array) -> int:
    """Return the first of the hundred years in which a column's two-digit years fall.

    `days` has those years, which `is_short` flags, in 1969..2068. That stands unless the column
    reaches back further, as birthdays do: by full years, or by short ones that run from 68 to 69.
    """
    years, is_short = _years(days[~np.isnan(days)]), is_short[~np.isnan(days)]
    short = np.unique(years[is_short])
    gaps, room = np.diff(short), 10
    if len(gaps) and short[0] + 100 - short[-1] <= min(5, gaps.max() - 1):
        years = np.where(is_short & (years > short[gaps.argmax()]), years - 100, years)
        room = min(room, gaps.max() - 1)
    if years.min(initial=FIRST_YEAR) >= FIRST_YEAR:
        return FIRST_YEAR
    return min(FIRST_YEAR, int(years.max() + room - 99))


def _in_century(days: Array, first: int) -> Array:
    """Move each date by whole centuries into the hundred years from `first`."""
    months = np.floor(days).astype("datetime64[D]").astype("datetime64[M]")
    moved = months - ((_years(days) - first) // 100 * 1200).astype("timedelta64[M]")
    return np.asarray(days + (moved.astype("datetime64[D]") - months).astype(float))


def _years(days: Array) -> Array:
    years = np.floor(days).astype("datetime64[D]").astype("datetime64[Y]")
    return np.asarray(years.astype(int) + 1970)


def cast_dates(texts: Cells) -> Array | None:
    """Cast plain ISO 8601 dates and nulls to days. Return None if there is any other text."""
    if (stamps := try_cast(texts, pa.timestamp("s"))) is not None:
        return _to_days(stamps)
    if try_cast(texts, pa.timestamp("ns")) is None:
        return None
    minutes = try_cast(pc.utf8_slice_codeunits(texts, 0, 16), pa.timestamp("s"))
    seconds = try_cast(pc.utf8_slice_codeunits(texts, 17, 40), pa.float64())  # with their fraction
    if minutes is None or seconds is None:
        return None
    whole = to_numpy(minutes.cast(pa.int64()).cast(pa.float64()), np.nan)
    return np.asarray((whole + to_numpy(seconds)) / SECONDS_A_DAY)


def _to_days(stamps: Cells) -> Array:
    return to_numpy(stamps.cast(pa.int64()).cast(pa.float64()), np.nan) / SECONDS_A_DAY


def parse_dates(
    texts: Cells, date_format: str | None, day_first: bool | None, *, short_years: bool = True
) -> Array:
    """Parse trimmed texts to days since 1970, with NaN for each that is not a date.

    `01/02/2024` gives NaN while `day_first` is None. A time with a zone becomes UTC. With
    `short_years`, a format's `%Y` also stands for a year of two digits.
    """
    days = _parse_year_first(texts)
    spellings = dict(_UNAMBIGUOUS)
    if day_first is not None:
        spellings |= dict.fromkeys(_EITHER_ORDER, _DAY_FIRST if day_first else _MONTH_FIRST)
    if date_format is not None:
        stated = _parse_format(texts, date_format)
        if short_years and (is_short := stated < _YEAR_1000).any():  # `%Y` takes `24` as it stands
            stated[is_short] = _parse_format(texts, date_format.replace("%Y", "%y"))[is_short]
            stated[stated < _YEAR_1000] = np.nan
        days = np.where(np.isnan(stated), days, stated)
    for pattern, order in spellings.items():
        left = np.flatnonzero(np.isnan(days))
        if len(fitting := left[matches(texts.take(from_numpy(left)), pattern)]):
            found = texts.take(from_numpy(fitting))
            days[fitting] = _parse_year_first(_rewritten(found, pattern, order))
    return days


def _parse_format(texts: Cells, date_format: str) -> Array:
    """Parse texts by a `strptime` format. Arrow has no `%z` on Windows, so that is read here."""
    head, has_zone, tail = date_format.partition("%z")
    if not has_zone:
        return _to_days(pc.strptime(texts, format=date_format, unit="s", error_is_null=True))
    rest = r"\s*".join(re.sub("%.", r"\\S+", re.escape(word)) for word in tail.split(" "))
    zone = r"(?:Z|(?P<hours>[+-]\d\d)(?::?(?P<minutes>[0-5]\d))?)"
    before, *offset, after = pc.extract_regex(texts, f"^(?P<a>.*){zone}(?P<b>{rest})$").flatten()
    hours, minutes = (to_numpy(pc.utf8_lpad(x, 1, "0").cast(pa.float64())) for x in offset)
    local = pc.binary_join_element_wise(before, after, EMPTY_TEXT.cast(before.type))
    stamps = pc.strptime(local, format=head + tail, unit="s", error_is_null=True)
    seconds = to_numpy(stamps.cast(pa.int64()).cast(pa.float64()), np.nan)
    return np.asarray((seconds - 3600 * hours - 60 * np.copysign(minutes, hours)) / SECONDS_A_DAY)


def _rewritten(texts: Cells, pattern: str, order: str) -> Cells:
    """Rewrite texts that match `pattern` with a four-digit year, then the month's number."""
    texts = pc.replace_substring_regex(texts, f"^{pattern}$", order)
    if MONTH in pattern:
        for number, month in enumerate(_MONTHS, 1):
            texts = pc.replace_substring_regex(texts, f"(?i)-{month}-", f"-{number}-")
    for century, years in (("20", r"[0-5]\d|6[0-8]"), ("19", r"\d\d")):  # as in `strptime`
        texts = pc.replace_substring_regex(texts, f"^({years})-", rf"{century}\1-")
    return texts


def _parse_year_first(texts: Cells) -> Array:
    """Parse texts like `2024/3/1 9:00 PM +01:00`, with NaN for any other."""
    days = np.full(len(texts), np.nan)
    chosen = matches(texts, r"\d{4}[-/.].+")
    texts = texts.filter(from_numpy(chosen))
    if (plain := cast_dates(texts)) is not None:
        days[chosen] = plain
        return days

    parts = pc.extract_regex(texts, f"^{_YEAR_FIRST}$").flatten()
    half = parts.pop(6)
    year, month, day, hour, minute, second, zone_hours, zone_minutes = (
        to_numpy(pc.utf8_lpad(part, 1, "0").cast(pa.float64())) for part in parts
    )
    half_start = np.where(matches(half, "(?i:pm)"), 12, 0)
    hour = np.where(matches(half, ".+"), half_start + hour % 12, hour)
    valid = (hour <= 24) & (minute < 60) & (second < 61)
    minutes = (hour - zone_hours) * 60 + minute - np.copysign(zone_minutes, zone_hours)
    seconds = days_since_1970(year, month, day) * SECONDS_A_DAY + minutes * 60 + second
    days[chosen] = np.where(valid, seconds / SECONDS_A_DAY, np.nan)
    return days


class DateTexts:
    """`DateTexts` parses a column's distinct texts. Each mask has an element for each text."""

    def __init__(self, texts: Cells, format: TextFormat) -> None:
        self._texts = texts
        self._format = format
        first = re.match(r"%-?([dem])", format.date_format or "")
        self._stated_order = first[1] != "m" if first else None
        """Whether the recipe's `strptime` format starts with the day, or else with the month."""
        self._parse = cache(partial(parse_dates, texts, format.date_format))

    @cached_property
    def notation(self) -> Notation:
        """Infer the column's own order of day and month, century and time zone."""
        stated = self._stated_order
        day_first = _proven_order(self._texts) if stated is None else stated
        if day_first is None and matches(self._texts, r"\d\d?\. ?\d\d?\. ?\d\d.*").any():
            day_first = True
        zones: list[Zone] = ["offset", "utc"]
        zone: Zone = next((zone for zone in zones if self._zones[zone].any()), "none")
        year = first_year(self.days(day_first), self._has_short_year)
        return Notation(day_first=day_first, first_year=year, zone=zone)

    def days(self, day_first: bool | None, short_years: bool = True) -> Array:
        """Parse the texts to days since 1970, with NaN for each that is not a date."""
        return self._parse(day_first, short_years=short_years)

    def read(self, trained: Notation | None, refuse: Refuse) -> Array:
        """Parse the texts in the `trained` notation or their own, and `refuse` those that fail.

        The order of day and month is the recipe's, or else the trained one, or else the column's.
        """
        notation = trained or self.notation
        orders = (self._stated_order, notation.day_first, self.notation.day_first)
        day_first = next((order for order in orders if order is not None), None)
        days = self.days(day_first, notation.is_recorded)
        if notation.first_year != FIRST_YEAR:
            days, is_short = days.copy(), self._has_short_year & ~np.isnan(days)
            days[is_short] = _in_century(days[is_short], notation.first_year)
        whose = "the other rows" if trained is None else "the training rows"
        if (is_unread := np.isnan(days) & ~matches(self._texts, MISSING)).any():
            if day_first is None:
                is_either = is_unread & matches(self._texts, "|".join(_EITHER_ORDER))
                refuse(is_either, "may have its day or its month first", _SET_ORDER)
            else:
                is_flipped = is_unread & ~np.isnan(self.days(not day_first))
                first = "day" if day_first else "month"
                help = f"correct it, or if the whole file has the other order, {_SET_ORDER}"
                refuse(is_flipped, f"is not a date with its {first} first, as in {whose}", help)
            help = f'correct it, or set `data.date_format` to fit, as in "%d/%m/%Y"; {AS_TEXT}'
            refuse(is_unread, "is not a date", help)
        # A time in UTC reads the same with its zone and without.
        if notation.zone == "none":
            help = "give the time as a clock of the training rows showed it, without a zone"
            refuse(self._zones["offset"], f"has a time zone, but {whose} have none", help)
        if notation.zone == "offset":
            help = "add its offset, such as `+01:00`"
            refuse(self._zones["none"], f"has no time zone, but {whose} have one", help)
        return days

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
        is_utc = matches(self._texts, rf"{_UP_TO_ZONE}(?:Z|UTC|GMT|[+-]00:?(?:00)?)")
        has_offset = matches(self._texts, rf"{_UP_TO_ZONE}[+-]\d\d:?(?:\d\d)?") & ~is_utc
        return {"none": has_time & ~is_utc & ~has_offset, "utc": is_utc, "offset": has_offset}
