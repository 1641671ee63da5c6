"""The source of a kernel for a group of nodes, with its shapes and strides built in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nncli.engine.fused.grouping import FusedCall, domain_of, looped_extents, reduces_last_axis
from nncli.engine.fused.kernel import Kernel
from nncli.engine.fused.moves import Moves
from nncli.engine.fused.splitting import ENTRIES_A_PART, MOST_PIECES, Split, piece_count
from nncli.engine.layout import ONE, Buffer, Extent, Layout
from nncli.engine.native.host import host
from nncli.engine.steps import Step
from nncli.ir.graph import Node, Value
from nncli.ir.primitives.constant import Constant, number_in
from nncli.ir.primitives.elementwise import Elementwise
from nncli.ir.primitives.reductions import Reduction
from nncli.ir.types import Type

_LINE_PAIR = 128  # bytes; no two threads add into the same
_ENTRIES_A_TOTAL = 64  # at least, so that adding up the pieces' totals costs little
_SHORT_LINE, _TURNS = 64, 4  # adding into one short line would wait for the addition before


def kernel_steps(
    call: FusedCall, operands: Sequence[Layout], outs: Sequence[Layout], moves: Moves
) -> list[Step]:
    """The kernel, with steps that start and finish any totals that it adds into."""
    writer = _KernelWriter(call, operands, outs, moves)
    lines = writer.lines()
    writes = (*(out.buffer for out in outs), *writer.scratch)
    step = writer.kernel.step("kernel", lines, writes, moves.origin, writer.split)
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
    def __init__(
        self, call: FusedCall, operands: Sequence[Layout], outs: Sequence[Layout], moves: Moves
    ) -> None:
        self.kernel, self._moves = Kernel(), moves
        self.starting: list[Step] = []
        self.finishing: list[Step] = []
        self.scratch: list[Buffer] = []
        self._nodes = [node for node in call.body.nodes if not isinstance(node.op, Constant)]
        self._domain = call.domain
        self._operands = dict(zip(call.body.inputs, operands, strict=True))
        self._outs = dict(zip(call.body.outputs, outs, strict=True))
        self._loops = self._merged_loops()
        self.split = self._chosen_split()
        self._streamed = next(filter(self._may_stream, self._nodes), None)
        self._passes: list[_Pass] = []
        self._names: dict[Value, str] = {}
        self._ready: dict[Value, int] = {}  # the first pass that may read it
        self._spilled: dict[Value, str] = {}
        self._loads: list[tuple[Layout, int]] = []  # each with its pass
        self._stores: list[tuple[Layout, int]] = []

    def lines(self) -> list[str]:
        for node in self._nodes:
            self._write(node)
        *outer, inner = map(str, self._loop_extents())
        if self.split and outer:
            outer[0] = "first + length, first"
        elif self.split:
            inner = f"length, first * {self.split.unit}"
        walk = f"sweep({inner})"
        if self._streamed:
            walk = f"streaming_sweep({self.kernel.start(self._out(self._streamed))}, {inner})"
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

    def _chosen_split(self) -> Split | None:
        """Threads cut the outermost loop, unless a reduction's result is needed inside it."""
        lengths = [extent.length(self._moves.rows) for extent in self._loop_extents()]
        extent, entries = self._loop_extents()[0], math.prod(lengths)
        parts = min(entries // ENTRIES_A_PART, lengths[0], MOST_PIECES)
        if len(lengths) == 1:
            return Split(extent, parts, host().lanes) if self._is_flat() and parts > 1 else None
        if totals := [node for node in self._nodes if self._sums_outermost_loop(node)]:
            largest = max(self._result_entries(node) for node in totals)
            parts = piece_count(min(parts, entries // (largest * _ENTRIES_A_TOTAL)))
        return Split(extent, parts, is_summed=bool(totals)) if parts > 1 else None

    def _is_flat(self) -> bool:
        """Whether the kernel is one sweep that treats each entry on its own."""
        nodes = self._nodes
        return len(self._loops) == 1 and all(
            self._is_wide(x) and not isinstance(x.op, Reduction) for x in nodes
        )

    def _may_stream(self, node: Node) -> bool:
        out = self._outs.get(node.outputs[0])
        is_wanted = out is not None and out.buffer.is_published
        return is_wanted and self._is_flat() and self._strides(self._out(node)) == (1,)

    def _result_entries(self, node: Node) -> int:
        return math.prod(node.outputs[0].type.array_shape(self._moves.rows))

    def _sums_outermost_loop(self, node: Node) -> bool:
        if not isinstance(node.op, Reduction) or reduces_last_axis(node):
            return False
        return not self._strides(self._out(node))[0]

    def _is_wide(self, node: Node) -> bool:
        return domain_of(looped_extents(node)) == self._domain

    def _varies_along_sweep(self, value: Value) -> bool:
        return self._is_wide(value.node) and not reduces_last_axis(value.node)

    def _on_domain(self, layout: Layout, node: Node) -> Layout:
        """`layout` as `node` sees it, with one stride for each axis of the domain."""
        stretched = layout.broadcast(looped_extents(node))
        pairs = zip(stretched.extents, stretched.strides, strict=True)
        strides = [stride for extent, stride in pairs if extent != ONE]
        strides += [0] * (len(self._domain) - len(strides))
        return replace(layout, extents=self._domain, strides=tuple(strides))

    def _out(self, node: Node) -> Layout:
        layout = self._outs[node.outputs[0]]
        if not isinstance(node.op, Elementwise | Reduction):  # a reshape of unit axes
            spans = zip(layout.extents, layout.strides, strict=True)
            strides = iter([stride for extent, stride in spans if extent != ONE])
            extents = looped_extents(node)
            moved = tuple(0 if extent == ONE else next(strides) for extent in extents)
            layout = replace(layout, extents=extents, strides=moved)
        return self._on_domain(layout, node)

    def _merged_loops(self) -> list[list[int]]:
        """The domain's axes, in groups that every access can walk as one."""
        layouts = [self._out(node) for node in self._nodes if node.outputs[0] in self._outs]
        for node in self._nodes:
            layouts += [
                self._on_domain(self._operands[x], node) for x in node.inputs if x in self._operands
            ]
        by_row = any(reduces_last_axis(node) or not self._is_wide(node) for node in self._nodes)
        loops: list[list[int]] = []
        for axis in range(len(self._domain)):
            alone = not loops or (by_row and axis == len(self._domain) - 1)
            if not alone and all(layout.grouped([[*loops[-1], axis]]) for layout in layouts):
                loops[-1].append(axis)
            else:
                loops.append([axis])
        return loops or [[]]

    def _loop_extents(self) -> list[Extent]:
        return [math.prod((self._domain[axis] for axis in loop), start=ONE) for loop in self._loops]

    def _strides(self, layout: Layout) -> tuple[int, ...]:
        """Along each loop."""
        grouped = layout.grouped(self._loops)
        assert grouped is not None
        return grouped.strides

    def _entry(self, layout: Layout, *offsets: str) -> str:
        counters = [*(f"i{depth}" for depth in range(len(self._loops) - 1)), "j"]
        terms = [
            counter if stride == 1 else f"{counter} * {stride}"
            for counter, stride in zip(counters, self._strides(layout), strict=True)
            if stride
        ]
        return f"{self.kernel.start(layout)}[{' + '.join([*offsets, *terms]) or 0}]"

    def _read(self, value: Value, reader: Node, at: int) -> str:
        if (number := number_in(value)) is not None:
            return _literal(number, value.type.dtype)
        if value in self._operands:
            self._loads.append((self._on_domain(self._operands[value], reader), at))
            return self._entry(self._loads[-1][0])
        if not self._varies_along_sweep(value) or self._ready[value] == at:
            return self._names[value]
        if value not in self._spilled:
            parts = self.split.parts if self.split else 1
            rows = self._private_lines(parts, self._domain[-1].count, value.type.dtype)
            place = f"share.part * {rows.type.shape[1]} + j" if self.split else "j"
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
            lines = current.inside if self._is_wide(node) else current.before
            lines.append(
                f"{name} = {formula.format(*operands, type=_type_name(result.type.dtype))}"
            )
        if result in self._outs:
            lines = current.stores if self._varies_along_sweep(result) else current.after
            if node is self._streamed:
                lines.append(f"stream({self.kernel.start(self._out(node))}, j, {name})")
            else:
                lines.append(f"{self._entry(self._out(node))} = {name}")
            self._stores += [(self._out(node), at)] * (lines is current.stores)

    def _reduce(self, op: Reduction, node: Node, entry: str, current: _Pass) -> None:
        name, start = self._names[node.outputs[0]], _literal(op.start, node.inputs[0].type.dtype)
        fold = f"lambda a, b: {op.scalar.format('a', 'b')}, {start}, {self._loop_extents()[-1]}"
        current.before.append(f"{name} = Fold({fold})")
        current.inside.append(f"{name}.take({entry}, j)")
        current.after.append(f"{name} = {name}.result()")

    def _accumulate(self, op: Reduction, node: Node, entry: str, current: _Pass) -> None:
        result, out = node.outputs[0], self._out(node)
        target, offsets = self._outs[result], []
        if self.split and self._sums_outermost_loop(node):
            size, last = self._result_entries(node), len(self._loops) - 2
            turns = _TURNS if size <= _SHORT_LINE else 1
            totals = self._private_lines(self.split.parts * turns, size, result.type.dtype)
            self.finishing.append(self._moves.fold(target, totals, size, op.scalar))
            target, out = Layout.packed(totals), replace(out, buffer=totals, offset=0, drift=())
            offsets = [f"(piece * {turns} + (i{last} & {turns - 1})) * {totals.type.shape[1]}"]
        self.starting.append(self._moves.fill(target, _number(op.start, result.type.dtype)))
        place, lines = self._entry(out, *offsets), current.inside
        if not any(out.strides[-1:]):  # one place for the whole sweep: total it in a register
            self._reduce(op, node, entry, current)
            entry, lines = self._names[result], current.after
        lines.append(f"{place} = {op.scalar.format(place, entry)}")
