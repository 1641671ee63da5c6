"""This module estimates how likely two independent rows are to be equal.

Two rows of three yes/no columns are often equal, and a model may fairly be scored on one after it
has trained on the other. Two rows of twenty real numbers are equal only if one is a copy. The
estimates treat a table's columns as independent.
"""

from __future__ import annotations

import math

import numpy as np

from nncli.sources.chunks import Array

_WIDEST = 256
"""Rows of an array with more elements than this are never equal by chance."""
_RARE = 0.05
"""A row that expects fewer chance matches than this is suspect when it has one."""
_NEVER = 1e-4
"""A row that expects fewer chance matches than this is a copy when it has one."""


def collision_probability(cells: Array) -> Array:
    """Return, for each row of a column, the probability that an independent row equals it."""
    if math.prod(cells.shape[1:]) > _WIDEST:
        return np.zeros(len(cells))
    probability = np.ones(len(cells))
    for element in cells.reshape(len(cells), -1).T:
        values, indices, counts = np.unique(element, return_inverse=True, return_counts=True)
        probability *= counts[indices] / len(cells)
        gaps = np.diff(values[np.isfinite(values)].astype(float))
        if has_fractions(values) and len(gaps):
            # Measurements leave most of their possible values unused, and rounded readings few.
            probability *= np.where(np.isnan(element), 1.0, gaps.min() / np.median(gaps))
    return probability


def has_fractions(cells: Array) -> bool:
    """Tell whether a column holds real numbers, and not only whole ones or labels."""
    return cells.dtype.kind == "f" and bool((cells > np.floor(cells)).any())


def unexplained_matches(is_matched: Array, expected: Array) -> Array:
    """Flag the matched rows that chance does not explain.

    `expected` is the number of matches that each row would have by chance. Rows that rarely match
    by chance are copies if far more of them match than a Poisson count would give.
    """
    is_rare = expected < _RARE
    by_chance = expected[is_rare].sum()
    is_excess = is_matched[is_rare].sum() > 4 * by_chance + 3 * math.sqrt(2 * by_chance) + 2
    flags: Array = is_matched & (is_rare if is_excess else expected < _NEVER)
    return flags
