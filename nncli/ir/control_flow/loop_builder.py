"""Building a loop whose rows may end at different steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nncli.ir import ops
from nncli.ir.control_flow.loop import Loop
from nncli.ir.control_flow.when import When, repacked
from nncli.ir.graph import Node, Value, copy_node, rewrite, toposort
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.convolution import Conv, ConvTranspose
from nncli.ir.primitives.indexing import CheckIndex, Gather
from nncli.ir.primitives.reductions import Max
from nncli.ir.primitives.views import Concat
from nncli.ir.subgraphs import Control, argument, captured_by, closed, created_after, drop_alias
from nncli.ir.types import Type


@dataclass(frozen=True)
class LoopResults:
    states: Sequence[Value]
    stacks: Sequence[Value]
    steps: Value
    """How many each row took."""


class LoopBuilder:
    """Write the body with `states`, `slices` and any outer values, then call `finish`.

    A row that has ended is still computed while others go on, and may then come to anything, even
    NaN. Unless the body is known to stay finite, masks keep that from every result and gradient.
    """

    def __init__(
        self,
        steps: int,
        starts: Sequence[Value],
        sequences: Sequence[Value],
        *,
        lengths: Value | None = None,
        ends_early: bool = False,
        reverse: bool = False,
        truncate: int | None = None,
        stays_finite: bool = False,
    ) -> None:
        self._steps, self._lengths, self._reverse = steps, lengths, reverse
        starts = [ops.for_each_row(ops.real(start)) for start in starts]
        sequences = [ops.arange(steps), *sequences]
        self._length = ops.constant(steps) if lengths is None else lengths
        going_at_first = ops.for_each_row(self._length > 0)

        self._first = ops.constant(0)
        self._carries = {argument(start.type): start for start in starts}
        self._sequences = {argument(x.type.reshaped(x.shape[1:])): x for x in sequences}
        self.position, *slices = self._sequences
        self._taken = self._length - 1 - self.position if reverse else self.position
        self.alive = None if lengths is None else self.position < lengths
        """Which rows take this step; None if all do."""
        states = list(self._carries)
        self._going = argument(going_at_first.type) if ends_early else None
        if self._going:
            self._carries[self._going] = going_at_first
            self.alive = ops.logical_and(self._going, self.alive or True)
        self._is_guarded = self.alive is not None and not stays_finite
        self._masked: dict[Value, Value] = {}

        if truncate:
            is_cut = ops.logical_and(
                self._taken > 0, ops.equal(ops.remainder(self._taken, truncate), 0)
            )
            states = [ops.where(is_cut, ops.stop_gradient(state), state) for state in states]
        self.states, self.slices = states, slices
        self.sources = [*sequences[1:], *starts]
        """The outer value behind each slice and each state."""

    def sliced(self, sequence: Value) -> Value:
        """This step's slice of a further outer sequence."""
        one = argument(sequence.type.reshaped(sequence.shape[1:]))
        self._sequences[one] = sequence
        return one

    def finish(
        self, nexts: Sequence[Value], stacked: Sequence[Value], until: Value | None = None
    ) -> LoopResults:
        nexts = [ops.for_each_row(ops.real(value)) for value in nexts]
        outputs = repacked([*nexts, *stacked, *filter(None, [until])], self._first)
        outputs = self._rebuilt(outputs, self._split_product())
        if self._is_guarded:
            outputs = self._rebuilt(outputs, self._guard)
        nexts, stacked = outputs[: len(nexts)], outputs[len(nexts) :][: len(stacked)]

        alive, going_on = self.alive, []
        if alive:
            nexts = [ops.where(alive, *pair) for pair in zip(nexts, self._carries, strict=False)]
            stacked = [ops.where(alive, x, ops.constant(0, x.type.dtype)) for x in stacked]
        stacked = [*map(ops.for_each_row, stacked), ops.for_each_row(ops.truth(alive or True))]
        if alive and self._going:
            is_last = ops.logical_or(outputs[-1], self._taken + 1 >= self._length)
            going = ops.logical_and(self._going, ops.logical_not(ops.logical_and(alive, is_last)))
            nexts, going_on = [*nexts, going], [_any_row(going)]

        outputs = [*nexts, *stacked, *going_on]
        operands = self._carries | self._sequences
        operands |= {x: x for x in captured_by(outputs, list(operands), self._inside(outputs))}
        body = closed(list(operands), outputs)
        op = Loop(body, len(self._carries), len(self._sequences), self._reverse, bool(going_on))
        results = Node(op.exposed(), (self._active(), *operands.values())).outputs
        *stacks, steps_alive = results[len(nexts) :][: len(stacked)]
        return LoopResults(results[: len(self.states)], stacks, ops.reduce_sum(steps_alive))

    def _active(self) -> Value:
        """The steps that any row may take."""
        if self._lengths is None:
            return ops.full(Type((self._steps,), "bool"), True)
        return _any_row(ops.arange(self._steps) < self._lengths)

    def _inside(self, outputs: Sequence[Value]) -> Callable[[Node], bool]:
        """What is the same at every step is computed once, outside, unless it needs the masks."""
        varying = self._readers(outputs, [*self._carries, *self._sequences])
        is_new = created_after(self._first)
        return lambda node: (
            node.outputs[0] in varying
            or (self._is_guarded and is_new(node) and node.outputs[0].type.batched)
        )

    def _readers(self, outputs: Sequence[Value], sources: Sequence[Value]) -> set[Value]:
        found = set(sources)
        for node in toposort(outputs, captured_by(outputs, [], created_after(self._first))):
            if not found.isdisjoint(node.inputs):
                found.update(node.outputs)
        return found

    def _rebuilt(
        self, outputs: Sequence[Value], rule: Callable[[Node, Sequence[Value]], Sequence[Value]]
    ) -> Sequence[Value]:
        fixed = [*captured_by(outputs, [], created_after(self._first)), *filter(None, [self.alive])]
        return rewrite(outputs, {value: value for value in fixed}, rule)

    def _split_product(self) -> Callable[[Node, Sequence[Value]], Sequence[Value]]:
        """`concat(x_t, h) @ W` as two products, so that the first can leave the loop."""

        def rule(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
            op = node.op
            if not (isinstance(op, Contract) and inputs[0].op == Concat(-1)):
                return drop_alias(node, inputs)
            (joined, weight), label = inputs, op.left[-1]
            parts = joined.node.inputs
            recurrent = self._readers(parts, list(self._carries))
            if label in op.result or recurrent.issuperset(parts) or self._going:
                return copy_node(node, inputs)
            ends = np.cumsum([part.shape[-1] for part in parts]).tolist()
            first, *others = (
                op(
                    part,
                    ops.slice_axis(weight, op.right.index(label), slice(end - part.shape[-1], end)),
                )
                for part, end in zip(parts, ends, strict=True)
            )
            return [sum(others, first)]

        return rule

    def _guard(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        """Rows only meet in the gradient of what they share, so that is where masks must stand."""
        op, result = node.op, node.outputs[0]
        if isinstance(op, CheckIndex):
            return [op(self._mask(inputs[0]))]
        if isinstance(op, When):  # one that `repacked` copied does not know of ended rows
            inputs = [ops.logical_and(inputs[0], self.alive or True), *inputs[1:]]
        if isinstance(op, Loop) and node.origin.backward:  # nor does `grad` through an outer loop
            return list(map(self._mask_rows, copy_node(node, list(map(self._mask_rows, inputs)))))
        if isinstance(op, Control):  # it leaves ended rows out, so what it shares is safe
            given = [self._mask(x) if x.type.batched and self._enters(x) else x for x in inputs]
            return copy_node(node, given)
        if not (result.type.batched and result.type.is_float):
            return copy_node(node, inputs)
        if isinstance(op, Contract | Conv | ConvTranspose | Gather):
            rows_masked = [
                self._mask(x) if x.type.batched and x.type.is_float else x for x in inputs
            ]
            return [self._mask(op(*rows_masked))]
        return [op(*(self._mask(x) if self._enters(x) else x for x in inputs))]

    def _enters(self, x: Value) -> bool:
        """Whether a gradient of `x` would leave this row's step."""
        is_outer = not x.node.inputs or not created_after(self._first)(x.node)
        return (
            x.type.is_float and not isinstance(x.op, Constant) and (is_outer or not x.type.batched)
        )

    def _mask_rows(self, x: Value) -> Value:
        return self._mask(x) if x.type.batched else x

    def _mask(self, x: Value) -> Value:
        assert self.alive
        if x not in self._masked:
            masked = ops.mask(self.alive, x)
            self._masked |= {x: masked, masked: masked}
        return self._masked[x]


def _any_row(x: Value) -> Value:
    return Max((), rows=True)(ops.real(ops.for_each_row(x))) > 0
