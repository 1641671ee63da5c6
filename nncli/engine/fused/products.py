"""The steps of one product: copies into panels, the tiles, and a copy of the result if need be."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nncli.engine.fused.kernel import Axis, generated, merged
from nncli.engine.fused.moves import copy_step
from nncli.engine.fused.tiling import NO_AXIS, Shapes
from nncli.engine.layout import ONE, Buffer, Extent, Layout
from nncli.engine.native.host import host
from nncli.engine.steps import Step
from nncli.engine.threads import MULTIPLIES_A_THREAD
from nncli.ir.primitives.contract import ROW, Contract
from nncli.ir.types import Origin, Type

_PANEL_BYTES = 128 << 10
_LEAST_DEPTH = 128
_MOST_UNROLLED = 9
_LEAST_REUSE = 256
_FAR_APART = 4096


def product_axes(op: Contract, arrays: Sequence[Layout]) -> tuple[list[Axis], list[Axis]]:
    """The axes that the result keeps, and those that are summed. `arrays` starts with it."""
    places = [ROW + labels for labels in (op.result, op.left, op.right)]
    kept: list[Axis] = []
    summed: list[Axis] = []
    for label in dict.fromkeys("".join(places)):
        spans = [
            (x.extents[at], x.strides[at]) if (at := own.find(label)) >= 0 else (ONE, 0)
            for own, x in zip(places, arrays, strict=True)
        ]
        extent = next((n for n, _ in spans if n != ONE), ONE)
        axis = Axis(extent, tuple(0 if n == ONE else stride for n, stride in spans))
        (kept if spans[0][0] != ONE else summed).append(axis)
    kept.sort(key=lambda axis: -abs(axis.strides[0]))
    summed.sort(key=lambda axis: -sum(map(abs, axis.strides)))
    return merged(kept), merged(summed)


class Product:
    def __init__(
        self,
        op: Contract,
        arrays: Sequence[Layout],
        rows: int,
        is_fixed: Callable[[Layout], bool],
        origin: Origin,
    ) -> None:
        """`is_fixed` tells whether a factor stays the same through the loop around the product."""
        self._arrays, self._origin = list(arrays), origin
        kept, summed = product_axes(op, arrays)
        self._entry_bytes = np.dtype(arrays[0].buffer.type.dtype).itemsize
        lanes = host().vector_bytes // self._entry_bytes
        fixed = (False, *map(is_fixed, arrays[1:]))
        self._shapes = Shapes(tuple(kept), tuple(summed), rows, lanes, host().registers, fixed)
        cut = self._shapes.best_cut()
        self._height = cut.height
        self._width = min(cut.vectors * lanes, self._shapes.length(cut.across))
        others = [axis for axis in kept if axis not in (cut.down, cut.across)]
        stacks = [axis for axis in others if all(axis.strides)]
        rest = [axis for axis in others if not all(axis.strides)]
        self._counts = len(stacks), len(rest)
        self._axes = [*stacks, *rest, cut.down, *(summed or [NO_AXIS])]
        self._across = cut.across
        self.packing = [
            (arrays[at], self._repack(at) if self._wants_panels(at) else []) for at in (1, 2)
        ]
        """For each factor, the steps that copy it."""
        after = self._repack(0) if not self._shapes.is_contiguous(cut.across, 0) else []
        self.steps = [self._multiply(), *after]

    def _wants_panels(self, array: int) -> bool:
        """Contiguous panels are also kinder to the cache, which pays if they are read often."""
        stride, shapes = self._across.strides[array], self._shapes
        if not stride or not shapes.is_contiguous(self._across, array):
            return stride != 0
        entries = shapes.entries(array)
        spacing = max((axis.strides[array] for axis in shapes.summed), default=0)
        overlaps = entries * self._entry_bytes > self._arrays[array].buffer.bytes(shapes.rows)
        is_scattered = spacing * self._entry_bytes >= _FAR_APART and not overlaps
        return is_scattered and shapes.multiplies >= _LEAST_REUSE * entries

    def _repack(self, array: int) -> list[Step]:
        """Point the product at panels, `[panel, the array's other axes, width]`, in its place."""
        lanes = self._shapes.lanes
        size = -(-self._width // lanes) * lanes
        own: list[Axis] = []
        for place, axis in reversed(list(enumerate(self._axes))):
            if axis.strides[array]:
                own.append(Axis(axis.extent, (size, axis.strides[array])))
                self._axes[place] = _with_stride(axis, array, size)
                size *= self._shapes.length(axis)
        given, stride, width = self._arrays[array], self._across.strides[array], self._width
        whole, left = divmod(self._shapes.length(self._across), width)
        packed = Layout.packed(
            Buffer(Type((size * (whole + (left > 0)),), given.buffer.type.dtype))
        )
        self._arrays[array], self._across = packed, _with_stride(self._across, array, size)

        steps, extent = [], self._across.extent
        for first, panels, columns in ((0, whole, width), (whole, 1, left)):
            if columns:
                axes = [*own, Axis(Extent(panels), (size, width * stride))]
                axes.append(Axis(extent if extent.per_row else Extent(columns), (1, stride)))
                ends = [replace(packed, offset=first * size)]
                ends.append(replace(given, offset=given.offset + first * width * stride))
                if array == 0:
                    ends, axes = ends[::-1], [Axis(n, strides[::-1]) for n, strides in axes]
                steps.append(copy_step(self._origin, ends[0], ends[1], axes))
        return steps

    def _multiply(self) -> Step:
        stacks, rest = self._counts
        down, *summed = self._axes[stacks + rest :]
        summed = merged(summed) or [NO_AXIS]
        length = self._shapes.length
        # Lines that lie far apart crowd into few of the cache's sets, so fewer of them fit.
        spacing = max(self._width, *map(abs, summed[-1].strides)) * self._entry_bytes
        depth = max(_LEAST_DEPTH, _PANEL_BYTES // spacing)
        most = max(1, depth // length(*summed[1:]))
        blocks = math.ceil(length(summed[0]) / most)
        unrolled = sum(length(*summed[at:]) <= _MOST_UNROLLED for at in range(len(summed)))
        across = Axis(Extent(length(self._across)), self._across.strides)
        plan = [down, across, self._height, self._width, self._shapes.lanes, length(down)]
        plan += [summed, math.ceil(length(summed[0]) / blocks), unrolled]
        options = self._axes[:stacks], self._axes[stacks : stacks + rest]
        parts = max(1, self._shapes.multiplies // MULTIPLIES_A_THREAD)
        tiling = f"Tiling({', '.join(map(str, plan))})"
        return generated("multiply", self._origin, self._arrays, *options, tiling, parts=parts)


def _with_stride(axis: Axis, array: int, stride: int) -> Axis:
    return Axis(axis.extent, (*axis.strides[:array], stride, *axis.strides[array + 1 :]))
