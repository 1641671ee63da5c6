"""This module lowers an optimised graph to a list of steps on buffers.

Constants and views become layouts, a loop's body is lowered in line, and any other node becomes a
NumPy call that writes into a planned buffer.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from nncli.engine.arena import TokenArena
from nncli.engine.blas import as_matmul
from nncli.engine.buffer_assignment import BufferAssignment
from nncli.engine.layout import ONE, Buffer, Layout, buffers_of, extents_of
from nncli.engine.packed import Chunked, Locate, packing_of
from nncli.engine.primitives import Exchange
from nncli.engine.steps import Argument, Step
from nncli.ir.control_flow.loop import Loop
from nncli.ir.control_flow.when import When
from nncli.ir.graph import Graph, Node, Value
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.elementwise import Copy, Elementwise
from nncli.ir.primitives.views import View
from nncli.ir.types import Array, Origin, Type

_LONG_LINE, _MANY_LINES = 128, 64


@dataclass
class _OpenLoop:
    """An `_OpenLoop` is the state of a loop whose body is being lowered."""

    scanned: int
    """The index of the first step whose writes are not yet in `written`."""
    written: set[Buffer] = field(default_factory=set)
    hoisted: list[Step] = field(default_factory=list)
    """The loop-invariant steps, which will go before the loop."""


class Lowering:
    """A `Lowering` turns views into layouts, and other nodes into `steps`.

    Steps write directly into the graph's outputs where they can. The `fused` engine's subclass
    replaces most NumPy calls by kernels.
    """

    _writes_parts_in_place = False

    def __init__(
        self, capacity: int, for_body: Callable[[When | Chunked], Callable[..., None]]
    ) -> None:
        """Lower for up to `capacity` rows. `for_body` returns a function that runs a subgraph."""
        self.steps: list[Step] = []
        self.constants: list[Array] = []
        self._for_body = for_body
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
            start = len(self.steps)
            self._lower(node)
            if packing := packing_of(node):
                self.steps[start:] = [
                    replace(x, rows=x.rows or packing) for x in self.steps[start:]
                ]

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
        if not self._loops or any(x.depth == len(self._loops) - 1 for x in layout.loop_strides):
            return False
        loop = self._loops[-1]
        loop.written.update(x for step in self.steps[loop.scanned :] for x in step.writes)
        loop.scanned = len(self.steps)
        return layout.buffer not in loop.written

    def _compute(self, node: Node, operands: Sequence[Layout], outs: Sequence[Layout]) -> None:
        """Add the steps of a node that is not a constant, view or loop."""
        self.steps.append(self._numpy_step(node, operands, outs))

    def _numpy_step(self, node: Node, operands: Sequence[Layout], outs: Sequence[Layout]) -> Step:
        op, origin = node.op, node.origin
        if isinstance(op, Elementwise):
            operands = [self._widened(origin, x, outs[0]) for x in operands]
            return _elementwise_step(op, operands, outs[0], origin)
        writes = buffers_of(outs)
        if isinstance(op, Contract):
            copy = partial(self._copy, origin)
            a, b, out = as_matmul(op, operands[0], operands[1], outs[0], copy)
            return Step("matmul", np.matmul, (a, b), buffers_of([a, b]), writes, origin, out)
        if isinstance(op, Locate):  # its results need room for the tokens
            arrays = op.packing, operands[0]
            self.steps.append(
                Step("resize", TokenArena.resize, arrays, buffers_of(operands), (), origin)
            )
        if isinstance(op, When | Chunked):
            operands = [
                x if x.is_packed(value.type) else self._repacked(origin, x, value.type)
                for x, value in zip(operands, node.inputs, strict=True)
            ]
            arguments: tuple[Argument, ...] = (tuple(outs), tuple(operands), "clock")
            return Step("case", self._for_body(op), arguments, buffers_of(operands), writes, origin)
        return Step(op.name, op.compute, (*outs, *operands), buffers_of(operands), writes, origin)

    def _widened(self, origin: Origin, operand: Layout, out: Layout) -> Layout:
        """Tile a short per-channel operand along one more axis, to lengthen NumPy's inner loop."""
        *outer, repeated, channels = (ONE, *out.extents)
        strides = operand.broadcast(out.extents).strides
        is_per_channel = len(outer) > 1 and strides[-1] != 0 and not any(strides[:-1])
        lines = math.prod(extent.length(self._capacity) for extent in outer)
        if not is_per_channel or channels.count >= _LONG_LINE or lines < _MANY_LINES:
            return operand
        type = Type((repeated.count, channels.count), operand.buffer.type.dtype)
        line = replace(operand, extents=extents_of(type), strides=(0, 0, strides[-1]))
        return self._repacked(origin, line, type)

    def _copy(self, origin: Origin, source: Layout, destination: Layout) -> None:
        self.steps.append(_elementwise_step(Copy(), [source], destination, origin))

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


def _elementwise_step(
    op: Elementwise, operands: Sequence[Layout], out: Layout, origin: Origin
) -> Step:
    """Return the step for an elementwise operation, noting the operands that it may overwrite."""
    stretched = [operand.broadcast(out.extents) for operand in operands]
    # NumPy's quickest path takes equal shapes and 0-d scalars.
    arguments = [x if any(x.strides) else replace(x, extents=(), strides=()) for x in stretched]
    same = out.broadcast(out.extents)
    misaligned = {x.buffer for x in stretched if x != replace(same, buffer=x.buffer)}
    in_place = tuple((out.buffer, read) for read in buffers_of(operands) if read not in misaligned)
    reads, writes = buffers_of(operands), (out.buffer,)
    return Step(op.name, type(op).array, tuple(arguments), reads, writes, origin, out, in_place)
