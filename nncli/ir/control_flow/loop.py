"""A body run step by step. Its gradient is a loop in the other direction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nncli.ir import ops
from nncli.ir.autodiff import vjp
from nncli.ir.graph import Graph, Node, Value
from nncli.ir.interpreter import interpret
from nncli.ir.subgraphs import (
    Control,
    Pruned,
    argument,
    captured_by,
    closed,
    created_after,
    inner_values,
    inputs_read,
    prune,
)
from nncli.ir.types import Array, Type


@dataclass(frozen=True)
class Loop(Control, name="loop"):
    """Operands: which steps to take, the carries' starts, the sequences, and the captures.

    The body gives the next carries, the values to stack and, if `ends_early`, whether to go on.
    Results: the last carries, the stacks, and which steps were taken. A step that is not taken
    keeps the carries and stacks zeros. That holds for all rows alike: where only some rows have
    ended, the body masks them.
    """

    carries: int
    sequences: int
    reverse: bool
    ends_early: bool = False

    @property
    def stacked(self) -> tuple[Value, ...]:
        return self.body.outputs[self.carries : len(self.body.outputs) - self.ends_early]

    def is_sequence(self, place: int) -> bool:
        return self.carries <= place < self.carries + self.sequences

    def exposed(self) -> Loop:
        stacked = set(self.stacked)
        values = (*self.body.inputs[: self.carries], *inner_values(self.body))
        end, outputs = self.carries + len(self.stacked), self.body.outputs
        outputs = (*outputs[:end], *(x for x in values if x not in stacked), *outputs[end:])
        return replace(self, body=Graph(self.body.inputs, outputs))

    def body_types(self, operands: Sequence[Type]) -> Sequence[Type]:
        return [
            type.reshaped(type.shape[1:]) if self.is_sequence(place) else type
            for place, type in enumerate(operands)
        ]

    def infer_all(self, active: Type, *operands: Type) -> Sequence[Type]:  # type: ignore[override]
        stacks = (value.type.reshaped(active.shape + value.shape) for value in self.stacked)
        return [*(value.type for value in self.body.inputs[: self.carries]), *stacks, active]

    def steps(self, active: Array, taken: Array) -> Iterator[int]:
        taken.fill(False)
        for step in np.flatnonzero(active)[:: -1 if self.reverse else 1].tolist():
            taken[0, step] = True
            yield step

    def compute_all(self, outs: Sequence[Array], inputs: Sequence[Array], rows: int) -> None:
        active, *values = inputs
        for step in self.steps(active, outs[-1]):
            given = [x[:, step] if self.is_sequence(place) else x for place, x in enumerate(values)]
            results = interpret(self.body, given, rows)
            values[: self.carries] = results[: self.carries]
            for stack, result in zip(
                outs[self.carries : -1], results[self.carries :], strict=False
            ):
                stack[:, step] = result
            if self.ends_early and not results[-1]:
                break
        for out, value in zip(outs[: self.carries], values, strict=False):
            np.copyto(out, value)

    def pruned(self, used: Sequence[bool]) -> Pruned:
        stacks = [place for place in range(self.carries, len(used) - 1) if used[place]]
        carries = [place for place in range(self.carries) if used[place]]
        while True:  # a carry that is needed may need others
            places = [*carries, *stacks, *[-1] * self.ends_early]
            body = prune(Graph(self.body.inputs, tuple(self.body.outputs[at] for at in places)))
            read = inputs_read(body)
            inputs = [at for at, x in enumerate(body.inputs) if x in read or at in carries]
            if carries == (carries := [place for place in inputs if place < self.carries]):
                break
        body = Graph(tuple(body.inputs[place] for place in inputs), body.outputs)
        sequences = sum(map(self.is_sequence, inputs))
        op = replace(self, body=body, carries=len(carries), sequences=sequences)
        return Pruned(op, [0, *(at + 1 for at in inputs)], [*carries, *stacks, len(used) - 1])

    def backward(
        self, node: Node, cotangents: Sequence[Value | None], wanted: Sequence[bool]
    ) -> Sequence[Value | None]:
        body, start = self.body, ops.constant(0)
        carried = [at for at in range(self.carries) if body.inputs[at].type.is_float]
        # Each maps a value of the new body to the outer value that it starts from or reads.
        carries = {
            argument(body.inputs[at].type): cotangents[at] or ops.full(node.outputs[at].type, 0)
            for at in carried
        }
        seeds = list(zip((body.outputs[at] for at in carried), carries, strict=True))
        sequences, captures = {}, {}
        for value, cotangent in zip(self.stacked, cotangents[self.carries :], strict=False):
            if cotangent is not None:
                seeds.append((value, argument(value.type)))
                sequences[seeds[-1][1]] = cotangent

        asked = [at for at in range(self.carries, len(body.inputs)) if wanted[at + 1]]
        found = vjp(seeds, [body.inputs[at] for at in carried + asked])
        parts = {at: found[body.inputs[at]] for at in asked if body.inputs[at] in found}
        nexts = [found.get(x) or ops.full(x.type, 0) for x in (body.inputs[at] for at in carried)]
        summed = [at for at in parts if not self.is_sequence(at)]
        for at in summed:  # a capture's cotangent adds up over the steps
            total = argument(parts[at].type)
            carries[total] = ops.full(total.type, 0)
            nexts.append(total + parts.pop(at))

        outputs = [*nexts, *parts.values()]
        kept = dict(zip(self.stacked, node.outputs[self.carries :], strict=False))
        places = {value: at for at, value in enumerate(body.inputs) if at >= self.carries}
        for value in captured_by(outputs, [*carries, *sequences], created_after(start)):
            if value not in places:
                sequences[value] = kept[value]
            elif self.is_sequence(places[value]):
                sequences[value] = node.inputs[places[value] + 1]
            else:
                captures[value] = node.inputs[places[value] + 1]

        operands = carries | sequences | captures
        adjoint = Loop(
            closed(list(operands), outputs), len(carries), len(sequences), not self.reverse
        )
        results = Node(adjoint.exposed(), (node.outputs[-1], *operands.values())).outputs
        by_place = dict(zip([*carried, *summed, *parts], results, strict=False))
        return [None, *map(by_place.get, range(len(body.inputs)))]
