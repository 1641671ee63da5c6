"""The directions that data spans. They are found at unit variance, so no column's scale matters."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nncli.ir.types import Array
from nncli.model.estimators.statistics import Moments

_LEAST_EIGENVALUE = 1e-12  # of the correlation matrix, as a share of the largest


def varying(moments: Moments, dtype: str) -> Array:
    """Which entries differ by more than the rounding of the dtype that they were computed in."""
    variance = moments.covariance
    variance = variance.diagonal() if variance.ndim == 2 else variance
    return np.asarray(variance > 4 * rounding(moments, dtype))


def rounding(moments: Moments, dtype: str) -> Array:
    """A bound on the variance that rounding alone gives each entry, far from zero."""
    return np.asarray((float(np.finfo(dtype).eps) * moments.mean) ** 2)


@dataclass(frozen=True)
class Directions:
    """Two `[entries, rank]` matrices."""

    whitening: Array
    """Centred data times this has the identity for its covariance."""
    factor: Array
    """This times its own transpose is the covariance."""

    @classmethod
    def of(cls, covariance: Array, varies: Array, noise: Array) -> Directions:
        deviation = np.sqrt(covariance.diagonal()[varies])[:, None]
        values, vectors = np.linalg.eigh(
            covariance[np.ix_(varies, varies)] / deviation / deviation.T
        )
        spanned = values > _LEAST_EIGENVALUE * values.max(initial=0)
        spanned &= values > noise[varies] @ (vectors / deviation) ** 2
        roots, vectors = np.sqrt(values[spanned]), vectors[:, spanned]
        whitening, factor = np.zeros((2, len(covariance), len(roots)))
        whitening[varies], factor[varies] = vectors / roots / deviation, vectors * roots * deviation
        return cls(whitening, factor)

    @property
    def rank(self) -> int:
        return int(self.factor.shape[1])

    def ranked_by(self, matrix: Array) -> tuple[Array, Array]:
        """The rising solutions of `matrix w = value covariance w`, each `w` a row."""
        values, vectors = np.linalg.eigh(self.whitening.T @ matrix @ self.whitening)
        return values, (self.whitening @ vectors).T

    def inverse_of(self, weight: Array) -> Array:
        """The pseudo-inverse among these directions, so that what it gives could be data."""
        if self.rank == len(self.factor):
            return np.linalg.pinv(weight)
        basis = np.linalg.qr(self.factor)[0]
        return np.asarray(basis @ np.linalg.pinv(weight @ basis))


def signed(weight: Array, dtype: str) -> Array:
    """Each row with its largest entry positive, as it will be stored."""
    largest = np.abs(weight.astype(dtype)).argmax(axis=1)
    return np.asarray(weight * np.sign(weight[np.arange(len(weight)), largest])[:, None])
