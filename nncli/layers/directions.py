"""This module finds the directions that the data spans, for the fitted layers.

They are found at unit variance, so the scale of a column does not matter.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nncli.plugin import Array, FitProblem, Moments

_MIN_EIGENVALUE = 1e-12  # of the correlation matrix, as a share of the largest


def varying(moments: Moments, dtype: str) -> Array:
    """Return the mask of the features that vary by more than the rounding of `dtype`."""
    variance = moments.covariance
    variance = variance.diagonal() if variance.ndim == 2 else variance
    return np.asarray(variance > 4 * rounding(moments, dtype))


def rounding(moments: Moments, dtype: str) -> Array:
    """Return a bound on the variance that rounding to `dtype` alone gives each feature."""
    return np.asarray((float(np.finfo(dtype).eps) * moments.mean) ** 2)


@dataclass(frozen=True)
class Directions:
    """`Directions` holds a basis of the data's span, as two `[features, rank]` matrices."""

    whitening: Array
    """The matrix that maps centred data to data with identity covariance."""
    factor: Array
    """The matrix `F` for which `F @ F.T` is the covariance."""

    @classmethod
    def of(cls, covariance: Array, varies: Array, noise: Array) -> Directions:
        """Find the directions among the features that vary, above their rounding `noise`."""
        deviation = np.sqrt(covariance.diagonal()[varies])[:, None]
        correlation = covariance[np.ix_(varies, varies)] / deviation / deviation.T
        values, vectors = np.linalg.eigh(correlation)
        spanned = values > _MIN_EIGENVALUE * values.max(initial=0)
        spanned &= values > noise[varies] @ (vectors / deviation) ** 2
        roots, vectors = np.sqrt(values[spanned]), vectors[:, spanned]
        whitening, factor = np.zeros((2, len(covariance), len(roots)))
        whitening[varies], factor[varies] = vectors / roots / deviation, vectors * roots * deviation
        return cls(whitening, factor)

    @property
    def rank(self) -> int:
        return int(self.factor.shape[1])

    def ranked_by(self, matrix: Array) -> tuple[Array, Array]:
        """Solve `matrix @ w = value * covariance @ w`. Return rising values, and `w` in rows."""
        values, vectors = np.linalg.eigh(self.whitening.T @ matrix @ self.whitening)
        return values, (self.whitening @ vectors).T

    def inverse_of(self, weight: Array) -> Array:
        """Return the pseudo-inverse of `weight` whose results lie in the data's span."""
        if self.rank == len(self.factor):
            return np.linalg.pinv(weight)
        basis = np.linalg.qr(self.factor)[0]
        return np.asarray(basis @ np.linalg.pinv(weight @ basis))


def signed(weight: Array, dtype: str) -> Array:
    """Flip each row so that its largest element is positive once it is stored as `dtype`."""
    largest = np.abs(weight.astype(dtype)).argmax(axis=1)
    return np.asarray(weight * np.sign(weight[np.arange(len(weight)), largest])[:, None])


def spanned_directions(
    problem: FitProblem, moments: Moments, units: int | None = None
) -> Directions:
    """Return the data's directions, or raise an error if there are fewer than `units`."""
    problem.check_rows(moments)
    varies, noise = varying(moments, problem.dtype), rounding(moments, problem.dtype)
    found = Directions.of(moments.covariance, varies, noise)
    if found.rank < (units or 1):
        wanted = f"{units} units" if (units or 1) > 1 else "an input that varies"
        cause = "constant columns, and those that others determine, add nothing"
        if moments.count <= len(moments.mean):
            cause = f"there are only {moments.count:.0f} training rows"
        raise problem.error(
            f"needs {wanted}, but its input has rank {found.rank}",
            f"lower `units` to {found.rank}: {cause}" if found.rank else cause,
        )
    return found
