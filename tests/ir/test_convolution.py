"""These tests compare the convolutions' NumPy rules with their definition, one tap at a time."""

import numpy as np
import pytest

from nncli.ir.primitives import convolution
from nncli.ir.primitives.convolution import Conv, ConvFilterGrad, ConvTranspose, Geometry

ROWS = 5


def random_geometry(rng):
    groups, channels, filters = (int(rng.choice(n)) for n in ([1, 1, 3], [1, 4, 9], [1, 2, 30]))
    kernel, stride = (tuple(rng.integers(1, 5, 2).tolist()) for _ in range(2))
    dilation, before = (tuple(rng.choice(n, 2).tolist()) for n in ([1, 1, 2, 3], [0, 1, 2, 6]))
    sides, windows = rng.integers(1, 10, 2).tolist(), rng.integers(1, 8, 2).tolist()
    shapes = (*sides, groups * channels), (groups * filters, *kernel, channels)
    return Geometry(*shapes, (*windows, groups * filters), stride, dilation, before)


def by_definition(g, image, filters, features):
    """The sum of all pixel * tap * feature has these gradients. Every row has its own filters."""
    found = [np.zeros_like(x) for x in (image, filters, features)]
    for y, x, i, j in np.ndindex(*g.features[:2], *g.filters[1:3]):
        at = np.multiply((y, x), g.stride) + np.multiply((i, j), g.dilation) - g.before
        if (at >= 0).all() and (at < g.image[:2]).all():
            pixel = image[:, at[0], at[1]].reshape(ROWS, g.groups, 1, -1)
            tap = filters[:, :, i, j].reshape(ROWS, g.groups, -1, g.filters[3])
            feature = features[:, y, x].reshape(ROWS, g.groups, -1, 1)
            found[0][:, at[0], at[1]] += (tap * feature).sum(2).reshape(ROWS, -1)
            found[1][:, :, i, j] += (pixel * feature).reshape(ROWS, -1, g.filters[3])
            found[2][:, y, x] += (pixel * tap).sum(3).reshape(ROWS, -1)
    return found


@pytest.mark.parametrize("has_own_filters", [False, True])
@pytest.mark.parametrize("chunk_elements", [300, 1 << 18])
def test_any_geometry(monkeypatch, has_own_filters, chunk_elements):
    monkeypatch.setattr(convolution, "_CHUNK_ELEMENTS", chunk_elements)
    monkeypatch.setattr(convolution, "_MIN_WINDOWS", 1)
    rng = np.random.default_rng(chunk_elements + has_own_filters)
    for _ in range(60):
        g = random_geometry(rng)
        image, features = (rng.normal(size=(ROWS, *shape)) for shape in (g.image, g.features))
        filters = rng.normal(size=(ROWS if has_own_filters else 1, *g.filters))
        each = np.broadcast_to(filters, (ROWS, *g.filters))
        d_image, d_filters, convolved = by_definition(g, image, each, features)
        d_filters = d_filters if has_own_filters else d_filters.sum(0, keepdims=True)
        for op, operands, wanted in (
            (Conv(g), (image, filters), convolved),
            (ConvTranspose(g), (features, filters), d_image),
            (ConvFilterGrad(g, not has_own_filters), (image, features), d_filters),
        ):
            found = np.full(wanted.shape, np.nan)
            op.compute(found, *operands)
            np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-11, err_msg=str(op))
