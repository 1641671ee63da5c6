"""This module defines constants: arrays that are known when the graph is built."""

from __future__ import annotations

from dataclasses import field

import numpy as np
from numpy.typing import ArrayLike

from nncli.ir.graph import Primitive, Value
from nncli.ir.types import FLOAT, Array, Type


class Constant(Primitive, name="constant"):
    """A `Constant` is an array that is the same for all rows."""

    type: Type
    content: bytes = field(repr=False)  # not an array, so that equal constants hash alike

    @classmethod
    def of(cls, array: Array) -> Constant:
        is_index = array.dtype == np.int64 and array.size > 0 and array.min() >= 0
        classes = int(array.max()) + 1 if is_index else None
        return cls(Type(array.shape, array.dtype.name, classes=classes), array.tobytes())

    @property
    def array(self) -> Array:
        return np.frombuffer(self.content, self.type.dtype).reshape(self.type.shape)

    def infer(self) -> Type:
        return self.type

    def compute(self, out: Array) -> None:
        out[0] = self.array


def constant(content: ArrayLike, dtype: str | None = None) -> Value:
    """Return a constant. Its default dtype is bool, int64 or the model's float dtype."""
    array = np.asarray(content)
    natural = {"b": "bool", "i": "int64"}.get(array.dtype.kind, FLOAT.get())
    with np.errstate(over="ignore"):
        return Constant.of(array.astype(dtype or natural))()


def number_in(value: Value) -> float | None:
    """Return the value as a Python number if it is a constant with one element, or else None."""
    if isinstance(value.op, Constant) and value.type.size == 1:
        number: float = value.op.array.item()
        return number
    return None
