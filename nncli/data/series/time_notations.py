"""This module reads numbers, and labels such as `Jan-15`, `9:00` or `week 2`, as times.

Each function returns every candidate reading that fits all the values, and `ordering` picks one.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nncli.sources import large
from nncli.sources.chunks import Array
from nncli.sources.columns.gregorian import MONTH_NAMES, SECONDS_A_DAY, days_since_1970

YEAR = 365.2425
_HOUR = 3600

_MONTHS = {
    name[:length]: number
    for number, name in enumerate(MONTH_NAMES, 1)
    for length in (3, 4, len(name))
}
_PERIODS_A_YEAR = {
    **dict.fromkeys(("q", "qtr", "quarter", "h"), 4),
    **dict.fromkeys(("m", "month", "p", "period"), 12),
    **dict.fromkeys(("w", "wk", "week", "cw", "kw"), 53),
}
_FILLERS = ("st", "nd", "rd", "th", "of", "fy", "cy", "year")
_TOKEN = re.compile(r"[0-9]+|[^\W\d_]+")
_CLOCK = re.compile(
    r"(?:([0-9]+) days?,? )?([0-9]+)(?=:|\s*[ap]\.?m)"
    r"(?::([0-5][0-9])(?::([0-5][0-9]))?(\.[0-9]+)?)?\s*(?:([ap])\.?m\.?)?"
)
_DOTTED_CLOCK = re.compile(r"^([01][0-9]|2[0-4])\.([0-5][0-9])\.([0-5][0-9])$")
_ONE_NUMBER = re.compile(r"(\D*?)([-+]?)([0-9]+(?:\.[0-9]+)?)(\D*)")
_COUNTS_BACK = re.compile(r"\b(?:ago|before|prior|lag|bce?|bp|left|remaining)\b|^t-[1-9]")


@dataclass(frozen=True)
class Times:
    """`Times` is one reading of an `order` column, as numbers that rise with time."""

    values: Array
    day: float = 0
    """The length of a day if the values count from the start of 1970, and otherwise 0."""
    cycle: float = 0
    """The period after which the values wrap around, as hours do, or 0."""
    has_distances: bool = True
    """Whether differences between the values mean anything, and not just their order."""
    is_guess: bool = False
    """Whether the reading holds only for a file that is in this order already."""
    periods: int = 0
    """For labels such as `2015Q1`, the periods that a year is cut into."""

    def at(self, indices: Array) -> Times:
        """Select or reorder the values."""
        return replace(self, values=large.take(self.values, indices))


def changes_order(unit: str) -> bool:
    """Return whether numbers with this unit don't sort as numbers, like `12 PM` and `1 PM`."""
    return unit.casefold() in ("am", "pm") or bool(_COUNTS_BACK.search(unit.casefold()))


def text_candidates(texts: Sequence[str]) -> list[Times]:
    """Read distinct labels as clock times, calendar periods, counters or letters."""
    texts = [text.casefold() for text in texts]
    if len(set(texts)) == 1:
        return [Times(np.zeros(len(texts)))]
    if _COUNTS_BACK.search(texts[0]) and not any("+" in text for text in texts):
        return []
    if clock := list(_clock_times(texts)):
        return clock
    if (parts := _LabelNumbers.of(texts)) is None:
        return [*_counters(texts), *_letters(texts)]
    return list(_calendar_periods(parts)) or [*_counters(texts), *_by_numbers(parts)]


def number_candidates(values: Array) -> list[Times]:
    """Read numbers as packed dates, such as `201501`, `1.2015` or seconds since 1970."""
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all() or low < 1:
        return []
    if high < 10_000:
        return list(_dotted_periods(values))
    if high < 1e14 and (packed := list(_packed_dates(values))):
        return packed
    scales = (1, 1e3, 1e6, 1e9)
    return [Times(values, SECONDS_A_DAY * each) for each in scales if 3e8 < low / each < 4e9]


def short_year_candidates(values: Array) -> Iterator[Times]:
    """Read numbers as dates without a century, such as `311299`, `12.99` or `99`."""
    if not 0 <= values.min() <= values.max() < 10**6 or (cents := _decimals(values, 100)) is None:
        return
    numbers = values.astype(np.int64)
    if cents.any():
        numbers = 100 * numbers + cents
    first, second, third = numbers // 10_000, numbers // 100 % 100, numbers % 100
    if first.any():
        yield from _dates(_with_century(third), second, first)
        yield from _dates(_with_century(third), first, second)
    elif second.any():
        pairs = _LabelNumbers([], np.stack([second, third], 1), np.array([2, 2]))
        yield from _calendar_periods(pairs)
    else:
        yield Times(_with_century(third))


