"""This module defines `When`, which runs a subgraph on only some rows: gather, body, scatter.

A recipe's `switch` is the sum of one `When` for each case.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from nncli.ir import ops
from nncli.ir.autodiff import vjp
from nncli.ir.graph import Graph, Node, Value, rewrite
from nncli.ir.interpreter import interpret
from nncli.ir.subgraphs import Control, Pruned, argument, captured_by, closed, created_after
from nncli.ir.types import Array, Type


class When(Control, name="when"):
    """A `When` runs `body` on the rows for which its first operand is true.

    The other rows get zeros. If no row is picked, unbatched results are zeros too.

    A *packed* operand or result has the picked rows at its start, and undefined values after them.
    Such values only pass between a `When` and its gradients, and need no gather or scatter.
    """

    packed_inputs: tuple[bool, ...]
    packed_outputs: tuple[bool, ...]

    @classmethod
    def with_residuals(cls, body: Graph, inputs: Sequence[bool], outputs: Sequence[bool]) -> When:
        """Return a `When` that also outputs, packed, every inner value that its gradient may need.

        `inputs` and `outputs` say which of the body's inputs and outputs are packed.
        """
        more = [value for value in body.computed_values() if value not in body.outputs]
        whole = Graph(body.inputs, (*body.outputs, *more))
        return cls(whole, tuple(inputs), (*outputs, *[True] * len(more)))

    def infer_all(self, *types: Type) -> Sequence[Type]:
        return [value.type for value in self.body.outputs]

    def compute_all(self, outs: Sequence[Array], inputs: Sequence[Array], rows: int) -> None:
        picked = np.flatnonzero(inputs[0])
        if not len(picked):
            return

        def rows_of(value: Value, is_packed: bool) -> Array | slice:
            return picked if value.type.batched and not is_packed else slice(len(picked))

        given = zip(inputs[1:], map(rows_of, self.body.inputs, self.packed_inputs), strict=True)
        results = interpret(self.body, [array[i] for array, i in given], len(picked))
        indices = map(rows_of, self.body.outputs, self.packed_outputs)
        for out, i, result in zip(outs, indices, results, strict=True):
            out[i] = result

    def pruned(self, used: Sequence[bool]) -> Pruned:
        outputs = [i for i, is_used in enumerate(used) if is_used]
        body, inputs = self._pruned_body([self.body.outputs[i] for i in outputs])
        packed_inputs = tuple(self.packed_inputs[i] for i in inputs)
        op = When(body, packed_inputs, tuple(self.packed_outputs[i] for i in outputs))
        return Pruned(op, [0, *(i + 1 for i in inputs)], outputs)

    def backward(
        self, node: Node, cotangents: Sequence[Value | None], wanted: Sequence[bool]
    ) -> Sequence[Value | None]:
        """Build a second `When` on the same rows, whose body is the gradient of this body."""
        body, start = self.body, ops.constant(0)
        seeds, operands = [], {}
        given = zip(body.outputs, cotangents, self.packed_outputs, strict=True)
        for value, cotangent, packed in given:
            if cotangent is not None:
                seeds.append((value, argument(value.type)))
                operands[seeds[-1][1]] = cotangent, packed
        sources = [x for x, needed in zip(body.inputs, wanted[1:], strict=True) if needed]
        found = vjp(seeds, sources)
        if not found:
            return [None] * len(node.inputs)

        packing = self.packed_outputs + self.packed_inputs
        outer = zip(node.outputs + node.inputs[1:], packing, strict=True)
        kept = dict(zip(body.outputs + body.inputs, outer, strict=True))
        outputs = list(found.values())
        operands |= {x: kept[x] for x in captured_by(outputs, list(operands), created_after(start))}
        values, packed_inputs = zip(*operands.values(), strict=True)
        backward_body = closed(list(operands), outputs)
        adjoint = When.with_residuals(backward_body, packed_inputs, [kept[x][1] for x in found])
        results = dict(zip(found, Node(adjoint, (node.inputs[0], *values)).outputs, strict=False))
        return [None, *map(results.get, body.inputs)]


def with_own_cases(outputs: Sequence[Value], first: Value) -> Sequence[Value]:
    """Return a body's outputs, with a copy of each outer `When` whose packed results they read.

    A `grad` inside the body may read such results, but they only fit the outer `When`'s rows. The
    body's nodes are those created after `first`.
    """
    is_new, copied = created_after(first), set[Node]()
    while True:
        outer = captured_by(outputs, [], lambda node: is_new(node) or node in copied)
        if not (packers := {value.node for value in outer if _is_packed(value)}):
            break
        copied.update(packers)
    outer += [value for node in copied for value in node.outputs if not _is_packed(value)]
    return rewrite(outputs, {value: value for value in outer}) if copied else outputs


def _is_packed(value: Value) -> bool:
    return isinstance(value.op, When) and value.op.packed_outputs[value.node.outputs.index(value)]


def only_where(picked: Value, build: Callable[[], Sequence[Value]]) -> Sequence[Value]:
    """Return the values that `build` makes, computed only for the picked rows and 0 elsewhere.

    All the nodes that `build` creates go into the body. None is hoisted out.
    """
    start = ops.constant(0)
    outputs = with_own_cases([ops.for_each_row(value) for value in build()], start)
    captures = captured_by(outputs, [], created_after(start))
    body = closed(captures, outputs)
    op = When.with_residuals(body, [False] * len(captures), [False] * len(outputs))
    return Node(op, (ops.for_each_row(picked), *captures)).outputs[: len(outputs)]
