"""This module has the kernels that multiply a few vectors by a matrix, as decoding does.

They read the matrix once, where it lies and in the order of its memory, and fetch ahead. The arrays
are the result, the vectors along `down`, and the matrix.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from nncli.engine.llvm.control_flow import Dim, advanced, blocks, loop_nest, strip_mine
from nncli.engine.llvm.memory import IndexRange, MemRef, Variable
from nncli.engine.llvm.microkernel import Tiling, micro_kernel
from nncli.engine.llvm.vector import Vector, cast, multiply_add, shuffle

_BYTES_AHEAD = 8192


def matvec_by_dots(out: MemRef, a: MemRef, b: MemRef, plan: Tiling, stacks: Sequence[Dim]) -> None:
    """Compute `a @ b` as dot products, for operands that are contiguous along the sum."""
    for arrays in loop_nest([out, a, b], stacks):
        for column, width in strip_mine(plan.across.extent, plan.widths):
            lines = advanced(arrays, plan.across, column)
            for row, height in strip_mine(plan.down.extent, plan.heights):
                _dot_tile(advanced(lines, plan.down, row), height, width, plan)


def _dot_tile(arrays: Sequence[MemRef], height: int, width: int, plan: Tiling) -> None:
    """Compute the dot products of `height` vectors and `width` lines, with a sum in each lane."""
    (out, a, b), ((depth, _),), lanes = arrays, plan.summed, plan.lanes
    assert isinstance(depth, int)
    zero, spacing = cast(0, out.dtype).resized(lanes), plan.across.strides[2]
    totals = [[Variable(zero) for _ in range(width)] for _ in range(height)]
    for start, count in strip_mine(depth, [lanes, depth % lanes or lanes]):
        span = IndexRange(start, count)
        if spacing == depth:  # the processor does not see that these lines are one stream
            b.prefetch(start * width + _BYTES_AHEAD // b.itemsize, count * width)
        lines = [_padded(b[span + line * spacing], zero) for line in range(width)]
        for row, own in enumerate(totals):
            x = _padded(a[span + row * plan.down.strides[1]], zero)
            for total, y in zip(own, lines, strict=True):
                total.value = multiply_add(x, y, total.value)
    for row, own in enumerate(totals):
        span = IndexRange(row * plan.down.strides[0], width, plan.across.strides[0])
        out[span] = _lane_sums([total.value for total in own])


def _padded(x: Vector, zero: Vector) -> Vector:
    """Extend a short vector with zeros."""
    if x.count == zero.count:
        return x
    order = [lane if lane < x.count else zero.count for lane in range(zero.count)]
    return shuffle(x.resized(zero.count), zero, order)


def _lane_sums(vectors: Sequence[Vector]) -> Vector:
    """Return a vector whose lane `i` has the sum of `vectors[i]`, by adding neighbouring lanes."""
    rounds = vectors[0].count.bit_length() - 1
    for _ in range(rounds):
        pairs = itertools.zip_longest(vectors[::2], vectors[1::2], fillvalue=vectors[-1])
        vectors = [
            shuffle(a, b, range(0, 2 * a.count, 2)) + shuffle(a, b, range(1, 2 * a.count, 2))
            for a, b in pairs
        ]
    first, last = vectors[0], vectors[-1]  # they differ if there were more vectors than lanes
    return shuffle(first, last, range(first.count * len(vectors)))


def matvec_by_axpy(out: MemRef, a: MemRef, b: MemRef, plan: Tiling, stacks: Sequence[Dim]) -> None:
    """Compute `a @ b` by adding up multiples of the contiguous lines of `b`, a block at a time."""
    ((extent, strides),) = plan.summed
    for arrays in loop_nest([out, a, b], stacks):
        for start, depth in blocks(extent, plan.block):
            block = advanced(arrays, Dim(depth, strides), start)
            block_plan = replace(plan, summed=[Dim(depth, strides)])
            for column, width in strip_mine(plan.across.extent, plan.widths):
                panel = advanced(block, plan.across, column)
                for line in range(plan.block, 2 * plan.block):
                    panel[2].prefetch(line * strides[2], width)
                for row, height in strip_mine(plan.down.extent, plan.heights):
                    micro_kernel(advanced(panel, plan.down, row), height, width, start, block_plan)
