"""This module plans a program's memory: it gives each buffer an offset in one arena.

Buffers whose lifetimes do not overlap share memory. The buffers of each packing have an arena of
their own, which is planned for a few tokens and stretched to fit each batch.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nncli.engine.layout import Buffer
from nncli.engine.steps import Step
from nncli.ir.types import Array, Packing

CACHE_LINE = 64
_PLANNED_TOKENS = 16


def aligned_zeros(count: int, dtype: str) -> Array:
    """Return a flat array that starts on a cache line, so that no vector load straddles two."""
    size = count * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype)


def plan_arena(
    steps: Sequence[Step], rows: int, packing: Packing | None = None
) -> tuple[dict[Buffer, int], int]:
    """Return the offset of each buffer in one arena, and the arena's size, in bytes."""

    def own(buffers: Sequence[Buffer]) -> list[Buffer]:
        return [b for b in buffers if not b.source and b.type.packing == packing]

    def size_of(b: Buffer) -> int:
        return _PLANNED_TOKENS * b.type.nbytes if packing else b.bytes(rows)

    last_use = {buffer: i for i, step in enumerate(steps) for buffer in step.reads + step.writes}
    offsets: dict[Buffer, int] = {}
    arena = _Arena()
    for i, step in enumerate(steps):
        ending = {b for b in own(step.reads + step.writes) if last_use[b] == i}
        for buffer in (b for b in own(step.writes) if b not in offsets):
            size, dtype = size_of(buffer), buffer.type.dtype
            donors = (b for written, b in step.may_overwrite if written is buffer and b in ending)
            usable = (b for b in donors if b.type.dtype == dtype and size_of(b) >= size)
            if donor := next(usable, None):
                ending.remove(donor)
                offsets[buffer] = offsets[donor]
            else:
                offsets[buffer] = arena.allocate(max(1, -(-size // CACHE_LINE)) * CACHE_LINE)
        for buffer in ending:
            arena.free(offsets[buffer])
    return offsets, arena.size


def token_scale(count: int) -> int:
    """Return how many times its planned memory a packing needs for `count` tokens."""
    return count // _PLANNED_TOKENS + 1


class TokenArena:
    """A `TokenArena` is the memory of one packing. Its planned offsets scale with the tokens.

    So a batch touches only as much memory as its own tokens need, and needs no binding of its own.
    """

    def __init__(self, planned_bytes: int, check_memory: Callable[[int], None]) -> None:
        """`check_memory` may refuse a number of bytes, by raising an error."""
        self.count = self._scale = 0
        self.state = np.zeros(4, np.int64)
        """The number of tokens, the memory's address, the scale of the offsets, and 1."""
        self._planned_bytes, self._check_memory, self._checked = planned_bytes, check_memory, 0
        self._memory = aligned_zeros(0, "uint8")

    def resize(self, mask: Array) -> None:
        """Make room for as many tokens as `mask` has true elements. No buffer may be alive."""
        self.count = int(np.count_nonzero(mask))
        self._scale = token_scale(self.count)
        if (needed := self._scale * self._planned_bytes) > self._checked:
            self._check_memory(needed)
            self._checked = needed
        if needed > len(self._memory):  # the spare part takes no memory until it is touched
            self._memory = aligned_zeros(needed * 3 // 2, "uint8")
        self.state[:] = self.count, self._memory.ctypes.data, self._scale, 1

    def block(self, offset: int) -> Array:
        """Return the memory from a planned offset on."""
        return self._memory[offset * self._scale :]

    def rows(self) -> TokenArgument:
        return TokenArgument(self, (1, 0, 0, 0))

    def address(self, offset: int, within: int) -> TokenArgument:
        """Return the address that lies `within` bytes into the buffer at a planned offset."""
        return TokenArgument(self, (0, 1, offset, within))


class TokenArgument(NamedTuple):
    """A `TokenArgument` of a kernel is the dot product of `weights` and an arena's `state`."""

    arena: TokenArena
    weights: tuple[int, int, int, int]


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
