"""This module defines the `expand` layer, a polynomial expansion of the last axis."""

import math
from itertools import combinations_with_replacement

import numpy as np

from nncli.layers.shapes import vector
from nncli.plugin import Count, Layer, NncliError, Scope, Unknown, Value, layer, ops

_MAX_ELEMENTS = 1 << 24
_MAX_DEGREE = 64
_MAX_PICKED = 40  # multiplications a monomial; beyond that, slices are long enough to be fast


@layer("expand")
class Expand(Layer):
    """All monomials of the last axis, by degree and then in order: a, b, aa, ab, bb."""

    degree: Count = 2
    """The highest degree. There is no constant."""

    def build(self, scope: Scope, x: Value) -> Value:
        x = vector(x)
        width = x.shape[-1]
        if isinstance(width, Unknown):
            return x  # the result's width is unknown too
        self._check_size(scope, x)
        parts = [x]
        for degree in range(2, self.degree + 1):
            is_small = width * degree <= _MAX_PICKED
            parts.append(_by_picking(x, degree) if is_small else _by_slicing(x, parts[-1], degree))
        return ops.concat(parts)

    def _check_size(self, scope: Scope, x: Value) -> None:
        width, degree = x.shape[-1], min(self.degree, _MAX_DEGREE)
        elements = (math.comb(width + degree, degree) - 1) * math.prod(x.shape[:-1])
        if self.degree > degree or elements > _MAX_ELEMENTS:
            size = f"{elements:,}" if elements < 10**15 else "over 10^15"
            cause = f"{size} numbers a row, and {_MAX_ELEMENTS:,} is the most"
            raise NncliError(
                f"`{scope.path}` is too large for memory: degree {self.degree} of {width:,} "
                + (f"elements gives {cause}" if self.degree == degree else f"is above {degree}"),
                self.span("degree"),
                help="lower `degree`, or put a `pca` or `sfa` with fewer `units` before it",
            )


def _by_picking(x: Value, degree: int) -> Value:
    """Return the monomials of one degree. Products with 0/1 matrices beat indexing here."""
    width = x.shape[-1]
    factors = np.array(list(combinations_with_replacement(range(width), degree))).T
    first, *others = (ops.linear(x, ops.constant(np.eye(width)[each])) for each in factors)
    return math.prod(others, start=first)


def _by_slicing(x: Value, lower: Value, degree: int) -> Value:
    """Return the monomials of one degree: each element times a tail of the `lower` ones."""
    width = x.shape[-1]
    products = []
    for first in range(width):
        tail = math.comb(width - first + degree - 2, degree - 1)
        element = ops.slice_axis(x, -1, slice(first, first + 1))
        products.append(element * ops.slice_axis(lower, -1, slice(-tail, None)))
    return ops.concat(products)
