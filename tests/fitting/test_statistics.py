import numpy as np
import pytest

from nncli.model.statistics import Moments


@pytest.mark.parametrize("width", [1, 31, 32, 44, 65, 128, 129])
def test_merged_moments_equal_numpys_far_from_zero(width):
    x = np.random.default_rng(width).integers(-99, 99, size=(2, 1000, width)) / 64
    first, second = (Moments.of(part + 1e7) for part in (x[:, :384], x[:, 384:]))
    for copy, rows in enumerate(x):
        moments = first.merged(second).at(copy)
        np.testing.assert_allclose(moments.mean - 1e7, rows.mean(axis=0), rtol=0, atol=1e-8)
        np.testing.assert_allclose(moments.covariance, np.cov(rows.T), rtol=0, atol=1e-9)
