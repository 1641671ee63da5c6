"""This module has the matrix product that skips zeros in its first operand, as `relu` makes.

Each non-zero element scales one line of the second operand, so every multiply-add needs its own
load. Those lines are therefore copied to a panel that fits the L1 cache. Rows with too few zeros
use the dense micro-kernel on that panel, which gives the same bits.
"""

from __future__ import annotations

from collections.abc import Sequence

from nncli.engine.llvm.builder import BUILDER, emit
from nncli.engine.llvm.control_flow import (
    Dim,
    advanced,
    blocks,
    if_then,
    loop_range,
    strip_mine,
    vector_range,
    while_loop,
)
from nncli.engine.llvm.copies import copy
from nncli.engine.llvm.host import host
from nncli.engine.llvm.memory import Index, IndexRange, MemRef, Variable, local_array
from nncli.engine.llvm.microkernel import Tiling, micro_kernel, store_tile, vectors_of
from nncli.engine.llvm.nontemporal import store_fence
from nncli.engine.llvm.vector import Vector, cast, multiply_add

_HEIGHT = 6  # rows that take the sparse or the dense path together
DEPTH = 64  # lines in a panel: one for each bit of a mask
_MAX_DENSITY = 0.65  # with a greater fraction of non-zeros, the dense path is faster


def sparse_matmul(
    out: MemRef,
    a: MemRef,
    b: MemRef,
    down: Dim,
    across: Dim,
    summed: Dim,
    widths: Sequence[int],
    lanes: int,
    nontemporal: bool,
) -> None:
    """Compute `out = a @ b`. `a` is contiguous along `summed`, and the others along `across`."""
    spacing = -(-widths[0] // lanes) * lanes
    panel = local_array(out.dtype, DEPTH * spacing)
    for column, width in strip_mine(across.extent, widths):
        for start, depth in blocks(summed.extent, DEPTH):
            dst, scales, src = advanced(advanced([out, a, b], across, column), summed, start)
            copy(panel, src, [Dim(depth, (spacing, summed.strides[2])), Dim(width, (1, 1))])
            lines = Dim(depth, (0, 1, spacing))
            plan = Tiling(
                down, across, [lines], [_HEIGHT, 1], [width], False, lanes, DEPTH, 0, nontemporal
            )
            _multiply_panel([dst, scales, panel], start, plan)
    if nontemporal:
        store_fence()


def _multiply_panel(arrays: Sequence[MemRef], block: Index, plan: Tiling) -> None:
    """Multiply all rows by one panel, choosing the sparse or the dense path for each strip."""
    (lines,), (width,), down = plan.summed, plan.widths, plan.down
    vectors, masks = vectors_of(width, plan.lanes), local_array("int64", _HEIGHT)
    may_skip = _is_finite(arrays[2], lines, vectors)  # 0 times infinity is NaN
    tile_width = (host().registers // (_HEIGHT + 1)) * plan.lanes
    for first, height in strip_mine(down.extent, plan.heights):
        strip, left = advanced(arrays, down, first), Variable(cast(0, "int64"))
        for row in loop_range(height):
            masks[row] = bits = _nonzero(advanced(strip, down, row)[1], lines.extent)
            left.value += _count_bits("ctpop", bits)
        skips = may_skip & (left.value <= lines.extent * int(_MAX_DENSITY * 64 * height) // 64)
        for _ in if_then(skips):
            for row in loop_range(height):
                _scale_lines(advanced(strip, down, row), masks[row], vectors, block, plan)
        for _ in if_then(~skips):
            for column, part in strip_mine(width, [tile_width, width % tile_width or 1]):
                tile = advanced(strip, plan.across, column)
                micro_kernel(tile, height, part, [lines], block, plan)


def _is_finite(panel: MemRef, lines: Dim, vectors: Sequence[IndexRange]) -> Vector:
    """Return whether all the elements of the panel are finite."""
    totals = _zeros(panel, vectors)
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


def _scale_lines(
    arrays: Sequence[MemRef],
    mask: Vector,
    vectors: Sequence[IndexRange],
    block: Index,
    plan: Tiling,
) -> None:
    """Compute one row of the result, from the panel's lines that have a bit in `mask`."""
    totals, left = _zeros(arrays[0], vectors), Variable(mask)
    for _ in while_loop(lambda: left.value != 0):
        lowest = _count_bits("cttz", left.value, "i1 true")
        _, scale, line = advanced(arrays, plan.summed[0], lowest)
        left.value &= left.value - 1
        factor = scale[0]
        for span, total in totals.items():
            total.value = multiply_add(factor, line[span], total.value)
    sums = {span: total.value for span, total in totals.items()}
    store_tile(arrays[0], sums, block, plan.nontemporal)


def _zeros(like: MemRef, vectors: Sequence[IndexRange]) -> dict[IndexRange, Variable]:
    """Return an accumulator for each vector of a line."""
    return {span: Variable(cast(0, like.dtype).resized(span.count)) for span in vectors}


def _bits(truths: Vector) -> Vector:
    """Pack a vector of booleans into the low bits of an integer."""
    packed = emit(f"bitcast {truths.typed} to i{truths.count}")
    return Vector("int64", 1, emit(f"zext i{truths.count} {packed} to i64"))


def _count_bits(name: str, bits: Vector, *options: str) -> Vector:
    """Call the intrinsic `ctpop` (count the set bits) or `cttz` (count the trailing zeros)."""
    types = ", ".join(["i64", *(option.split()[0] for option in options)])
    BUILDER.get().declarations.add(f"declare i64 @llvm.{name}.i64({types})")
    arguments = ", ".join([bits.typed, *options])
    return Vector("int64", 1, emit(f"call i64 @llvm.{name}.i64({arguments})"))
