"""Random values from keys."""

import hashlib
import math

from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.primitives.random import DeriveKey, DrawUniform
from nncli.ir.types import FLOAT, Shape


def digest(name: str) -> int:
    """A number for a name that is the same in every process, as `hash` is not."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])


def derive(key: Value, number: Value | int) -> Value:
    return DeriveKey()(key, ops.cast(number, "int64"))


def uniform(key: Value, shape: Shape) -> Value:
    return DrawUniform(FLOAT.get())(key, ops.reshape(ops.arange(math.prod(shape)), shape))


def normal(key: Value, shape: Shape) -> Value:
    """By the Box-Muller transform."""
    radius = ops.sqrt(-2 * ops.log(uniform(derive(key, 0), shape)))
    return radius * ops.cos(2 * math.pi * uniform(derive(key, 1), shape))
