"""This module plans a program's memory: it gives each buffer an offset in one arena.

Buffers whose lifetimes do not overlap share memory.
"""

from __future__ import annotations

import bisect
from collections.abc import Sequence

import numpy as np

from nncli.engine.layout import Buffer
from nncli.engine.steps import Step
from nncli.ir.types import Array

CACHE_LINE = 64


def aligned_zeros(count: int, dtype: str) -> Array:
    """Return a flat array that starts on a cache line, so that no vector load straddles two."""
    size = count * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype)


def plan_arena(steps: Sequence[Step], rows: int) -> tuple[dict[Buffer, int], int]:
    """Return the offset of each intermediate buffer, and the arena's size, in bytes."""
    last_use = {buffer: i for i, step in enumerate(steps) for buffer in step.reads + step.writes}
    offsets: dict[Buffer, int] = {}
    arena = _Arena()
    for i, step in enumerate(steps):
        ending = {b for b in step.reads + step.writes if last_use[b] == i and not b.source}
        for buffer in (b for b in step.writes if not b.source and b not in offsets):
            size, dtype = buffer.bytes(rows), buffer.type.dtype
            donors = (b for written, b in step.may_overwrite if written is buffer and b in ending)
            usable = (b for b in donors if b.type.dtype == dtype and b.bytes(rows) >= size)
            if donor := next(usable, None):
                ending.remove(donor)
                offsets[buffer] = offsets[donor]
            else:
                offsets[buffer] = arena.allocate(max(1, -(-size // CACHE_LINE)) * CACHE_LINE)
        for buffer in ending:
            arena.free(offsets[buffer])
    return offsets, arena.size


class _Arena:
    """An `_Arena` is a first-fit allocator.

    It lists the free gaps, which stay few even when a deep model has many live blocks.
    """

    def __init__(self) -> None:
        self.size = 0
        self._gaps = [(0, 1 << 256)]  # (start, end), in order; the last has room for anything
        self._ends: dict[int, int] = {}  # of the blocks, by their starts

    def allocate(self, length: int) -> int:
        i = next(i for i, (start, end) in enumerate(self._gaps) if start + length <= end)
        start, end = self._gaps[i]
        self._gaps[i : i + 1] = [(start + length, end)] if start + length < end else []
        self._ends[start] = start + length
        self.size = max(self.size, start + length)
        return start

    def free(self, start: int) -> None:
        end, gaps = self._ends.pop(start), self._gaps
        i = bisect.bisect(gaps, (start, end))
        if gaps[i][0] == end:
            end = gaps.pop(i)[1]
        if i and gaps[i - 1][1] == start:
            start = gaps.pop(i := i - 1)[0]
        gaps.insert(i, (start, end))
