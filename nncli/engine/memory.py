"""Places for buffers in one arena. Buffers that are never alive together share memory."""

from __future__ import annotations

import bisect
from collections.abc import Sequence

import numpy as np

from nncli.engine.layout import Buffer
from nncli.engine.steps import Step
from nncli.ir.types import Array

_CACHE_LINE = 64


def aligned_zeros(count: int, dtype: str) -> Array:
    """A flat array that starts on a cache line, so that no vector load straddles two."""
    size = count * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype)


def plan_arena(steps: Sequence[Step], rows: int) -> tuple[dict[Buffer, int], int]:
    """Each inner buffer's offset, and the arena's size, in bytes."""
    last_use = {buffer: at for at, step in enumerate(steps) for buffer in step.reads + step.writes}
    offsets: dict[Buffer, int] = {}
    taken: list[tuple[int, int]] = []  # (start, end), in order
    size = 0

    def block(buffer: Buffer) -> tuple[int, int]:
        return taken[bisect.bisect_left(taken, (offsets[buffer], 0))]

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
            length = -(-buffer.bytes(rows) // _CACHE_LINE) * _CACHE_LINE
            offsets[buffer] = start = _first_gap(taken, length)
            bisect.insort(taken, (start, start + length))
            size = max(size, start + length)
        for buffer in ending:
            taken.remove(block(buffer))
    return offsets, size


def _is_alike(a: Buffer, b: Buffer, rows: int) -> bool:
    return a.type.dtype == b.type.dtype and a.bytes(rows) >= b.bytes(rows)


def _first_gap(taken: Sequence[tuple[int, int]], length: int) -> int:
    start = 0
    for next_start, next_end in taken:
        if start + length <= next_start:
            break
        start = next_end
    return start
