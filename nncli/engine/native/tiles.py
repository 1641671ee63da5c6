"""Every product, convolutions too, as tiles of the result that are summed in registers.

Strides come in the order of the arrays: the result, and then its two factors.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nncli.engine.native.control import Axis, count, moved, nest, pieces
from nncli.engine.native.functions import clamp
from nncli.engine.native.lanes import Lanes, cast, multiply_add, select
from nncli.engine.native.memory import Cell, Memory, Run, Whole


@dataclass(frozen=True)
class Tiling:
    down: Axis
    across: Axis
    """Vectors lie along it. Its strides are those from one panel to the next, if not 0 or 1."""
    height: int
    width: int
    lanes: int
    likely_height: int
    """`down`'s extent in a full batch."""
    summed: Sequence[Axis]
    block: int
    """The steps of the first summed axis that are taken while a panel stays in the cache."""
    unrolled: int


def multiply(
    out: Memory,
    a: Memory,
    b: Memory,
    stacks: Sequence[Axis],
    rest: Sequence[Axis],
    plan: Tiling,
    share: Memory | None = None,
) -> None:
    """The result's other axes are `stacks`, and the `rest`, along which a panel is used again."""
    whole, axes = [out, a, b], [*stacks, *rest, plan.down]
    if share:
        whole, axes[0] = _part(whole, axes[0], plan.height if len(axes) == 1 else 1, share)
    stacks, (*rest, down) = axes[: len(stacks)], axes[len(stacks) :]
    for arrays in nest(whole, stacks):
        for start, summed in _blocks(plan):
            block = moved(arrays, plan.summed[0], start)
            for column, width in pieces(plan.across.extent, plan.width):
                strides = plan.across.strides
                panel = [
                    x + (column * s if s <= 1 else column // plan.width * s)
                    for x, s in zip(block, strides, strict=True)
                ]
                for strip in nest(panel, rest):
                    for row, height in pieces(down.extent, plan.height, plan.likely_height):
                        _tile(moved(strip, down, row), height, width, summed, start, plan)


def _part(
    arrays: Sequence[Memory], axis: Axis, unit: int, share: Memory
) -> tuple[list[Memory], Axis]:
    """Part `share[0]` of `share[1]`, in whole units. Each entry is summed as it would be alone."""
    units = (axis.extent + unit - 1) // unit
    start, end = (
        clamp((share[0] + at) * units // share[1] * unit, 0, axis.extent) for at in (0, 1)
    )
    return moved(arrays, axis, start), Axis(end - start, axis.strides)


def _blocks(plan: Tiling) -> Iterator[tuple[Whole, list[Axis]]]:
    """There is one even where no rows are summed, so that the result is set to zero."""
    (extent, strides), *others = plan.summed
    if isinstance(extent, int) and extent <= plan.block:
        yield 0, list(plan.summed)
        return
    total = cast(extent, "int64")
    for start in count(select(total < 1, 1, total), 0, plan.block):
        left = total - start
        yield start, [Axis(select(left < plan.block, left, plan.block), strides), *others]


def _tile(
    arrays: Sequence[Memory],
    height: int,
    width: int,
    summed: Sequence[Axis],
    block: Whole,
    plan: Tiling,
) -> None:
    out = arrays[0]
    runs = [Run(at, min(plan.lanes, width - at)) for at in range(0, width, plan.lanes)]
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
    for (row, run), total in totals.items():
        at, value = place(0, row, run), total.value
        out[at] = select(block == 0, value, out[at] + value) if isinstance(block, Lanes) else value
