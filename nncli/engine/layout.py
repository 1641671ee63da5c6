"""Where a value's entries lie: a buffer, an offset and strides, all fixed before the first row."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nncli.ir.primitives.views import Slice, View
from nncli.ir.types import Array, Type


@dataclass(eq=False)
class Buffer:
    type: Type
    source: str | None = None
    """Code for the caller's array or the constant that it is. Otherwise it lies in the arena."""
    is_published: bool = False
    """Whether other cores will read what is written to it, and hold its old entries."""

    def bytes(self, rows: int) -> int:
        return math.prod(self.type.array_shape(rows)) * np.dtype(self.type.dtype).itemsize


@dataclass(frozen=True)
class Extent:
    """An axis's length: `count`, or `count` for each row, as the rows are only known later."""

    count: int
    per_row: bool = False

    def __str__(self) -> str:
        if not self.per_row:
            return str(self.count)
        return "rows" if self.count == 1 else f"rows * {self.count}"

    def length(self, rows: int) -> int:
        return self.count * (rows if self.per_row else 1)

    def __mul__(self, other: Extent) -> Extent:
        return Extent(self.count * other.count, self.per_row or other.per_row)


ONE = Extent(1)


def extents_of(type: Type) -> tuple[Extent, ...]:
    return (Extent(1, type.batched), *map(Extent, type.shape))


class LoopStride(NamedTuple):
    """A loop's slice moves by `stride` at each of its `steps`. `depth` tells which loop."""

    depth: int
    steps: int
    stride: int


@dataclass(frozen=True)
class Layout:
    """Offset and strides count entries."""

    buffer: Buffer
    extents: tuple[Extent, ...]
    strides: tuple[int, ...]
    offset: int = 0
    drift: tuple[LoopStride, ...] = ()

    @classmethod
    def packed(cls, buffer: Buffer, type: Type | None = None) -> Layout:
        """Row-major from the buffer's start."""
        type = type or buffer.type
        strides = tuple(math.prod(type.shape[axis:]) for axis in range(len(type.shape) + 1))
        return cls(buffer, extents_of(type), strides)

    def is_same(self, other: Layout) -> bool:
        """Whether both put each of this one's entries in the same place."""
        return self.broadcast(self.extents) == other.broadcast(self.extents)

    def is_packed(self, type: Type) -> bool:
        return self.is_same(Layout.packed(self.buffer, type))

    def viewed(self, op: View, type: Type) -> Layout | None:
        """The layout of a view, or None if it needs a copy. NumPy works it out, on blank memory."""
        memory = np.empty(self.buffer.type.array_shape(2), np.uint8).reshape(-1)
        shape = [extent.count * (2 if extent.per_row else 1) for extent in self.extents]
        viewed = op.view(np.ndarray(shape, np.uint8, memory, self.offset, self.strides))
        offset = _address(viewed) - _address(memory)
        if not 0 <= offset < len(memory):
            return None
        row_stride = viewed.strides[0] if len(viewed) > 1 else 0
        strides = (row_stride, *viewed.strides[1:])
        return replace(self, extents=extents_of(type), strides=strides, offset=offset)

    def sliced(self, op: Slice) -> Layout:
        extents, strides = list(self.extents), list(self.strides)
        offset = self.offset + op.start * strides[op.axis]
        extents[op.axis], strides[op.axis] = Extent(op.count), strides[op.axis] * op.step
        return replace(self, extents=tuple(extents), strides=tuple(strides), offset=offset)

    def sliced_by_loop(self, depth: int) -> Layout:
        """The entry along a row's first axis that the loop at `depth` has come to."""
        (rows, steps, *extents), (row_stride, stride, *strides) = self.extents, self.strides
        drift = (*self.drift, LoopStride(depth, steps.count, stride))
        return replace(self, extents=(rows, *extents), strides=(row_stride, *strides), drift=drift)

    def broadcast(self, extents: Sequence[Extent]) -> Layout:
        """Stretched as an elementwise operand is: row axis to row axis, the rest from the end."""
        own = [0 if n == ONE else s for n, s in zip(self.extents, self.strides, strict=True)]
        strides = (own[0], *[0] * (len(extents) - len(own)), *own[1:])
        return replace(self, extents=tuple(extents), strides=strides)

    def grouped(self, groups: Iterable[Sequence[int]]) -> Layout | None:
        """One axis for each group of axes, or None if a group is not evenly spaced."""
        extents, strides = [], []
        for group in groups:
            extent, stride = ONE, 0
            for axis in (axis for axis in reversed(group) if self.extents[axis] != ONE):
                if extent == ONE:
                    stride = self.strides[axis]
                elif extent.per_row or self.strides[axis] != stride * extent.count:
                    return None
                extent *= self.extents[axis]
            extents.append(extent)
            strides.append(stride)
        return replace(self, extents=tuple(extents), strides=tuple(strides))


def buffers_of(layouts: Sequence[Layout]) -> tuple[Buffer, ...]:
    return tuple(layout.buffer for layout in layouts)


def _address(array: Array) -> int:
    return array.ctypes.data
