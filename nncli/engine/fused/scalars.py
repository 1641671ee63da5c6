"""All that a kernel's source may name.

The C library's exp, tanh and erf take one number at a time, which stops LLVM from vectorising
a loop. So float32 gets polynomials, good to a few units in the last place. float64 keeps the
library's. No fast-math flag that assumes finite numbers is set: NaN and infinity propagate.
"""

# mypy: ignore-errors
# numba has no type stubs, and it types these functions itself.

import math

import numpy as np
from numba import boolean, cfunc, float32, float64, int64, njit, types
from numba.core.compiler import Compiler
from numba.extending import intrinsic

from nncli.ir.primitives import random
from nncli.ir.primitives.transcendental import ERF_LIMIT, ERF_SERIES

__all__ = ["boolean", "compiled", "float32", "float64", "int64", "math", "np"]
__all__ += ["add_in_any_order", "beats", "derive_key", "draw_uniform", "maximum", "select"]
__all__ += ["erf_float32", "exp_float32", "tanh_float32"]
__all__ += ["erf_float64", "exp_float64", "tanh_float64"]

_OPTIONS = {"fastmath": {"contract"}, "error_model": "numpy"}
_helper = njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)


class _DistinctPointers(Compiler):
    """Tells LLVM that buffers do not overlap, which saves it checking every pair in every loop."""

    def define_pipelines(self):
        self.state.flags.noalias = True
        return super().define_pipelines()


def compiled(counts, *dtypes):
    """The decorator of a kernel, which takes some whole numbers and a pointer to each dtype."""
    stored = (types.uint8 if dtype == boolean else dtype for dtype in dtypes)
    signature = types.void(*[int64] * counts, *map(types.CPointer, stored))
    return cfunc(signature, cache=True, pipeline_class=_DistinctPointers, **_OPTIONS)


@intrinsic
def select(typing, condition, a, b):
    """`a if condition else b` without a branch."""
    result = typing.unify_pairs(a, b)
    return result(boolean, result, result), lambda _, builder, __, args: builder.select(*args)


@intrinsic
def add_in_any_order(typing, a, b):
    """Lets a sum be vectorised, and leaves all other arithmetic in its written order."""

    def generate(context, builder, signature, args):
        if isinstance(a, types.Float):
            return builder.fadd(*args, flags=("reassoc", "nsz", "contract"))
        return builder.add(*args)

    return a(a, a), generate


@_helper
def beats(a: float, b: float) -> bool:
    """Whether `a` is the greater, counting NaN as the greatest of all, as NumPy does."""
    return (b == b) & (not a <= b)


@_helper
def maximum(a: float, b: float) -> float:
    return select((a > b) | (a != a), a, b)


_ROUNDER = float32(1.5 * 2**23)  # adding it leaves a whole number in the low bits
_LN2_HIGH = float32(355 / 512)  # few bits, so that its multiples are exact
_LN2_LOW = float32(math.log(2) - 355 / 512)
_EXP_SERIES = tuple(float32(1 / math.factorial(power)) for power in range(7, 0, -1))
_ERF_SERIES = tuple(map(float32, ERF_SERIES))


@_helper
def _polynomial(c: tuple[float, ...], x: float) -> float:
    return (((((c[0] * x + c[1]) * x + c[2]) * x + c[3]) * x + c[4]) * x + c[5]) * x + c[6]


@_helper
def _clamp(x: float, limit: float) -> float:
    return select(x > limit, limit, select(x < -limit, -limit, x))


@_helper
def _split_exp(x: float) -> tuple[float, float]:
    """(s, e) with exp(x) = 2 * s * (1 + e) and e small. Halving keeps s finite at the top."""
    rounded = x * float32(1 / math.log(2)) + _ROUNDER
    power = rounded - _ROUNDER
    rest = x - power * _LN2_HIGH - power * _LN2_LOW
    scale = np.int32((np.float32(rounded).view(np.int32) + 126) << 23).view(np.float32)
    return scale, rest * _polynomial(_EXP_SERIES, rest)


@_helper
def exp_float32(x: float) -> float:
    scale, excess = _split_exp(_clamp(x, float32(89)))
    return select(x < float32(-86.9), float32(0), (scale + scale * excess) * float32(2))


@_helper
def tanh_float32(x: float) -> float:
    half, excess = _split_exp(_clamp(x + x, float32(20)))
    scale = half + half
    expm1 = scale * excess + (scale - float32(1))
    return expm1 / (expm1 + float32(2))


@_helper
def erf_float32(x: float) -> float:
    x = _clamp(x, float32(ERF_LIMIT))
    return tanh_float32(x * _polynomial(_ERF_SERIES, x * x))


exp_float64, tanh_float64, erf_float64 = math.exp, math.tanh, math.erf
derive_key, draw_uniform = _helper(random.derive_key), _helper(random.draw_uniform)
