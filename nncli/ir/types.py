"""This module defines a value's `Type`, a node's `Origin`, and helpers for shapes.

It also has the context variables that apply while a graph is being built.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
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

BFLOAT16 = "uint16"
"""The dtype that holds the bits of bfloat16, which NumPy lacks. Only `ops.widen` reads them."""


class ShapeError(NncliError):
    """The operands do not fit an operation. The model builder adds their names and span."""


@dataclass(frozen=True)
class Packing:
    """A `Packing` is a choice, made anew for each batch, of some of every row's `positions`.

    Only compiled engines make one. A value that it batches has a row for each chosen position.
    """

    number: int
    positions: int

    def likely(self, rows: int) -> int:
        """Guess how many positions of `rows` rows are chosen. It is at most 32 times too few."""
        return rows * min(self.positions, max(16, self.positions // 32))


Batched = bool | Packing
"""Whether a value has a row for each row of the batch, or else which packing gives it its rows."""


def most_rows(batched: Batched, rows: int) -> int:
    """Return the greatest length of the row axis, in a batch of `rows` rows."""
    return rows * batched.positions if isinstance(batched, Packing) else rows if batched else 1


def any_batched(flags: Iterable[Batched]) -> Batched:
    """Return how a result is batched, given how its operands are."""
    return next(filter(None, flags), False)


@dataclass(frozen=True)
class Type:
    """A `Type` is the shape and dtype of one row of a value.

    Fingerprints hash its `repr`, so the class and its fields must keep their names.

    At run time every array has one more axis in front, whose length is the number of rows if the
    value is `batched`, and 1 otherwise.
    """

    shape: Shape
    dtype: str  # float32, float64, int64, bool or `BFLOAT16`
    batched: Batched = False
    classes: int | None = field(default=None, compare=False)
    """The bound of an index: every element is known to lie in `range(classes)`."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        """Return the bytes of one row."""
        return self.size * self.itemsize

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def packing(self) -> Packing | None:
        return self.batched if isinstance(self.batched, Packing) else None

    def reshaped(self, shape: Sequence[int]) -> Type:
        return replace(self, shape=tuple(shape))

    def resized(self, axis: int, size: int) -> Type:
        """Return this type with `size` elements along `axis`."""
        shape = list(self.shape)
        shape[axis] = size
        return self.reshaped(shape)

    def array_shape(self, rows: int) -> Shape:
        """Return the shape of the run-time array for a batch of `rows` rows."""
        return (most_rows(self.batched, rows), *self.shape)

    def zeros(self, rows: int) -> Array:
        return np.zeros(self.array_shape(rows), self.dtype)


@dataclass(frozen=True)
class Origin:
    """An `Origin` names the recipe node that a graph node was built for.

    Errors, timings and traces use it to refer to the recipe.
    """

    path: str = ""
    span: Span | None = None
    backward: bool = False
    role: Role = ""
    """The node's role in `autodiff`: a `partial` function may give NaN, a `selection` may
    discard NaN, and a `guarded` node is the gradient of a node between the two.
    """


ORIGIN: ContextVar[Origin] = ContextVar("origin", default=Origin())  # noqa: B039 (it is frozen)
"""The origin that new nodes get."""
FLOAT: ContextVar[str] = ContextVar("float", default="float32")
"""The dtype that integers and plain numbers take when an operation needs real numbers."""
IN_TRAINING_GRADIENT: ContextVar[bool] = ContextVar("descending", default=False)
"""Whether the gradient being built is the one that trains the model."""


@contextmanager
def using(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Set a context variable for the duration of a `with` block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def show(shape: Sequence[int]) -> str:
    """Format a shape for a message, as `[3, 4]`."""
    return f"[{', '.join(map(repr, shape))}]"


def is_one(size: int) -> bool:
    """Return whether `size` is known to be 1. An `Unknown` compares equal to any number."""
    return size == 1 and not isinstance(size, Unknown)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Return the shape that NumPy would broadcast these to. Sizes may be `Unknown`."""
    longest = max(shapes, key=len)
    if all(shape is longest or not shape for shape in shapes):
        return longest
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
    """Check `axis` and count it from the end, so that the row axis never shifts it."""
    if not -len(shape) <= axis < len(shape):
        raise ShapeError(
            f"shape {show(shape)} has no axis {axis}",
            help="axes count within one row: there is no batch axis",
        )
    return axis - len(shape) if axis >= 0 else axis
