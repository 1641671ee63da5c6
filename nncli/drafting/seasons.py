"""This module chooses the season of some series, by how well earlier cycles predict later ones."""

from collections.abc import Iterable, Sequence

import numpy as np

from nncli.sources.chunks import Array

_SEARCHED_LAGS = range(1, 401)
_MOST_ROWS = 50_000
_DIP = 0.15
"""A season's error is at least this share below the mean error of the lags up to it."""


def choose_season(series: Iterable[Array], calendar: Sequence[int] | None, longest: int) -> int:
    """Return a season of at most `longest` rows, or 1 for none. Each of `series` must vary.

    It is one of the `calendar`'s cycles. Without a calendar, it is searched for.
    """
    sample, rows = [], 0
    for values in series:
        sample.append(np.asarray(values[-_MOST_ROWS:]) / values[~np.isnan(values)].std())
        if (rows := rows + len(sample[-1])) >= _MOST_ROWS:
            break
    lags = [x for x in (_SEARCHED_LAGS if calendar is None else calendar) if x <= longest]
    if not lags:
        return 1
    # Blanks between the series keep a lag from pairing rows of two of them.
    joined = np.concatenate([np.append(x, np.full(lags[-1], np.nan)) for x in sample])
    errors = np.array([_naive_error(joined, lag) for lag in lags])
    if calendar:
        return lags[int(errors.argmin())]
    usual = errors.cumsum() / lags
    is_dip = errors < (1 - max(_DIP, 3 / np.sqrt(rows))) * usual  # few rows dip by chance
    is_dip[:-1] &= errors[:-1] <= errors[1:]
    is_dip[-1] = False
    if not is_dip.any():
        return 1
    # Multiples of a season do about as well as it does.
    best = int(np.where(is_dip, errors, np.inf).argmin())
    limit = errors[best] + (usual[best] - errors[best]) / 4
    return lags[int((is_dip & (errors <= limit)).argmax())]


def _naive_error(values: Array, lag: int) -> float:
    """Return the mean absolute error of predicting each value by the one `lag` rows before."""
    errors = np.abs(values[lag:] - values[:-lag])
    errors = errors[~np.isnan(errors)]
    return float(errors.mean()) if len(errors) else np.inf
