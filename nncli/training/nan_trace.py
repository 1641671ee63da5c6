"""Following what is not finite back to the operation where it began, into loops and cases too."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nncli.ir.control_flow.loop import Loop
from nncli.ir.control_flow.when import When
from nncli.ir.graph import Graph, Input, Node, Value
from nncli.ir.interpreter import interpret, interpret_all
from nncli.ir.types import Array


@dataclass(frozen=True)
class NanSource:
    node: Node
    is_nan: bool
    row: int | None
    """Its place in the batch."""
    largest_operand: float
    steps: tuple[int, ...] = ()
    """Its position in each loop around it, outermost first, from 0."""


@dataclass(frozen=True)
class _Lead:
    """A value that is not finite, and a row in which it is not."""

    value: Value
    row: int | None


def find_nan_source(graph: Graph, inputs: Sequence[Array], rows: int) -> NanSource | None:
    """`graph` is pruned, so that loops keep only what is read."""
    run = _Run(graph, inputs, rows, set())
    lead = run.first_bad(graph.outputs, None)
    found = lead and run.follow(lead)
    return found if isinstance(found, NanSource) else None


class _Run:
    """One run of a graph or a body. Only the `suspects` among its inputs were computed."""

    def __init__(
        self, graph: Graph, inputs: Sequence[Array], rows: int, suspects: set[Value]
    ) -> None:
        self._values = interpret_all(graph, inputs, rows)
        self._rows, self._suspects = rows, suspects

    def _is_suspect(self, value: Value) -> bool:
        # A deliberate infinity, as in a mask, is a constant; it is no cause.
        return bool(value.node.inputs) or value in self._suspects

    def _entries(self, value: Value, row: int | None) -> Array:
        array = self._values[value]
        return array[row : row + 1] if value.type.batched and row is not None else array

    def first_bad(self, candidates: Sequence[Value], row: int | None) -> _Lead | None:
        entries = {x: self._entries(x, row) for x in candidates if self._is_suspect(x)}
        bad = [x for x, array in entries.items() if not np.isfinite(array).all()]
        if not bad:
            return None
        value = min(bad, key=lambda x: (not np.isnan(entries[x]).any(), x.node.serial))
        if value.type.batched and row is None:
            row = int(np.argmin(np.isfinite(entries[value]).reshape(self._rows, -1).all(1)))
        return _Lead(value, row if value.type.batched else None)

    def follow(self, lead: _Lead) -> NanSource | _Lead:
        """As far as the culprit, or an input of this graph."""
        while not isinstance((node := lead.value.node).op, Input):
            found: NanSource | _Lead | None
            if isinstance(node.op, Loop):
                found = self._into_loop(node.op, lead)
            elif isinstance(node.op, When):
                found = self._into_case(node.op, lead)
            else:
                found = self.first_bad(node.inputs, lead.row)
            if not isinstance(found, _Lead):
                return found or self._culprit(lead)
            lead = found
        return lead

    def _culprit(self, lead: _Lead) -> NanSource:
        node, is_nan = lead.value.node, np.isnan(self._entries(lead.value, lead.row)).any()
        sizes = (float(np.abs(self._entries(x, lead.row)).max()) for x in node.inputs)
        return NanSource(node, bool(is_nan), lead.row, max(sizes))

    def _in_body(
        self, body: Graph, given: Sequence[Array], rows: int, place: int, row: int | None
    ) -> NanSource | _Lead | None:
        run = _Run(body, given, rows, set(body.inputs))
        lead = run.first_bad([body.outputs[place]], row)
        return lead and run.follow(lead)

    def _into_case(self, case: When, lead: _Lead) -> NanSource | _Lead | None:
        node, row = lead.value.node, lead.row
        picked, place = np.flatnonzero(self._values[node.inputs[0]]), node.outputs.index(lead.value)
        given = [
            self._values[x][picked if x.type.batched and not packed else slice(len(picked))]
            for x, packed in zip(node.inputs[1:], case.packed_inputs, strict=True)
        ]
        if row is not None and not case.packed_outputs[place]:
            row = int(np.searchsorted(picked, row))
        found = self._in_body(case.body, given, len(picked), place, row)
        outer_row = None if not found or found.row is None else int(picked[found.row])
        if not isinstance(found, _Lead):
            return found and replace(found, row=outer_row)
        place = case.body.inputs.index(found.value)
        row = found.row if case.packed_inputs[place] else outer_row
        return self.first_bad([node.inputs[1 + place]], row)

    def _into_loop(self, loop: Loop, lead: _Lead) -> NanSource | _Lead | None:
        node, row = lead.value.node, lead.row
        place, history = node.outputs.index(lead.value), []
        values, taken = [self._values[x] for x in node.inputs[1:]], self._values[node.outputs[-1]]
        for step in loop.steps(taken, taken.copy()):
            given = [x[:, step] if loop.is_sequence(at) else x for at, x in enumerate(values)]
            history.append((step, given))
            values[: loop.carries] = interpret(loop.body, given, self._rows)[: loop.carries]
            is_stack = place >= loop.carries
            if is_stack and not np.isfinite(self._entries(lead.value, row)[:, step]).all():
                break
        for step, given in reversed(history):
            found = self._in_body(loop.body, given, self._rows, place, row)
            if not isinstance(found, _Lead):
                return found and replace(found, steps=(step, *found.steps))
            place, row = loop.body.inputs.index(found.value), found.row
            if place >= loop.carries:
                break
        return self.first_bad([node.inputs[1 + place]], row)
