"""How to cut a product into tiles, by a count of cycles that reads shapes and strides alone.

Any axis of the result can lie along the vectors. A factor that is not contiguous along it is first
copied into panels, and a result that is not is copied out afterwards.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass

from nncli.engine.fused.kernel_builder import Axis
from nncli.engine.layout import ONE

NO_AXIS = Axis(ONE, (0, 0, 0))
_MOST_ROWS, _MOST_VECTORS = 12, 4
_LATENCY = 4  # cycles from one multiply-add into a total until the next can start
_CYCLES_TO_REPACK = 0.5  # for one entry


@dataclass(frozen=True)
class Cut:
    down: Axis
    across: Axis
    height: int
    vectors: int


@dataclass(frozen=True)
class Shapes:
    kept: tuple[Axis, ...]
    summed: tuple[Axis, ...]
    rows: int
    lanes: int
    registers: int
    reused: tuple[bool, ...]
    """For each array, whether one copy would serve all the steps of a loop."""

    def length(self, *axes: Axis) -> int:
        return math.prod(axis.extent.length(self.rows) for axis in axes)

    @property
    def multiplies(self) -> int:
        return self.length(*self.kept, *self.summed)

    def entries(self, array: int) -> int:
        return self.length(*(axis for axis in (*self.kept, *self.summed) if axis.strides[array]))

    @functools.lru_cache(1024)  # noqa: B019 (layers of one shape ask alike)
    def best_cut(self) -> Cut:
        return min(self._cuts(), key=self._cycles)

    def _cuts(self) -> Iterable[Cut]:
        for across in self.kept or [NO_AXIS]:
            for down in [axis for axis in self.kept if axis != across] or [NO_AXIS]:
                for vectors in range(1, _MOST_VECTORS + 1):
                    spare = self.registers - vectors - 1  # the factors take registers too
                    for height in range(1, min(_MOST_ROWS, spare // vectors) + 1):
                        yield Cut(down, across, height, vectors)

    def is_contiguous(self, axis: Axis, array: int) -> bool:
        """Whether vectors along the axis can use the array as it lies."""
        return axis.strides[array] in ((0,) if axis.extent.per_row else (0, 1))

    def _cycles(self, cut: Cut) -> float:
        depth = self.length(*self.summed)
        strips = self.length(*self.kept) / self.length(cut.down, cut.across)
        columns = -(-self.length(cut.across) // self.lanes)
        if cut.across.extent.per_row and columns > cut.vectors:  # rows go in whole tiles only
            columns += -columns % cut.vectors
        tiles = sum(
            down * across * self._tile_cycles(cut, height, vectors, depth)
            for down, height in _pieces(self.length(cut.down), cut.height)
            for across, vectors in _pieces(columns, cut.vectors)
        )
        repacked = sum(
            self.entries(array) * (0.05 if self.reused[array] else 1)
            for array in range(3)
            if not self.is_contiguous(cut.across, array)
        )
        # Of cuts that are otherwise equal, take the one whose rows lie close together.
        spread = 1 + math.log2(1 + max(map(abs, cut.down.strides))) / 300
        return strips * tiles * spread + repacked * _CYCLES_TO_REPACK

    def _tile_cycles(self, cut: Cut, height: int, vectors: int, depth: int) -> float:
        loads = sum(
            (height if down else 1) * (vectors if across else 1)
            for down, across in zip(cut.down.strides[1:], cut.across.strides[1:], strict=True)
        )
        step = max(height * vectors / 2, loads / 2, _LATENCY) + loads / 3
        return depth * step + height * vectors + 10


def _pieces(total: int, size: int) -> list[tuple[int, int]]:
    """(how many, how long)."""
    return [(total // size, size), (int(total % size > 0), total % size)]
