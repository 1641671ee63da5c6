"""A step length that meets the strong Wolfe conditions, by bracketing and cubic interpolation.

The constants are PyTorch's. Unlike there, a step that makes the loss NaN counts as too long.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

_DECREASE = 1e-4
_FLATTENING = 0.9
_MARGIN = 0.1  # of the bracket, at each end


class Trial(NamedTuple):
    length: float
    loss: float
    slope: float


def strong_wolfe(
    measure: Callable[[float], tuple[float, float]],
    start: Trial,
    first: float,
    most_trials: int,
    resolution: float,
) -> float:
    """`measure` gives the loss and slope at a length. The result is 0 if none lowers the loss."""
    trials = [start]

    def attempt(length: float) -> Trial:
        loss, slope = measure(length)
        trials.append(Trial(length, loss if math.isfinite(loss + slope) else math.inf, slope))
        return trials[-1]

    def falls(trial: Trial) -> bool:
        return trial.loss <= start.loss + _DECREASE * trial.length * start.slope

    def is_flat(trial: Trial) -> bool:
        return abs(trial.slope) <= -_FLATTENING * start.slope

    near, far = start, attempt(first)
    while falls(far) and (near is start or far.loss < near.loss):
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
        if not falls(trial) or trial.loss >= best.loss:
            best, other = sorted((best, trial), key=lambda trial: trial.loss)
        elif is_flat(trial):
            return trial.length
        else:
            best, other = trial, best if trial.slope * (other.length - best.length) >= 0 else other
    return best.length


def _cubic_minimum(a: Trial, b: Trial, low: float, high: float) -> float:
    """Of the cubic with these two values and slopes; the middle of the range if it has none."""
    try:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length)
        root = math.copysign(math.sqrt(bend * bend - a.slope * b.slope), b.length - a.length)
        share = (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        share = math.nan
    length = b.length - (b.length - a.length) * share
    return min(max(length, low), high) if math.isfinite(length) else (low + high) / 2
