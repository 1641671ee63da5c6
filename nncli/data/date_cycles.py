"""The yearly, weekly and daily cycles whose sines and cosines encode a date."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from nncli.sources.chunks import Array

YEAR, WEEK, DAY = 365.2425, 7.0, 1.0

_TOLERANCE = {YEAR: 2.0, WEEK: 0.0, DAY: 1e-9}  # in days; leap years shift a date within its year


def constant_phases(
    days: Array, earlier: Mapping[float, float] | None = None
) -> dict[float, float]:
    """Map each period in which all `days` have the same phase to one day that has that phase.

    Mondays all have one phase of the week, for example. If `earlier` is the result for other
    days, the phase must also be theirs.
    """
    days = days[np.isfinite(days)]
    if earlier is None:
        earlier = dict.fromkeys(_TOLERANCE, float(days.min())) if len(days) else {}

    def is_constant(period: float, day: float) -> bool:
        shifts = np.floor(days) - np.floor(day) if period == WEEK else days - day
        return bool((abs(shifts - np.round(shifts / period) * period) <= _TOLERANCE[period]).all())

    return {period: day for period, day in earlier.items() if is_constant(period, day)}
