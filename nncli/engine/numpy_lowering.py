"""This module lowers a graph to NumPy calls, for the `numpy` engine."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nncli.engine.blas import as_matmul
from nncli.engine.layout import ONE, Layout, buffers_of, extents_of
from nncli.engine.lowering import Lowering
from nncli.engine.steps import ClockArgument, Step
from nncli.ir.control_flow.when import When
from nncli.ir.graph import Node
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.elementwise import Copy, Elementwise
from nncli.ir.types import Origin, Type

_LONG_LINE, _MANY_LINES = 128, 64


class NumpyLowering(Lowering):
    """A `NumpyLowering` makes each node one call that writes into a planned buffer."""

    def _compute(self, node: Node, operands: Sequence[Layout], outs: Sequence[Layout]) -> None:
        self.steps.append(self._step(node, operands, outs))

    def _step(self, node: Node, operands: Sequence[Layout], outs: Sequence[Layout]) -> Step:
        op, origin = node.op, node.origin
        if isinstance(op, Elementwise):
            operands = [self._widened(origin, x, outs[0]) for x in operands]
            return _elementwise_step(op, operands, outs[0], origin)
        writes = buffers_of(outs)
        if isinstance(op, Contract):
            copy = partial(self._copy, origin)
            a, b, out = as_matmul(op, operands[0], operands[1], outs[0], copy)
            return Step("matmul", np.matmul, (a, b), buffers_of([a, b]), writes, origin, out)
        if isinstance(op, When):
            operands = [
                x if x.is_packed(value.type) else self._repacked(origin, x, value.type)
                for x, value in zip(operands, node.inputs, strict=True)
            ]
            arguments = (tuple(outs), tuple(operands), ClockArgument())
            return Step("case", self._for_case(op), arguments, buffers_of(operands), writes, origin)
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
