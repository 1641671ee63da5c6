"""This module chooses the memory that each computed value is written to.

To avoid copies, a value goes directly into an output, or into its part of a concatenated or padded
value, where that is safe. Any other value gets a new buffer.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from nncli.engine.kv_cache import CacheUpdate
from nncli.engine.layout import Buffer, Layout, extents_of
from nncli.engine.packed import Unpack
from nncli.engine.primitives import FusedCall
from nncli.ir.control_flow.loop import Loop
from nncli.ir.graph import Graph, Node, Value
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.elementwise import Elementwise, Widen
from nncli.ir.primitives.views import Concat, Pad, Reshape, Slice, View
from nncli.ir.types import Type

_MIN_RUN = 16


class BufferAssignment:
    """A `BufferAssignment` maps values to the layouts that their steps write."""

    def __init__(self, capacity: int, parts_in_place: bool) -> None:
        """With `parts_in_place`, operands of `Concat` and `Pad` may be written into the result."""
        self._capacity, self._parts_in_place = capacity, parts_in_place
        self._assigned: dict[Value, Layout] = {}
        self._sliced: set[Value] = set()

    def assign_outputs(
        self, graph: Graph, inputs: Sequence[Layout], outputs: Sequence[tuple[Value, Layout]]
    ) -> list[tuple[Value, Layout]]:
        """Assign the graph's outputs to their layouts, and return those that need a copy."""
        self._sliced.update(value for node in graph.nodes for value in _sliced_by(node))
        replaced = dict(zip(inputs, graph.inputs, strict=True))
        passed_on = {value for value, layout in outputs if layout in replaced}
        unassigned, last_reads = [], _last_reads(graph)
        for value, layout in outputs:
            source, old = _unreshaped(value), replaced.get(layout)
            target = layout.viewed(Reshape(source.shape), source.type)
            is_free = not old or (
                old not in passed_on and _may_replace(source.node, old, last_reads.get(old, -1))
            )
            if target and is_free and source not in self._assigned and _can_write(source, target):
                self._assigned[source] = target
            else:
                unassigned.append((value, layout))
        # An output may overwrite an input, so its parts must not be written ahead of its node.
        free = [node for node in graph.nodes if node.outputs[0] not in self._assigned]
        if self._parts_in_place:
            for node in reversed(free):
                self._assign_parts(node)
        return unassigned

    def _assign_parts(self, node: Node) -> None:
        """Assign the operands of a `Concat` or `Pad` to their regions of its result."""
        if isinstance(node.op, Pad) and node.op.region.step != 1:
            return  # a strided pad fills its whole result first
        for part, region in parts_of(node):
            whole = self._assigned.setdefault(node.outputs[0], self.layout_for(node.outputs[0]))
            source = _unreshaped(part)
            target = whole.sliced(region).viewed(Reshape(source.shape), source.type)
            is_free = source not in self._assigned and source not in self._sliced
            same_rows = part.type.batched == node.outputs[0].type.batched
            if not (target and is_free and same_rows and _has_long_runs(target)):
                continue
            if parts_of(source.node) or _can_write(source, target):
                self._assigned[source] = target

    def layout_for(self, value: Value) -> Layout:
        """Return the layout to write a value to.

        A value that a loop slices is stored time-major, so that each step touches one block.
        """
        if value in self._assigned:
            return self._assigned[value]
        type = value.type
        if value in self._sliced and type.batched and self._capacity > 1:
            steps, *shape = type.shape
            buffer = Buffer(Type((steps, self._capacity, *shape), type.dtype))
            _, step, row, *strides = Layout.packed(buffer).strides
            layout = Layout(buffer, extents_of(type), (row, step, *strides))
            if isinstance(value.op, Loop) or _can_write(value, layout):
                return layout
        return Layout.packed(Buffer(type))


def parts_of(node: Node) -> list[tuple[Value, Slice]]:
    """Return the operands that a `Concat` or `Pad` copies into its result, with their regions."""
    match op := node.op:
        case Concat():
            return list(zip(node.inputs, op.regions([x.shape for x in node.inputs]), strict=True))
        case Pad():
            return [(node.inputs[0], op.region)]
    return []


def _has_long_runs(layout: Layout) -> bool:
    """Return whether the last axis is contiguous, and long enough for whole vectors."""
    return layout.strides[-1] == 1 and layout.extents[-1].count >= _MIN_RUN


def _sliced_by(node: Node) -> Sequence[Value]:
    """Return the sequences and stacks of a node, if it is a loop."""
    if not isinstance(loop := node.op, Loop):
        return ()
    return (*node.inputs[1 + loop.carries :][: loop.sequences], *node.outputs[loop.carries : -1])


def _unreshaped(value: Value) -> Value:
    return value.node.inputs[0] if isinstance(value.op, Reshape) else value


def _can_write(value: Value, target: Layout) -> bool:
    """Return whether the step that computes `value` can write it directly to `target`."""
    op = value.op
    if not value.node.inputs or isinstance(op, View | Widen):
        return False
    if isinstance(op, FusedCall):
        op = op.body.outputs[value.node.outputs.index(value)].op
    return isinstance(op, Elementwise | Contract | Reshape | Unpack) or target.is_packed(value.type)


def _last_reads(graph: Graph) -> dict[Value, float]:
    """Return the serial of each value's last reader. A value with a view counts as never dead."""
    last: dict[Value, float] = {x: node.serial for node in graph.nodes for x in node.inputs}
    return last | {node.inputs[0]: math.inf for node in graph.nodes if isinstance(node.op, View)}


def _may_replace(writer: Node, old: Value, last_read: float) -> bool:
    """Return whether `writer` can overwrite `old` without any reader seeing the new elements."""
    body = writer.op.body.nodes if isinstance(writer.op, FusedCall) else [writer]
    in_place = all(isinstance(node.op, Elementwise | Constant | CacheUpdate) for node in body)
    return last_read < writer.serial or (last_read == writer.serial and in_place)
