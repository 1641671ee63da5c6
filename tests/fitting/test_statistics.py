"""These tests check that merged moments equal NumPy's."""

import numpy as np
import pytest

from nncli.model.estimators import Moments


@pytest.mark.parametrize("width", [1, 31, 32, 44, 65, 128, 129])
@pytest.mark.parametrize("shift", [0, 1e7])
def test_merged_moments_equal_numpys(width, shift):
    x = np.random.default_rng(width).integers(-99, 99, size=(2, 1000, width)) / 64
    first, second = (Moments.of(part + shift) for part in (x[:, :384], x[:, 384:]))
    for copy, rows in enumerate(x):
        moments = first.merged(second).at(copy)
        np.testing.assert_allclose(moments.mean - shift, rows.mean(axis=0), rtol=0, atol=1e-8)
        np.testing.assert_allclose(moments.covariance, np.cov(rows.T), rtol=0, atol=1e-9)
