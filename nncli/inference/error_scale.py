"""This module models the size of a prediction's error, so that an interval can follow it.

The log of the mean absolute error is a sum of piecewise-linear terms: one of the prediction, and
one of each input that has a significant effect. It is a gamma regression with a smoothness penalty.
"""

from typing import NamedTuple

import numpy as np

from nncli.ir.types import Array

_BLOCKS = 5
_ROUNDS, _TERMS_PER_ROUND = 3, 3
_ITERATIONS = 5
_SMOOTHING = 6.0  # the penalty on the difference between neighbouring knots, in rows
_MAX_RATIO = 6.0  # an error counts as at most this many times its expected size
_MIN_SIZE = 1e-3  # of the mean, so that exact predictions do not take the scale to zero
_SCREENED_CELLS = 500_000
_MIN_SCREENED_ROWS = 1000


class ScaleFit(NamedTuple):
    """A `ScaleFit` has the knots of each chosen feature, and the terms' values at those knots."""

    knots: dict[int, Array]
    values: dict[int, Array]
    """Row `b` is fitted without block `b` of the rows, and the last row is fitted to all."""


def blocks_of(rows: int) -> Array:
    """Number the rows by block. Blocks are contiguous, as neighbouring windows share errors."""
    return np.arange(rows) * _BLOCKS // rows


def fit_scale(features: Array, sizes: Array, blocks: Array) -> ScaleFit:
    """Fit the absolute errors `sizes`. Feature 0, the prediction, always has a term."""
    unit = float(sizes.mean()) or 1.0
    sizes = np.maximum(sizes / unit, _MIN_SIZE)
    count = int(np.clip(len(sizes) ** (1 / 3), 3, 12))
    some = features[:: -(-len(features) // 2000)]
    all_knots = np.quantile(some, np.linspace(0.005, 0.995, count), axis=0, method="nearest").T
    screened = max(_MIN_SCREENED_ROWS, _SCREENED_CELLS // features.shape[1])
    step = -(-len(sizes) // screened)
    bins = _bins(features[::step], all_knots[:, 1:-1])

    knots: dict[int, Array] = {}
    bases, chosen = [], [0]
    for round_ in range(_ROUNDS + 1):
        for feature in chosen:
            knots[feature] = np.unique(all_knots[feature]).astype(float)
            bases.append(_hat_basis(features[:, feature], knots[feature]))
        basis, penalty = np.hstack(bases), _penalty([len(each) for each in knots.values()])
        (fitted,) = _solve(basis, penalty, sizes, np.ones((len(sizes), 1))).T
        ratios = np.minimum(sizes * np.exp(-basis @ fitted), _MAX_RATIO)
        if round_ == _ROUNDS or not (chosen := _significant(bins, ratios[::step], [*knots])):
            break
    is_used = blocks[:, None] != np.arange(_BLOCKS + 1)
    solved = _solve(basis, penalty, sizes, is_used.astype(float))
    solved[: len(knots[0])] += np.log(unit)
    ends = np.cumsum([len(each) for each in knots.values()])
    return ScaleFit(knots, dict(zip(knots, np.split(solved.T, ends[:-1], axis=1), strict=True)))


def _bins(features: Array, edges: Array) -> Array:
    """Return each cell's bin, numbered on from one feature to the next."""
    # An edge at the largest value would not part it from the others, as in a flag that is mostly 1.
    edges = np.minimum(edges, np.nextafter(features.max(axis=0), -np.inf)[:, None])
    bins = np.zeros(features.shape, np.uint8)
    for edge in np.ascontiguousarray(edges.T):
        bins += features > edge
    return np.asarray(bins + np.arange(features.shape[1]) * (edges.shape[1] + 1))


def _significant(bins: Array, ratios: Array, used: list[int]) -> list[int]:
    """Return the few features between whose bins the ratios differ most, beyond chance."""
    width, centred = bins.shape[1], ratios - ratios.mean()
    counts = np.bincount(bins.ravel())
    sums = np.bincount(bins.ravel(), centred.repeat(width))
    starts = bins.min(axis=0)
    gains = np.add.reduceat(sums**2 / (counts + _SMOOTHING), starts) / (centred.var() or 1)
    freedom = np.maximum(np.add.reduceat(counts > 0, starts) - 1, 1)
    # This is the Wilson-Hilferty approximation: a chi-squared variable as a normal one.
    spread = 2 / (9 * freedom)
    scores = (np.cbrt(gains / freedom) - 1 + spread) / np.sqrt(spread)
    scores[used] = 0
    best = np.argsort(-scores, kind="stable")[:_TERMS_PER_ROUND]
    threshold = max(np.sqrt(2 * np.log(5 * width)), scores[best[0]] / 2)
    return [int(feature) for feature in best if scores[feature] > threshold]


def _hat_basis(values: Array, knots: Array) -> Array:
    """Return the weights with which `np.interp` mixes the values at the knots, for each row."""
    position = np.interp(values, knots, np.arange(len(knots)))
    return np.asarray(np.maximum(1 - np.abs(position[:, None] - np.arange(len(knots))), 0))


def _penalty(sizes: list[int]) -> Array:
    """Return the matrix that penalises differences between neighbouring knots of each term."""
    term = np.arange(len(sizes)).repeat(sizes)
    differences = np.diff(np.eye(len(term)), axis=0)[np.diff(term) == 0]
    return np.asarray(_SMOOTHING * differences.T @ differences + 1e-3 * np.eye(len(term)))


def _solve(basis: Array, penalty: Array, sizes: Array, weights: Array) -> Array:
    """Fit one set of coefficients for each column of `weights`, by Fisher scoring."""
    whole = basis.T @ basis + penalty
    left_out = (basis[column == 0] for column in weights.T)
    inverses = np.linalg.inv([whole - rows.T @ rows for rows in left_out])

    def step(gradient: Array) -> Array:
        return np.asarray(np.einsum("kij,jk->ik", inverses, gradient))

    # Least squares on the logs is near the result. For normal errors it is 0.4 too low.
    solved = step(basis.T @ (weights * (np.log(sizes) + 0.4)[:, None]))
    for _ in range(_ITERATIONS):
        ratios = np.minimum(sizes[:, None] * np.exp(-basis @ solved), _MAX_RATIO)
        solved += step(basis.T @ (weights * (ratios - 1)) - penalty @ solved)
    return solved
