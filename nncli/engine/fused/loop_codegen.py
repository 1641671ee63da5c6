"""The source of a kernel for a group of nodes, with its shapes and strides built in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nncli.engine.arena import CACHE_LINE
from nncli.engine.fused.copy_kernels import CopyKernels
from nncli.engine.fused.kernel_builder import Kernel
from nncli.engine.fused.loop_nest import Nest
from nncli.engine.layout import Buffer, Layout
from nncli.engine.passes.fusion import reduces_last_axis
from nncli.engine.primitives import FusedCall
from nncli.engine.steps import Step
from nncli.ir.graph import Node, Value
from nncli.ir.primitives.constant import number_in
from nncli.ir.primitives.elementwise import Elementwise
from nncli.ir.primitives.reductions import Reduction
from nncli.ir.types import Type

_LINE_PAIR = 2 * CACHE_LINE  # bytes; no two threads add into the same
_SHORT_LINE, _TURNS = 64, 4  # adding into one short line would wait for the addition before


def kernel_steps(
    call: FusedCall, operands: Sequence[Layout], outs: Sequence[Layout], moves: CopyKernels
) -> list[Step]:
    """The kernel, with steps that start and finish any totals that it adds into."""
    nest = Nest(call, operands, outs, moves.rows)
    writer = _KernelWriter(nest, moves)
    lines = writer.lines()
    writes = (*(out.buffer for out in outs), *writer.scratch)
    step = writer.kernel.step("kernel", lines, writes, moves.origin, nest.split)
    return [*writer.starting, replace(step, may_overwrite=writer.in_step()), *writer.finishing]


@dataclass
class _Pass:
    """One sweep along the last axis. A reduction's readers belong to a later sweep than it."""

    before: list[str] = field(default_factory=list)
    inside: list[str] = field(default_factory=list)
    stores: list[str] = field(default_factory=list)
    """They follow all loads, as an output may take an input's place."""
    after: list[str] = field(default_factory=list)


def _type_name(dtype: str) -> str:
    return "boolean" if dtype == "bool" else dtype


def _number(number: float, dtype: str) -> float:
    return -(2**63) + 1 if math.isinf(number) and dtype == "int64" else number


def _literal(number: float, dtype: str) -> str:
    return f"{_type_name(dtype)}({_number(number, dtype)!r})"


