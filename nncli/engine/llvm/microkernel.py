"""Every product, convolutions too, as tiles of the result that are summed in registers.

Strides come in the order of the arrays: the result, and then its two factors.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nncli.engine.llvm.control_flow import Axis, blocks, moved, nest, only_if, pieces
from nncli.engine.llvm.memory import Cell, Memory, Run, Whole
from nncli.engine.llvm.nontemporal import end_streams, stream_tile
from nncli.engine.llvm.vector import Lanes, cast, multiply_add


@dataclass(frozen=True)
class Tiling:
    down: Axis
    across: Axis
    """Vectors lie along it. Its strides are those from one panel to the next, if not 0 or 1."""
    summed: Sequence[Axis]
    heights: Sequence[int]
    """Of whole tiles, and then of those that take what is left."""
    widths: Sequence[int]
    is_padded: bool
    """Whether the arrays have room for a whole tile at the end of `across`."""
    lanes: int
    block: int
    """The steps of the first summed axis that are taken while a panel stays in the cache."""
    unrolled: int
    streams: bool
    """Whether the result goes straight to memory. If so, the sum is one block."""


def multiply(
    out: Memory, a: Memory, b: Memory, stacks: Sequence[Axis], rest: Sequence[Axis], plan: Tiling
) -> None:
    """The result's other axes are `stacks`, and the `rest`, along which a panel is used again."""
    (columns, strides), panel_width = plan.across, plan.widths[0]
    first, *others = plan.summed
    columns += (panel_width - 1) * plan.is_padded
    for arrays in nest([out, a, b], stacks):
        for start, depth in blocks(first.extent, plan.block):
            block, summed = moved(arrays, first, start), [Axis(depth, first.strides), *others]
            for column, width in pieces(columns, plan.widths):
                panel = [
                    x + (column * s if s <= 1 else column // panel_width * s)
                    for x, s in zip(block, strides, strict=True)
                ]
                for strip in nest(panel, rest):
                    for row, height in pieces(plan.down.extent, plan.heights):
                        tile(moved(strip, plan.down, row), height, width, summed, start, plan)
    if plan.streams:
        end_streams()


def runs_of(width: int, lanes: int) -> list[Run]:
    return [Run(at, min(lanes, width - at)) for at in range(0, width, lanes)]


def add_to_block(out: Memory, totals: Mapping[Run, Lanes], block: Whole, streams: bool) -> None:
    """The block of a sum that starts at 0 sets the result, and the later ones add to it."""
    if streams:
        stream_tile(out, totals)
        return
    is_later = cast(block, "int64") != 0
    for _ in only_if(~is_later):
        for place, total in totals.items():
            out[place] = total
    for _ in only_if(is_later) if isinstance(block, Lanes) else ():
        for place, total in totals.items():
            out[place] += total


def tile(
    arrays: Sequence[Memory],
    height: int,
    width: int,
    summed: Sequence[Axis],
    block: Whole,
    plan: Tiling,
) -> None:
    out = arrays[0]
    runs = runs_of(width, plan.lanes)
    zero = cast(0, out.dtype)
    totals = {(row, run): Cell(zero.resized(run.count)) for row in range(height) for run in runs}

    def place(array: int, row: int, run: Run) -> Run:
        along = plan.across.strides[array]
        return (run if along else Run(0, 1)) + row * plan.down.strides[array]

    for _, a, b in nest(arrays, summed, plan.unrolled):
        load = functools.cache(Memory.__getitem__)  # a tile's rows share one factor's entries
        for (row, run), total in totals.items():
            x, y = load(a, place(1, row, run)), load(b, place(2, row, run))
            total.value = multiply_add(x, y, total.value)
    add_to_block(
        out, {place(0, *at): total.value for at, total in totals.items()}, block, plan.streams
    )
