"""Randomness as a pure hash, so that no draw depends on the engine, the shard or the order."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nncli.ir.primitives.elementwise import Elementwise
from nncli.ir.types import Array, Type

# These functions serve NumPy on arrays and fused kernels on scalars. The casts keep numba,
# which widens integer arithmetic, at NumPy's width.


def derive_key(key: Any, number: Any) -> Any:
    """A new 64-bit key from a key and a number, by SplitMix64's mixing function."""
    x = np.uint64(key) + (np.uint64(number) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(x ^ (x >> np.uint64(31)))


def draw_uniform(key: Any, entry: Any) -> Any:
    """A float32 strictly between 0 and 1. It mixes in 32 bits, which vectorises."""
    x = np.uint32(np.uint32(key) + np.uint32(entry) * np.uint32(0x9E3779B9))
    x = np.uint32(np.uint32(x ^ (x >> np.uint32(16))) * np.uint32(0x7FEB352D))
    x = np.uint32(x ^ np.uint32(key >> 32))
    x = np.uint32(np.uint32(x ^ (x >> np.uint32(15))) * np.uint32(0x846CA68B))
    x = np.uint32(np.uint32(x ^ (x >> np.uint32(16))) * np.uint32(0x7FEB352D))
    return (np.float32(np.int32(x >> np.uint32(9))) + np.float32(0.5)) * np.float32(2.0**-23)


class DeriveKey(Elementwise):
    scalar = "derive_key({0}, {1})"

    @staticmethod
    def array(key: Array, number: Array, out: Array) -> None:
        out[...] = derive_key(key, number)


@dataclass(frozen=True)
class DrawUniform(Elementwise):
    dtype: str
    scalar = "{type}(draw_uniform({0}, {1}))"

    @staticmethod
    def array(key: Array, entry: Array, out: Array) -> None:
        out[...] = draw_uniform(key, entry)

    def infer(self, *operands: Type) -> Type:
        drawn = super().infer(*operands)
        return Type(drawn.shape, self.dtype, drawn.batched)
