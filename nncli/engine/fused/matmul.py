"""The steps of one product: copies into panels, the tiles, and a copy of the result if need be."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from nncli.engine.fused.copy_kernels import CopyKernels
from nncli.engine.fused.kernel_builder import Axis, generated, merged
from nncli.engine.fused.partitioning import MULTIPLIES_A_PART, Split, piece_count
from nncli.engine.fused.tiling import NO_AXIS, Shapes
from nncli.engine.layout import ONE, Buffer, Extent, Layout
from nncli.engine.llvm.host import host
from nncli.engine.steps import Step
from nncli.ir.primitives.contract import ROW, Contract
from nncli.ir.primitives.reductions import Sum
from nncli.ir.types import Type

_PANEL_BYTES = 128 << 10
_LEAST_DEPTH = 128
_LEAST_PIECE_DEPTH = 512
_MOST_UNROLLED = 9
_LEAST_REUSE = 256
_FAR_APART = 4096
_LIKELY_THREADS = 4
_MULTIPLIES_TO_FETCH = 16  # take as long as getting one entry from another core


def product_axes(op: Contract, arrays: Sequence[Layout]) -> tuple[list[Axis], list[Axis]]:
    """The axes that the result keeps, and those that are summed. `arrays` starts with it."""
    places = [ROW + labels for labels in (op.result, op.left, op.right)]
    kept: list[Axis] = []
    summed: list[Axis] = []
    for label in dict.fromkeys("".join(places)):
        spans = [
            (x.extents[at], x.strides[at]) if (at := own.find(label)) >= 0 else (ONE, 0)
            for own, x in zip(places, arrays, strict=True)
        ]
        extent = next((n for n, _ in spans if n != ONE), ONE)
        axis = Axis(extent, tuple(0 if n == ONE else stride for n, stride in spans))
        (kept if spans[0][0] != ONE else summed).append(axis)
    kept.sort(key=lambda axis: -abs(axis.strides[0]))
    summed.sort(key=lambda axis: -sum(map(abs, axis.strides)))
    return merged(kept), merged(summed)


class Product:
    def __init__(
        self,
        op: Contract,
        arrays: Sequence[Layout],
        moves: CopyKernels,
        is_fixed: Callable[[Layout], bool],
    ) -> None:
        """`is_fixed` tells whether a factor stays the same through the loop around the product."""
        self._arrays, self._moves = list(arrays), moves
        kept, summed = product_axes(op, arrays)
        self._entry_bytes = np.dtype(arrays[0].buffer.type.dtype).itemsize
        lanes = host().vector_bytes // self._entry_bytes
        fixed = (False, *map(is_fixed, arrays[1:]))
        shapes = Shapes(tuple(kept), tuple(summed), moves.rows, lanes, host().registers, fixed)
        self._shapes, cut = shapes, shapes.best_cut()
        self._height = cut.height
        self._width = min(cut.vectors * lanes, shapes.length(cut.across))
        others = [axis for axis in kept if axis not in (cut.down, cut.across)]
        self._loops = {
            "stacks": [axis for axis in others if all(axis.strides)],
            "rest": [axis for axis in others if not all(axis.strides)],
            "down": [cut.down],
            "summed": summed or [NO_AXIS],
            "across": [cut.across],
        }
        """The axes by their roles in `native/tiles.py`, from the outermost in a panel."""
        self.packing = [
            (arrays[at], self._repack(at) if self._wants_panels(at) else []) for at in (1, 2)
        ]
        """For each factor, the steps that copy it."""
        self._loops["summed"] = merged(self._loops["summed"]) or [NO_AXIS]
        self.steps = self._multiply()

    @property
    def _across(self) -> Axis:
        return self._loops["across"][0]

    def _wants_panels(self, array: int) -> bool:
        """Contiguous panels are also kinder to the cache, which pays if they are read often."""
        stride, shapes = self._across.strides[array], self._shapes
        if not stride or not shapes.is_contiguous(self._across, array):
            return stride != 0
        entries = shapes.entries(array)
        spacing = max((axis.strides[array] for axis in shapes.summed), default=0)
        overlaps = entries * self._entry_bytes > self._arrays[array].buffer.bytes(shapes.rows)
        is_scattered = spacing * self._entry_bytes >= _FAR_APART and not overlaps
        return is_scattered and shapes.multiplies >= _LEAST_REUSE * entries

    def _repack(self, array: int, copies: int = 1) -> list[Step]:
        """Point the product at panels, `[panel, the array's other axes, width]`, in its place."""
        (extent, strides), length = self._across, self._shapes.length(self._across)
        given, stride, width = self._arrays[array], strides[array], self._width
        size = _rounded_up(width, self._shapes.lanes)
        if is_one_panel := extent.per_row and length > width:  # as the rows are only known later
            # One vector more, as a power of two crowds the cache.
            size = _rounded_up(length, width) + self._shapes.lanes
        own: list[Axis] = []
        for role in ("summed", "down", "rest", "stacks"):
            for place, axis in reversed(list(enumerate(self._loops[role]))):
                if axis.strides[array]:
                    own.append(Axis(axis.extent, (size, axis.strides[array])))
                    self._loops[role][place] = axis.with_stride(array, size)
                    size *= self._shapes.length(axis)
        whole, left = (1, 0) if extent.per_row else divmod(length, width)
        type = Type((copies, size * (whole + (left > 0))), given.buffer.type.dtype)
        self._arrays[array] = packed = Layout.packed(Buffer(type))
        self._loops["across"] = [self._across.with_stride(array, 1 if is_one_panel else size)]

        steps = []
        for first, panels, columns in ((0, whole, width), (whole, 1, left)):
            if columns:
                axes = [*own, Axis(Extent(panels), (size, width * stride))]
                axes.append(Axis(extent if extent.per_row else Extent(columns), (1, stride)))
                ends = [replace(packed, offset=first * size)]
                ends.append(replace(given, offset=given.offset + first * width * stride))
                if array == 0:
                    ends, axes = ends[::-1], [Axis(n, strides[::-1]) for n, strides in axes]
                steps.append(self._moves.copy(ends[0], ends[1], axes))
        return steps

    def _splits(self) -> Iterator[tuple[Split, str, int]]:
        """Each with the role and the place of its axis."""
        shapes = self._shapes
        parts = shapes.multiplies // MULTIPLIES_A_PART
        for role, unit in (
            ("stacks", 1),
            ("rest", 1),
            ("down", self._height),
            ("across", self._width),
        ):
            for place, axis in enumerate(self._loops[role]):
                units = -(-shapes.length(axis) // unit)
                yield Split(axis.extent, max(1, min(parts, units)), unit), role, place
        first, depth = self._loops["summed"][0], shapes.length(*shapes.summed)
        pieces = piece_count(min(parts, shapes.length(first), depth // _LEAST_PIECE_DEPTH))
        if pieces > 1 and not any(axis.extent.per_row for axis in shapes.kept):
            yield Split(first.extent, pieces, is_summed=True), "summed", 0

    def _cost(self, option: tuple[Split, str, int]) -> float:
        """The busiest thread's, in multiplies. Every thread fetches an array that is not cut."""
        split, role, place = option
        axis, shapes = self._loops[role][place], self._shapes
        units = split.parts if split.is_summed else -(-shapes.length(axis) // split.unit)
        busiest = -(-units // min(_LIKELY_THREADS, split.parts)) / units
        uncut = sum(shapes.entries(at) for at in range(3) if not axis.strides[at])
        uncut *= split.parts if split.is_summed else 1
        return busiest * shapes.multiplies + uncut * _MULTIPLIES_TO_FETCH

    def _multiply(self) -> list[Step]:
        split, role, place = min(self._splits(), key=self._cost)
        after = []
        if split.is_summed or not self._shapes.is_contiguous(self._across, 0):
            after = self._repack(0, split.parts if split.is_summed else 1)
        axis, result = self._loops[role][place], self._arrays[0]
        moves = [s if role == "across" and s > 1 else s * split.unit for s in axis.strides]
        if split.is_summed:
            moves[0] = result.strides[1]
            after.insert(0, self._moves.fold(result, result.buffer, moves[0], Sum.scalar))
        tiles = self._tiles()
        self._loops[role][place] = Axis(split.portion, axis.strides)
        stacks, rest, (down,), summed, (across,) = self._loops.values()
        options = stacks, rest, f"Tiling({down}, {across}, {summed}, {tiles})"
        origin = self._moves.origin
        return [generated("multiply", origin, self._arrays, options, split, moves), *after]

    def _tiles(self) -> str:
        """The rest of a `Tiling`. Where rows may be few, the last of them go one by one."""
        (down,), summed, length = self._loops["down"], self._loops["summed"], self._shapes.length
        heights = {self._height, length(down) % self._height, int(down.extent.per_row)}
        is_padded = self._across.extent.per_row
        widths = {self._width, 0 if is_padded else length(self._across) % self._width}
        # Lines that lie far apart crowd into few of the cache's sets, so fewer of them fit.
        spacing = max(self._width, *map(abs, summed[-1].strides)) * self._entry_bytes
        depth = max(_LEAST_DEPTH, _PANEL_BYTES // spacing)
        blocks = math.ceil(length(summed[0]) / max(1, depth // length(*summed[1:])))
        unrolled = sum(length(*summed[at:]) <= _MOST_UNROLLED for at in range(len(summed)))
        plan = [sorted(sizes - {0}, reverse=True) for sizes in (heights, widths)]
        block = math.ceil(length(summed[0]) / blocks)
        streams = self._arrays[0].buffer.is_published and blocks == 1
        return ", ".join(map(str, [*plan, is_padded, self._shapes.lanes, block, unrolled, streams]))


def _rounded_up(length: int, unit: int) -> int:
    return -(-length // unit) * unit
