"""What a value is (its type) and where it came from (its origin)."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from nncli.diagnostics import NncliError, Span
from nncli.unknown import Unknown

Array = NDArray[Any]
Shape = tuple[int, ...]
T = TypeVar("T")
Role = Literal["", "partial", "selection", "guarded"]


class ShapeError(NncliError):
    """Operands that do not fit an operation. The builder adds their names and place."""


@dataclass(frozen=True)
class Type:
    """One row's shape. At run time every array has one more axis in front: the rows, or 1."""

    shape: Shape
    dtype: str  # float32, float64, int64 or bool
    batched: bool = False
    classes: int | None = field(default=None, compare=False)
    """For an index: every entry is known to lie in `range(classes)`."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    def reshaped(self, shape: Sequence[int]) -> Type:
        return replace(self, shape=tuple(shape))

    def resized(self, axis: int, size: int) -> Type:
        shape = list(self.shape)
        shape[axis] = size
        return self.reshaped(shape)

    def array_shape(self, rows: int) -> Shape:
        return (rows if self.batched else 1, *self.shape)

    def zeros(self, rows: int) -> Array:
        return np.zeros(self.array_shape(rows), self.dtype)


@dataclass(frozen=True)
class Origin:
    """The recipe node that an operation serves. Errors, timings and traces speak in these."""

    path: str = ""
    span: Span | None = None
    backward: bool = False
    role: Role = ""
    """It marks a function that may give NaN, one that may discard it, or a gradient between."""


ORIGIN: ContextVar[Origin] = ContextVar("origin", default=Origin())  # noqa: B039 (it is frozen)
FLOAT: ContextVar[str] = ContextVar("float", default="float32")
"""The dtype that integers and plain numbers take when an operation needs real numbers."""
IN_TRAINING_GRADIENT: ContextVar[bool] = ContextVar("descending", default=False)
"""Whether the gradient being built is the one that trains the model."""


@contextmanager
def using(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def show(shape: Sequence[int]) -> str:
    return f"[{', '.join(map(repr, shape))}]"


def is_one(size: int) -> bool:
    return size == 1 and not isinstance(size, Unknown)


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = [shape[axis] for shape in shapes if len(shape) >= -axis and not is_one(shape[axis])]
        size = next((each for each in sizes if not isinstance(each, Unknown)), (*sizes, 1)[0])
        if any(each != size for each in sizes):
            raise ShapeError(
                f"shapes {' and '.join(map(show, shapes))} do not broadcast",
                help="counting from the last axis, sizes must be equal or 1",
            )
        result.append(size)
    return tuple(result)


def negative_axis(axis: int, shape: Shape) -> int:
    """Axes are stored counted from the end, so that the row axis never shifts them."""
    if not -len(shape) <= axis < len(shape):
        raise ShapeError(
            f"shape {show(shape)} has no axis {axis}",
            help="axes count within one row: there is no batch axis",
        )
    return axis - len(shape) if axis >= 0 else axis
