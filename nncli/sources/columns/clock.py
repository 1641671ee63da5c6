"""This module parses times of day, such as `18:30`, `18.30.00` or `6:30 PM`, as hours."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncli.sources.arrow import Cells, from_numpy, matches, to_numpy
from nncli.sources.chunks import Array
from nncli.sources.columns.column import Notation

NOTATION = Notation(unit="hours of the day", needs_unit=True)

_HOUR, _SIXTY, _HALF = r"(?:[01]?\d|2[0-4])", r"[0-5]\d", r"(?:[ \x{202f}]?(?i:[ap]m))?"
_DOTTED = rf"(?:[01]\d|2[0-4])\.{_SIXTY}\.{_SIXTY}"
FORMS = (rf"{_HOUR}:{_SIXTY}{_HALF}", rf"{_HOUR}:{_SIXTY}:{_SIXTY}(?:\.\d+)?{_HALF}", _DOTTED)
"""A training column keeps to one of these, as `20:30` beside `1:02:03` may be minutes."""
_MONTH, _DAY = "(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
MAY_BE_DATE = rf"(?:{_DAY}\.{_MONTH}|{_MONTH}\.{_DAY})\.\d\d"
_PARTS = r"^(?P<hour>\d+)[:.](?P<minute>\d\d)[:.]?(?P<second>[\d.]*)"


def parse_hours(texts: Cells) -> Array:
    """Parse trimmed texts to hours since midnight, with NaN for each that is not a time of day."""
    hours, is_time = np.full(len(texts), np.nan), matches(texts, "|".join(FORMS))
    texts = texts.filter(from_numpy(is_time))
    hour, minute, second = (
        to_numpy(pc.utf8_lpad(part, 1, "0").cast(pa.float64()))
        for part in pc.extract_regex(texts, _PARTS).flatten()
    )
    hour = np.where(matches(texts, "(?i:.*m)"), hour % 12 + 12 * matches(texts, "(?i:.*pm)"), hour)
    hours[is_time] = hour + minute / 60 + second / 3600
    return hours
