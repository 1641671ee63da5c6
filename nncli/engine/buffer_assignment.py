"""Where each computed value is written: straight into an output, or into a buffer of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nncli.engine.layout import Buffer, Layout, extents_of
from nncli.engine.primitives import FusedCall
from nncli.ir.control_flow.loop import Loop
from nncli.ir.graph import Graph, Node, Value
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.elementwise import Elementwise
from nncli.ir.primitives.views import Concat, Pad, Reshape, Slice, View
from nncli.ir.types import Type

_LEAST_RUN = 16


class Placement:
    def __init__(self, capacity: int, nests: bool) -> None:
        """With `nests`, the parts of a padded or joined value may be written straight into it."""
        self._capacity, self._nests = capacity, nests
        self._homes: dict[Value, Layout] = {}
        self._sliced: set[Value] = set()

    def settle(
        self, graph: Graph, inputs: Sequence[Layout], outputs: Sequence[tuple[Value, Layout]]
    ) -> list[tuple[Value, Layout]]:
        """Give the graph's outputs their homes. Those that are returned need a copy."""
        self._sliced.update(value for node in graph.nodes for value in _sliced_by(node))
        replaced = dict(zip(inputs, graph.inputs, strict=True))
        passed_on = {value for value, layout in outputs if layout in replaced}
        unplaced, last_reads = [], _last_reads(graph)
        for value, layout in outputs:
            source, old = _unreshaped(value), replaced.get(layout)
            home = layout.viewed(Reshape(source.shape), source.type)
            is_free = not old or (
                old not in passed_on and _may_replace(source.node, old, last_reads.get(old, -1))
            )
            if home and is_free and source not in self._homes and _can_write(source, home):
                self._homes[source] = home
            else:
                unplaced.append((value, layout))
        # An output's home may be an input's, which must not change before the node's own turn.
        free = [node for node in graph.nodes if node.outputs[0] not in self._homes]
        for node in reversed(free) if self._nests else ():
            self._nest_parts(node)
        return unplaced

    def _nest_parts(self, node: Node) -> None:
        if isinstance(node.op, Pad) and node.op.region.step != 1:
            return  # it fills all, and then copies
        for part, place in parts_of(node):
            whole = self._homes.setdefault(node.outputs[0], self.home(node.outputs[0]))
            source = _unreshaped(part)
            home = whole.sliced(place).viewed(Reshape(source.shape), source.type)
            is_free = source not in self._homes and source not in self._sliced
            is_alike = part.type.batched == node.outputs[0].type.batched
            if not (home and is_free and is_alike and _has_long_runs(home)):
                continue
            if parts_of(source.node) or _can_write(source, home):
                self._homes[source] = home

    def home(self, value: Value) -> Layout:
        """What a loop slices lies step by step, so that each step touches one piece of memory."""
        if value in self._homes:
            return self._homes[value]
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
    """The operands that stand in its result as they are, with their places."""
    match op := node.op:
        case Concat():
            return list(zip(node.inputs, op.regions([x.shape for x in node.inputs]), strict=True))
        case Pad():
            return [(node.inputs[0], op.region)]
    return []


def _has_long_runs(layout: Layout) -> bool:
    """Whether whole vectors can still be written and read."""
    return layout.strides[-1] == 1 and layout.extents[-1].count >= _LEAST_RUN


def _sliced_by(node: Node) -> Sequence[Value]:
    if not isinstance(loop := node.op, Loop):
        return ()
    return (*node.inputs[1 + loop.carries :][: loop.sequences], *node.outputs[loop.carries : -1])


def _unreshaped(value: Value) -> Value:
    return value.node.inputs[0] if isinstance(value.op, Reshape) else value


def _can_write(value: Value, home: Layout) -> bool:
    """Whether the step that makes `value` can put it straight there."""
    op = value.op
    if not value.node.inputs or isinstance(op, View):
        return False
    if isinstance(op, FusedCall):
        op = op.body.outputs[value.node.outputs.index(value)].op
    return isinstance(op, Elementwise | Contract | Reshape) or home.is_packed(value.type)


def _last_reads(graph: Graph) -> dict[Value, float]:
    """The serial of each value's last reader. Through a view, it may be read at any later time."""
    last: dict[Value, float] = {x: node.serial for node in graph.nodes for x in node.inputs}
    return last | {node.inputs[0]: math.inf for node in graph.nodes if isinstance(node.op, View)}


def _may_replace(writer: Node, old: Value, last_read: float) -> bool:
    """Whether `writer` can write over `old` without any reader seeing the new entries."""
    body = writer.op.body.nodes if isinstance(writer.op, FusedCall) else [writer]
    entry_by_entry = all(isinstance(node.op, Elementwise | Constant) for node in body)
    return last_read < writer.serial or (last_read == writer.serial and entry_by_entry)
