"""This module traces a NaN or an infinity back to the node where it began, even in a loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nncli.diagnostics import Diagnostic
from nncli.ir.control_flow.loop import Loop
from nncli.ir.control_flow.when import When
from nncli.ir.graph import Graph, Input, Node, Value
from nncli.ir.interpreter import interpret, interpret_all
from nncli.ir.subgraphs import prune
from nncli.ir.types import Array
from nncli.runtime.runner import Feeds, RowSource


class _NanSource(NamedTuple):
    """A `_NanSource` is a node whose operands are finite, but whose result is not."""

    node: Node
    is_nan: bool
    row: int | None
    """The row's index in the batch."""
    largest_operand: float
    steps: tuple[int, ...] = ()
    """The position in each loop around it, outermost first, from 0."""


class _NonFinite(NamedTuple):
    """A `_NonFinite` is a value that is not finite, with a row in which it is not."""

    value: Value
    row: int | None


_Finding = _NanSource | _NonFinite | None
"""Where a trace ends: at the source, at an input of its graph, or nowhere if all is finite."""


def explain_nan(
    what: str, outputs: Sequence[Value], feeds: Feeds, rows: RowSource, indices: Array
) -> Diagnostic | None:
    """Interpret `outputs` on these rows, and describe the first node that is not finite, if any.

    `what` begins the message.
    """
    graph = prune(Graph.of(outputs))  # so that its loops compute only what is read
    feeds.filler(graph.inputs, len(indices))(rows, indices, 0)
    trace = _Trace(graph, [feeds[value] for value in graph.inputs], len(indices), is_body=False)
    source = trace.follow(graph.outputs, None)
    if not isinstance(source, _NanSource):
        return None
    origin = source.node.origin
    subject = f"the gradient of `{origin.path}`" if origin.backward else f"`{origin.path}`"
    message = f"{what}: {subject} is the first to become {'NaN' if source.is_nan else 'infinite'}"
    if source.steps:
        message += f", at position {', '.join(map(str, source.steps))} of its loop"
    if source.row is not None:
        message += f", on {rows.describe(int(indices[source.row]))}"
    advice = "keep its argument in range, as in `log(maximum(x, 1e-12))`"
    if source.largest_operand > 1e12 or source.node.op.name in ("exp", "contract"):
        advice = "it overflowed: lower `train.optimizer.lr`, set `train.clip`, or "
        advice += "normalize the inputs"
    return Diagnostic(message, origin.span, help=advice)


class _Trace:
    """A `_Trace` holds all values of one run of a graph or body.

    The inputs of a body were computed by an outer graph, unlike data and weights.
    """

    def __init__(self, graph: Graph, inputs: Sequence[Array], rows: int, is_body: bool) -> None:
        self._values = interpret_all(graph, inputs, rows)
        self._rows, self._computed = rows, set(graph.inputs if is_body else ())

    def _elements(self, value: Value, row: int | None) -> Array:
        array = self._values[value]
        return array[row : row + 1] if value.type.batched and row is not None else array

    def first_non_finite(self, candidates: Sequence[Value], row: int | None) -> _NonFinite | None:
        """Return the earliest candidate that is not finite in `row`, preferring NaN to infinity."""
        # A deliberate infinity, as in a mask, is a constant; it is never the source.
        computed = (x for x in candidates if x.node.inputs or x in self._computed)
        elements = {x: self._elements(x, row) for x in computed}
        failed = [x for x, array in elements.items() if not np.isfinite(array).all()]
        if not failed:
            return None
        value = min(failed, key=lambda x: (not np.isnan(elements[x]).any(), x.node.serial))
        if value.type.batched and row is None:
            row = int(np.argmin(np.isfinite(elements[value]).reshape(self._rows, -1).all(1)))
        return _NonFinite(value, row if value.type.batched else None)

    def follow(self, outputs: Sequence[Value], row: int | None) -> _Finding:
        """Follow the first non-finite output back to its source, or to an input of this graph."""
        bad = self.first_non_finite(outputs, row)
        while bad and not isinstance((node := bad.value.node).op, Input):
            found: _Finding
            if isinstance(node.op, Loop):
                found = self._into_loop(node.op, bad)
            elif isinstance(node.op, When):
                found = self._into_case(node.op, bad)
            else:
                found = self.first_non_finite(node.inputs, bad.row)
            if not isinstance(found, _NonFinite):
                return found or self._source(bad)
            bad = found
        return bad

    def _source(self, bad: _NonFinite) -> _NanSource:
        node, is_nan = bad.value.node, np.isnan(self._elements(bad.value, bad.row)).any()
        sizes = (float(np.abs(self._elements(x, bad.row)).max()) for x in node.inputs)
        return _NanSource(node, bool(is_nan), bad.row, max(sizes))

    def _into_case(self, case: When, bad: _NonFinite) -> _Finding:
        """Follow `bad` through the body of a switch's case, which sees only the rows it picked."""
        node, row = bad.value.node, bad.row
        picked, index = np.flatnonzero(self._values[node.inputs[0]]), node.outputs.index(bad.value)
        given = [
            self._values[x][picked if x.type.batched and not packed else slice(len(picked))]
            for x, packed in zip(node.inputs[1:], case.packed_inputs, strict=True)
        ]
        if row is not None and not case.packed_outputs[index]:
            row = int(np.searchsorted(picked, row))
        trace = _Trace(case.body, given, len(picked), is_body=True)
        found = trace.follow([case.body.outputs[index]], row)
        outer_row = None if not found or found.row is None else int(picked[found.row])
        if not isinstance(found, _NonFinite):
            return found and found._replace(row=outer_row)
        index = case.body.inputs.index(found.value)
        row = found.row if case.packed_inputs[index] else outer_row
        return self.first_non_finite([node.inputs[1 + index]], row)

    def _into_loop(self, loop: Loop, bad: _NonFinite) -> _Finding:
        """Follow `bad` backwards through the iterations of a loop."""
        node, row = bad.value.node, bad.row
        index, history = node.outputs.index(bad.value), []
        values, taken = [self._values[x] for x in node.inputs[1:]], self._values[node.outputs[-1]]
        for step in loop.steps(taken, taken.copy()):
            given = [
                x[:, step] if loop.is_sequence(position) else x for position, x in enumerate(values)
            ]
            history.append((step, given))
            values[: loop.carries] = interpret(loop.body, given, self._rows)[: loop.carries]
            is_stack = index >= loop.carries
            if is_stack and not np.isfinite(self._elements(bad.value, row)[:, step]).all():
                break
        for step, given in reversed(history):
            trace = _Trace(loop.body, given, self._rows, is_body=True)
            found = trace.follow([loop.body.outputs[index]], row)
            if not isinstance(found, _NonFinite):
                return found and found._replace(steps=(step, *found.steps))
            index, row = loop.body.inputs.index(found.value), found.row
            if index >= loop.carries:
                break
        return self.first_non_finite([node.inputs[1 + index]], row)
