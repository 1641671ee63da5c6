"""This module has the tiled kernel for all dense products, including convolutions.

As in BLIS, loops over cache blocks and panels surround a micro-kernel, which accumulates one tile
of the result in registers. Each axis lists its strides for the result, and then for the operands.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nncli.engine.llvm.control_flow import Dim, advanced, blocks, if_then, loop_nest, strip_mine
from nncli.engine.llvm.memory import Index, IndexRange, MemRef, Variable
from nncli.engine.llvm.nontemporal import store_fence, store_tile_nontemporal
from nncli.engine.llvm.vector import Vector, cast, multiply_add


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
    is_padded: bool
    """Whether the arrays have room for a whole tile at the end of `across`."""
    lanes: int
    block: int
    """The length of the first summed axis that is done while a panel stays in the cache."""
    unrolled: int
    """The number of innermost summed axes to unroll."""
    nontemporal: bool
    """Whether the result's stores bypass the cache. If so, the sum is one block."""


def matmul(
    out: MemRef, a: MemRef, b: MemRef, stacks: Sequence[Dim], rest: Sequence[Dim], plan: Tiling
) -> None:
    """Compute `out` as the product of `a` and `b`.

    The result's axes outside the tiles are `stacks`, along which all three arrays vary, and the
    `rest`, along which a panel is reused.
    """
    (columns, strides), panel_width = plan.across, plan.widths[0]
    first, *others = plan.summed
    columns += panel_width - 1 if plan.is_padded else 0
    for arrays in loop_nest([out, a, b], stacks):
        for start, depth in blocks(first.extent, plan.block):
            block, summed = advanced(arrays, first, start), [Dim(depth, first.strides), *others]
            for column, width in strip_mine(columns, plan.widths):
                panel = [
                    x + (column * s if s <= 1 else column // panel_width * s)
                    for x, s in zip(block, strides, strict=True)
                ]
                for strip in loop_nest(panel, rest):
                    for row, height in strip_mine(plan.down.extent, plan.heights):
                        tile = advanced(strip, plan.down, row)
                        micro_kernel(tile, height, width, summed, start, plan)
    if plan.nontemporal:
        store_fence()


def vectors_of(width: int, lanes: int) -> list[IndexRange]:
    """Cover `width` elements with vectors, the last of which may be shorter."""
    return [IndexRange(start, min(lanes, width - start)) for start in range(0, width, lanes)]


def store_tile(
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
    arrays: Sequence[MemRef],
    height: int,
    width: int,
    summed: Sequence[Dim],
    block: Index,
    plan: Tiling,
) -> None:
    """Accumulate one tile of the result in registers, over one block of the sum, and store it."""
    out, spans = arrays[0], vectors_of(width, plan.lanes)
    zero = cast(0, out.dtype)
    totals = {(row, x): Variable(zero.resized(x.count)) for row in range(height) for x in spans}

    def index(array: int, row: int, span: IndexRange) -> IndexRange:
        along = plan.across.strides[array]
        return (span if along else IndexRange(0, 1)) + row * plan.down.strides[array]

    for _, a, b in loop_nest(arrays, summed, plan.unrolled):
        load = functools.cache(MemRef.__getitem__)  # a tile's rows share one operand's loads
        for (row, span), total in totals.items():
            x, y = load(a, index(1, row, span)), load(b, index(2, row, span))
            total.value = multiply_add(x, y, total.value)
    sums = {index(0, *key): total.value for key, total in totals.items()}
    store_tile(out, sums, block, plan.nontemporal)
