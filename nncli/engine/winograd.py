"""This module defines Winograd's method F(4x4, 3x3), and says which convolutions it speeds up.

A tile of the image and a filter are each transformed into 6x6 numbers. Their products, summed over
the channels and transformed back, give a 4x4 tile of features: 36 multiplies in place of 144.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from nncli.ir.graph import Node
from nncli.ir.primitives.convolution import Conv, ConvFilterGrad, ConvTranspose
from nncli.ir.types import Array, Shape

Convolution = Conv | ConvTranspose | ConvFilterGrad

TILE, TAPS, SIDE = 4, 3, 6  # the sides of a tile of features, a filter, and a transformed tile
_POINTS = 0, 0.625, -0.625, 1.5, -1.5  # these give half the rounding error of 0, 1, -1, 2, -2
# Transforming one element takes as long as this many multiplies:
_IMAGE_COST, _FILTER_COST = 15, 30
_MIN_GAIN = 1.3


def _powers(count: int) -> Array:
    """Return the matrix that evaluates a polynomial at the points, and at infinity."""
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


_OTHERS = [[x for x in _POINTS if x != point] for point in (*_POINTS, math.inf)]
_SCALES = [math.prod(point - x for x in _POINTS if x != point) for point in _POINTS]
# The transforms, which are usually called B^T, G and A:
OF_IMAGE = np.array([np.pad(polyfromroots(x), (0, SIDE - 1 - len(x))) for x in _OTHERS])
OF_FILTERS = _powers(TAPS) / np.array([*_SCALES, 1])[:, None]
OF_FEATURES = _powers(TILE)


def tile_counts(image: Shape) -> Shape:
    """Return how many tiles cover an image, down and across."""
    return tuple(-(-size // TILE) for size in image[:2])


def suits_winograd(node: Node, rows: int) -> bool:
    """Return whether the node is a convolution that the method speeds up, on so many rows."""
    if not isinstance(op := node.op, Convolution):
        return False
    g, batched = op.geometry, [x.type.batched for x in (*node.inputs, *node.outputs)]
    filters, *window, channels = g.filters
    if window != [TAPS, TAPS] or {*g.stride, *g.dilation, g.groups} != {1}:
        return False
    if batched != ([True, True, False] if isinstance(op, ConvFilterGrad) else [True, False, True]):
        return False
    tiles, pairs = rows * math.prod(tile_counts(g.features)), filters * channels
    plane = tiles * (pairs + (filters + channels) * _IMAGE_COST) + pairs * _FILTER_COST
    return SIDE**2 * plane * _MIN_GAIN < rows * math.prod(g.features[:2]) * TAPS**2 * pairs
