"""A simplified graph to a list of steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nncli.engine.fused.grouping import FusedCall
from nncli.engine.fused.loops import kernel_step
from nncli.engine.layout import Buffer, Layout
from nncli.engine.products import as_matmul
from nncli.engine.steps import Step
from nncli.ir.graph import Graph, Node, Value
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.elementwise import Copy, Elementwise
from nncli.ir.primitives.views import Reshape, View
from nncli.ir.types import Array, Origin


class Lowering:
    """Views become layouts and the rest become steps, which write into the outputs if they can."""

    def __init__(self, graph: Graph, overwrites: Mapping[int, int]) -> None:
        self.steps: list[Step] = []
        self.constants: list[Array] = []
        inputs = [Buffer(x.type, f"inputs[{place}]") for place, x in enumerate(graph.inputs)]
        self._layouts = dict(zip(graph.inputs, map(Layout.packed, inputs), strict=True))
        destinations = [
            inputs[overwrites[place]]
            if place in overwrites
            else Buffer(y.type, f"outputs[{place}]")
            for place, y in enumerate(graph.outputs)
        ]
        self._homes = _homes(graph, destinations, overwrites)
        for node in graph.nodes:
            self._lower(node)
        for value, buffer in zip(graph.outputs, destinations, strict=True):
            if self._homes.get(_unreshaped(value)) is not buffer:
                self._copy(value.node.origin, self._layouts[value], Layout.packed(buffer))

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
                packed = Layout.packed(Buffer(node.inputs[0].type))
                self._copy(node.origin, operands[0], packed)
                layout = packed.viewed(op, result.type)
            assert layout is not None
            self._layouts[result] = layout
        else:
            outs = [
                Layout.packed(self._homes.get(y) or Buffer(y.type), y.type) for y in node.outputs
            ]
            self._layouts.update(zip(node.outputs, outs, strict=True))
            self.steps.append(self._step(node, operands, outs))

    def _step(self, node: Node, operands: Sequence[Layout], outs: Sequence[Layout]) -> Step:
        op, origin = node.op, node.origin
        if isinstance(op, FusedCall):
            return kernel_step(op, operands, outs, origin)
        if isinstance(op, Elementwise):
            return _elementwise_step(op, operands, outs[0], origin)
        writes = _buffers(outs)
        if isinstance(op, Contract):
            a, b, out = as_matmul(
                op, operands[0], operands[1], outs[0], partial(self._copy, origin)
            )
            return Step("matmul", np.matmul, (a, b), _buffers([a, b]), writes, origin, out)
        if hasattr(op, "compute"):
            return Step(op.name, op.compute, (*outs, *operands), _buffers(operands), writes, origin)
        arguments = (tuple(outs), tuple(operands))
        return Step(op.name, op.compute_all, arguments, _buffers(operands), writes, origin)

    def _copy(self, origin: Origin, source: Layout, destination: Layout) -> None:
        self.steps.append(_elementwise_step(Copy(), [source], destination, origin))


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
    aligned = tuple(
        buffer
        for buffer in _buffers(operands)
        if buffer not in crossing and buffer.type.dtype == out.buffer.type.dtype
    )
    return Step(
        op.name, type(op).array, arguments, _buffers(operands), (out.buffer,), origin, out, aligned
    )


def _unreshaped(value: Value) -> Value:
    return value.node.inputs[0] if isinstance(value.op, Reshape) else value


def _homes(
    graph: Graph, destinations: Sequence[Buffer], overwrites: Mapping[int, int]
) -> dict[Value, Buffer]:
    """The values that are computed straight into the caller's arrays. The rest are copied there."""
    homes: dict[Value, Buffer] = {}
    for place, (output, buffer) in enumerate(zip(graph.outputs, destinations, strict=True)):
        value = _unreshaped(output)
        computed = bool(value.node.inputs) and not isinstance(value.op, View)
        if place in overwrites:
            computed = computed and _is_last_use(graph, graph.inputs[overwrites[place]], value.node)
        if computed:
            homes.setdefault(value, buffer)
    return homes


def _is_last_use(graph: Graph, old: Value, writer: Node) -> bool:
    """Whether `writer` can write over `old` without any reader seeing the new entries."""
    body = writer.op.body.nodes if isinstance(writer.op, FusedCall) else [writer]
    entry_by_entry = all(isinstance(node.op, Elementwise | Constant) for node in body)
    return (
        old not in graph.outputs
        and (entry_by_entry or old not in writer.inputs)
        and all(
            node.serial <= writer.serial and not isinstance(node.op, View)
            for node in graph.nodes
            if old in node.inputs
        )
    )
