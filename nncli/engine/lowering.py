"""A simplified graph to a list of steps."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from nncli.engine.buffer_assignment import Placement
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
    scanned: int
    """The steps from its opening up to this place have their writes in `written`."""
    written: set[Buffer] = field(default_factory=set)
    early: list[Step] = field(default_factory=list)
    """What will go before it, for its body's sake."""


class Lowering(ABC):
    """Views become layouts and the rest become steps, which write into the outputs if they can."""

    _nests_parts = False

    def __init__(self, capacity: int, for_case: Callable[[When], CaseRunner]) -> None:
        self.steps: list[Step] = []
        self.constants: list[Array] = []
        self._for_case = for_case
        self._layouts: dict[Value, Layout] = {}
        self._placement = Placement(capacity, self._nests_parts)
        self._capacity = capacity
        self._loops: list[_OpenLoop] = []

    def lower_graph(
        self, graph: Graph, inputs: Sequence[Layout], outputs: Sequence[Layout], origin: Origin
    ) -> None:
        """An output may be an input's layout too, and then takes its place."""
        self._layouts.update(zip(graph.inputs, inputs, strict=True))
        replaced, pairs = set(inputs), []
        for value, layout in zip(graph.outputs, outputs, strict=True):
            if value in self._layouts and layout not in replaced:  # before anything replaces it
                self._copy(origin, self._layouts[value], layout)
            else:
                pairs.append((value, layout))
        unplaced = self._placement.settle(graph, inputs, pairs)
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
            outs = [self._placement.home(y) for y in node.outputs]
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
        """The body's steps stand once, inside a `for`, and slices are views that drift."""
        (active, *given), (*results, taken) = operands, outs
        carries, stacks = results[: loop.carries], results[loop.carries :]
        for start, carry in zip(given, carries, strict=False):
            self._copy(origin, start, carry)
        buffers = (active.buffer,), buffers_of(outs)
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
        # The next step reads these again.
        alive = (*buffers_of([*operands, *outs, *go_on]), *prepared)
        self.steps.append(Step("", loop.steps, tuple(go_on), alive, (), origin, role="close"))
        if stacks:
            touched = buffers_of([taken, *stacks])
            self.steps.append(
                Step("clear_skipped", _clear_skipped, (taken, *stacks), touched, (), origin)
            )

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

    @abstractmethod
    def _compute(self, node: Node, operands: Sequence[Layout], outs: Sequence[Layout]) -> None:
        """Add the steps of a node that is no constant, view or loop."""

    @abstractmethod
    def _copy(self, origin: Origin, source: Layout, destination: Layout) -> None: ...

    def _repacked(self, origin: Origin, source: Layout, type: Type) -> Layout:
        packed = Layout.packed(Buffer(type))
        self._copy(origin, source, packed)
        return packed


def _clear_skipped(taken: Array, *stacks: Array) -> None:
    if not taken.all():
        for stack in stacks:
            stack[:, ~taken[0]] = 0
