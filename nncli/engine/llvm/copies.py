"""Kernels that move entries. Strides come in the order of the arrays, the target's first."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nncli.engine.llvm.control_flow import Axis, count, moved, nest, sweep
from nncli.engine.llvm.host import host
from nncli.engine.llvm.memory import Cell, Memory
from nncli.engine.llvm.scalar_functions import clamp
from nncli.engine.llvm.vector import Lanes, shuffle


def fill(target: Memory, axes: Sequence[Axis], number: float) -> None:
    *outer, (extent, (stride,)) = axes
    for (to,) in nest([target], outer):
        for run in sweep(extent):
            to[run * stride] = number


def copy(target: Memory, source: Memory, axes: Sequence[Axis], adding: bool = False) -> None:
    *outer, (extent, (to_stride, stride)) = axes
    for to, given in nest([target, source], outer):
        for run in sweep(extent):
            entries = given[run * stride]
            to[run * to_stride] = to[run * to_stride] + entries if adding else entries


def fold(
    target: Memory,
    parts: Memory,
    size: int,
    lines: int,
    stride: int,
    combine: Callable[[Lanes, Lanes], Lanes],
) -> None:
    for run in sweep(size):
        total = Cell(parts[run])
        for line in count(lines, 1):
            total.value = combine(total.value, parts[run + line * stride])
        target[run] = total.value


def transpose(target: Memory, source: Memory, axes: Sequence[Axis]) -> None:
    """The last axis is contiguous in the source, and the one before it in the target.

    Squares turn over in registers, so that both sides move whole vectors.
    """
    *outer, down, across = axes
    for arrays in nest([target, source], outer):
        for rows in sweep(down.extent):
            for columns in sweep(across.extent):
                to, given = moved(moved(arrays, down, rows.start), across, columns.start)
                square = [given[columns.at(row * down.strides[1])] for row in range(rows.count)]
                for column, entries in enumerate(_turned(square)[: columns.count]):
                    to[rows.at(column * across.strides[0])] = entries


def _turned(square: Sequence[Lanes]) -> list[Lanes]:
    """Interleaving each row with the one half-way down, log2(side) times, transposes."""
    side = min(host().lanes, 1 << (max(len(square), square[0].count) - 1).bit_length())
    rows = [row.resized(side) for row in square]
    rows += rows[-1:] * (side - len(rows))
    half = side // 2
    orders = [[at + lane // 2 + lane % 2 * side for lane in range(side)] for at in (0, half)]
    for _ in range(half.bit_length()):
        rows = [shuffle(rows[at], rows[at + half], order) for at in range(half) for order in orders]
    return rows


def look_up(
    entries: Memory,
    table: Memory,
    index: Memory,
    places: Sequence[Axis],
    key: Axis,
    entry: Sequence[Axis],
    adding: bool,
) -> None:
    """Copies from the table to the entries, or adds the entries into the table."""
    for own, start, number in nest([entries, table, index], places):
        found = start + clamp(number[0], 0, key.extent - 1) * key.strides[0]  # never out of bounds
        if adding:
            copy(found, own, [Axis(n, strides[::-1]) for n, strides in entry], adding)
        else:
            copy(own, found, entry)