def version_candidates(texts: Sequence[str]) -> list[Times]:
    """Read texts as pairs of integers, and not decimals, if both `1.9` and `1.10` occur."""
    known = set(texts)
    is_pair = any(text.endswith(".9") and f"{text[:-1]}10" in known for text in texts)
    has_leading_zero = any(".0" in text[:-1] for text in texts)
    if not is_pair or has_leading_zero or not (parts := _LabelNumbers.of(texts)):
        return []
    return list(_calendar_periods(parts) if _are_years(parts.numbers[:, 0]) else _by_numbers(parts))


@dataclass(frozen=True)
class _LabelNumbers:
    """`_LabelNumbers` takes apart labels that differ only in their numbers and month names."""

    words: list[str]
    """The words that all the labels share."""
    numbers: Array
    """The numbers and months, as `[labels, numbers in a label]`."""
    digits: Array
    """The fewest digits that each of a label's numbers has. A month's name has none."""

    @classmethod
    def of(cls, texts: Sequence[str]) -> _LabelNumbers | None:
        """Return None if the labels differ in their words, or have no numbers."""
        pattern, rows = _pattern(texts[0]), []
        for text in texts:
            if _pattern(text) != pattern:
                return None
            rows.append([x for x in _TOKEN.findall(text) if x in _MONTHS or x[0] in "0123456789"])
        digits = np.array([[0 if x in _MONTHS else len(x) for x in row] for row in rows])
        if not digits.size or digits.max() > 18:
            return None
        numbers = np.array([[_MONTHS.get(x) or int(x) for x in row] for row in rows])
        return cls([word for word in pattern if word not in "#@"], numbers, digits.min(axis=0))


def _pattern(text: str) -> list[str]:
    """Return a label's words in the singular, with `#` for a number and `@` for a month."""
    return [
        "#" if token[0] in "0123456789" else "@" if token in _MONTHS else _singular(token)
        for token in _TOKEN.findall(text)
        if token not in _FILLERS
    ]


def _singular(word: str) -> str:
    return word.removesuffix("s") if len(word) > 2 else word


def _clock_times(texts: Sequence[str]) -> Iterator[Times]:
    """Read labels such as `9:00`, `9pm` or `2 days, 1:30:00` as seconds."""
    rows = []
    for text in texts:
        if (found := _CLOCK.fullmatch(_DOTTED_CLOCK.sub(r"\1:\2:\3", text))) is None:
            return
        *numbers, half = found.groups()
        rows.append([*(float(each or "nan") for each in numbers), "-ap".index(half or "-")])
    table = np.array(rows)
    is_short = np.isnan(table[:, 3])
    days, hours, minutes, seconds, fraction, half = np.nan_to_num(table).T
    hours = np.where(half > 0, hours % 12 + 12 * (half - 1), hours)
    total = (days * 24 + hours) * _HOUR + minutes * 60 + seconds + fraction
    if not fraction[is_short].any():
        is_12_hour = not half.any() and hours.min() >= 1 and hours.max() <= 12
        cycle = (12 if is_12_hour else 24) * _HOUR
        yield Times(total, cycle=cycle if total.max() < SECONDS_A_DAY else 0)
    if fraction[is_short].any() or (0 < is_short.sum() < len(texts) and not half.any()):
        yield Times(np.where(is_short, hours * 60 + minutes + fraction, total))  # as in `59:30`


def _counters(texts: Sequence[str]) -> Iterator[Times]:
    """Read labels that have the same words around one number, such as `week 2`."""
    found = [each for text in texts if (each := _ONE_NUMBER.fullmatch(text))]
    patterns = {tuple(_pattern(f"{each[1]} 0 {each[4]}")) for each in found}
    if len(found) < len(texts) or len(patterns) > 1 or "@" in (pattern := patterns.pop()):
        return
    is_dash = all(each[2] == "-" and each[1][-1:].strip() for each in found)  # as in `week-2`
    numbers = [each[3] if is_dash else each[2] + each[3] for each in found]
    is_whole = all("." not in each and len(each) <= 18 for each in numbers)
    values = np.array(numbers).astype(np.int64 if is_whole else np.float64)
    cycle = max(_PERIODS_A_YEAR.get(word, 0) for word in pattern)
    yield Times(values, cycle=cycle if values.min() >= 1 and values.max() <= cycle else 0)


def _letters(texts: Sequence[str]) -> Iterator[Times]:
    """Read labels that end in consecutive letters: `A`, `B` and `C`, but not `L`, `M` and `H`."""
    if len({text[:-1] for text in texts}) == 1 and not texts[0][-2:-1].isalnum():
        codes = np.array([ord(text[-1]) for text in texts])
        if np.all(np.diff(np.unique(codes)) == 1):
            yield Times(codes)


def _by_numbers(parts: _LabelNumbers) -> Iterator[Times]:
    """Order labels such as `S1E10` by comparing their numbers from left to right."""
    numbers = parts.numbers
    varying = numbers[:, np.ptp(numbers, axis=0) > 0]
    if numbers.shape[1] == 1:
        if parts.digits[0] == 0:
            yield Times(numbers[:, 0], cycle=12)
    elif varying.shape[1] == 1:
        yield Times(varying[:, 0])
    elif varying.size:
        ranks = np.unique(varying, axis=0, return_inverse=True)[1].ravel()
        yield Times(ranks, has_distances=False, is_guess=not _are_years(numbers[:, 0]))


