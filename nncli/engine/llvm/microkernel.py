"""This module has the tiled kernels for all products, including convolutions: dense and sparse.

As in BLIS, loops over cache blocks and panels surround a micro-kernel, which accumulates one tile
of the result in registers. Each axis lists its strides for the result, and then for the operands.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nncli.engine.llvm.builder import emit
from nncli.engine.llvm.control_flow import (
    Dim,
    advanced,
    blocks,
    if_then,
    loop_nest,
    loop_range,
    strip_mine,
    vector_range,
    while_loop,
)
from nncli.engine.llvm.copies import copy, transpose
from nncli.engine.llvm.host import host
from nncli.engine.llvm.memory import Index, IndexRange, MemRef, Variable, local_array
from nncli.engine.llvm.nontemporal import store_fence, store_tile_nontemporal
from nncli.engine.llvm.vector import Vector, call, cast, multiply_add

_SMALL_TILE = 15  # vectors; one step of its sum takes only a few cycles
_MAX_DENSITY = 0.65  # with a greater fraction of non-zeros, the dense path is faster


@dataclass(frozen=True)
class Tiling:
    """A `Tiling` says how `matmul` cuts the result into tiles, and the sum into blocks."""

    down: Dim
    """The axis along a tile's height."""
    across: Dim
    """The axis along the vectors. A stride other than 0 or 1 is the distance between panels."""
    summed: Sequence[Dim]
    heights: Sequence[int]
    """The height of full tiles, and then those of the tiles for the remainder."""
    widths: Sequence[int]
    lanes: int
    block: int
    """The length of the first summed axis that is done while a panel stays in the cache."""
    nontemporal: bool
    """Whether the result's stores bypass the cache. If so, the sum is one block."""
    is_padded: bool = False
    """Whether the arrays have room for a whole tile at the end of `across`."""
    unrolled: int = 0
    """The number of innermost summed axes to unroll."""


