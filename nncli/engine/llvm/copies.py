"""This module has the kernels that fill, copy, transpose, gather and scatter.

Each axis lists its strides in the order of the kernel's arrays, so the target's comes first.
"""

from __future__ import annotations

from collections.abc import Sequence

from nncli.engine.llvm.control_flow import Dim, advanced, loop_nest, loop_range, vector_range
from nncli.engine.llvm.host import host
from nncli.engine.llvm.memory import MemRef, Variable
from nncli.engine.llvm.vector import Combine, Vector, clamp, shuffle


def fill(target: MemRef, axes: Sequence[Dim], value: float) -> None:
    *outer, (extent, (stride,)) = axes
    for (dst,) in loop_nest([target], outer):
        for span in vector_range(extent):
            dst[span * stride] = value


def copy(target: MemRef, source: MemRef, axes: Sequence[Dim], accumulate: bool = False) -> None:
    """Copy `source` to `target`, or add it to `target` if `accumulate` is set."""
    *outer, (extent, (dst_stride, stride)) = axes
    for dst, src in loop_nest([target, source], outer):
        for span in vector_range(extent):
            elements = src[span * stride]
            dst[span * dst_stride] = dst[span * dst_stride] + elements if accumulate else elements


def reduce_chunks(target: MemRef, parts: MemRef, size: int, chunks: Dim, combine: Combine) -> None:
    """Combine the partial results along `chunks`, of `size` elements each, in order."""
    for span in vector_range(size):
        total = Variable(parts[span])
        for chunk in loop_range(chunks.extent, 1):
            total.value = combine(total.value, parts[span + chunk * chunks.strides[0]])
        target[span] = total.value


def transpose(target: MemRef, source: MemRef, axes: Sequence[Dim]) -> None:
    """Copy an array whose last axis is contiguous in the source, and the one before in the target.

    Square blocks are transposed in registers, so that both sides move whole vectors.
    """
    *outer, down, across = axes
    for arrays in loop_nest([target, source], outer):
        for rows in vector_range(down.extent):
            for columns in vector_range(across.extent):
                dst, src = advanced(advanced(arrays, down, rows.start), across, columns.start)
                square = [src[columns.at(row * down.strides[1])] for row in range(rows.count)]
                for column, elements in enumerate(_transposed(square)[: columns.count]):
                    dst[rows.at(column * across.strides[0])] = elements


def _transposed(square: Sequence[Vector]) -> list[Vector]:
    """Transpose a block by interleaving each row with the one half-way down, log2(side) times."""
    side = min(host().lanes, 1 << (max(len(square), square[0].count) - 1).bit_length())
    rows = [row.resized(side) for row in square]
    rows += rows[-1:] * (side - len(rows))
    half = side // 2
    orders = [[i + lane // 2 + lane % 2 * side for lane in range(side)] for i in (0, half)]
    for _ in range(half.bit_length()):
        rows = [shuffle(rows[i], rows[i + half], order) for i in range(half) for order in orders]
    return rows


def gather_scatter(
    elements: MemRef,
    table: MemRef,
    index: MemRef,
    index_axes: Sequence[Dim],
    key: Dim,
    element_axes: Sequence[Dim],
    accumulate: bool,
) -> None:
    """Gather `table[index]` into `elements`, or with `accumulate` add `elements` into it.

    `key` is the table's indexed axis.
    """
    for own, start, value in loop_nest([elements, table, index], index_axes):
        found = start + clamp(value[0], 0, key.extent - 1) * key.strides[0]  # never out of bounds
        if accumulate:
            copy(found, own, [Dim(n, strides[::-1]) for n, strides in element_axes], accumulate)
        else:
            copy(own, found, element_axes)


def move_tokens(
    packed: MemRef,
    padded: MemRef,
    rows: MemRef,
    positions: MemRef,
    tokens: Dim,
    strides: tuple[int, int],
    element_axes: Sequence[Dim],
    unpacks: bool,
) -> None:
    """Copy each token from its row and position in `padded`, or with `unpacks` add it there.

    `strides` has those of the rows and of the positions.
    """
    for own, row, position in loop_nest([packed, rows, positions], [tokens]):
        found = padded + (row[0] * strides[0] + position[0] * strides[1])
        if unpacks:
            copy(found, own, [Dim(n, steps[::-1]) for n, steps in element_axes], accumulate=True)
        else:
            copy(own, found, element_axes)
