"""This module implements the functions that a primitive's `scalar` rule may call.

The C library's exp, tanh and erf are not vectorised. So float32 uses polynomials, accurate to a few
units in the last place, and float64 calls the library.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace

from nncli.engine.llvm import vector
from nncli.engine.llvm.vector import Vector, build_vector, call, cast, clamp, multiply_add, select
from nncli.ir.primitives import random
from nncli.ir.primitives.transcendental import ERF_LIMIT, ERF_SERIES

_ROUNDER = 1.5 * 2**23  # adding it leaves a whole number in the low bits
_LN2_HIGH = 355 / 512  # few bits, so that its multiples are exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_EXP_SERIES = [1 / math.factorial(power) for power in range(7, 0, -1)]


def maximum(a: Vector, b: Vector) -> Vector:
    """Return the greater operand, or NaN if either is NaN."""
    return select((a > b) | (a != a), a, b)


def _from_library(name: str, *operands: Vector) -> Vector:
    """Call a function of the C library on each lane."""
    if operands[0].dtype == "float32":
        name += "f"
    lanes = range(max(x.count for x in operands))
    return build_vector([call(name, *(x.lane(lane) for x in operands)) for lane in lanes])


def _polynomial(coefficients: Sequence[float], x: Vector) -> Vector:
    """Evaluate a polynomial by Horner's rule. The highest power comes first."""
    total = cast(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        total = multiply_add(total, x, coefficient)
    return total


def _split_exp(x: Vector) -> tuple[Vector, Vector]:
    """Return (s, e) such that exp(x) = 2 * s * (1 + e) and e is small.

    The factor of 2 keeps s finite for the largest x.
    """
    rounded = multiply_add(x, 1 / math.log(2), _ROUNDER)
    power = rounded - _ROUNDER
    rest = multiply_add(power, -_LN2_LOW, multiply_add(power, -_LN2_HIGH, x))
    scale = ((rounded.bitcast("int32") + 126) << 23).bitcast("float32")
    return scale, rest * _polynomial(_EXP_SERIES, rest)


def _for_float32(function: Callable[[Vector], Vector]) -> Callable[[Vector], Vector]:
    """Use the decorated function for float32, and its namesake in the C library for float64."""
    return lambda x: function(x) if x.dtype == "float32" else _from_library(function.__name__, x)


@_for_float32
def exp(x: Vector) -> Vector:
    vanishes = x < -85.5
    scale, excess = _split_exp(clamp(select(vanishes, 0, x), -89, 89))  # denormals are slow
    return select(vanishes, 0, multiply_add(scale, excess, scale) * 2)


@_for_float32
def tanh(x: Vector) -> Vector:
    half, excess = _split_exp(clamp(x + x, -20, 20))
    scale = half + half
    expm1 = multiply_add(scale, excess, scale - 1)
    return expm1 / (expm1 + 2)


@_for_float32
def erf(x: Vector) -> Vector:
    x = clamp(x, -ERF_LIMIT, ERF_LIMIT)
    return tanh(x * _polynomial(ERF_SERIES, x * x))


_DTYPES = ("bool", "float32", "float64", "int32", "int64", "uint32", "uint64")
_CASTS = {dtype: functools.partial(cast, dtype=dtype) for dtype in _DTYPES}

_FROM_LIBRARY = "log", "log1p", "sin", "cos", "pow"

FUNCTIONS: dict[str, Callable[..., Vector]] = {
    **_CASTS,
    "select": select,
    "maximum": maximum,
    "exp": exp,
    "tanh": tanh,
    "erf": erf,
    **{name: functools.partial(_from_library, name) for name in _FROM_LIBRARY},
    **{name: functools.partial(vector.intrinsic, name) for name in ("sqrt", "floor", "rint")},
    "derive_key": functools.partial(random.derive_key, to=SimpleNamespace(**_CASTS)),
    "draw_uniform": functools.partial(random.draw_uniform, to=SimpleNamespace(**_CASTS)),
}
