"""This module has the calendar arithmetic that dates in cells and times in `data.order` share."""

import numpy as np

from nncli.sources.chunks import Array

SECONDS_A_DAY = 86_400
MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
)


def days_since_1970(years: Array, months: Array, days: Array) -> Array:
    """Convert dates to days since 1970, with NaN for an impossible one such as 30 February."""
    month = ((years - 1970) * 12 + months - 1).astype(np.int64).astype("datetime64[M]")
    first, following = ((month + n).astype("datetime64[D]").astype(float) for n in (0, 1))
    exists = (months >= 1) & (months <= 12) & (days >= 1) & (days <= following - first)
    return np.where(exists, first + days - 1, np.nan)
