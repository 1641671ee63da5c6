"""This module finds a step length that satisfies the strong Wolfe conditions.

It brackets the length, and then narrows the bracket by cubic interpolation. The constants are
PyTorch's. Unlike there, a step that makes the loss NaN counts as too long.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

_DECREASE = 1e-4
_CURVATURE = 0.9
_MARGIN = 0.1  # of the bracket, at each end


class Trial(NamedTuple):
    """A `Trial` is the loss and its slope at one step length."""

    length: float
    loss: float
    slope: float


def strong_wolfe(
    loss_and_slope: Callable[[float], tuple[float, float]],
    start: Trial,
    first: float,
    most_trials: int,
    resolution: float,
) -> float:
    """Return a good step length, trying `first` first. Return 0 if none lowers the loss."""
    trials = [start]

    def attempt(length: float) -> Trial:
        loss, slope = loss_and_slope(length)
        trials.append(Trial(length, loss if math.isfinite(loss + slope) else math.inf, slope))
        return trials[-1]

    def decreases(trial: Trial) -> bool:
        return trial.loss <= start.loss + _DECREASE * trial.length * start.slope

    def is_flat(trial: Trial) -> bool:
        return abs(trial.slope) <= -_CURVATURE * start.slope

    near, far = start, attempt(first)
    while decreases(far) and (near is start or far.loss < near.loss):
        if is_flat(far) or len(trials) > most_trials:
            return far.length
        if far.slope >= 0:
            break
        least = far.length + 0.01 * (far.length - near.length)
        near, far = far, attempt(_cubic_minimum(near, far, least, 10 * far.length))

    best, other = sorted((near, far), key=lambda trial: trial.loss)
    was_at_an_end = False
    while len(trials) <= most_trials and abs(best.length - other.length) >= resolution:
        low, high = sorted((best.length, other.length))
        length, margin = _cubic_minimum(best, other, low, high), _MARGIN * (high - low)
        inside = min(max(length, low + margin), high - margin)
        if was_at_an_end or length in (low, high):  # the bracket must shrink
            length = inside
        was_at_an_end = length != inside
        trial = attempt(length)
        if not decreases(trial) or trial.loss >= best.loss:
            best, other = sorted((best, trial), key=lambda trial: trial.loss)
        elif is_flat(trial):
            return trial.length
        else:
            best, other = trial, best if trial.slope * (other.length - best.length) >= 0 else other
    return best.length


def _cubic_minimum(a: Trial, b: Trial, low: float, high: float) -> float:
    """Return the minimum of the cubic through two trials within a range, or else its middle."""
    try:
        d1 = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length)
        d2 = math.copysign(math.sqrt(d1 * d1 - a.slope * b.slope), b.length - a.length)
        fraction = (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2)
    except (ValueError, ZeroDivisionError):
        fraction = math.nan
    length = b.length - (b.length - a.length) * fraction
    return min(max(length, low), high) if math.isfinite(length) else (low + high) / 2
