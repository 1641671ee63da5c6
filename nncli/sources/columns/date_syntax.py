"""How text spells dates. Each usual spelling is rewritten with its year first, and then parsed."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncli.sources.arrow import Cells, from_numpy, matches, to_numpy
from nncli.sources.chunks import Array
from nncli.sources.columns.notation import FIRST_YEAR

SECONDS_A_DAY = 86_400
_YEAR_1000 = np.datetime64("1000-01-01").astype(int)

_MONTHS = (
    *("jan(?:uary)?", "feb(?:ruary)?", "mar(?:ch)?", "apr(?:il)?", "may", "june?", "july?"),
    *("aug(?:ust)?", "sep(?:t|tember)?", "oct(?:ober)?", "nov(?:ember)?", "dec(?:ember)?"),
)
MONTH = rf"((?i:{'|'.join(_MONTHS)}))\.?"
_WEEKDAY = r"(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAY = r"(\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(\d{4}|\d\d)"
_TIME = r"((?:,?[T ] ?\d\d?:\d\d.*)?)"

_EITHER_ORDER = (rf"(\d\d?)/(\d\d?)/{_YEAR}{_TIME}", rf"(\d\d?)-(\d\d?)-(\d{{4}}){_TIME}")
_DAY_FIRST, _MONTH_FIRST = r"\3-\2-\1\4", r"\3-\1-\2\4"
_PLAIN = {
    rf"(\d\d?)\. ?(\d\d?)\. ?(\d{{4}}){_TIME}": _DAY_FIRST,
    rf"([0-3]\d)\.([01]\d)\.(\d\d){_TIME}": _DAY_FIRST,
    rf"{_WEEKDAY}{_DAY}[- /]?{MONTH},?[- /]?{_YEAR}{_TIME}": _DAY_FIRST,
    rf"{_WEEKDAY}{MONTH}[- ]{_DAY},?[- ]{_YEAR}{_TIME}": _MONTH_FIRST,
    rf"{MONTH}[- ](\d{{4}})": r"\2-\1-1",
    r"((?:19|20)\d\d)-(0[1-9]|1[0-2])": r"\1-\2-1",
}
_YEAR_FIRST = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)"
    r"(?:,?[T ] ?(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r"[ \x{202f}]?(?i:(?P<am>am)|(?P<pm>pm))?"
    r" ?(?:Z|UTC|GMT|(?P<zone_hours>[+-]\d\d):?(?P<zone_minutes>\d\d)?)?)?"
)
ANY_DATE = "|".join(
    [rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?-\d\d?-\d\d){_TIME}", *_EITHER_ORDER, *_PLAIN]
)
"""All that looks like a date, even if it is ambiguous or names no real day."""


def proven_order(texts: Cells) -> bool | None:
    """Whether days come before months, by the most dates that can be read in one way only."""
    by_day = matches(texts, r"(?:1[3-9]|[23]\d)[-/]\d\d?[-/]\d\d.*").sum()
    by_month = matches(texts, r"\d\d?[-/](?:1[3-9]|[23]\d)[-/]\d\d.*").sum()
    return None if by_day == by_month else bool(by_day > by_month)


def first_year(days: Array, is_short: Array) -> int:
    """The result starts the century that a column's years of two digits fall in.

    `days` have those in 1969..2068. That stands unless the column reaches back further, as one of
    birthdays does: by full years, or by short ones that run on from 68 to 69.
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


def in_century(days: Array, first: int) -> Array:
    """Each date is moved by whole centuries into the hundred years from `first`."""
    months = np.floor(days).astype("datetime64[D]").astype("datetime64[M]")
    moved = months - ((_years(days) - first) // 100 * 1200).astype("timedelta64[M]")
    return np.asarray(days + (moved.astype("datetime64[D]") - months).astype(float))


def _years(days: Array) -> Array:
    years = np.floor(days).astype("datetime64[D]").astype("datetime64[Y]")
    return np.asarray(years.astype(int) + 1970)


def order_of_format(date_format: str | None) -> bool | None:
    first = re.match(r"%-?([dem])", date_format or "")
    return first[1] != "m" if first else None


def has_either_order(texts: Cells) -> Array:
    return matches(texts, "|".join(_EITHER_ORDER))


def cast_dates(texts: Cells) -> Array | None:
    """The quick way: every text is plain ISO 8601 or null, or else the result is `None`."""
    with suppress(pa.ArrowInvalid):
        texts[:100].cast(pa.timestamp("s"))  # a failing cast is slow, so let it fail early
        seconds = texts.cast(pa.timestamp("s")).cast(pa.int64()).cast(pa.float64())
        return to_numpy(seconds, np.nan) / SECONDS_A_DAY
    return None


def parse_dates(
    texts: Cells, date_format: str | None, day_first: bool | None, *, short_years: bool = True
) -> Array:
    """Trimmed texts as days since 1970, with NaN for each that is not a date.

    `01/02/2024` is none while `day_first` is unsettled. A time with a zone becomes UTC. With
    `short_years`, a format's `%Y` also stands for a year of two digits.
    """
    days = _parse_year_first(texts)
    spellings = dict(_PLAIN)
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
    stamps = pc.strptime(texts, format=date_format, unit="s", error_is_null=True)
    days = to_numpy(stamps.cast(pa.int64())) / SECONDS_A_DAY
    return np.where(to_numpy(stamps.is_valid()), days, np.nan)


def _rewritten(texts: Cells, pattern: str, order: str) -> Cells:
    texts = pc.replace_substring_regex(texts, f"^{pattern}$", order)
    if MONTH in pattern:
        for number, month in enumerate(_MONTHS, 1):
            texts = pc.replace_substring_regex(texts, f"(?i)-{month}-", f"-{number}-")
    for century, years in (("20", r"[0-5]\d|6[0-8]"), ("19", r"\d\d")):  # as `strptime` has it
        texts = pc.replace_substring_regex(texts, f"^({years})-", rf"{century}\1-")
    return texts


def _parse_year_first(texts: Cells) -> Array:
    days = np.full(len(texts), np.nan)
    chosen = matches(texts, r"\d{4}[-/.].+")
    texts = texts.filter(from_numpy(chosen))
    if (plain := cast_dates(texts)) is not None:
        days[chosen] = plain
        return days

    year, month, day, hour, minute, second, am, pm, zone_hours, zone_minutes = (
        to_numpy(pc.binary_length(part))
        if field.name in ("am", "pm")
        else to_numpy(pc.utf8_lpad(part, 1, "0").cast(pa.float64()))
        for found in [pc.extract_regex(texts, f"^{_YEAR_FIRST}$")]
        for field, part in zip(found.type, found.flatten(), strict=True)
    )
    hour = np.where(am | pm, hour % 12 + 12 * (pm > 0), hour)
    months = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    first, following = ((months + later).astype("datetime64[D]").astype(float) for later in (0, 1))
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    valid &= (hour <= 24) & (minute < 60) & (second < 61)
    minutes = (hour - zone_hours) * 60 + minute - np.copysign(zone_minutes, zone_hours)
    seconds = (first + day - 1) * SECONDS_A_DAY + minutes * 60 + second
    days[chosen] = np.where(valid, seconds / SECONDS_A_DAY, np.nan)
    return days
