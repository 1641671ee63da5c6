"""The loops of a kernel for a group of nodes: how each array is walked, and how threads cut it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from nncli.engine.fused.partitioning import ENTRIES_A_PART, MOST_PIECES, Split, piece_count
from nncli.engine.layout import ONE, Extent, Layout
from nncli.engine.llvm.host import host
from nncli.engine.passes.fusion import domain_of, looped_extents, reduces_last_axis
from nncli.engine.primitives import FusedCall
from nncli.ir.graph import Node, Value
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.elementwise import Elementwise
from nncli.ir.primitives.reductions import Reduction

_ENTRIES_A_TOTAL = 64  # at least, so that adding up the pieces' totals costs little


class Nest:
    def __init__(
        self, call: FusedCall, operands: Sequence[Layout], outs: Sequence[Layout], rows: int
    ) -> None:
        self._rows = rows
        self.nodes = [node for node in call.body.nodes if not isinstance(node.op, Constant)]
        self.domain = call.domain
        self.operands = dict(zip(call.body.inputs, operands, strict=True))
        self.outs = dict(zip(call.body.outputs, outs, strict=True))
        self.loops = self._merged_loops()
        self.split = self._chosen_split()
        self.streamed = next(filter(self._may_stream, self.nodes), None)

    def _chosen_split(self) -> Split | None:
        """Threads cut the outermost loop, unless a reduction's result is needed inside it."""
        lengths = [extent.length(self._rows) for extent in self.loop_extents()]
        extent, entries = self.loop_extents()[0], math.prod(lengths)
        parts = min(entries // ENTRIES_A_PART, lengths[0], MOST_PIECES)
        if len(lengths) == 1:
            return Split(extent, parts, host().lanes) if self._is_flat() and parts > 1 else None
        if totals := [node for node in self.nodes if self.sums_outermost_loop(node)]:
            largest = max(self.result_entries(node) for node in totals)
            parts = piece_count(min(parts, entries // (largest * _ENTRIES_A_TOTAL)))
        return Split(extent, parts, is_summed=bool(totals)) if parts > 1 else None

    def _is_flat(self) -> bool:
        """Whether the kernel is one sweep that treats each entry on its own."""
        nodes = self.nodes
        return len(self.loops) == 1 and all(
            self.is_wide(x) and not isinstance(x.op, Reduction) for x in nodes
        )

    def _may_stream(self, node: Node) -> bool:
        out = self.outs.get(node.outputs[0])
        is_wanted = out is not None and out.buffer.is_published
        return is_wanted and self._is_flat() and self.strides(self.out(node)) == (1,)

    def result_entries(self, node: Node) -> int:
        return math.prod(node.outputs[0].type.array_shape(self._rows))

    def sums_outermost_loop(self, node: Node) -> bool:
        if not isinstance(node.op, Reduction) or reduces_last_axis(node):
            return False
        return not self.strides(self.out(node))[0]

    def is_wide(self, node: Node) -> bool:
        return domain_of(looped_extents(node)) == self.domain

    def varies_along_sweep(self, value: Value) -> bool:
        return self.is_wide(value.node) and not reduces_last_axis(value.node)

    def on_domain(self, layout: Layout, node: Node) -> Layout:
        """`layout` as `node` sees it, with one stride for each axis of the domain."""
        stretched = layout.broadcast(looped_extents(node))
        pairs = zip(stretched.extents, stretched.strides, strict=True)
        strides = [stride for extent, stride in pairs if extent != ONE]
        strides += [0] * (len(self.domain) - len(strides))
        return replace(layout, extents=self.domain, strides=tuple(strides))

    def out(self, node: Node) -> Layout:
        layout = self.outs[node.outputs[0]]
        if not isinstance(node.op, Elementwise | Reduction):  # a reshape of unit axes
            spans = zip(layout.extents, layout.strides, strict=True)
            strides = iter([stride for extent, stride in spans if extent != ONE])
            extents = looped_extents(node)
            moved = tuple(0 if extent == ONE else next(strides) for extent in extents)
            layout = replace(layout, extents=extents, strides=moved)
        return self.on_domain(layout, node)

    def _merged_loops(self) -> list[list[int]]:
        """The domain's axes, in groups that every access can walk as one."""
        layouts = [self.out(node) for node in self.nodes if node.outputs[0] in self.outs]
        for node in self.nodes:
            layouts += [
                self.on_domain(self.operands[x], node) for x in node.inputs if x in self.operands
            ]
        by_row = any(reduces_last_axis(node) or not self.is_wide(node) for node in self.nodes)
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
        """Along each loop."""
        grouped = layout.grouped(self.loops)
        assert grouped is not None
        return grouped.strides
