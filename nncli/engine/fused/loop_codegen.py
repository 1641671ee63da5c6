"""This module writes the source of a fused kernel of elementwise operations and reductions.

Shapes and strides are constants in that source.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nncli.engine.arena import CACHE_LINE
from nncli.engine.fused.copy_kernels import CopyKernels
from nncli.engine.fused.kernel_builder import KernelBuilder
from nncli.engine.fused.loop_nest import LoopNest
from nncli.engine.layout import Buffer, Layout
from nncli.engine.passes.fusion import reduces_last_axis
from nncli.engine.primitives import FusedCall
from nncli.engine.steps import Step
from nncli.ir.graph import Node, Value
from nncli.ir.primitives.constant import number_in
from nncli.ir.primitives.elementwise import Elementwise
from nncli.ir.primitives.reductions import Reduction
from nncli.ir.types import Type

_LINE_PAIR = 2 * CACHE_LINE  # bytes; threads never share one pair, to avoid false sharing
# A short total gets several accumulators in rotation, so that no addition waits for the last.
_SHORT_TOTAL, _ACCUMULATORS = 64, 4


def kernel_steps(
    call: FusedCall, operands: Sequence[Layout], outs: Sequence[Layout], copies: CopyKernels
) -> list[Step]:
    """Return the kernel, between the steps that initialise and finish its accumulators."""
    writer = _KernelWriter(LoopNest(call, operands, outs, copies.rows), copies)
    lines = writer.lines()
    writes = (*(out.buffer for out in outs), *writer.scratch)
    step = writer.kernel.step("kernel", lines, writes)
    step = replace(step, may_overwrite=writer.in_place_pairs())
    return [*writer.prologue, step, *writer.epilogue]


@dataclass
class _InnerLoop:
    """An `_InnerLoop` has the source lines of one pass along the last axis.

    A reduction's readers go in a later pass than the reduction. A pass's index is its *phase*.
    """

    before: list[str] = field(default_factory=list)
    inside: list[str] = field(default_factory=list)
    stores: list[str] = field(default_factory=list)
    """The stores, which follow all loads because an output may overwrite an input."""
    after: list[str] = field(default_factory=list)


def _number(number: float, dtype: str) -> float:
    """Return a number that fits `dtype`: for integers, minus infinity becomes a very low one."""
    return -(2**63) + 1 if math.isinf(number) and dtype == "int64" else number


def _literal(number: float, dtype: str) -> str:
    return f"{dtype}({_number(number, dtype)!r})"


class _KernelWriter:
    """A `_KernelWriter` turns the nodes of a `LoopNest` into lines of source."""

    def __init__(self, nest: LoopNest, copies: CopyKernels) -> None:
        self.kernel, self._copies = KernelBuilder(copies.origin, nest.partition), copies
        self.prologue: list[Step] = []
        self.epilogue: list[Step] = []
        self.scratch: list[Buffer] = []
        self._nest = nest
        self._inner_loops: list[_InnerLoop] = []
        self._names: dict[Value, str] = {}
        self._ready: dict[Value, int] = {}  # the first phase that may read each value
        self._spilled: dict[Value, str] = {}
        self._loads: list[tuple[Layout, int]] = []  # each with its phase
        self._stores: list[tuple[Layout, int]] = []

    def lines(self) -> list[str]:
        """Write all the nodes, and return the kernel's body."""
        for node in self._nest.nodes:
            self._write(node)
        *outer, inner = map(str, self._nest.loop_extents())
        if self._nest.partition and outer:
            outer[0] = "first + length, first"
        elif self._nest.partition:
            inner = f"length, first * {self._nest.partition.unit}"
        steps = f"vector_range({inner})"
        if self._nest.nontemporal:
            target = self.kernel.start(self._nest.out(self._nest.nontemporal))
            steps = f"aligned_vector_range({target}, {inner})"
        lines = ["    " * d + f"for i{d} in loop_range({n}):" for d, n in enumerate(outer)]
        for each in self._inner_loops:
            loop = [f"for j in {steps}:", *(f"    {line}" for line in each.inside + each.stores)]
            block = [*each.before, *(loop if each.inside else []), *each.after]
            lines += ["    " * len(outer) + line for line in block]
        return lines

    def in_place_pairs(self) -> tuple[tuple[Buffer, Buffer], ...]:
        """Return (output, operand) pairs where each store follows its element's last load."""
        return tuple(
            (out.buffer, buffer)
            for out, stored in self._stores
            for buffer in dict.fromkeys(x.buffer for x, _ in self._loads)
            if all(
                phase <= stored and x == replace(out, buffer=buffer)
                for x, phase in self._loads
                if x.buffer is buffer
            )
        )

    def _element(self, layout: Layout, *offsets: str) -> str:
        """Return the source for the layout's element at the current loop indices."""
        counters = [*(f"i{depth}" for depth in range(len(self._nest.loops) - 1)), "j"]
        terms = [
            counter if stride == 1 else f"{counter} * {stride}"
            for counter, stride in zip(counters, self._nest.strides(layout), strict=True)
            if stride
        ]
        return f"{self.kernel.start(layout)}[{' + '.join([*offsets, *terms]) or 0}]"

    def _read(self, value: Value, reader: Node, phase: int) -> str:
        """Return the source that reads a value. One from an earlier phase is spilled to scratch."""
        if (number := number_in(value)) is not None:
            return _literal(number, value.type.dtype)
        if value in self._nest.operands:
            self._loads.append((self._nest.on_domain(self._nest.operands[value], reader), phase))
            return self._element(self._loads[-1][0])
        if not self._nest.varies_in_inner_loop(value) or self._ready[value] == phase:
            return self._names[value]
        if value not in self._spilled:
            parts = self._nest.partition.parts if self._nest.partition else 1
            rows = self._scratch_lines(parts, self._nest.domain[-1].count, value.type.dtype)
            slot = f"share.part * {rows.type.shape[1]} + j" if self._nest.partition else "j"
            self._spilled[value] = f"{self.kernel.start(Layout.packed(rows))}[{slot}]"
            line = f"{self._spilled[value]} = {self._names[value]}"
            self._inner_loops[self._ready[value]].inside.append(line)
        return self._spilled[value]

    def _scratch_lines(self, count: int, size: int, dtype: str) -> Buffer:
        """Allocate `count` lines of scratch memory, padded so that threads share no cache line."""
        padding = -size % (_LINE_PAIR // np.dtype(dtype).itemsize)
        self.scratch.append(Buffer(Type((count, size + padding), dtype)))
        return self.scratch[-1]

    def _write(self, node: Node) -> None:
        """Add the lines that compute a node, and store it if it is an output."""
        result = node.outputs[0]
        phase = max(self._ready.get(value, 0) for value in node.inputs)
        if phase == len(self._inner_loops):
            self._inner_loops.append(_InnerLoop())
        current = self._inner_loops[phase]
        operands = [self._read(value, node, phase) for value in node.inputs]
        name = self._names[result] = f"x{len(self._names)}"
        if isinstance(node.op, Reduction) and not reduces_last_axis(node):
            self._accumulate(node.op, node, operands[0], current)
            return
        if isinstance(node.op, Reduction):
            self._reduce(node.op, node, operands[0], current)
            self._ready[result] = phase + 1
        else:
            formula = node.op.scalar if isinstance(node.op, Elementwise) else "{0}"
            assert formula is not None
            self._ready[result] = phase
            lines = current.inside if self._nest.is_inner(node) else current.before
            expression = formula.format(*operands, type=result.type.dtype)
            lines.append(f"{name} = {expression}")
        if result in self._nest.outs:
            out, varies = self._nest.out(node), self._nest.varies_in_inner_loop(result)
            lines = current.stores if varies else current.after
            if node is self._nest.nontemporal:
                lines.append(f"store_nontemporal({self.kernel.start(out)}, j, {name})")
            else:
                lines.append(f"{self._element(out)} = {name}")
            if varies:
                self._stores.append((out, phase))

    def _reduce(self, op: Reduction, node: Node, element: str, current: _InnerLoop) -> None:
        """Add the lines of a reduction along the last axis, which stays in registers."""
        name, start = self._names[node.outputs[0]], _literal(op.start, node.inputs[0].type.dtype)
        combine, length = op.scalar.format("a", "b"), self._nest.loop_extents()[-1]
        current.before.append(f"{name} = Reducer(lambda a, b: {combine}, {start}, {length})")
        current.inside.append(f"{name}.add({element}, j)")
        current.after.append(f"{name} = {name}.result()")

    def _accumulate(self, op: Reduction, node: Node, element: str, current: _InnerLoop) -> None:
        """Add the lines of any other reduction, which accumulates into memory."""
        result, out = node.outputs[0], self._nest.out(node)
        target, offsets = self._nest.outs[result], []
        if self._nest.partition and self._nest.sums_outermost_loop(node):
            size, last = self._nest.result_elements(node), len(self._nest.loops) - 2
            ways = _ACCUMULATORS if size <= _SHORT_TOTAL else 1
            totals = self._scratch_lines(self._nest.partition.parts * ways, size, result.type.dtype)
            self.epilogue.append(self._copies.reduce_chunks(target, totals, size, op.scalar))
            target = Layout.packed(totals)
            out = replace(out, buffer=totals, offset=0, loop_strides=())
            offsets = [f"(chunk * {ways} + (i{last} & {ways - 1})) * {totals.type.shape[1]}"]
        self.prologue.append(self._copies.fill(target, _number(op.start, result.type.dtype)))
        slot, lines = self._element(out, *offsets), current.inside
        if not any(out.strides[-1:]):  # the inner loop has one target, so reduce in a register
            self._reduce(op, node, element, current)
            element, lines = self._names[result], current.after
        lines.append(f"{slot} = {op.scalar.format(slot, element)}")
