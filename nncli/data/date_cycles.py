"""The cycles that a date is expanded into, and those along which training dates never moved."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from nncli.sources.chunks import Array

YEAR, WEEK, DAY = 365.2425, 7.0, 1.0
PERIODS = (YEAR, WEEK, DAY)

_SLACK = {YEAR: 2.0, WEEK: 0.0, DAY: 1e-9}  # in days; leap years shift a date within its year


def fixed_parts(days: Array, earlier: Mapping[float, float] | None = None) -> dict[float, float]:
    """Each period in which all `days` share a place gets one of them, to stand for the rest.

    With `earlier`, they must also share the places that it gives.
    """
    days = days[np.isfinite(days)]
    if earlier is None:
        earlier = dict.fromkeys(PERIODS, float(days.min())) if len(days) else {}

    def is_fixed(period: float, day: float) -> bool:
        shifts = np.floor(days) - np.floor(day) if period == WEEK else days - day
        return bool((abs(shifts - np.round(shifts / period) * period) <= _SLACK[period]).all())

    return {period: day for period, day in earlier.items() if is_fixed(period, day)}
