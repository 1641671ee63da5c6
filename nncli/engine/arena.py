"""Places for buffers in one arena. Buffers that are never alive together share memory."""

from __future__ import annotations

import bisect
from collections.abc import Sequence

import numpy as np

from nncli.engine.layout import Buffer
from nncli.engine.steps import Step
from nncli.ir.types import Array

CACHE_LINE = 64


def aligned_zeros(count: int, dtype: str) -> Array:
    """A flat array that starts on a cache line, so that no vector load straddles two."""
    size = count * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype)


def plan_arena(steps: Sequence[Step], rows: int) -> tuple[dict[Buffer, int], int]:
    """Each inner buffer's offset, and the arena's size, in bytes."""
    last_use = {buffer: at for at, step in enumerate(steps) for buffer in step.reads + step.writes}
    offsets: dict[Buffer, int] = {}
    arena = _Arena()
    for at, step in enumerate(steps):
        ending = {b for b in step.reads + step.writes if last_use[b] == at and not b.source}
        for buffer in (b for b in step.writes if not b.source and b not in offsets):
            donors = (read for written, read in step.may_overwrite if written is buffer)
            if donor := next(
                (b for b in donors if b in ending and _is_alike(b, buffer, rows)), None
            ):
                ending.remove(donor)
                offsets[buffer] = offsets[donor]
                continue
            length = max(1, -(-buffer.bytes(rows) // CACHE_LINE)) * CACHE_LINE
            offsets[buffer] = arena.take(length)
        for buffer in ending:
            arena.release(offsets[buffer])
    return offsets, arena.size


def _is_alike(a: Buffer, b: Buffer, rows: int) -> bool:
    return a.type.dtype == b.type.dtype and a.bytes(rows) >= b.bytes(rows)


class _Arena:
    """First fit. It lists the gaps, which stay few while a deep model's live blocks pile up."""

    def __init__(self) -> None:
        self.size = 0
        self._gaps = [(0, 1 << 256)]  # (start, end), in order; the last has room for anything
        self._ends: dict[int, int] = {}  # of the blocks, by their starts

    def take(self, length: int) -> int:
        at = next(at for at, (start, end) in enumerate(self._gaps) if start + length <= end)
        start, end = self._gaps[at]
        self._gaps[at : at + 1] = [(start + length, end)] * (start + length < end)
        self._ends[start] = start + length
        self.size = max(self.size, start + length)
        return start

    def release(self, start: int) -> None:
        end, gaps = self._ends.pop(start), self._gaps
        at = bisect.bisect(gaps, (start, end))
        if gaps[at][0] == end:
            end = gaps.pop(at)[1]
        if at and gaps[at - 1][1] == start:
            start = gaps.pop(at := at - 1)[0]
        gaps.insert(at, (start, end))
