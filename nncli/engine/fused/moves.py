"""Steps that only move entries."""

from __future__ import annotations

from collections.abc import Sequence

from nncli.engine.fused.kernel import Axis, axes_of, generated, merged
from nncli.engine.layout import ONE, Extent, Layout
from nncli.engine.steps import Step
from nncli.ir.types import Origin

_LEAST_SIDE = 4  # of a square that is worth turning over in registers


def _in_order(axes: Sequence[Axis], arrays: int) -> list[Axis]:
    """As the first array lies in memory. There is always a last axis, to sweep along."""
    ordered = merged(sorted(axes, key=lambda axis: -abs(axis.strides[0])))
    return ordered or [Axis(ONE, (1,) * arrays)]


def fill_step(origin: Origin, target: Layout, number: float) -> Step:
    return generated("fill", origin, [target], _in_order(axes_of(target), 1), number)


def copy_step(
    origin: Origin,
    target: Layout,
    source: Layout,
    axes: Sequence[Axis] | None = None,
    adding: bool = False,
) -> Step:
    *outer, last = _in_order(axes_of(target, source) if axes is None else axes, 2)
    across = next((axis for axis in outer if axis.strides[1] == 1), None)
    turns = across and not adding and last.strides[0] == 1 and last.strides[1] not in (0, 1)
    if across and turns and all(n.per_row or n.count >= _LEAST_SIDE for n, _ in (last, across)):
        outer.remove(across)
        return generated("transpose", origin, [target, source], [*outer, last, across])
    return generated("copy", origin, [target, source], [*outer, last], adding)


def look_up_step(
    origin: Origin, entries: Layout, table: Layout, index: Layout, adding: bool
) -> Step:
    """`entries` has the index's axes, and then those of one entry of the table."""
    rank = len(index.extents)
    own, of_table, of_index = (x.broadcast(x.extents).strides for x in (entries, table, index))
    rows = Extent(1, any(x.extents[0].per_row for x in (entries, table, index)))
    table_strides = (of_table[0], *[0] * (rank - 1))
    places = map(Axis, (rows, *index.extents[1:]), zip(own, table_strides, of_index, strict=False))
    entry = list(map(Axis, table.extents[2:], zip(own[rank:], of_table[2:], strict=True)))
    key = Axis(table.extents[1], (of_table[1],))
    options = merged(places), key, _in_order(entry, 2), adding
    return generated("look_up", origin, [entries, table, index], *options, written=int(adding))
