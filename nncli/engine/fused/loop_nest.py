"""This module plans the loops of a fused kernel: their order, strides and threads.

See `passes/fusion.py` for a kernel's domain, and for its inner and outer nodes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from nncli.engine.fused.kernel_builder import (
    ELEMENTS_PER_THREAD,
    MAX_CHUNKS,
    Partition,
    chunk_count,
)
from nncli.engine.layout import ONE, Extent, Layout
from nncli.engine.llvm.host import host
from nncli.engine.passes.fusion import domain_of, looped_extents, reduces_last_axis
from nncli.engine.primitives import FusedCall
from nncli.ir.graph import Node, Value
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.elementwise import Elementwise
from nncli.ir.primitives.reductions import Reduction

_ELEMENTS_PER_TOTAL = 64  # at least, so that combining the chunks' totals costs little


class LoopNest:
    """A `LoopNest` is the loop structure of one `FusedCall`, given its arrays' layouts."""

    def __init__(
        self, call: FusedCall, operands: Sequence[Layout], outs: Sequence[Layout], rows: int
    ) -> None:
        self._rows = rows
        self.nodes = [node for node in call.body.nodes if not isinstance(node.op, Constant)]
        self.domain = call.domain
        self.operands = dict(zip(call.body.inputs, operands, strict=True))
        self.outs = dict(zip(call.body.outputs, outs, strict=True))
        self.loops = self._merged_loops()
        self.partition = self._choose_partition()
        self.nontemporal = next(filter(self._may_store_nontemporal, self.nodes), None)
        """The node, if any, whose stores bypass the cache."""

    def _choose_partition(self) -> Partition | None:
        """Divide the outermost loop between threads, unless it is too small or is needed whole."""
        lengths = [extent.length(self._rows) for extent in self.loop_extents()]
        extent, elements = self.loop_extents()[0], math.prod(lengths)
        parts = min(elements // ELEMENTS_PER_THREAD, lengths[0], MAX_CHUNKS)
        if len(lengths) == 1:
            return Partition(extent, parts, host().lanes) if self._is_flat() and parts > 1 else None
        if totals := [node for node in self.nodes if self.sums_outermost_loop(node)]:
            largest = max(self.result_elements(node) for node in totals)
            parts = chunk_count(min(parts, elements // (largest * _ELEMENTS_PER_TOTAL)))
        return Partition(extent, parts, is_reduction=bool(totals)) if parts > 1 else None

    def _is_flat(self) -> bool:
        """Return whether the kernel is a single loop of elementwise nodes."""
        has_reduction = any(isinstance(node.op, Reduction) for node in self.nodes)
        return len(self.loops) == 1 and all(map(self.is_inner, self.nodes)) and not has_reduction

    def _may_store_nontemporal(self, node: Node) -> bool:
        out = self.outs.get(node.outputs[0])
        is_wanted = out is not None and out.buffer.is_shared
        return is_wanted and self._is_flat() and self.strides(self.out(node)) == (1,)

    def result_elements(self, node: Node) -> int:
        return math.prod(node.outputs[0].type.array_shape(self._rows))

    def sums_outermost_loop(self, node: Node) -> bool:
        """Return whether the node reduces along the loop that threads divide."""
        if not isinstance(node.op, Reduction) or reduces_last_axis(node):
            return False
        return not self.strides(self.out(node))[0]

    def is_inner(self, node: Node) -> bool:
        """Return whether the node runs in the innermost loop."""
        return domain_of(looped_extents(node)) == self.domain

    def varies_in_inner_loop(self, value: Value) -> bool:
        """Return whether the value differs between the steps of the innermost loop."""
        return self.is_inner(value.node) and not reduces_last_axis(value.node)

    def on_domain(self, layout: Layout, node: Node) -> Layout:
        """Return `layout` as `node` accesses it, with one stride for each axis of the domain."""
        return self._squeezed(layout.broadcast(looped_extents(node)))

    def _squeezed(self, layout: Layout) -> Layout:
        """Drop the layout's axes of length 1, and broadcast it along the rest of the domain."""
        pairs = zip(layout.extents, layout.strides, strict=True)
        strides = [stride for extent, stride in pairs if extent != ONE]
        strides += [0] * (len(self.domain) - len(strides))
        return replace(layout, extents=self.domain, strides=tuple(strides))

    def out(self, node: Node) -> Layout:
        """Return the layout of the node's output, on the domain."""
        layout = self.outs[node.outputs[0]]
        if isinstance(node.op, Elementwise | Reduction):
            return self.on_domain(layout, node)
        return self._squeezed(layout)  # a reshape that only adds or drops axes of length 1

    def _merged_loops(self) -> list[list[int]]:
        """Group the domain's axes into loops, merging those that every array can walk as one."""
        layouts = [self.out(node) for node in self.nodes if node.outputs[0] in self.outs]
        for node in self.nodes:
            operands = (self.operands[x] for x in node.inputs if x in self.operands)
            layouts += [self.on_domain(layout, node) for layout in operands]
        by_row = any(reduces_last_axis(node) or not self.is_inner(node) for node in self.nodes)
        loops: list[list[int]] = []
        for axis in range(len(self.domain)):
            alone = not loops or (by_row and axis == len(self.domain) - 1)
            if not alone and all(layout.grouped([[*loops[-1], axis]]) for layout in layouts):
                loops[-1].append(axis)
            else:
                loops.append([axis])
        return loops or [[]]

    def loop_extents(self) -> list[Extent]:
        return [math.prod((self.domain[axis] for axis in loop), start=ONE) for loop in self.loops]

    def strides(self, layout: Layout) -> tuple[int, ...]:
        """Return the stride along each loop, of a layout on the domain."""
        grouped = layout.grouped(self.loops)
        assert grouped is not None
        return grouped.strides