class _KernelWriter:
    def __init__(self, nest: Nest, moves: CopyKernels) -> None:
        self.kernel, self._moves = Kernel(), moves
        self.starting: list[Step] = []
        self.finishing: list[Step] = []
        self.scratch: list[Buffer] = []
        self._nest = nest
        self._passes: list[_Pass] = []
        self._names: dict[Value, str] = {}
        self._ready: dict[Value, int] = {}  # the first pass that may read it
        self._spilled: dict[Value, str] = {}
        self._loads: list[tuple[Layout, int]] = []  # each with its pass
        self._stores: list[tuple[Layout, int]] = []

    def lines(self) -> list[str]:
        for node in self._nest.nodes:
            self._write(node)
        *outer, inner = map(str, self._nest.loop_extents())
        if self._nest.split and outer:
            outer[0] = "first + length, first"
        elif self._nest.split:
            inner = f"length, first * {self._nest.split.unit}"
        walk = f"sweep({inner})"
        if self._nest.streamed:
            target = self.kernel.start(self._nest.out(self._nest.streamed))
            walk = f"streaming_sweep({target}, {inner})"
        lines = ["    " * depth + f"for i{depth} in count({n}):" for depth, n in enumerate(outer)]
        for each in self._passes:
            sweep = [
                f"for j in {walk}:",
                *(f"    {line}" for line in each.inside + each.stores),
            ]
            block = [*each.before, *(sweep if each.inside else []), *each.after]
            lines += ["    " * len(outer) + line for line in block]
        return lines

    def in_step(self) -> tuple[tuple[Buffer, Buffer], ...]:
        """Outputs, each with an operand whose entry it meets only after the last load of it."""
        return tuple(
            (out.buffer, buffer)
            for out, stored in self._stores
            for buffer in dict.fromkeys(x.buffer for x, _ in self._loads)
            if all(
                at <= stored and x == replace(out, buffer=buffer)
                for x, at in self._loads
                if x.buffer is buffer
            )
        )

    def _entry(self, layout: Layout, *offsets: str) -> str:
        counters = [*(f"i{depth}" for depth in range(len(self._nest.loops) - 1)), "j"]
        terms = [
            counter if stride == 1 else f"{counter} * {stride}"
            for counter, stride in zip(counters, self._nest.strides(layout), strict=True)
            if stride
        ]
        return f"{self.kernel.start(layout)}[{' + '.join([*offsets, *terms]) or 0}]"

    def _read(self, value: Value, reader: Node, at: int) -> str:
        if (number := number_in(value)) is not None:
            return _literal(number, value.type.dtype)
        if value in self._nest.operands:
            self._loads.append((self._nest.on_domain(self._nest.operands[value], reader), at))
            return self._entry(self._loads[-1][0])
        if not self._nest.varies_along_sweep(value) or self._ready[value] == at:
            return self._names[value]
        if value not in self._spilled:
            parts = self._nest.split.parts if self._nest.split else 1
            rows = self._private_lines(parts, self._nest.domain[-1].count, value.type.dtype)
            place = f"share.part * {rows.type.shape[1]} + j" if self._nest.split else "j"
            self._spilled[value] = f"{self.kernel.start(Layout.packed(rows))}[{place}]"
            line = f"{self._spilled[value]} = {self._names[value]}"
            self._passes[self._ready[value]].inside.append(line)
        return self._spilled[value]

    def _private_lines(self, count: int, size: int, dtype: str) -> Buffer:
        padding = -size % (_LINE_PAIR // np.dtype(dtype).itemsize)
        self.scratch.append(Buffer(Type((count, size + padding), dtype)))
        return self.scratch[-1]

    def _write(self, node: Node) -> None:
        result = node.outputs[0]
        at = max(self._ready.get(value, 0) for value in node.inputs)
        if at == len(self._passes):
            self._passes.append(_Pass())
        current = self._passes[at]
        operands = [self._read(value, node, at) for value in node.inputs]
        name = self._names[result] = f"x{len(self._names)}"
        if isinstance(node.op, Reduction) and not reduces_last_axis(node):
            self._accumulate(node.op, node, operands[0], current)
            return
        if isinstance(node.op, Reduction):
            self._reduce(node.op, node, operands[0], current)
            self._ready[result] = at + 1
        else:
            formula = node.op.scalar if isinstance(node.op, Elementwise) else "{0}"
            assert formula is not None
            self._ready[result] = at
            lines = current.inside if self._nest.is_wide(node) else current.before
            lines.append(
                f"{name} = {formula.format(*operands, type=_type_name(result.type.dtype))}"
            )
        if result in self._nest.outs:
            lines = current.stores if self._nest.varies_along_sweep(result) else current.after
            if node is self._nest.streamed:
                lines.append(f"stream({self.kernel.start(self._nest.out(node))}, j, {name})")
            else:
                lines.append(f"{self._entry(self._nest.out(node))} = {name}")
            self._stores += [(self._nest.out(node), at)] * (lines is current.stores)

    def _reduce(self, op: Reduction, node: Node, entry: str, current: _Pass) -> None:
        name, start = self._names[node.outputs[0]], _literal(op.start, node.inputs[0].type.dtype)
        fold = (
            f"lambda a, b: {op.scalar.format('a', 'b')}, {start}, {self._nest.loop_extents()[-1]}"
        )
        current.before.append(f"{name} = Fold({fold})")
        current.inside.append(f"{name}.take({entry}, j)")
        current.after.append(f"{name} = {name}.result()")

    def _accumulate(self, op: Reduction, node: Node, entry: str, current: _Pass) -> None:
        result, out = node.outputs[0], self._nest.out(node)
        target, offsets = self._nest.outs[result], []
        if self._nest.split and self._nest.sums_outermost_loop(node):
            size, last = self._nest.result_entries(node), len(self._nest.loops) - 2
            turns = _TURNS if size <= _SHORT_LINE else 1
            totals = self._private_lines(self._nest.split.parts * turns, size, result.type.dtype)
            self.finishing.append(self._moves.fold(target, totals, size, op.scalar))
            target, out = Layout.packed(totals), replace(out, buffer=totals, offset=0, drift=())
            offsets = [f"(piece * {turns} + (i{last} & {turns - 1})) * {totals.type.shape[1]}"]
        self.starting.append(self._moves.fill(target, _number(op.start, result.type.dtype)))
        place, lines = self._entry(out, *offsets), current.inside
        if not any(out.strides[-1:]):  # one place for the whole sweep: total it in a register
            self._reduce(op, node, entry, current)
            entry, lines = self._names[result], current.after
        lines.append(f"{place} = {op.scalar.format(place, entry)}")
