"""Lookup by indices that are only known at run time."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from nncli.diagnostics import NncliError
from nncli.ir.graph import Primitive, Value
from nncli.ir.types import Array, Origin, Type


class OutOfRange(NncliError):
    """It does not say on which row: a kernel knows none."""


@dataclass(frozen=True)
class CheckIndex(Primitive, name="checkindex"):
    """Whole numbers in range, as indices from 0. Anything else stops the run."""

    size: int
    from_end: bool
    """Whether negative numbers count from the end."""
    origin: Origin = field(repr=False)
    noun: str = "index"

    def infer(self, x: Type) -> Type:
        return Type(x.shape, "int64", x.batched, self.size)

    def compute(self, out: Array, x: Array) -> None:
        np.copyto(out, x, "unsafe")
        wrong = (out != x) | (out >= self.size) | (out < (-self.size if self.from_end else 0))
        if wrong.any():
            raise self.refusal(x[wrong][0])
        np.remainder(out, self.size, out=out)

    def refusal(self, number: float) -> OutOfRange:
        return OutOfRange(
            f"`{self.origin.path}` got the {self.noun} {number:g}, "
            f"which is no whole number from 0 to {self.size - 1}",
            self.origin.span,
            help="correct the data, or keep it in range with `clip`",
        )


def _row_numbers(table: Array, index: Array) -> Array:
    return np.arange(len(table)).reshape(-1, *(1,) * (index.ndim - 1))


@dataclass(frozen=True)
class Gather(Primitive, name="gather"):
    """`table[index]`, along the table's first axis."""

    def infer(self, table: Type, index: Type) -> Type:
        shape = index.shape + table.shape[1:]
        return Type(shape, table.dtype, table.batched or index.batched, table.classes)

    def compute(self, out: Array, table: Array, index: Array) -> None:
        if len(table) == 1:
            table[0].take(index, 0, out, "clip")  # in range already; checking would buffer `out`
        else:
            out[...] = table[_row_numbers(table, index), index]

    def gradient(self, dy: Value, y: Value, table: Value, index: Value) -> tuple[Value, None]:
        return ScatterAdd(table.shape[0], rows=not table.type.batched)(dy, index), None


@dataclass(frozen=True)
class ScatterAdd(Primitive, name="scatteradd"):
    """A table of `size` entries, each the sum of the updates whose index names it."""

    size: int
    rows: bool
    """Whether all rows add into one table."""

    def infer(self, updates: Type, index: Type) -> Type:
        shape = (self.size, *updates.shape[len(index.shape) :])
        return Type(shape, updates.dtype, (updates.batched or index.batched) and not self.rows)

    def compute(self, out: Array, updates: Array, index: Array) -> None:
        entry = out.shape[2:]
        width = int(np.prod(entry))
        starts = (_row_numbers(out, index) * self.size + index) * width
        places = starts.reshape(starts.shape + (1,) * len(entry)) + np.arange(width).reshape(entry)
        places, updates = np.broadcast_arrays(places, updates)
        out.fill(0)
        np.add.at(out.reshape(-1), places.ravel(), updates.ravel())  # its fast path is 1-D

    def gradient(self, dy: Value, y: Value, updates: Value, index: Value) -> tuple[Value, None]:
        return Gather()(dy, index), None
