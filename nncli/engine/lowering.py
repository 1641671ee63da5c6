"""This module lowers an optimised graph to a list of steps on buffers.

It handles what both compiled engines share: constants, views, loops and outputs.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from nncli.engine.buffer_assignment import BufferAssignment
from nncli.engine.case_runner import CaseRunner
from nncli.engine.layout import Buffer, Layout, buffers_of
from nncli.engine.primitives import Exchange
from nncli.engine.steps import Step
from nncli.ir.control_flow.loop import Loop
from nncli.ir.control_flow.when import When
from nncli.ir.graph import Graph, Node, Value
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.views import View
from nncli.ir.types import Array, Origin, Type


@dataclass
class _OpenLoop:
    """An `_OpenLoop` is the state of a loop whose body is being lowered."""

    scanned: int
    """The index of the first step whose writes are not yet in `written`."""
    written: set[Buffer] = field(default_factory=set)
    hoisted: list[Step] = field(default_factory=list)
    """The loop-invariant steps, which will go before the loop."""


class Lowering(ABC):
    """A `Lowering` turns views into layouts, and other nodes into `steps`.

    Steps write directly into the graph's outputs where they can. Each engine subclasses this.
    """

    _writes_parts_in_place = False

    def __init__(self, capacity: int, for_case: Callable[[When], CaseRunner]) -> None:
        self.steps: list[Step] = []
        self.constants: list[Array] = []
        self._for_case = for_case
        self._layouts: dict[Value, Layout] = {}
        self._buffers = BufferAssignment(capacity, self._writes_parts_in_place)
        self._capacity = capacity
        self._loops: list[_OpenLoop] = []

    def lower_graph(
        self, graph: Graph, inputs: Sequence[Layout], outputs: Sequence[Layout], origin: Origin
    ) -> None:
        """Append the graph's steps. An output with the layout of an input overwrites that input."""
        self._layouts.update(zip(graph.inputs, inputs, strict=True))
        replaced, pairs = set(inputs), []
        for value, layout in zip(graph.outputs, outputs, strict=True):
            if value in self._layouts and layout not in replaced:  # before anything replaces it
                self._copy(origin, self._layouts[value], layout)
            else:
                pairs.append((value, layout))
        unassigned = self._buffers.assign_outputs(graph, inputs, pairs)
        for node in graph.nodes:
            self._lower(node)

        # Inputs are overwritten last. One that takes another's old value needs a temporary copy.
        changing = {layout.buffer for _, layout in unassigned if layout in replaced}
        copies = []
        for value, layout in sorted(unassigned, key=lambda pair: pair[1] in replaced):
            held = self._layouts[value]
            if layout in replaced and held.buffer in changing and held != layout:
                held = self._repacked(origin, held, value.type)
            if held != layout:
                copies.append((value.node.origin, held, layout))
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
            outs = [self._buffers.layout_for(y) for y in node.outputs]
            self._layouts.update(zip(node.outputs, outs, strict=True))
            if isinstance(op, Loop):
                self._lower_loop(op, operands, outs, node.origin)
            else:
                self._compute(node, operands, outs)
            if isinstance(op, Exchange):
                held = buffers_of(outs)
                pause = Step("", op.compute, tuple(outs), held, held, node.origin, role="pause")
                self.steps.append(pause)

    def _lower_loop(
        self, loop: Loop, operands: Sequence[Layout], outs: Sequence[Layout], origin: Origin
    ) -> None:
        """Lower the body once, between an `open` and a `close`. Slices move with the counter."""
        (active, *given), (*results, taken) = operands, outs
        carries, stacks = results[: loop.carries], results[loop.carries :]
        for start, carry in zip(given, carries, strict=False):
            self._copy(origin, start, carry)
        arrays, reads, writes = (active, taken), (active.buffer,), buffers_of(outs)
        opening = Step("steps", loop.steps, arrays, reads, writes, origin, role="open", loop=loop)
        opened_at, depth = len(self.steps), len(self._loops)
        self.steps.append(opening)
        views = [x.sliced_by_loop(depth) if loop.is_sequence(i) else x for i, x in enumerate(given)]
        condition = [Layout.packed(Buffer(y.type)) for y in loop.condition]
        outputs = [*carries, *(stack.sliced_by_loop(depth) for stack in stacks), *condition]
        self._loops.append(_OpenLoop(opened_at))
        self.lower_graph(loop.body, [*carries, *views[loop.carries :]], outputs, origin)
        self.steps[opened_at:opened_at] = hoisted = self._loops.pop().hoisted
        prepared = (buffer for step in hoisted for buffer in step.writes)
        # The next iteration reads these again, so they stay live to the end of the loop.
        alive = (*buffers_of([*operands, *outs, *condition]), *prepared)
        self.steps.append(Step("", loop.steps, tuple(condition), alive, (), origin, role="close"))
        if stacks:
            touched = taken, *stacks
            clear = Step("clear_skipped", _clear_skipped, touched, buffers_of(touched), (), origin)
            self.steps.append(clear)

    def _is_invariant(self, layout: Layout) -> bool:
        """Return whether the layout's elements are the same at every step of the innermost loop."""
        if not self._loops or any(
            loop_strides.depth == len(self._loops) - 1 for loop_strides in layout.loop_strides
        ):
            return False
        loop = self._loops[-1]
        loop.written.update(x for step in self.steps[loop.scanned :] for x in step.writes)
        loop.scanned = len(self.steps)
        return layout.buffer not in loop.written

    def _add_hoisted(self, steps: Sequence[Step], source: Layout) -> None:
        """Add steps that read only `source`, before the loop if `source` is loop-invariant."""
        (self._loops[-1].hoisted if self._is_invariant(source) else self.steps).extend(steps)

    @abstractmethod
    def _compute(self, node: Node, operands: Sequence[Layout], outs: Sequence[Layout]) -> None:
        """Add the steps of a node that is not a constant, view or loop."""

    @abstractmethod
    def _copy(self, origin: Origin, source: Layout, destination: Layout) -> None: ...

    def _repacked(self, origin: Origin, source: Layout, type: Type) -> Layout:
        """Copy `source` into a new row-major buffer, and return that buffer's layout."""
        packed = Layout.packed(Buffer(type))
        self._copy(origin, source, packed)
        return packed


def _clear_skipped(taken: Array, *stacks: Array) -> None:
    """Zero the stacks at the steps that the loop did not take."""
    if not taken.all():
        for stack in stacks:
            stack[:, ~taken[0]] = 0
