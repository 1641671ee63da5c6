"""This module plans the kernels of a convolution by Winograd's method (see `engine/winograd.py`).

Each of the 36 positions in the transformed tiles forms a matrix, called a *plane*, and each plane
gets one product. With small filters, a thread takes a block of tiles through all the stages while
their planes are in its cache. With large ones, each stage is a kernel, and threads divide the
planes. No plane is kept for the backward pass, as it is cheaper to make again.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from nncli.engine.arena import CACHE_LINE
from nncli.engine.fused.copy_kernels import CopyKernels
from nncli.engine.fused.kernel_builder import (
    ELEMENTS_PER_THREAD,
    Axis,
    KernelBuilder,
    Partition,
    chunk_count,
    library_kernel,
)
from nncli.engine.layout import ONE, Buffer, Extent, Layout
from nncli.engine.llvm.host import host
from nncli.engine.steps import Step
from nncli.engine.winograd import (
    OF_FEATURES,
    OF_FILTERS,
    OF_IMAGE,
    SIDE,
    TAPS,
    TILE,
    Convolution,
    tile_counts,
)
from nncli.ir.primitives.convolution import Conv, ConvFilterGrad
from nncli.ir.primitives.reductions import Sum
from nncli.ir.types import Array, Shape, Type

_SMALL_FILTERS = 128 * 256  # channels times filters
_BLOCK, _SUMMED_BLOCK = 12, 48  # tiles; the second is for the filters' gradient
_MAX_PARTS = 16
_HEIGHT, _DEPTH = 6, 512  # of a product's tile, and of a block of its sum
_ALIASED_BYTES = 512  # lines that are a multiple of this apart use few of the cache's sets


def winograd_steps(
    op: Convolution, operands: Sequence[Layout], out: Layout, copies: CopyKernels
) -> list[Step]:
    """Return the steps of a convolution for which `suits_winograd` holds."""
    (image, other), before = operands, op.geometry.before
    plan = _WinogradPlan(op, out.buffer.type, copies)
    if isinstance(op, ConvFilterGrad):
        return plan.filter_gradient(out, image, other, before)
    if isinstance(op, Conv):
        return plan.convolve(out, image, other, OF_FILTERS, before)
    # The image's gradient convolves with flipped filters, whose channels and filters swap places.
    before = tuple(TAPS - 1 - each for each in before)
    return plan.convolve(out, image, _permuted(other, 0, 4, 2, 3, 1), OF_FILTERS[:, ::-1], before)


class _Transform(NamedTuple):
    """A `_Transform` is a call of `transform_tiles`, whose docstring gives the layouts' axes."""

    target: Layout
    source: Layout
    matrix: Array
    edges: str = "[], []"

    @property
    def tiles(self) -> Extent:
        return math.prod(self.target.extents[:3], start=ONE)

    @property
    def options(self) -> str:
        strides = zip(self.target.strides, self.source.strides, strict=True)
        axes = list(map(Axis, self.target.extents, strides))
        return f"{self.matrix.tolist()}, {axes}, [{self.edges}]"


