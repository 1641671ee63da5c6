"""This module plans the kernels that only move data: fill, copy, transpose, gather and scatter."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nncli.engine.fused.kernel_builder import (
    ELEMENTS_PER_THREAD,
    Axis,
    Partition,
    axes_of,
    library_kernel,
    merged,
)
from nncli.engine.layout import ONE, Buffer, Extent, Layout
from nncli.engine.llvm.host import host
from nncli.engine.steps import Step
from nncli.ir.types import Origin, any_batched

_MIN_SIDE = 4  # of a block that is worth transposing in registers
_ENOUGH_UNITS = 8  # to divide about evenly between threads


@dataclass(frozen=True)
class CopyKernels:
    """`CopyKernels` makes the data-moving steps for one node."""

    origin: Origin
    rows: int
    """The number of rows in a full batch."""

    def fill(self, target: Layout, number: float) -> Step:
        return self._parallel("fill", [target], _in_order(axes_of(target), 1), 1, number)

    def copy(
        self, target: Layout, source: Layout, axes: Sequence[Axis] = (), accumulate: bool = False
    ) -> Step:
        """Return a step that copies or adds `source` to `target`, along `axes` if given."""
        *outer, last = _in_order(axes or axes_of(target, source), 2)
        across = next((axis for axis in outer if axis.strides[1] == 1), None)
        strided = not accumulate and last.strides[0] == 1 and last.strides[1] not in (0, 1)
        if across and strided and all(n.per_row or n.count >= _MIN_SIDE for n, _ in (last, across)):
            outer.remove(across)
            return self._parallel("transpose", [target, source], [*outer, last, across], 2)
        return self._parallel("copy", [target, source], [*outer, last], 1, accumulate)

    def reduce_chunks(self, target: Layout, parts: Buffer, size: int, formula: str) -> Step:
        """Return a step that combines the partial results in `parts`, in order, into `target`."""
        count, stride = parts.type.shape
        options = size, Axis(Extent(count), (stride,)), f"lambda a, b: {formula.format('a', 'b')}"
        return library_kernel("reduce_chunks", self.origin, [target, Layout.packed(parts)], options)

    def gather_scatter(
        self, elements: Layout, table: Layout, index: Layout, accumulate: bool
    ) -> Step:
        """Return a step that gathers `table[index]` into `elements`, or adds `elements` into it."""
        rank, arrays = len(index.extents), [elements, table, index]
        own, of_table, of_index = (x.broadcast(x.extents).strides for x in arrays)
        rows = Extent(1, any_batched(x.extents[0].per_row for x in arrays))
        strides = zip(own, (of_table[0], *[0] * (rank - 1)), of_index, strict=False)
        index_axes = map(Axis, (rows, *index.extents[1:]), strides)
        inner = list(map(Axis, table.extents[2:], zip(own[rank:], of_table[2:], strict=True)))
        key = Axis(table.extents[1], (of_table[1],))
        options = merged(index_axes), key, _in_order(inner, 2), accumulate
        written = 1 if accumulate else 0
        return library_kernel("gather_scatter", self.origin, arrays, options, written=written)

    def move_tokens(
        self,
        packed: Layout,
        padded: Layout,
        indices: Sequence[Layout],
        axis: int | None,
        unpacks: bool,
    ) -> Step:
        """Return a step that takes tokens from their rows and positions, or adds them there."""
        own, other = (x.broadcast(x.extents).strides for x in (packed, padded))
        tokens = Axis(packed.extents[0], (own[0], *(x.strides[0] for x in indices)))
        inner = list(map(Axis, packed.extents[1:], zip(own[1:], other[1:], strict=True)))
        options = tokens, (other[0], other[axis] if axis else 0), _in_order(inner, 2), unpacks
        arrays = [packed, padded, *indices]
        return library_kernel("move_tokens", self.origin, arrays, options, written=int(unpacks))

    def _parallel(
        self,
        function: str,
        arrays: list[Layout],
        axes: list[Axis],
        vectorized: int,
        *options: object,
    ) -> Step:
        """Partition the outermost axis that is long enough.

        The last `vectorized` axes use vectors.
        """
        lengths = [axis.extent.length(self.rows) for axis in axes]
        sizes = [1] * (len(axes) - vectorized) + [host().lanes] * vectorized
        units = [-(-length // size) for length, size in zip(lengths, sizes, strict=True)]
        i = max(range(len(axes)), key=lambda i: min(units[i], _ENOUGH_UNITS))
        extent, strides = axes[i]
        parts = min(units[i], math.prod(lengths) // ELEMENTS_PER_THREAD)
        partition = Partition(extent, parts, sizes[i])
        axes[i] = Axis(partition.portion, strides)
        steps = [stride * partition.unit for stride in strides]
        return library_kernel(function, self.origin, arrays, [axes, *options], partition, steps)


def _in_order(axes: Sequence[Axis], arrays: int) -> list[Axis]:
    """Sort and merge axes by the first array's strides. At least one axis always remains."""
    ordered = merged(sorted(axes, key=lambda axis: -abs(axis.strides[0])))
    return ordered or [Axis(ONE, (1,) * arrays)]
