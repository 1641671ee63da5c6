"""A simplified graph to a list of steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from nncli.engine.cases import CaseRunner
from nncli.engine.fused.grouping import FusedCall
from nncli.engine.layout import Buffer, Layout, extents_of
from nncli.engine.products import as_matmul
from nncli.engine.steps import Step, Timer
from nncli.ir.graph import Graph, Node, Value
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.elementwise import Copy, Elementwise
from nncli.ir.primitives.loop import Loop
from nncli.ir.primitives.views import Reshape, View
from nncli.ir.primitives.when import When
from nncli.ir.types import Array, Origin, Type


@dataclass
class _OpenLoop:
    scanned: int
    """The steps from its opening up to this place have their writes in `written`."""
    written: set[Buffer] = field(default_factory=set)
    early: list[Step] = field(default_factory=list)
    """What will go before it, for its body's sake."""


class Lowering:
    """Views become layouts and the rest become steps, which write into the outputs if they can."""

    def __init__(self, capacity: int, for_case: Callable[[When], CaseRunner]) -> None:
        self.steps: list[Step] = []
        self.constants: list[Array] = []
        self._for_case = for_case
        self._layouts: dict[Value, Layout] = {}
        self._homes: dict[Value, Layout] = {}
        self._capacity = capacity
        self._sliced: set[Value] = set()
        self._loops: list[_OpenLoop] = []

    def lower_graph(
        self, graph: Graph, inputs: Sequence[Layout], outputs: Sequence[Layout], origin: Origin
    ) -> None:
        """An output may be an input's layout too, and then takes its place."""
        self._layouts.update(zip(graph.inputs, inputs, strict=True))
        replaced = dict(zip(inputs, graph.inputs, strict=True))
        pairs = list(zip(graph.outputs, outputs, strict=True))
        passed_on = {value for value, layout in pairs if layout in replaced}
        unplaced, last_reads = [], _last_reads(graph)
        for value, layout in pairs:
            if value in self._layouts and layout not in replaced:  # before anything replaces it
                self._copy(origin, self._layouts[value], layout)
                continue
            source, old = _unreshaped(value), replaced.get(layout)
            home = layout.viewed(Reshape(source.shape), source.type)
            is_free = not old or (
                old not in passed_on and _may_replace(source.node, old, last_reads.get(old, -1))
            )
            if home and is_free and source not in self._homes and _can_write(source, home):
                self._homes[source] = home
            else:
                unplaced.append((value, layout))
        self._sliced.update(value for node in graph.nodes for value in _sliced_by(node))
        for node in graph.nodes:
            self._lower(node)

        # Inputs are replaced last, and if one takes another's old entries, by way of a copy.
        changing = {layout.buffer for _, layout in unplaced if layout in replaced}
        copies = []
        for value, layout in sorted(unplaced, key=lambda pair: pair[1] in replaced):
            held = self._layouts[value]
            if layout in replaced and held.buffer in changing and held != layout:
                held = self._repacked(origin, held, value.type)
            copies += [(value.node.origin, held, layout)] * (held != layout)
        for copy in copies:
            self._copy(*copy)

    def _lower(self, node: Node) -> None:
        op, result = node.op, node.outputs[0]
        operands = [self._layouts[value] for value in node.inputs]
        if isinstance(op, Constant):
            buffer = Buffer(result.type, f"constants[{len(self.constants)}]")
            self.constants.append(op.array.copy())
            self._layouts[result] = Layout.packed(buffer)
        elif isinstance(op, View):
            layout = operands[0].viewed(op, result.type)
            if layout is None:
                packed = self._repacked(node.origin, operands[0], node.inputs[0].type)
                layout = packed.viewed(op, result.type)
            assert layout is not None
            self._layouts[result] = layout
        else:
            outs = [self._homes.get(y) or self._fresh(y) for y in node.outputs]
            self._layouts.update(zip(node.outputs, outs, strict=True))
            if isinstance(op, Loop):
                self._lower_loop(op, operands, outs, node.origin)
            else:
                self._compute(node, operands, outs)

    def _lower_loop(
        self, loop: Loop, operands: Sequence[Layout], outs: Sequence[Layout], origin: Origin
    ) -> None:
        """The body's steps stand once, inside a `for`, and slices are views that drift."""
        (active, *given), (*results, taken) = operands, outs
        carries, stacks = results[: loop.carries], results[loop.carries :]
        for start, carry in zip(given, carries, strict=False):
            self._copy(origin, start, carry)
        buffers = (active.buffer,), _buffers(outs)
        opening = Step(
            "steps", loop.steps, (active, taken), *buffers, origin, role="open", loop=loop
        )
        opened_at, depth = len(self.steps), len(self._loops)
        self.steps.append(opening)
        inputs = [
            x.sliced_by_loop(depth) if loop.is_sequence(place) else x
            for place, x in enumerate(given)
        ]
        go_on = [Layout.packed(Buffer(y.type)) for y in loop.body.outputs[-1:] if loop.ends_early]
        outputs = [*carries, *(stack.sliced_by_loop(depth) for stack in stacks), *go_on]
        self._loops.append(_OpenLoop(opened_at))
        self.lower_graph(loop.body, [*carries, *inputs[loop.carries :]], outputs, origin)
        self.steps[opened_at:opened_at] = early = self._loops.pop().early
        prepared = (buffer for step in early for buffer in step.writes)
        alive = (*_buffers([*operands, *outs, *go_on]), *prepared)  # the next step reads them again
        self.steps.append(Step("", loop.steps, tuple(go_on), alive, (), origin, role="close"))
        if stacks:
            touched = _buffers([taken, *stacks])
            self.steps.append(
                Step("clear_skipped", _clear_skipped, (taken, *stacks), touched, (), origin)
            )

    def _fresh(self, value: Value) -> Layout:
        """What a loop slices lies step by step, so that each step touches one piece of memory."""
        type = value.type
        if value in self._sliced and type.batched and self._capacity > 1:
            steps, *shape = type.shape
            buffer = Buffer(Type((steps, self._capacity, *shape), type.dtype))
            _, step, row, *strides = Layout.packed(buffer).strides
            layout = Layout(buffer, extents_of(type), (row, step, *strides))
            if isinstance(value.op, Loop) or _can_write(value, layout):
                return layout
        return Layout.packed(Buffer(type))

    def _is_fixed(self, layout: Layout) -> bool:
        """Whether its entries are the same at every step of the loop being lowered."""
        if not self._loops or any(drift.depth == len(self._loops) - 1 for drift in layout.drift):
            return False
        loop = self._loops[-1]
        loop.written.update(x for step in self.steps[loop.scanned :] for x in step.writes)
        loop.scanned = len(self.steps)
        return layout.buffer not in loop.written

    def _add_early(self, steps: Sequence[Step], source: Layout) -> None:
        """Steps that read only `source` go before the loop, if that does not change it."""
        (self._loops[-1].early if self._is_fixed(source) else self.steps).extend(steps)

    def _compute(self, node: Node, operands: Sequence[Layout], outs: Sequence[Layout]) -> None:
        self.steps.append(self._step(node, operands, outs))

    def _step(self, node: Node, operands: Sequence[Layout], outs: Sequence[Layout]) -> Step:
        op, origin = node.op, node.origin
        if isinstance(op, Elementwise):
            return _elementwise_step(op, operands, outs[0], origin)
        writes = _buffers(outs)
        if isinstance(op, Contract):
            copy = partial(self._copy, origin)
            a, b, out = as_matmul(op, operands[0], operands[1], outs[0], copy)
            return Step("matmul", np.matmul, (a, b), _buffers([a, b]), writes, origin, out)
        if isinstance(op, When):
            operands = [
                x if _is_packed(x, value.type) else self._repacked(origin, x, value.type)
                for x, value in zip(operands, node.inputs, strict=True)
            ]
            arguments = (tuple(outs), tuple(operands), Timer())
            return Step("case", self._for_case(op), arguments, _buffers(operands), writes, origin)
        return Step(op.name, op.compute, (*outs, *operands), _buffers(operands), writes, origin)

    def _copy(self, origin: Origin, source: Layout, destination: Layout) -> None:
        self.steps.append(_elementwise_step(Copy(), [source], destination, origin))

    def _repacked(self, origin: Origin, source: Layout, type: Type) -> Layout:
        packed = Layout.packed(Buffer(type))
        self._copy(origin, source, packed)
        return packed


