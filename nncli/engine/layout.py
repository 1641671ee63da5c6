"""This module describes where a value's elements are in memory: a buffer, strides and an offset.

All of these are fixed at compile time. Only the number of rows, or of packed tokens, is left open.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nncli.ir.primitives.views import Slice, View
from nncli.ir.types import Batched, Packing, Type, most_rows


@dataclass(eq=False)
class Buffer:
    """A `Buffer` is a block of memory that is large enough for a value of `type`."""

    type: Type
    source: str | None = None
    """The expression for the caller's array or the constant that backs it. None means the arena."""
    is_shared: bool = False
    """Whether other cores read it, so that its old contents are in their caches."""

    def bytes(self, rows: int) -> int:
        return math.prod(self.type.array_shape(rows)) * self.type.itemsize


@dataclass(frozen=True)
class Extent:
    """An `Extent` is an axis's length: `count`, multiplied by the number of rows if `per_row`."""

    count: int
    per_row: Batched = False
    """A kernel loops over one kind of rows at most, so its source calls any of them `rows`."""

    def __str__(self) -> str:
        if not self.per_row:
            return str(self.count)
        return "rows" if self.count == 1 else f"rows * {self.count}"

    def length(self, rows: int) -> int:
        return self.count * most_rows(self.per_row, rows)

    def likely(self, rows: int) -> int:
        """Return the length to plan for. That of packed tokens is mostly far below the greatest."""
        packing = self.per_row
        return (
            self.count * packing.likely(rows) if isinstance(packing, Packing) else self.length(rows)
        )

    def __mul__(self, other: Extent) -> Extent:
        return Extent(self.count * other.count, self.per_row or other.per_row)


ONE = Extent(1)


def extents_of(type: Type) -> tuple[Extent, ...]:
    """Return the extents of a value's run-time array, starting with the row axis."""
    return (Extent(1, type.batched), *map(Extent, type.shape))


class LoopStride(NamedTuple):
    """A `LoopStride` moves a layout by `stride` at each of the `steps` of the loop at `depth`."""

    depth: int
    steps: int
    stride: int


@dataclass(frozen=True)
class Layout:
    """A `Layout` is a strided view of a buffer. Its offset and strides count elements."""

    buffer: Buffer
    extents: tuple[Extent, ...]
    strides: tuple[int, ...]
    offset: int = 0
    loop_strides: tuple[LoopStride, ...] = ()

    @classmethod
    def packed(cls, buffer: Buffer, type: Type | None = None) -> Layout:
        """Return the row-major layout from the buffer's start."""
        type = type or buffer.type
        strides = tuple(math.prod(type.shape[axis:]) for axis in range(len(type.shape) + 1))
        return cls(buffer, extents_of(type), strides)

    def is_same(self, other: Layout) -> bool:
        """Return whether both layouts give each of this one's elements the same address."""
        return self.broadcast(self.extents) == other.broadcast(self.extents)

    def is_packed(self, type: Type) -> bool:
        return self.is_same(Layout.packed(self.buffer, type))

    def viewed(self, op: View, type: Type) -> Layout | None:
        """Return the layout of a view, or None if the view needs a copy.

        NumPy works out the strides, on a dummy array.
        """
        memory = np.empty(self.buffer.type.array_shape(2), np.uint8).reshape(-1)
        shape = [extent.count * (2 if extent.per_row else 1) for extent in self.extents]
        viewed = op.view(np.ndarray(shape, np.uint8, memory, self.offset, self.strides))
        offset = viewed.ctypes.data - memory.ctypes.data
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
        """Return the slice of a row's first axis at the current step of the loop at `depth`."""
        (rows, steps, *extents), (row_stride, stride, *strides) = self.extents, self.strides
        moving = (*self.loop_strides, LoopStride(depth, steps.count, stride))
        return Layout(self.buffer, (rows, *extents), (row_stride, *strides), self.offset, moving)

    def broadcast(self, extents: Sequence[Extent]) -> Layout:
        """Broadcast like an elementwise operand: row axis to row axis, the rest from the end."""
        own = [0 if n == ONE else s for n, s in zip(self.extents, self.strides, strict=True)]
        strides = (own[0], *[0] * (len(extents) - len(own)), *own[1:])
        return replace(self, extents=tuple(extents), strides=strides)

    def grouped(self, groups: Iterable[Sequence[int]]) -> Layout | None:
        """Merge each group of axes into one, or return None if a group is not evenly spaced."""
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
