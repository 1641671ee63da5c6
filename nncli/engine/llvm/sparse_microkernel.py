"""A matrix product that skips the zeros of its first factor, such as those that `relu` makes.

Each entry that is left scales one line of the second factor, so every multiply-add needs a load of
its own. The lines therefore wait in a panel that fits the nearest cache. Rows with too few zeros
take ordinary tiles on that panel, which give the same bits.
"""

from __future__ import annotations

from collections.abc import Sequence

from nncli.engine.llvm.control_flow import (
    Axis,
    blocks,
    count,
    moved,
    only_if,
    pieces,
    repeat_while,
    sweep,
)
from nncli.engine.llvm.copies import copy
from nncli.engine.llvm.host import host
from nncli.engine.llvm.memory import Cell, Memory, Run, Whole, local_array
from nncli.engine.llvm.microkernel import Tiling, add_to_block, runs_of, tile
from nncli.engine.llvm.nontemporal import end_streams
from nncli.engine.llvm.vector import BODY, Lanes, cast, emit, multiply_add

_HEIGHT = 6  # rows that go one way or the other together
DEPTH = 64  # a bit for each line of a panel
_DENSEST = 0.65  # with a greater share of the entries left, tiles are quicker


def multiply_sparse(
    out: Memory,
    a: Memory,
    b: Memory,
    down: Axis,
    across: Axis,
    summed: Axis,
    widths: Sequence[int],
    lanes: int,
    streams: bool,
) -> None:
    """`a` is contiguous along `summed`, and the other two along `across`."""
    spacing = -(-widths[0] // lanes) * lanes
    panel = local_array(out.dtype, DEPTH * spacing)
    for column, width in pieces(across.extent, widths):
        for start, depth in blocks(summed.extent, DEPTH):
            to, scales, given = moved(moved([out, a, b], across, column), summed, start)
            copy(panel, given, [Axis(depth, (spacing, summed.strides[2])), Axis(width, (1, 1))])
            lines = Axis(depth, (0, 1, spacing))
            plan = Tiling(
                down, across, [lines], [_HEIGHT, 1], [width], False, lanes, DEPTH, 0, streams
            )
            _multiply_panel([to, scales, panel], start, plan)
    if streams:
        end_streams()


def _multiply_panel(arrays: Sequence[Memory], block: Whole, plan: Tiling) -> None:
    (lines,), (width,), down = plan.summed, plan.widths, plan.down
    runs, wanted = runs_of(width, plan.lanes), local_array("int64", _HEIGHT)
    may_skip = _is_finite(arrays[2], lines, runs)  # 0 times infinity is NaN
    tile_width = (host().registers // (_HEIGHT + 1)) * plan.lanes
    for first, height in pieces(down.extent, plan.heights):
        strip, left = moved(arrays, down, first), Cell(cast(0, "int64"))
        for row in count(height):
            wanted[row] = bits = _nonzero(moved(strip, down, row)[1], lines.extent)
            left.value += _count_bits("ctpop", bits)
        skips = may_skip & (left.value <= lines.extent * int(_DENSEST * 64 * height) // 64)
        for _ in only_if(skips):
            for row in count(height):
                _scale_lines(moved(strip, down, row), wanted[row], runs, block, plan)
        for _ in only_if(~skips):
            for column, part in pieces(width, [tile_width, width % tile_width or 1]):
                tile(moved(strip, plan.across, column), height, part, [lines], block, plan)


def _is_finite(panel: Memory, lines: Axis, runs: Sequence[Run]) -> Lanes:
    totals = _zeros(panel, runs)
    for line in count(lines.extent):
        for run, total in zip(runs, totals, strict=True):
            total.value = multiply_add(panel[run + line * lines.strides[2]], 0, total.value)
    faults = cast(0, "int64")
    for total in totals:
        faults |= _bits(total.value != 0)
    return faults == 0


def _nonzero(scales: Memory, depth: Whole) -> Lanes:
    bits = Cell(cast(0, "int64"))
    for run in sweep(depth):
        bits.value |= _bits(scales[run] != 0) << run.start
    return bits.value


def _scale_lines(
    arrays: Sequence[Memory], wanted: Lanes, runs: Sequence[Run], block: Whole, plan: Tiling
) -> None:
    """One row of the result, from the lines that have a bit in `wanted`."""
    totals, left = _zeros(arrays[0], runs), Cell(wanted)
    for _turn in repeat_while(lambda: left.value != 0):
        _, scale, line = moved(arrays, plan.summed[0], _count_bits("cttz", left.value, "i1 true"))
        left.value &= left.value - 1
        factor = scale[0]
        for run, total in zip(runs, totals, strict=True):
            total.value = multiply_add(factor, line[run], total.value)
    sums = {run: total.value for run, total in zip(runs, totals, strict=True)}
    add_to_block(arrays[0], sums, block, plan.streams)


def _zeros(like: Memory, runs: Sequence[Run]) -> list[Cell]:
    return [Cell(cast(0, like.dtype).resized(run.count)) for run in runs]


def _bits(truths: Lanes) -> Lanes:
    packed = emit(f"bitcast {truths.typed} to i{truths.count}")
    return Lanes("int64", 1, emit(f"zext i{truths.count} {packed} to i64"))


def _count_bits(name: str, bits: Lanes, *options: str) -> Lanes:
    types = ", ".join(["i64", *(option.split()[0] for option in options)])
    BODY.get().declarations.add(f"declare i64 @llvm.{name}.i64({types})")
    return Lanes(
        "int64", 1, emit(f"call i64 @llvm.{name}.i64({', '.join([bits.typed, *options])})")
    )
