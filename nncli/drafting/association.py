"""This module measures how well one column alone predicts a target."""

import numpy as np

from nncli.sources.chunks import Array

DETERMINES = {"classification": 0.9, "regression": 0.98}
"""The association above which a column alone determines the target, by task."""
_FEWEST_PAIRS = 20


def association(keys: Array, target: Array, *, keys_are_ordered: bool, classes: bool) -> float:
    """Return about 0 for no relation, and 1 if the target is any function of `keys`.

    Rows are sorted by key, and the targets of neighbours are compared with those of random pairs.
    The rows must come in random order. For unordered keys, only equal ones are neighbours.
    """
    if not classes:
        target = ranks(target)
    order = keys.argsort(kind="stable")
    steps = np.diff(target[order])
    if not keys_are_ordered:
        steps = steps[np.diff(keys[order]) == 0]
    if len(steps) < max(_FEWEST_PAIRS, len(keys) / 2):
        return 0.0
    overall = dispersion(target, classes)
    if classes:
        borders = len(np.unique(target)) - 1 if keys_are_ordered else 0  # even a copy has these
        changes = int(np.count_nonzero(steps) - borders)
        local = max(0, changes) / len(steps)
        if overall * len(steps) < max(_FEWEST_PAIRS / 2, 2 * borders):  # chance would do as well
            return 0.0
    else:
        local = float(np.mean(steps**2))
    return float(1 - local / overall) if overall else 0.0


def ranks(target: Array) -> Array:
    """Return each value's rank, so that a few huge targets don't dominate. Ties share one."""
    ordered = np.sort(target)
    return np.asarray((ordered.searchsorted(target) + ordered.searchsorted(target, "right")) / 2)


def dispersion(target: Array, classes: bool) -> float:
    """Return how often two random rows differ in class, or their mean squared difference."""
    if not classes:
        return float(2 * target.var())
    shares = np.bincount(target) / len(target)
    return float(1 - shares @ shares)