def _sliced_by(node: Node) -> Sequence[Value]:
    if not isinstance(loop := node.op, Loop):
        return ()
    return (*node.inputs[1 + loop.carries :][: loop.sequences], *node.outputs[loop.carries : -1])


def _clear_skipped(taken: Array, *stacks: Array) -> None:
    if not taken.all():
        for stack in stacks:
            stack[:, ~taken[0]] = 0


def _is_packed(layout: Layout, type: Type) -> bool:
    packed = Layout.packed(layout.buffer, type)
    return layout.broadcast(layout.extents) == packed.broadcast(layout.extents)


def _buffers(layouts: Sequence[Layout]) -> tuple[Buffer, ...]:
    return tuple(layout.buffer for layout in layouts)


def _elementwise_step(
    op: Elementwise, operands: Sequence[Layout], out: Layout, origin: Origin
) -> Step:
    stretched = [operand.broadcast(out.extents) for operand in operands]
    # NumPy's quickest path takes equal shapes and 0-d scalars.
    arguments = tuple(
        x if any(x.strides) else replace(x, extents=(), strides=()) for x in stretched
    )
    same = out.broadcast(out.extents)
    crossing = {x.buffer for x in stretched if x != replace(same, buffer=x.buffer)}
    aligned = tuple((out.buffer, read) for read in _buffers(operands) if read not in crossing)
    return Step(
        op.name, type(op).array, arguments, _buffers(operands), (out.buffer,), origin, out, aligned
    )


def _unreshaped(value: Value) -> Value:
    return value.node.inputs[0] if isinstance(value.op, Reshape) else value


def _can_write(value: Value, home: Layout) -> bool:
    """Whether the step that makes `value` can put it straight there."""
    op = value.op
    if not value.node.inputs or isinstance(op, View):
        return False
    if isinstance(op, FusedCall):
        op = op.body.outputs[value.node.outputs.index(value)].op
    return isinstance(op, Elementwise | Contract | Reshape) or _is_packed(home, value.type)


def _last_reads(graph: Graph) -> dict[Value, float]:
    """The serial of each value's last reader. Through a view, it may be read at any later time."""
    last: dict[Value, float] = {x: node.serial for node in graph.nodes for x in node.inputs}
    return last | {node.inputs[0]: math.inf for node in graph.nodes if isinstance(node.op, View)}


def _may_replace(writer: Node, old: Value, last_read: float) -> bool:
    """Whether `writer` can write over `old` without any reader seeing the new entries."""
    body = writer.op.body.nodes if isinstance(writer.op, FusedCall) else [writer]
    entry_by_entry = all(isinstance(node.op, Elementwise | Constant) for node in body)
    return last_read < writer.serial or (last_read == writer.serial and entry_by_entry)
