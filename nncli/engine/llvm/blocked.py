"""This module has the kernel for products of large matrices, which packs them block by block.

Each thread packs one block of the right operand on its stack, where it stays in the L2 cache while
all rows of the left operand pass by. So no memory or work depends on the program's capacity.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from nncli.engine.llvm.control_flow import Dim, advanced, blocks, loop_range, strip_mine
from nncli.engine.llvm.copies import copy, transpose
from nncli.engine.llvm.memory import Index, MemRef, local_array
from nncli.engine.llvm.microkernel import Tiling, micro_kernel
from nncli.engine.llvm.nontemporal import store_fence
from nncli.engine.llvm.vector import cast, clamp

_STRIPS = 8  # of the left operand, packed together so that they take whole cache lines
_LINES_AHEAD = 4
_ALIASED_BYTES = 4096  # lines that are a multiple of this apart compete for one set of the L1 cache


def blocked_matmul(out: MemRef, a: MemRef, b: MemRef, plan: Tiling, block_width: int) -> None:
    """Compute `out = a @ b` in blocks of `block_width` columns. `out` has contiguous rows."""
    (summed,), down, across = plan.summed, plan.down, plan.across
    spacing, block_height = plan.block + 1, _STRIPS * plan.heights[0]  # 1 more, against aliasing
    strips, panels = (local_array(out.dtype, x * spacing) for x in (block_height, block_width))
    is_in_place = summed.strides[1] == 1 and down.strides[1] * a.itemsize % _ALIASED_BYTES != 0
    for first_column, columns in blocks(across.extent, block_width):
        for start, depth in blocks(summed.extent, plan.block):
            block = advanced(advanced([out, a, b], across, first_column), summed, start)
            strides = across.strides[2], summed.strides[2]
            _pack(panels, block[2], (columns, depth), strides, plan.widths, spacing)
            for first_row, rows in blocks(down.extent, block_height):
                target, source, _ = advanced(block, down, first_row)
                strides = down.strides[1], summed.strides[1]
                if not is_in_place:
                    _pack(strips, source, (rows, depth), strides, plan.heights, spacing)
                for row, height in strip_mine(rows, plan.heights):
                    strip = source + row * strides[0] if is_in_place else strips + row * spacing
                    row_stride, step = strides if is_in_place else (1, height)
                    own = replace(plan, down=Dim(height, (down.strides[0], row_stride, 0)))
                    for column, width in strip_mine(columns, plan.widths):
                        tile = target + (row * down.strides[0] + column)
                        for line in range(0 if plan.nontemporal else height):
                            tile.prefetch(line * down.strides[0], width)
                        if is_in_place:  # each of the first tiles fetches one row of the next strip
                            ahead = clamp(cast(column // plan.widths[0], "int64"), 0, height - 1)
                            strip.prefetch((height + ahead) * row_stride, plan.block)
                        own = replace(own, summed=[Dim(depth, (0, step, width))])
                        arrays = tile, strip, panels + column * spacing
                        micro_kernel(arrays, height, width, start, own)
    if plan.nontemporal:
        store_fence()


def _pack(
    target: MemRef,
    source: MemRef,
    shape: tuple[Index, Index],
    strides: tuple[int, int],
    sizes: Sequence[int],
    spacing: int,
) -> None:
    """Cut a block of `[length, depth]` into panels of `[depth, size]`, reading it in order.

    The panel that begins at element `first` of the length goes to `target + first * spacing`.
    """
    (length, depth), (stride, step) = shape, strides
    if stride != 1:
        for first, size in strip_mine(length, sizes):
            axes = [Dim(size, (1, stride)), Dim(depth, (size, step))]
            transpose(target + first * spacing, source + first * stride, axes)
        return
    for line in loop_range(depth):
        for first, size in strip_mine(length, sizes):
            part = source + (line * step + first)
            part.prefetch(_LINES_AHEAD * step, size)
            copy(target + (first * spacing + line * size), part, [Dim(size, (1, 1))])
