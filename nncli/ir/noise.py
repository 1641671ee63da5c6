"""This module builds random values from keys, in the style of JAX's counter-based generator."""

import hashlib
import math

from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.primitives.random import DeriveKey, DrawUniform
from nncli.ir.types import FLOAT, Shape


def digest(name: str) -> int:
    """Hash a name to an integer. Unlike `hash`, the result is the same in every process."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])


def derive(key: Value, number: Value | int) -> Value:
    """Return a new key from a key and an integer, like `jax.random.fold_in`."""
    return DeriveKey()(key, ops.cast(number, "int64"))


def uniform(key: Value, shape: Shape) -> Value:
    """Draw from the uniform distribution, strictly between 0 and 1."""
    return DrawUniform(FLOAT.get())(key, ops.reshape(ops.arange(math.prod(shape)), shape))


def normal(key: Value, shape: Shape) -> Value:
    """Draw from the standard normal distribution, by the Box-Muller transform."""
    radius = ops.sqrt(-2 * ops.log(uniform(derive(key, 0), shape)))
    return radius * ops.cos(2 * math.pi * uniform(derive(key, 1), shape))
