"""This module defines counter-based random numbers.

Each draw is a pure hash of a key and an index, so it does not depend on the engine, the shard or
the order of execution.
"""

from typing import Any

import numpy as np

from nncli.ir.primitives.elementwise import Elementwise
from nncli.ir.types import Array, Type

# The next two functions run on NumPy arrays and on a kernel's vectors. `to` supplies the casts.


def derive_key(key: Any, number: Any, to: Any = np) -> Any:
    """Mix a key and a number into a new 64-bit key, by SplitMix64's mixing function."""
    x = to.uint64(key) + (to.uint64(number) + to.uint64(1)) * to.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> 30)) * to.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * to.uint64(0x94D049BB133111EB)
    return to.int64(x ^ (x >> 31))


def draw_uniform(key: Any, index: Any, to: Any = np) -> Any:
    """Return a float32 strictly between 0 and 1. The mixing uses 32 bits, which vectorises well."""
    x = to.uint32(key) + to.uint32(index) * to.uint32(0x9E3779B9)
    x = (x ^ (x >> 16)) * to.uint32(0x7FEB352D)
    x = x ^ to.uint32(key >> 32)
    x = (x ^ (x >> 15)) * to.uint32(0x846CA68B)
    x = (x ^ (x >> 16)) * to.uint32(0x7FEB352D)
    return (to.float32(to.int32(x >> 9)) + to.float32(0.5)) * to.float32(2.0**-23)


class DeriveKey(Elementwise, name="derivekey"):
    scalar = "derive_key({0}, {1})"

    @staticmethod
    def array(key: Array, number: Array, out: Array) -> None:
        out[...] = derive_key(key, number)


class DrawUniform(Elementwise, name="drawuniform"):
    dtype: str
    scalar = "{type}(draw_uniform({0}, {1}))"

    @staticmethod
    def array(key: Array, index: Array, out: Array) -> None:
        out[...] = draw_uniform(key, index)

    def infer(self, *operands: Type) -> Type:
        drawn = super().infer(*operands)
        return Type(drawn.shape, self.dtype, drawn.batched)