def _calendar_periods(parts: _LabelNumbers) -> Iterator[Times]:
    """Read labels of two numbers as a year and a period of it, or as a month and a day."""
    if parts.numbers.shape[1] != 2:
        return
    counts = [_PERIODS_A_YEAR.get(word, 0) for word in parts.words]
    for first, second in ((0, 1), (1, 0)):
        large, small = parts.numbers[:, first], parts.numbers[:, second]
        least = max([*counts, 4 if parts.digits[second] == 1 else 12])
        if _are_years(large) and small.max() <= 366 and (first == 0 or all(counts)):
            yield _year_periods(large, small, least)
        is_short_year = parts.digits[first] == 2 and large.max() < 100 and all(counts)
        if is_short_year and small.min() >= 1 and small.max() <= max(counts, default=12):
            yield _year_periods(_with_century(large), small, least)
        if not counts and parts.digits[second]:
            has_leap_day = np.any((large == 2) & (small == 29))
            for each in _dates(np.array(1972 if has_leap_day else 1970), large, small):
                yield replace(each, day=0, cycle=YEAR)


def _dotted_periods(values: Array) -> Iterator[Times]:
    """Read `2015.01`, `2015.1` and `1.2015`, unless all are in one year and so sort as numbers."""
    whole = np.floor(values)
    if not np.ptp(whole):
        return
    if _are_years(whole):
        for scale, count in ((100, 12), (10, 4)):
            periods = _decimals(values, scale)
            if periods is not None and periods.min() >= 1 and periods.max() <= count:
                yield _year_periods(whole, periods, count)
    elif whole.max() <= 53:
        years = _decimals(values, 10_000)
        if years is not None and _are_years(years):
            yield _year_periods(years, whole, 12)


def _decimals(values: Array, scale: int) -> Array | None:
    """Return the fractional parts times `scale`, or None unless those are all integers."""
    exact = values % 1 * scale
    return exact.round().astype(np.int64) if np.abs(exact - exact.round()).max() < 1e-3 else None


def _packed_dates(values: Array) -> Iterator[Times]:
    """Read integers such as `201501`, `20150131`, `31012015` or `201501310900`."""
    if values.min() < 10_000 or np.any(values % 1):
        return
    numbers = values.astype(np.int64)
    digits = len(str(numbers.max()))
    if digits <= 7:
        scale = 10 ** (np.log10(numbers).astype(np.int64) - 3)
        years, periods = np.divmod(numbers, scale)
        is_period = periods.min() >= 1 and periods.max() <= (366 if digits == 7 else 53)
        if _are_years(years) and is_period and np.ptp(years):
            yield _year_periods(years, periods, 4 if digits == 5 else 12)
            return
    elif digits % 2 == 0:
        date, clock = np.divmod(numbers * 10 ** (14 - digits), 10**6)
        seconds = clock // 10_000 * _HOUR + clock // 100 % 100 * 60 + clock % 100
        is_clock = clock.max() <= 240_000 and np.all(clock // 100 % 100 < 60)
        for each in _dates(date // 10_000, date // 100 % 100, date % 100) if is_clock else ():
            yield Times(each.values * SECONDS_A_DAY + seconds, SECONDS_A_DAY)
            return
    rest, years = np.divmod(numbers, 10_000)
    if digits <= 6 and _are_years(years) and rest.max() <= 12:
        yield _year_periods(years, rest, 12)
    elif digits == 6:
        yield from _dates(_with_century(rest), years // 100, years % 100)
    elif digits <= 8:
        yield from _dates(years, rest % 100, rest // 100)
        yield from _dates(years, rest // 100, rest % 100)


def _are_years(numbers: Array) -> bool:
    return bool(numbers.min() >= 1600 and numbers.max() < 2200)


def _with_century(years: Array) -> Array:
    """Expand two-digit years from their widest gap on, so that `99` comes before `00`."""
    distinct = np.unique(years)
    first = distinct[np.diff(distinct, prepend=distinct[-1] - 100).argmax()]
    full_years: Array = 1900 + first + (years - first) % 100
    return full_years


def _year_periods(years: Array, periods: Array, least: int) -> Times:
    """Convert periods of years to days. A year has `least` periods, unless the values show more."""
    start = min(periods.min(), 1)
    count = next(each for each in (4, 12, 53, 366) if each >= max(least, periods.max()))
    count += 1 - int(start)
    return Times((years - 1970 + (periods - start) / count) * YEAR, day=1, periods=count)


def _dates(years: Array, months: Array, days: Array) -> Iterator[Times]:
    """Yield these dates as a candidate, if all of them exist."""
    if _are_years(years) and not np.isnan(found := days_since_1970(years, months, days)).any():
        yield Times(found, day=1)
