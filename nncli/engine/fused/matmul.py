"""This module plans any product or convolution: packing the operands, the tiles, the threads."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from nncli.engine.arena import CACHE_LINE
from nncli.engine.fused.copy_kernels import CopyKernels
from nncli.engine.fused.kernel_builder import (
    MULTIPLIES_PER_THREAD,
    Axis,
    Partition,
    chunk_count,
    library_kernel,
    merged,
)
from nncli.engine.fused.tiling import NO_AXIS, MatmulProblem
from nncli.engine.layout import ONE, Buffer, Extent, Layout
from nncli.engine.llvm.host import host
from nncli.engine.steps import Step
from nncli.ir.primitives.contract import ROW, Contract
from nncli.ir.primitives.reductions import Sum
from nncli.ir.types import Type

_PANEL_BYTES = 128 << 10
_MIN_DEPTH = 128
_MIN_CHUNK_DEPTH = 512
_MAX_UNROLLED = 9
_FEW_REGISTERS = 16
_MIN_REUSE = 256
_LARGE_STRIDE_BYTES = 4096
_LIKELY_THREADS = 4
_INTERLEAVING_COST = 1.2
_MULTIPLIES_PER_FETCH = 16  # these take as long as fetching one element from another core


def product_axes(op: Contract, arrays: Sequence[Layout]) -> tuple[list[Axis], list[Axis]]:
    """Return the axes that the result keeps, and those that are summed.

    `arrays` has the result and then the two operands.
    """
    all_labels = [ROW + labels for labels in (op.result, op.left, op.right)]
    kept: list[Axis] = []
    summed: list[Axis] = []
    for label in dict.fromkeys("".join(all_labels)):
        spans = [
            (x.extents[at], x.strides[at]) if (at := own.find(label)) >= 0 else (ONE, 0)
            for own, x in zip(all_labels, arrays, strict=True)
        ]
        extent = next((n for n, _ in spans if n != ONE), ONE)
        axis = Axis(extent, tuple(0 if n == ONE else stride for n, stride in spans))
        (kept if spans[0][0] != ONE else summed).append(axis)
    kept.sort(key=lambda axis: -abs(axis.strides[0]))
    summed.sort(key=lambda axis: -sum(map(abs, axis.strides)))
    return merged(kept), merged(summed)


class _Candidate(NamedTuple):
    """A `_Candidate` is a partition of the axis at `position` among those with a `role`."""

    partition: Partition
    role: str
    position: int


class TiledMatmul:
    """A `TiledMatmul` plans one product. Its `packing` steps must run before its `steps`.

    Arrays are numbered 0 for the result, and 1 and 2 for the operands.
    """

    def __init__(
        self, op: Contract, arrays: Sequence[Layout], copies: CopyKernels, invariant: Sequence[bool]
    ) -> None:
        """Plan the product. `invariant` says of each operand whether it is loop-invariant."""
        self._arrays, self._copies = list(arrays), copies
        kept, summed = product_axes(op, arrays)
        self._itemsize = arrays[0].buffer.type.itemsize
        lanes = host().vector_bytes // self._itemsize
        reused, registers = (False, *invariant), host().registers
        if registers <= _FEW_REGISTERS and summed:
            # Unrolled taps share their loads, which then spill. So a long axis goes innermost.
            longest = max(summed, key=lambda axis: 0 if axis.extent.per_row else axis.extent.count)
            if summed[-1].extent.length(copies.rows) <= _MAX_UNROLLED < longest.extent.count:
                summed.sort(key=lambda axis: axis is longest)
        problem = MatmulProblem(tuple(kept), tuple(summed), copies.rows, lanes, registers, reused)
        self._problem, tile = problem, problem.best_tile()
        self._height, self._tile_depth = tile.height, tile.depth
        self._width = min(tile.vectors * lanes, problem.length(tile.across))
        others = [axis for axis in kept if axis not in (tile.down, tile.across)]
        # A depthwise convolution has no large panel to reuse, so it reads whole lines in order.
        is_depthwise = all(tile.across.strides) and problem.length(*summed) < _MIN_DEPTH
        stacks = [axis for axis in others if is_depthwise or all(axis.strides)]
        self._loops = {
            "stacks": stacks,
            "rest": [axis for axis in others if axis not in stacks],
            "down": [tile.down],
            "summed": summed or [NO_AXIS],
            "across": [tile.across],
        }
        """The axes by their roles in `llvm/microkernel.py`, from the outermost in a panel."""
        self.packing = [self._repack(at) if self._wants_panels(at) else [] for at in (1, 2)]
        """The steps that pack each operand."""
        self._loops["summed"] = merged(self._loops["summed"]) or [NO_AXIS]
        self.steps = self._multiply()

    @property
    def _across(self) -> Axis:
        return self._loops["across"][0]

    def _wants_panels(self, array: int) -> bool:
        """Return whether an operand is worth packing into panels.

        It is if it is not contiguous, or if it has a large stride and is reused often.
        """
        stride, problem = self._across.strides[array], self._problem
        if not stride or not problem.is_contiguous(self._across, array):
            return stride != 0
        elements = problem.elements(array)
        spacing = max((axis.strides[array] for axis in problem.summed), default=0)
        overlaps = elements > math.prod(self._arrays[array].buffer.type.array_shape(problem.rows))
        is_scattered = spacing * self._itemsize >= _LARGE_STRIDE_BYTES and not overlaps
        return is_scattered and problem.multiplies >= _MIN_REUSE * elements

    def _repack(self, array: int, copies: int = 1) -> list[Step]:
        """Replace an array by packed panels, and return the steps that copy between the two.

        The panels are `[panel, the array's other axes, width]`. There is room for `copies` of them.
        """
        (extent, strides), length = self._across, self._problem.length(self._across)
        given, stride, width = self._arrays[array], strides[array], self._width
        size = _rounded_up(width, self._problem.lanes)
        if is_one_panel := extent.per_row and length > width:  # as the rows are only known later
            # An odd number of cache lines spreads the panel over all the cache's sets.
            line = CACHE_LINE // self._itemsize
            size = (-(-_rounded_up(length, width) // line) | 1) * line
        own: list[Axis] = []
        for role in ("summed", "down", "rest", "stacks"):
            for index, axis in reversed(list(enumerate(self._loops[role]))):
                if axis.strides[array]:
                    own.append(Axis(axis.extent, (size, axis.strides[array])))
                    self._loops[role][index] = axis.with_stride(array, size)
                    size *= self._problem.length(axis)
        whole, left = (1, 0) if extent.per_row else divmod(length, width)
        type = Type((copies, size * (whole + min(left, 1))), self._arrays[0].buffer.type.dtype)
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
                steps.append(self._copies.copy(ends[0], ends[1], axes))
        return steps

    def _partitions(self) -> Iterator[_Candidate]:
        """Yield the ways to divide the product between threads."""
        problem = self._problem
        parts = problem.multiplies // MULTIPLIES_PER_THREAD
        unit_of = {"stacks": 1, "rest": 1, "down": self._height, "across": self._width}
        for role, unit in unit_of.items():
            for index, axis in enumerate(self._loops[role]):
                units = -(-problem.length(axis) // unit)
                partition = Partition(axis.extent, max(1, min(parts, units)), unit)
                yield _Candidate(partition, role, index)
        first = self._loops["summed"][0]
        depth = math.prod(axis.extent.likely(problem.rows) for axis in problem.summed)
        chunks = chunk_count(min(parts, problem.length(first), depth // _MIN_CHUNK_DEPTH))
        if chunks > 1 and not any(axis.extent.per_row for axis in problem.kept):
            yield _Candidate(Partition(first.extent, chunks, is_reduction=True), "summed", 0)

    def _cost(self, option: _Candidate) -> float:
        """Estimate the busiest thread's work, in multiplies.

        All threads fetch an undivided array.
        """
        (_, parts, unit, is_reduction), role, index = option
        axis, problem = self._loops[role][index], self._problem
        units = parts if is_reduction else -(-problem.length(axis) // unit)
        busiest = -(-units // min(_LIKELY_THREADS, parts)) / units
        if role == "across" and all(axis.strides):  # the threads would share every line of pixels
            busiest *= _INTERLEAVING_COST
        undivided = sum(problem.elements(at) for at in range(3) if not axis.strides[at])
        undivided *= parts if is_reduction else 1
        return busiest * problem.multiplies + undivided * _MULTIPLIES_PER_FETCH

    def _multiply(self) -> list[Step]:
        """Return the tiled kernel, and the steps that finish its result."""
        partition, role, index = min(self._partitions(), key=self._cost)
        after = []
        if partition.is_reduction or not self._problem.is_contiguous(self._across, 0):
            after = self._repack(0, partition.parts if partition.is_reduction else 1)
        axis, result = self._loops[role][index], self._arrays[0]
        strides = [s if role == "across" and s > 1 else s * partition.unit for s in axis.strides]
        if partition.is_reduction:
            strides[0] = size = result.strides[1]
            after.insert(0, self._copies.reduce_chunks(result, result.buffer, size, Sum.scalar))
        tiles = self._tiling_options()
        self._loops[role][index] = Axis(partition.portion, axis.strides)
        stacks, rest, (down,), summed, (across,) = self._loops.values()
        before = [self._copies.fill(result, 0)] if self._tile_depth else []
        if before:  # the outer summed axes become loops around the tiles, which always add
            stacks, summed = stacks + summed[:-1], summed[-1:]
        options = stacks, rest, f"Tiling({down}, {across}, {summed}, {tiles})", len(before)
        origin = self._copies.origin
        kernel = library_kernel("matmul", origin, self._arrays, options, partition, strides)
        return [*before, kernel, *after]

    def _tiling_options(self) -> str:
        """Return the source of the `Tiling`'s arguments after its axes.

        If the tiles' height runs along the batch, the remaining rows get tiles of height 1.
        """
        (down,), summed, length = self._loops["down"], self._loops["summed"], self._problem.length
        heights = {self._height, length(down) % self._height, 1 if down.extent.per_row else 0}
        is_padded = bool(self._across.extent.per_row)
        widths = {self._width, 0 if is_padded else length(self._across) % self._width}
        # Lines with a large stride map to few of the cache's sets, so fewer of them fit.
        spacing = max(self._width, *map(abs, summed[-1].strides)) * self._itemsize
        depth = max(_MIN_DEPTH, _PANEL_BYTES // spacing)
        blocks = math.ceil(length(summed[0]) / max(1, depth // length(*summed[1:])))
        unrolled = sum(length(*summed[at:]) <= _MAX_UNROLLED for at in range(len(summed)))
        sizes = [sorted(each - {0}, reverse=True) for each in (heights, widths)]
        block = math.ceil(length(summed[0]) / blocks)
        if self._tile_depth:
            block, unrolled = self._tile_depth, 0
        nontemporal = self._arrays[0].buffer.is_shared and blocks == 1 and not self._tile_depth
        options = *sizes, self._problem.lanes, block, nontemporal, is_padded, unrolled
        return ", ".join(map(str, options))


def _rounded_up(length: int, unit: int) -> int:
    return -(-length // unit) * unit