class _WinogradPlan:
    """A `_WinogradPlan` plans one convolution, whose result has a `type`."""

    def __init__(self, op: Convolution, type: Type, copies: CopyKernels) -> None:
        g, self._type, self._copies = op.geometry, type, copies
        self._counts = tile_counts(g.features if isinstance(op, Conv | ConvFilterGrad) else g.image)
        self._tiles = Extent(math.prod(self._counts), True)
        self._is_blocked = g.filters[0] * g.filters[3] <= _SMALL_FILTERS
        self._block = _SUMMED_BLOCK if isinstance(op, ConvFilterGrad) else _BLOCK
        blocks = self._tiles.length(copies.rows) // self._block
        self._parts = chunk_count(min(_MAX_PARTS, blocks // 2))
        self._lanes = host().vector_bytes // type.itemsize
        self._width = host().registers // 8 * self._lanes  # of a product's tile

    def convolve(
        self, out: Layout, image: Layout, filters: Layout, matrix: Array, before: Shape
    ) -> list[Step]:
        """Return the steps that convolve with `[F, 3, 3, C]` filters, which `matrix` transforms."""
        panels = _permuted(self._in_panels(filters, 1), 0, 1, 5, 3, 4, 2)
        shape = tuple(extent.count for extent in panels.extents[1:])
        taps, weights = Layout.packed(Buffer(Type(shape, self._type.dtype))), self._planes(panels)
        steps = [self._copies.copy(taps, panels), self._step(_Transform(weights, taps, matrix))]
        given, result = self._to_planes(image, OF_IMAGE, before), self._to_planes(out, OF_FEATURES)
        sums, (tiles, edges) = result.target, self._tiles_of(out, TILE, (0, 0))
        back = _Transform(tiles, sums, OF_FEATURES.T, f"{edges}, []")

        arrays = sums, given.target, weights
        down = Axis(self._tiles, (sums.strides[2], given.target.strides[2], 0))
        across = Axis(out.extents[-1], (1, 0, _panel_stride(weights)))
        summed = Axis(image.extents[-1], (0, 1, weights.strides[2]))
        if not self._is_blocked:
            product = self._product(arrays, down, across, summed)
            return [*steps, self._step(given), product, self._step(back)]
        block = _BlockKernel(self._copies, Partition(self._tiles, self._parts), self._block)
        block.transform(given)
        block.multiply(arrays, self._tiling(down, across, summed, "count"))
        block.transform(back)
        return [*steps, block.step(out.buffer)]

    def filter_gradient(
        self, out: Layout, image: Layout, features: Layout, before: Shape
    ) -> list[Step]:
        """Return the steps of the adjoint of `convolve` in the filters."""
        panels = _permuted(self._in_panels(out, 4), 0, 4, 1, 2, 3, 5)
        given = self._to_planes(image, OF_IMAGE, before)
        scales = self._to_planes(features, OF_FEATURES)
        sums = self._planes(panels, self._parts if self._is_blocked else 0)
        back = _Transform(panels, sums, OF_FILTERS.T)

        arrays = sums, scales.target, given.target
        down = Axis(features.extents[-1], (sums.strides[2], 1, 0))
        across = Axis(image.extents[-1], (_panel_stride(sums), 0, 1))
        summed = Axis(self._tiles, (0, scales.target.strides[2], given.target.strides[2]))
        if not self._is_blocked:
            product = self._product(arrays, down, across, summed)
            return [self._step(given), self._step(scales), product, self._step(back)]
        size = math.prod(extent.count for extent in out.extents)
        chunks = Buffer(Type((self._parts, size), self._type.dtype))
        partition = Partition(self._tiles, self._parts, is_reduction=True)
        block = _BlockKernel(self._copies, partition, self._block)
        block.transform(given)
        block.transform(scales)
        block.multiply(arrays, self._tiling(down, across, summed, "count") + ", start")
        block.finish_chunk(back, chunks)
        return [block.step(chunks), self._copies.reduce_chunks(out, chunks, size, Sum.scalar)]

    def _in_panels(self, x: Layout, axis: int) -> Layout:
        """Split an axis into panels as wide as the product's tile, or else into one panel."""
        size, stride = x.extents[axis].count, x.strides[axis]
        width = size if size % self._width else self._width
        extents = *x.extents[:axis], Extent(size // width), Extent(width), *x.extents[axis + 1 :]
        strides = *x.strides[:axis], stride * width, *x.strides[axis:]
        return replace(x, extents=extents, strides=strides)

    def _tiles_of(self, image: Layout, side: int, before: Shape) -> tuple[Layout, str]:
        """Return a view of an image as tiles, which may overhang it, and its edges as source."""
        (rows, *sizes, channels), (row, down, across, element) = image.extents, image.strides
        extents = rows, *map(Extent, (*self._counts, side, side)), channels
        strides = row, down * TILE, across * TILE, down, across, element
        offset = image.offset - before[0] * down - before[1] * across
        edges = (f"Edge({-x}, {TILE}, {size})" for x, size in zip(before, sizes, strict=True))
        tiles = replace(image, extents=extents, strides=strides, offset=offset)
        return tiles, f"[{', '.join(edges)}]"

    def _to_planes(self, image: Layout, matrix: Array, before: Shape = (0, 0)) -> _Transform:
        """Return the transform of an image into new planes."""
        tiles, edges = self._tiles_of(image, matrix.shape[1], before)
        planes = self._planes(tiles, self._parts if self._is_blocked else 0)
        return _Transform(planes, tiles, matrix, f"[], {edges}")

    def _planes(self, tiles: Layout, threads: int = 0) -> Layout:
        """Allocate planes with a line for each tile, or those of a block for each of `threads`."""
        rows, down, across, _, _, channels = tiles.extents
        line, pitch = CACHE_LINE // self._type.itemsize, channels.count
        if rows.per_row and not pitch * self._type.itemsize % _ALIASED_BYTES:
            pitch += line
        count = (rows * down * across).length(self._copies.rows)
        lines = self._block if threads and rows.per_row else count
        plane = (-(-lines * pitch // line) | 1) * line  # an odd number spreads a tile over the sets
        strides = (down * across).count * pitch, across.count * pitch, pitch, SIDE * plane, plane, 1
        extents = rows, down, across, Extent(SIDE), Extent(SIDE), channels
        shape = (threads, SIDE**2 * plane) if threads else (SIDE**2 * plane,)
        return Layout(Buffer(Type(shape, self._type.dtype)), extents, strides)

    def _step(self, transform: _Transform) -> Step:
        """Return a kernel that transforms all the tiles."""
        count = transform.tiles.length(self._copies.rows)
        elements = count * SIDE**2 * transform.target.extents[-1].count
        partition = Partition(transform.tiles, min(count, elements // ELEMENTS_PER_THREAD))
        options = transform.options, "first" if partition.parts > 1 else 0, partition.portion
        arrays = transform.target, transform.source
        return library_kernel("transform_tiles", self._copies.origin, arrays, options, partition)

    def _product(self, arrays: Sequence[Layout], down: Axis, across: Axis, summed: Axis) -> Step:
        """Return a kernel that multiplies all the planes."""
        partition, strides = Partition(Extent(SIDE**2), SIDE**2), [x.strides[4] for x in arrays]
        stacks = [Axis(partition.portion, tuple(strides))]
        options = stacks, "[]", self._tiling(down, across, summed, str(self._tiles))
        return library_kernel("matmul", self._copies.origin, arrays, options, partition, strides)

    def _tiling(self, down: Axis, across: Axis, summed: Axis, tiles: str) -> str:
        """Return the source of a product's `Tiling`, in which a plane has `tiles` lines."""
        dims = [f"Dim({tiles if n.per_row else n}, {s})" for n, s in (down, across, summed)]
        rest = [4, 1] if down.extent.per_row else [down.extent.count % _HEIGHT or _HEIGHT]
        widths = [self._width, across.extent.count % self._width or self._width]
        depth = _DEPTH // 4 if summed.extent.per_row else _DEPTH
        tiles = f"{[_HEIGHT, *rest]}, {widths}, {self._lanes}, {depth}, False"
        return f"Tiling({dims[0]}, {dims[1]}, [{dims[2]}], {tiles})"


class _BlockKernel:
    """A `_BlockKernel` collects the stages that a thread runs on each block of its tiles."""

    def __init__(self, copies: CopyKernels, partition: Partition, block: int) -> None:
        self._kernel = KernelBuilder(copies.origin, partition)
        self._lines = [f"for start, count in blocks(length, {block}):"]
        self._scratch: dict[Buffer, None] = {}

    def _own(self, planes: Layout) -> str:
        """Return the address of this thread's planes, or of those that all threads share."""
        *threads, size = planes.buffer.type.shape
        if not threads:
            return self._kernel.start(planes)
        self._scratch[planes.buffer] = None
        return f"{self._kernel.start(planes)} + share.part * {size}"

    def transform(self, transform: _Transform) -> None:
        """Transform the block, between an image and planes whose first line is its first tile."""
        is_to_planes = transform.edges.startswith("[]")
        image, planes = transform[:2][:: -1 if is_to_planes else 1]
        shifted = f"{self._own(planes)} + (first + start) * -{planes.strides[2]}"
        arrays = ", ".join([self._kernel.start(image), shifted][:: -1 if is_to_planes else 1])
        self._lines += [f"    transform_tiles({arrays}, {transform.options}, first + start, count)"]

    def multiply(self, arrays: Sequence[Layout], options: str) -> None:
        stacks = [Axis(Extent(SIDE**2), tuple(x.strides[4] for x in arrays))]
        self._lines += [f"    matmul({', '.join(map(self._own, arrays))}, {stacks}, [], {options})"]

    def finish_chunk(self, transform: _Transform, chunks: Buffer) -> None:
        """After the last block, transform the sums into this chunk's line of `chunks`."""
        target = f"{self._kernel.start(Layout.packed(chunks))} + chunk * {chunks.type.shape[1]}"
        arrays = f"{target}, {self._own(transform.source)}"
        self._lines += [f"transform_tiles({arrays}, {transform.options}, 0, {transform.tiles})"]

    def step(self, written: Buffer) -> Step:
        return self._kernel.step("winograd", self._lines, [written, *self._scratch])


def _panel_stride(planes: Layout) -> int:
    """Return the filters' stride along a product's vectors, as a `Tiling` takes it."""
    return planes.strides[1] if planes.extents[1] != ONE else 1


def _permuted(x: Layout, *order: int) -> Layout:
    extents = tuple(x.extents[axis] for axis in order)
    return replace(x, extents=extents, strides=tuple(x.strides[axis] for axis in order))
