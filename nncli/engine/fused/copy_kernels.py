"""Steps that only move entries."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nncli.engine.fused.kernel_builder import Axis, axes_of, generated, merged
from nncli.engine.fused.partitioning import ENTRIES_A_PART, Split
from nncli.engine.layout import ONE, Buffer, Extent, Layout
from nncli.engine.llvm.host import host
from nncli.engine.steps import Step
from nncli.ir.types import Origin

_LEAST_SIDE = 4  # of a square that is worth turning over in registers
_ENOUGH_UNITS = 8  # to deal out about evenly


@dataclass(frozen=True)
class CopyKernels:
    origin: Origin
    rows: int
    """In a full batch."""

    def fill(self, target: Layout, number: float) -> Step:
        return self._shared("fill", [target], _in_order(axes_of(target), 1), 1, number)

    def copy(
        self,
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
            return self._shared("transpose", [target, source], [*outer, last, across], 2)
        return self._shared("copy", [target, source], [*outer, last], 1, adding)

    def fold(self, target: Layout, parts: Buffer, size: int, formula: str) -> Step:
        """The flat target's `size` entries, from the lines of `parts`, in their order."""
        count, stride = parts.type.shape
        options = size, count, stride, f"lambda a, b: {formula.format('a', 'b')}"
        return generated("fold", self.origin, [target, Layout.packed(parts)], options)

    def look_up(self, entries: Layout, table: Layout, index: Layout, adding: bool) -> Step:
        """`entries` has the index's axes, and then those of one entry of the table."""
        rank, arrays = len(index.extents), [entries, table, index]
        own, of_table, of_index = (x.broadcast(x.extents).strides for x in arrays)
        rows = Extent(1, any(x.extents[0].per_row for x in arrays))
        strides = zip(own, (of_table[0], *[0] * (rank - 1)), of_index, strict=False)
        places = map(Axis, (rows, *index.extents[1:]), strides)
        entry = list(map(Axis, table.extents[2:], zip(own[rank:], of_table[2:], strict=True)))
        key = Axis(table.extents[1], (of_table[1],))
        options = merged(places), key, _in_order(entry, 2), adding
        return generated("look_up", self.origin, arrays, options, written=int(adding))

    def _shared(
        self, generator: str, arrays: list[Layout], axes: list[Axis], swept: int, *options: object
    ) -> Step:
        """Threads cut the outermost axis that is long enough. The last `swept` go by vectors."""
        lengths = [axis.extent.length(self.rows) for axis in axes]
        sizes = [1] * (len(axes) - swept) + [host().lanes] * swept
        units = [-(-length // size) for length, size in zip(lengths, sizes, strict=True)]
        at = max(range(len(axes)), key=lambda at: min(units[at], _ENOUGH_UNITS))
        extent, strides = axes[at]
        split = Split(extent, min(units[at], math.prod(lengths) // ENTRIES_A_PART), sizes[at])
        axes[at] = Axis(split.portion, strides)
        moves = [stride * split.unit for stride in strides]
        return generated(generator, self.origin, arrays, [axes, *options], split, moves)


def _in_order(axes: Sequence[Axis], arrays: int) -> list[Axis]:
    """As the first array lies in memory. There is always a last axis, to sweep along."""
    ordered = merged(sorted(axes, key=lambda axis: -abs(axis.strides[0])))
    return ordered or [Axis(ONE, (1,) * arrays)]