def matmul(
    out: MemRef,
    a: MemRef,
    b: MemRef,
    stacks: Sequence[Dim],
    rest: Sequence[Dim],
    plan: Tiling,
    done: Index = 0,
) -> None:
    """Compute `out` as the product of `a` and `b`, or add to it if `done` terms are there already.

    The result's axes outside the tiles are `stacks`, along which all three arrays vary, and the
    `rest`, along which a panel is reused.
    """
    (columns, strides), panel_width = plan.across, plan.widths[0]
    first, *others = plan.summed
    columns += panel_width - 1 if plan.is_padded else 0
    for arrays in loop_nest([out, a, b], stacks):
        for start, depth in blocks(first.extent, plan.block):
            block = advanced(arrays, first, start)
            block_plan = replace(plan, summed=[Dim(depth, first.strides), *others])
            for column, width in strip_mine(columns, plan.widths):
                panel = [
                    x + (column * s if s <= 1 else column // panel_width * s)
                    for x, s in zip(block, strides, strict=True)
                ]
                for strip in loop_nest(panel, rest):
                    for row, height in strip_mine(plan.down.extent, plan.heights):
                        tile = advanced(strip, plan.down, row)
                        micro_kernel(tile, height, width, start + done, block_plan)
    if plan.nontemporal:
        store_fence()


def _vectors_of(width: int, lanes: int) -> list[IndexRange]:
    """Cover `width` elements with vectors, the last of which may be shorter."""
    return [IndexRange(start, min(lanes, width - start)) for start in range(0, width, lanes)]


def _store_tile(
    out: MemRef, totals: Mapping[IndexRange, Vector], block: Index, nontemporal: bool
) -> None:
    """Store a tile if its block of the sum starts at 0, and otherwise add it to the result."""
    if nontemporal:
        store_tile_nontemporal(out, totals)
        return
    is_later = cast(block, "int64") != 0
    for _ in if_then(~is_later):
        for index, total in totals.items():
            out[index] = total
    if isinstance(block, Vector):  # otherwise there is only one block
        for _ in if_then(is_later):
            for index, total in totals.items():
                out[index] += total


def micro_kernel(
    arrays: Sequence[MemRef], height: int, width: int, block: Index, plan: Tiling
) -> None:
    """Accumulate one tile of the result in registers, over one block of the sum, and store it."""
    out, spans = arrays[0], _vectors_of(width, plan.lanes)
    zero = cast(0, out.dtype)
    totals = {(row, x): Variable(zero.resized(x.count)) for row in range(height) for x in spans}

    def index(array: int, row: int, span: IndexRange) -> IndexRange:
        along = plan.across.strides[array]
        return (span if along else IndexRange(0, 1)) + row * plan.down.strides[array]

    is_main = (height, width) == (plan.heights[0], plan.widths[0])
    for _, a, b in _steps_of_sum(arrays, plan, is_main and len(totals) <= _SMALL_TILE):
        load = functools.cache(MemRef.__getitem__)  # a tile's rows share one operand's loads
        for (row, span), total in totals.items():
            x, y = load(a, index(1, row, span)), load(b, index(2, row, span))
            total.value = multiply_add(x, y, total.value)
    sums = {index(0, *key): total.value for key, total in totals.items()}
    _store_tile(out, sums, block, plan.nontemporal)


def _steps_of_sum(
    arrays: Sequence[MemRef], plan: Tiling, are_short: bool
) -> Iterator[Sequence[MemRef]]:
    """Loop over the summed axes. Short steps go in fours, or the loop's own work would show."""
    if plan.unrolled or not are_short:
        yield from loop_nest(arrays, plan.summed, plan.unrolled)
        return
    *outer, last = plan.summed
    for line in loop_nest(arrays, outer):
        for first, count in strip_mine(last.extent, [4, 1]):
            yield from loop_nest(advanced(line, last, first), [Dim(count, last.strides)], 1)


def sparse_matmul(out: MemRef, a: MemRef, b: MemRef, plan: Tiling) -> None:
    """Compute `out = a @ b`, skipping the zeros of `a`.

    `a` is contiguous along the one summed axis, `out` along `across`, and `b` along either. Each
    non-zero element scales one line of `b`, so every multiply-add needs its own load. Those lines
    are therefore copied to a panel that fits the L1 cache. Rows with too few zeros use the dense
    micro-kernel on that panel, which gives the same bits.
    """
    (summed,), across = plan.summed, plan.across
    spacing = -(-plan.widths[0] // plan.lanes) * plan.lanes
    panel = local_array(out.dtype, plan.block * spacing)
    for column, width in strip_mine(across.extent, plan.widths):
        for start, depth in blocks(summed.extent, plan.block):
            dst, scales, src = advanced(advanced([out, a, b], across, column), summed, start)
            lines = Dim(depth, (spacing, summed.strides[2]))
            if across.strides[2] == 1:
                copy(panel, src, [lines, Dim(width, (1, 1))])
            else:
                transpose(panel, src, [Dim(width, (1, across.strides[2])), lines])
            panel_plan = replace(plan, across=Dim(width, (1, 0, 1)), widths=[width])
            panel_plan = replace(panel_plan, summed=[Dim(depth, (0, 1, spacing))])
            _multiply_panel([dst, scales, panel], start, panel_plan)
    if plan.nontemporal:
        store_fence()


def _multiply_panel(arrays: Sequence[MemRef], block: Index, plan: Tiling) -> None:
    """Multiply all rows by one panel, choosing the sparse or the dense path for each strip."""
    (lines,), (width,), down = plan.summed, plan.widths, plan.down
    masks = local_array("int64", plan.heights[0])
    may_skip = _is_finite(arrays[2], plan)  # 0 times infinity is NaN
    tile_width = (host().registers // (plan.heights[0] + 1)) * plan.lanes
    for first, height in strip_mine(down.extent, plan.heights):
        strip, left = advanced(arrays, down, first), Variable(cast(0, "int64"))
        for row in loop_range(height):
            masks[row] = bits = _nonzero(advanced(strip, down, row)[1], lines.extent)
            left.value += call("llvm.ctpop.i64", bits)  # the number of set bits
        skips = may_skip & (left.value <= lines.extent * int(_MAX_DENSITY * 64 * height) // 64)
        for _ in if_then(skips):
            for row in loop_range(height):
                own = advanced(strip, down, row)
                _prefetch_row(own, plan)
                _scale_lines(own, masks[row], block, plan)
        for _ in if_then(~skips):
            for row in loop_range(height):
                _prefetch_row(advanced(strip, down, row), plan)
            for column, part in strip_mine(width, [tile_width, width % tile_width or 1]):
                tile = advanced(strip, plan.across, column)
                micro_kernel(tile, height, part, block, plan)


def _prefetch_row(arrays: Sequence[MemRef], plan: Tiling) -> None:
    """Fetch later rows of the result and the scales, which lie too far apart for the processor."""
    (out, scales, _), height = arrays, plan.heights[0]
    if not plan.nontemporal:
        out.prefetch(height * plan.down.strides[0], plan.widths[0])
    scales.prefetch(2 * height * plan.down.strides[1], plan.block)


def _is_finite(panel: MemRef, plan: Tiling) -> Vector:
    """Return whether all the elements of the panel are finite."""
    (lines,), totals = plan.summed, _zeros(panel.dtype, plan)
    for line in loop_range(lines.extent):
        for span, total in totals.items():
            total.value = multiply_add(panel[span + line * lines.strides[2]], 0, total.value)
    not_finite = cast(0, "int64")
    for total in totals.values():
        not_finite |= _bits(total.value != 0)
    return not_finite == 0


def _nonzero(scales: MemRef, depth: Index) -> Vector:
    """Return a mask with a bit set for each non-zero element."""
    bits = Variable(cast(0, "int64"))
    for span in vector_range(depth):
        bits.value |= _bits(scales[span] != 0) << span.start
    return bits.value


def _scale_lines(arrays: Sequence[MemRef], mask: Vector, block: Index, plan: Tiling) -> None:
    """Compute one row of the result, from the panel's lines that have a bit in `mask`."""
    totals, left = _zeros(arrays[0].dtype, plan), Variable(mask)
    for _ in while_loop(lambda: left.value != 0):
        lowest = call("llvm.cttz.i64", left.value, Vector("bool", 1, "true"))  # trailing zeros
        _, scale, line = advanced(arrays, plan.summed[0], lowest)
        left.value &= left.value - 1
        factor = scale[0]
        for span, total in totals.items():
            total.value = multiply_add(factor, line[span], total.value)
    sums = {span: total.value for span, total in totals.items()}
    _store_tile(arrays[0], sums, block, plan.nontemporal)


def _zeros(dtype: str, plan: Tiling) -> dict[IndexRange, Variable]:
    """Return an accumulator for each vector of a panel's line."""
    spans = _vectors_of(plan.widths[0], plan.lanes)
    return {span: Variable(cast(0, dtype).resized(span.count)) for span in spans}


def _bits(truths: Vector) -> Vector:
    """Pack a vector of booleans into the low bits of an integer."""
    packed = emit(f"bitcast {truths.typed} to i{truths.count}")
    return Vector("int64", 1, emit(f"zext i{truths.count} {packed} to i64"))
