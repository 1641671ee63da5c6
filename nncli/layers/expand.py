"""Polynomial expansion."""

import math
from itertools import combinations_with_replacement

import numpy as np

from nncli.diagnostics import NncliError
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.model.core.scope import Scope
from nncli.model.layer_types.fitted import vector
from nncli.model.layer_types.registry import Layer, layer
from nncli.recipe.options import Count
from nncli.unknown import UNKNOWN, Unknown

_MOST_ENTRIES = 1 << 24
_HIGHEST_DEGREE = 64
_MOST_PICKED = 40  # multiplications a monomial; beyond that, slices are long enough to be fast


@layer("expand")
class Expand(Layer):
    """All monomials of the last axis, by degree and then in order: a, b, aa, ab, bb."""

    degree: Count = 2
    """The highest degree. There is no constant."""

    def build(self, scope: Scope, x: Value) -> Value:
        x = vector(x)
        *outer, width = x.shape
        if isinstance(width, Unknown):
            return ops.reshape(x, (*outer, UNKNOWN))
        self._check_size(scope, x)
        parts = [x]
        for degree in range(2, self.degree + 1):
            is_small = width * degree <= _MOST_PICKED
            parts.append(_by_picking(x, degree) if is_small else _by_slicing(x, parts[-1], degree))
        return ops.concat(parts)

    def _check_size(self, scope: Scope, x: Value) -> None:
        width, degree = x.shape[-1], min(self.degree, _HIGHEST_DEGREE)
        entries = (math.comb(width + degree, degree) - 1) * math.prod(x.shape[:-1])
        if self.degree > degree or entries > _MOST_ENTRIES:
            size = f"{entries:,}" if entries < 10**15 else "over 10^15"
            cause = f"{size} numbers a row, and {_MOST_ENTRIES:,} is the most"
            raise NncliError(
                f"`{scope.module.path}` is too large for memory: degree {self.degree} of {width:,} "
                + (f"entries gives {cause}" if self.degree == degree else f"is above {degree}"),
                self.span("degree"),
                help="lower `degree`, or put a `pca` or `sfa` with fewer `units` before it",
            )


def _by_picking(x: Value, degree: int) -> Value:
    """Products with matrices of 0 and 1 pick each factor exactly, and faster than indexing."""
    width = x.shape[-1]
    factors = np.array(list(combinations_with_replacement(range(width), degree))).T
    first, *others = (ops.linear(x, ops.constant(np.eye(width)[each])) for each in factors)
    return math.prod(others, start=first)


def _by_slicing(x: Value, lower: Value, degree: int) -> Value:
    """Each entry times the monomials of one degree less that hold no earlier entry."""
    width = x.shape[-1]
    tails = (math.comb(width - first + degree - 2, degree - 1) for first in range(width))
    return ops.concat(
        [
            ops.slice_axis(x, -1, slice(first, first + 1))
            * ops.slice_axis(lower, -1, slice(-tail, None))
            for first, tail in enumerate(tails)
        ]
    )
