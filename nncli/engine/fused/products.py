"""This module chooses the kernel for a product, and plans those that suit only some products.

`TiledMatmul` in `matmul.py` takes all the others.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from nncli.engine.fused.copy_kernels import CopyKernels
from nncli.engine.fused.kernel_builder import (
    ELEMENTS_PER_THREAD,
    MULTIPLIES_PER_THREAD,
    Axis,
    Partition,
    chunk_count,
    library_kernel,
)
from nncli.engine.fused.matmul import TiledMatmul, product_axes
from nncli.engine.fused.tiling import NO_AXIS
from nncli.engine.layout import Buffer, Layout
from nncli.engine.llvm.host import host
from nncli.engine.primitives import SparseContract
from nncli.engine.steps import Step
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.reductions import Sum
from nncli.ir.types import Type

# For a matrix and a few vectors:
_MAX_VECTORS = 8
_MIN_DOT = 64  # elements; a shorter dot product spends most of its time on adding up the lanes
_MIN_MATRIX = 1 << 16  # elements; a smaller one stays in the cache, so any order of reads will do
_LINES = 4  # of the matrix, that are read together
_SCALED_LINES = 8

# For large matrices:
_MIN_SIDE = 128  # of the result; packing a block must be repaid by many uses
_MIN_DEPTH = 32
_BLOCK_DEPTH = 256  # this affects rounding, so it does not follow the cache's size
_MAX_BLOCK_BYTES = 512 << 10  # it is on a thread's stack
_LONG_AXIS = 4096  # an operand this long does not stay in the cache, however narrow it is
_HEIGHT = 6  # rows of a tile

# For sparse products:
_SPARSE_DEPTH = 64  # lines in a panel: one for each bit of a mask
_PANEL_LINE = 384  # bytes; `_SPARSE_DEPTH` of them leave room in the L1 cache
_MIN_VECTORS = 6  # in a line; with fewer, each multiply-add waits for the one before
_MANY_PANELS = 16  # enough to divide about evenly between threads
_MIN_USES = 48  # of a panel, to repay copying it
_MIN_TO_TRANSPOSE = 256  # the width and depth that repay transposing an operand and the result


def product_steps(
    op: Contract, arrays: Sequence[Layout], copies: CopyKernels, invariant: Sequence[bool]
) -> tuple[list[Step], list[Step]]:
    """Return the steps of a product that can run before the enclosing loop, and then the others.

    `arrays` has the result and the two operands. `invariant` says of each operand whether it is
    the same at every step of that loop.
    """
    swapped = Contract(op.right, op.left, op.result, op.rows)
    sparse = op.sparse if isinstance(op, SparseContract) else (False, False)
    forms = [
        product
        for each, order, skips in ((op, (0, 1, 2), sparse[0]), (swapped, (0, 2, 1), sparse[1]))
        if (product := _MatrixProduct.of(each, [arrays[i] for i in order], copies, skips))
    ]
    for product in sorted(forms, key=lambda x: (not x.is_sparse, x.is_sparse and not x.has_lines)):
        if steps := product.steps(any(invariant)):
            return [], steps
    tiled = TiledMatmul(op, arrays, copies, invariant)
    hoisted: list[Step] = []
    own: list[Step] = []
    for packing, is_invariant in zip(tiled.packing, invariant, strict=True):
        (hoisted if is_invariant else own).extend(packing)
    return hoisted, own + tiled.steps


@dataclass(frozen=True)
class _MatrixProduct:
    """A `_MatrixProduct` is `[down, inner] @ [inner, across]`, at each point of the `stacks`."""

    arrays: Sequence[Layout]
    stacks: Sequence[Axis]
    down: Axis
    across: Axis
    inner: Axis
    copies: CopyKernels
    is_sparse: bool
    """Whether the left operand has many zeros."""

    @classmethod
    def of(
        cls, op: Contract, arrays: Sequence[Layout], copies: CopyKernels, is_sparse: bool
    ) -> Self | None:
        """Return the product in this form, unless it has more axes, as a convolution does."""
        kept, summed = product_axes(op, arrays)
        down = [axis for axis in kept if not axis.strides[2]] or [NO_AXIS]
        across = [axis for axis in kept if not axis.strides[1] and axis.strides[2]]
        if not len(down) == len(across) == len(summed) == 1:
            return None
        stacks = [axis for axis in kept if axis not in down + across]
        return cls(arrays, stacks, down[0], across[0], summed[0], copies, is_sparse)

    def _length(self, *axes: Axis) -> int:
        return math.prod(axis.extent.length(self.copies.rows) for axis in axes)

    @property
    def _sizes(self) -> tuple[int, int, int]:
        """Return the height, the width and the depth, for a full batch."""
        return self._length(self.down), self._length(self.across), self._length(self.inner)

    @property
    def _lanes(self) -> int:
        return host().vector_bytes // self.arrays[0].buffer.type.itemsize

    @property
    def _panel(self) -> int:
        """Return the width of a dense tile."""
        return host().registers // 8 * self._lanes

    @property
    def has_lines(self) -> bool:
        """Return whether the result has contiguous rows of a fixed length."""
        return self.across.strides[0] == 1 and not self.across.extent.per_row

    def steps(self, is_in_loop: bool) -> list[Step]:
        """Return the steps of the kernel that suits the product, or no steps if none does.

        `is_in_loop` says that packing could be hoisted.
        """
        (height, width, depth), across, inner = self._sizes, self.across, self.inner
        if height <= min(_MAX_VECTORS, width) and not inner.extent.per_row:
            if inner.strides == (0, 1, 1) and depth >= _MIN_DOT:
                return [self._matvec("matvec_by_dots", _LINES)]
            if self.has_lines and across.strides[2] == 1 and width * depth >= _MIN_MATRIX:
                return [self._matvec("matvec_by_axpy", _LINES * self._lanes)]
        if self.stacks or 1 not in (across.strides[2], inner.strides[2]) or depth < _MIN_DEPTH:
            return []
        likely_height, likely_depth = (
            x.extent.likely(self.copies.rows) for x in (self.down, inner)
        )
        is_fixed = not (self.down.extent.per_row or across.extent.per_row)
        if self.is_sparse and height >= _MIN_USES and width >= _MIN_VECTORS * self._lanes:
            if self.has_lines:
                return self._sparse()
            if is_fixed and min(width, likely_depth) >= _MIN_TO_TRANSPOSE:
                own = self._into_scratch(1)
                return [*own._sparse(), self._copy_result(own)]
        if not self.has_lines or is_in_loop or 1 not in (self.down.strides[1], inner.strides[1]):
            return []
        side = min(height, width)
        if likely_depth > _LONG_AXIS and side < 2 * _MIN_SIDE:
            is_small = is_fixed and max(height, width) <= 2 * _MIN_SIDE
            return self._blocked_in_chunks() if is_small and 2 * side >= _MIN_SIDE else []
        # The rows of a tall operand are then read once, and not once for each panel.
        is_tall = likely_height > _LONG_AXIS and inner.strides[1] == 1 and width >= self._panel
        return [self._blocked()] if is_tall or side >= _MIN_SIDE else []

    def _into_scratch(self, count: int) -> _MatrixProduct:
        """Return the product with its result in the first of `count` new row-major matrices."""
        (height, width, _), (out, *operands) = self._sizes, self.arrays
        scratch = Layout.packed(Buffer(Type((count, height * width), out.buffer.type.dtype)))
        down, across = self.down.with_stride(0, width), self.across.with_stride(0, 1)
        return replace(self, arrays=[scratch, *operands], down=down, across=across)

    def _copy_result(self, source: _MatrixProduct) -> Step:
        pairs = (self.down, source.down), (self.across, source.across)
        axes = [Axis(own.extent, (own.strides[0], other.strides[0])) for own, other in pairs]
        return self.copies.copy(self.arrays[0], source.arrays[0], axes)

    def _kernel(
        self, name: str, axis: Axis, parts: int, unit: int, tiles: Sequence[object], *more: object
    ) -> Step:
        """Return a call whose threads divide `axis`. `tiles` follow the axes in its `Tiling`."""
        partition = Partition(axis.extent, min(parts, self._length(axis) // unit), unit)
        portion = Axis(partition.portion, axis.strides)
        down, across = (portion if x is axis else x for x in (self.down, self.across))
        options = f"Tiling{(down, across, [self.inner], *tiles)}", *more
        strides = [stride * unit for stride in axis.strides]
        return library_kernel(name, self.copies.origin, self.arrays, options, partition, strides)

    def _matvec(self, name: str, unit: int) -> Step:
        """Plan a product that takes as long as reading the right operand, so packs nothing."""
        heights = _tile_sizes(self.down, min(self._length(self.down), host().registers // 8))
        tiles = heights, _tile_sizes(self.across, unit), self._lanes, _SCALED_LINES, False
        parts = self._length(*self.stacks, self.across, self.inner) // ELEMENTS_PER_THREAD
        return self._kernel(name, self.across, parts, unit, tiles, self.stacks)

    def _blocks(self) -> tuple[tuple[object, ...], int]:
        """Return the tiles of `blocked_matmul`, and the width of a block of half the L2 cache."""
        depth, out, panel = self._length(self.inner), self.arrays[0].buffer, self._panel
        blocks = math.ceil(depth / _BLOCK_DEPTH)
        block_depth = min(_BLOCK_DEPTH, math.ceil(depth / blocks / self._lanes) * self._lanes)
        room = min(host().cache_bytes // 2, _MAX_BLOCK_BYTES) // out.type.itemsize
        sizes = _tile_sizes(self.down, _HEIGHT), _tile_sizes(self.across, panel)
        tiles = *sizes, self._lanes, block_depth, out.is_shared and blocks == 1
        return tiles, max(1, room // (block_depth * panel)) * panel

    def _blocked(self) -> Step:
        """Plan a product whose right operand is packed block by block."""
        # Every thread packs the operand that is not divided. A batch may be far from full.
        is_tall = self.down.extent.likely(self.copies.rows) > 2 * self._length(self.across)
        axis, unit = (self.down, _HEIGHT) if is_tall else (self.across, self._panel)
        parts = math.prod(self._sizes) // MULTIPLIES_PER_THREAD
        return self._kernel("blocked_matmul", axis, parts, unit, *self._blocks())

    def _blocked_in_chunks(self) -> list[Step]:
        """Plan a long sum with a small result, where threads divide the sum."""
        extent, copies = self.inner.extent, self.copies
        chunks = chunk_count(extent.likely(copies.rows) // (4 * _BLOCK_DEPTH))
        own, partition = self._into_scratch(chunks), Partition(extent, chunks, is_reduction=True)
        (tiles, block_width), scratch = own._blocks(), own.arrays[0]
        inner, size = Axis(partition.portion, self.inner.strides), scratch.strides[1]
        options = f"Tiling{(own.down, own.across, [inner], *tiles)}", block_width
        strides = size, *inner.strides[1:]
        return [
            library_kernel(
                "blocked_matmul", copies.origin, own.arrays, options, partition, strides
            ),
            copies.reduce_chunks(scratch, scratch.buffer, size, Sum.scalar),
            self._copy_result(own),
        ]

    def _sparse(self) -> list[Step]:
        """Plan a product that skips the zeros of the left operand."""
        (height, width, depth), (out, a, b), lanes = self._sizes, self.arrays, self._lanes
        if self.inner.strides[1] != 1:
            packed = Layout.packed(Buffer(Type((height, depth), out.buffer.type.dtype)))
            down, inner = self.down.with_stride(1, depth), self.inner.with_stride(1, 1)
            pairs = (down, self.down), (inner, self.inner)
            axes = [Axis(new.extent, (new.strides[1], old.strides[1])) for new, old in pairs]
            product = replace(self, arrays=[out, packed, b], down=down, inner=inner)
            return [self.copies.copy(packed, a, axes), *product._sparse()]
        vectors = -(-width // lanes)
        panels = -(-vectors // min(_PANEL_LINE // host().vector_bytes, host().registers - 2))
        line = min(width, -(-vectors // panels) * lanes)
        nontemporal = out.buffer.is_shared and depth <= _SPARSE_DEPTH
        tiles = [_HEIGHT, 1], _tile_sizes(self.across, line), lanes, _SPARSE_DEPTH, nontemporal
        parts = height * width * depth // MULTIPLIES_PER_THREAD
        if panels >= _MANY_PANELS:  # then no two threads copy the same panel
            return [self._kernel("sparse_matmul", self.across, parts, line, tiles)]
        parts = min(parts, height // _MIN_USES)
        return [self._kernel("sparse_matmul", self.down, parts, 1, tiles)]


def _tile_sizes(axis: Axis, size: int) -> list[int]:
    """Return the size of whole tiles along an axis, and then those for what may remain."""
    rest = [2, 1] if axis.extent.per_row else [axis.extent.count % size]
    return [size, *(x for x in rest if 0 < x < size)]
