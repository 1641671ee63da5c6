"""This module chooses the register tile of a matrix product, by a model of its cycles.

Any axis of the result can lie along the vectors. An operand that is not contiguous along that axis
is first packed into panels, and a result that is not is copied out afterwards.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass

from nncli.engine.fused.kernel_builder import Axis
from nncli.engine.layout import ONE

NO_AXIS = Axis(ONE, (0, 0, 0))
_MAX_ROWS, _MAX_VECTORS = 12, 4
_FEW_TAPS = 9
_MAX_DEPTHWISE_ROWS = 4  # their loads are not shared, so a wide tile that reads in order is faster
_LATENCY = 4  # cycles from one multiply-add into a total until the next can start
_CYCLES_TO_REPACK = 0.5  # for one element


@dataclass(frozen=True)
class TileShape:
    """A `TileShape` is `height` elements along `down`, by `vectors` registers along `across`."""

    down: Axis
    across: Axis
    height: int
    vectors: int
    depth: int = 0
    """If not 0, every tile adds this many terms to the result before any takes further ones."""


@dataclass(frozen=True)
class MatmulProblem:
    """A `MatmulProblem` has a product's axes and the processor's size: all that the choice needs.

    Arrays are numbered 0 for the result, and 1 and 2 for the operands.
    """

    kept: tuple[Axis, ...]
    summed: tuple[Axis, ...]
    rows: int
    lanes: int
    registers: int
    reused: tuple[bool, ...]
    """For each array, whether one packed copy would serve all the steps of an enclosing loop."""

    def length(self, *axes: Axis) -> int:
        return math.prod(axis.extent.length(self.rows) for axis in axes)

    @property
    def multiplies(self) -> int:
        return self.length(*self.kept, *self.summed)

    def elements(self, array: int) -> int:
        """Return the number of elements of an array that the product touches."""
        return self.length(*(axis for axis in (*self.kept, *self.summed) if axis.strides[array]))

    @functools.lru_cache(1024)  # noqa: B019 (layers of one shape share the result)
    def best_tile(self) -> TileShape:
        best = min(self._tiles_to_try(), key=self._cycles)
        return self._depthwise_tile(best.down, best.across) or best

    def _depthwise_tile(self, down: Axis, across: Axis) -> TileShape | None:
        """Return the tile for a small depthwise filter or its gradient, if this is one.

        Memory sets their speed, so they read pixel after pixel, each with all its channels.
        """
        is_channels = all(across.strides) and across.strides.count(1) > 1
        if not is_channels or across.extent.count < _MAX_VECTORS * self.lanes:
            return None
        if self.length(*self.summed) <= _FEW_TAPS:
            return TileShape(NO_AXIS, across, 1, _MAX_VECTORS)
        height, taps = self.length(down), self.length(*self.kept) // self.length(across)
        if taps <= _FEW_TAPS and 1 < height < self.registers // _MAX_VECTORS:
            return TileShape(down, across, height, _MAX_VECTORS, depth=2)
        return None

    def _tiles_to_try(self) -> Iterable[TileShape]:
        for across in self.kept or [NO_AXIS]:
            tallest = _MAX_DEPTHWISE_ROWS if all(across.strides) else _MAX_ROWS
            for down in [axis for axis in self.kept if axis != across] or [NO_AXIS]:
                for vectors in range(1, _MAX_VECTORS + 1):
                    spare = self.registers - vectors - 1  # the operands take registers too
                    for height in range(1, min(tallest, spare // vectors) + 1):
                        yield TileShape(down, across, height, vectors)

    def is_contiguous(self, axis: Axis, array: int) -> bool:
        """Return whether vectors along `axis` can use the array without packing it."""
        return axis.strides[array] in ((0,) if axis.extent.per_row else (0, 1))

    def _cycles(self, tile: TileShape) -> float:
        """Estimate the cycles of the whole product with this tile, packing included."""
        depth = self.length(*self.summed)
        strips = self.length(*self.kept) / self.length(tile.down, tile.across)
        columns = -(-self.length(tile.across) // self.lanes)
        if tile.across.extent.per_row and columns > tile.vectors:  # rows go in whole tiles only
            columns += -columns % tile.vectors
        tiles = sum(
            down * across * self._tile_cycles(tile, height, vectors, depth)
            for down, height in _strips(self.length(tile.down), tile.height)
            for across, vectors in _strips(columns, tile.vectors)
        )
        repacked = sum(
            self.elements(array) * (0.05 if self.reused[array] else 1)
            for array in range(3)
            if not self.is_contiguous(tile.across, array)
        )
        # Of tiles that are otherwise equal, take the one whose rows lie close together.
        spread = 1 + math.log2(1 + max(map(abs, tile.down.strides))) / 300
        return strips * tiles * spread + repacked * _CYCLES_TO_REPACK

    def _tile_cycles(self, tile: TileShape, height: int, vectors: int, depth: int) -> float:
        loads = sum(
            (height if down else 1) * (vectors if across else 1)
            for down, across in zip(tile.down.strides[1:], tile.across.strides[1:], strict=True)
        )
        step = max(height * vectors / 2, loads / 2, _LATENCY) + loads / 3
        return depth * step + height * vectors + 10


def _strips(total: int, size: int) -> list[tuple[int, int]]:
    """Return (count, length) for the full strips of `total`, and for the remainder."""
    return [(total // size, size), (int(total % size > 0), total % size)]
