"""This module defines `Loop`, which runs a subgraph step by step, like `jax.lax.scan`.

Its gradient is a loop in the other direction.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nncli.ir import ops
from nncli.ir.autodiff import vjp
from nncli.ir.graph import Graph, Node, Value
from nncli.ir.interpreter import interpret
from nncli.ir.subgraphs import Control, Pruned, argument, captured_by, closed, created_after
from nncli.ir.types import Array, Type


class Loop(Control, name="loop"):
    """A `Loop` runs `body` once for each active step.

    The operands are the mask of active steps, the carries' initial values, the sequences (sliced at
    each step) and the captures (the same at each step). The body returns the next carries, the
    values to stack and, if `ends_early`, whether to continue. The results are the last carries, the
    stacks, and the mask of the steps that were taken.

    A step that is not taken keeps the carries and stacks zeros, in all rows alike. Where only some
    rows have ended, the body masks them.
    """

    carries: int
    sequences: int
    reverse: bool
    ends_early: bool = False

    @property
    def condition(self) -> tuple[Value, ...]:
        """Return the body's output that says whether to continue, if the loop has one."""
        return self.body.outputs[-1:] if self.ends_early else ()

    @property
    def stacked(self) -> tuple[Value, ...]:
        """Return the body's outputs that are stacked over the steps."""
        return self.body.outputs[self.carries : len(self.body.outputs) - len(self.condition)]

    def is_sequence(self, index: int) -> bool:
        """Return whether the body's input at `index` is a slice of a sequence."""
        return self.carries <= index < self.carries + self.sequences

    def with_residuals(self) -> Loop:
        """Return a loop that also stacks each carry and inner value that its gradient may need."""
        body, stacked = self.body, set(self.stacked)
        values = (*body.inputs[: self.carries], *body.computed_values())
        residuals = (x for x in values if x not in stacked)
        outputs = (*body.outputs[: self.carries], *self.stacked, *residuals, *self.condition)
        return replace(self, body=Graph(body.inputs, outputs))

    def body_types(self, operands: Sequence[Type]) -> Sequence[Type]:
        return [
            type.reshaped(type.shape[1:]) if self.is_sequence(i) else type
            for i, type in enumerate(operands)
        ]

    def infer_all(self, active: Type, *operands: Type) -> Sequence[Type]:  # type: ignore[override]
        stacks = (value.type.reshaped(active.shape + value.shape) for value in self.stacked)
        return [*(value.type for value in self.body.inputs[: self.carries]), *stacks, active]

    def steps(self, active: Array, taken: Array) -> Iterator[int]:
        """Yield the index of each active step in order, and record it in `taken`."""
        taken.fill(False)
        for step in np.flatnonzero(active)[:: -1 if self.reverse else 1].tolist():
            taken[0, step] = True
            yield step

    def compute_all(self, outs: Sequence[Array], inputs: Sequence[Array], rows: int) -> None:
        active, *values = inputs
        for step in self.steps(active, outs[-1]):
            given = [x[:, step] if self.is_sequence(i) else x for i, x in enumerate(values)]
            results = interpret(self.body, given, rows)
            values[: self.carries] = results[: self.carries]
            for i in range(self.carries, len(outs) - 1):
                outs[i][:, step] = results[i]
            if self.ends_early and not results[-1]:
                break
        for out, value in zip(outs[: self.carries], values, strict=False):
            np.copyto(out, value)

    def pruned(self, used: Sequence[bool]) -> Pruned:
        stacks = [i for i in range(self.carries, len(used) - 1) if used[i]]
        carries = [i for i in range(self.carries) if used[i]]
        while True:  # a carry that is needed may need others
            outputs = (self.body.outputs[i] for i in carries + stacks)
            body, inputs = self._pruned_body([*outputs, *self.condition], kept=carries)
            if carries == (carries := [i for i in inputs if i < self.carries]):
                break
        sequences = sum(map(self.is_sequence, inputs))
        op = replace(self, body=body, carries=len(carries), sequences=sequences)
        return Pruned(op, [0, *(i + 1 for i in inputs)], [*carries, *stacks, len(used) - 1])

    def backward(
        self, node: Node, cotangents: Sequence[Value | None], wanted: Sequence[bool]
    ) -> Sequence[Value | None]:
        """Build the reverse loop, which reads the residuals that this loop stacked."""
        body, start = self.body, ops.constant(0)
        carried = [i for i in range(self.carries) if body.inputs[i].type.is_float]
        # `carries`, `sequences` and `captures` map the new body's inputs to their outer values.
        carries = {
            argument(body.inputs[i].type): cotangents[i] or ops.full(node.outputs[i].type, 0)
            for i in carried
        }
        seeds = list(zip((body.outputs[i] for i in carried), carries, strict=True))
        sequences, captures = {}, {}
        for value, cotangent in zip(self.stacked, cotangents[self.carries :], strict=False):
            if cotangent is not None:
                seeds.append((value, argument(value.type)))
                sequences[seeds[-1][1]] = cotangent

        asked = [i for i in range(self.carries, len(body.inputs)) if wanted[i + 1]]
        found = vjp(seeds, [body.inputs[i] for i in carried + asked])
        parts = {i: found[body.inputs[i]] for i in asked if body.inputs[i] in found}
        nexts = [found.get(x) or ops.full(x.type, 0) for x in (body.inputs[i] for i in carried)]
        summed = [i for i in parts if not self.is_sequence(i)]
        for i in summed:  # a capture's cotangent adds up over the steps
            total = argument(parts[i].type)
            carries[total] = ops.full(total.type, 0)
            nexts.append(total + parts.pop(i))

        outputs = [*nexts, *parts.values()]
        kept = dict(zip(self.stacked, node.outputs[self.carries :], strict=False))
        indices = {value: i for i, value in enumerate(body.inputs) if i >= self.carries}
        for value in captured_by(outputs, [*carries, *sequences], created_after(start)):
            if value not in indices:
                sequences[value] = kept[value]
            elif self.is_sequence(indices[value]):
                sequences[value] = node.inputs[indices[value] + 1]
            else:
                captures[value] = node.inputs[indices[value] + 1]

        operands = carries | sequences | captures
        backward_body = closed(list(operands), outputs)
        adjoint = Loop(backward_body, len(carries), len(sequences), not self.reverse)
        results = Node(adjoint.with_residuals(), (node.outputs[-1], *operands.values())).outputs
        by_index = dict(zip([*carried, *summed, *parts], results, strict=False))
        return [None, *map(by_index.get, range(len(body.inputs)))]
