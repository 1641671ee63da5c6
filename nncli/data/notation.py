"""How text spells numbers, dates and missing values."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncli.data.arrow import Cells, from_numpy, from_texts, matches, to_numpy
from nncli.data.chunks import Array

SECONDS_A_DAY = 86_400

MISSING = r"(?i:|#?n/?a|<na>|[+-]?nan|nat|null|nil|none|\\n|\?|\.|--?)"

_SIGN = r"[+\-\x{2212}]?"
_SPACES = r" '\x{a0}\x{202f}\x{2019}"  # these group thousands in any notation


def _number(point: str, thousands: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands}{_SPACES}]\d{{3}})+"
    digits = rf"(?:{grouped}|\d+)(?:[{point}]\d*)?|[{point}]\d+"
    return rf"{_SIGN}(?:(?:{digits})(?:[eE][+-]?\d+)?|(?i:inf|infinity))"


NUMBER = {".": _number(".", ","), ",": _number(",", "."), None: _number(".", "")}
"""By decimal mark. While that is unsettled, `1,234` could be either and so is no number."""
ANY_NUMBER = f"{NUMBER['.']}|{NUMBER[',']}"
AMOUNT = rf"\(?{_SIGN}\p{{Sc}}? ?(?:{ANY_NUMBER}) ?[%\p{{Sc}}]?\)?"
"""A number, perhaps with a currency or percent sign."""

_YEAR_FIRST = (
    r"(?P<year>\d{4})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)"
    r"(?:[T ](?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?:Z|UTC|(?P<zone_hours>[+-]\d\d):?(?P<zone_minutes>\d\d)?)?)?"
)
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
ANY_DATE = (
    rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?|\d\d?\.\d\d?\.\d{{4}}"
    rf"|\d\d?[- ]{_MONTH}[- ]\d\d(?:\d\d)?|{_MONTH} \d\d?,? \d{{4}})(?:,?[T ] ?\d\d?:\d\d.*)?"
)


def infer_decimal(cells: list[str]) -> str | None:
    """The decimal mark, if some cells can be read with it only, and none with the other only."""
    texts = from_texts([cell.strip() for cell in cells if len(cell) < 40])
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


def parse_dates(texts: Cells, date_format: str | None) -> Array:
    """Trimmed texts as days since 1970, with NaN for each that is not a date.

    Year-first dates are always understood. A time with a zone becomes UTC.
    """
    days = _parse_year_first(texts)
    if date_format is None:
        return days
    stamps = pc.strptime(texts, format=date_format, unit="s", error_is_null=True)
    fits = to_numpy(stamps.is_valid())
    return np.where(fits, to_numpy(stamps.cast(pa.int64())) / SECONDS_A_DAY, days)


def _parse_year_first(texts: Cells) -> Array:
    found = pc.extract_regex(texts, f"^{_YEAR_FIRST}$")
    year, month, day, hour, minute, second, zone_hours, zone_minutes = (
        to_numpy(pc.utf8_lpad(part, 1, "0").cast(pa.float64())) for part in found.flatten()
    )
    months = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    first, following = ((months + later).astype("datetime64[D]").astype(float) for later in (0, 1))
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    valid &= (hour <= 24) & (minute < 60) & (second < 61)
    minutes = (hour - zone_hours) * 60 + minute - np.copysign(zone_minutes, zone_hours)
    seconds = (first + day - 1) * SECONDS_A_DAY + minutes * 60 + second
    return np.where(valid, seconds / SECONDS_A_DAY, np.nan)
