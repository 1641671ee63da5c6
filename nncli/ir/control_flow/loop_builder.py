"""This module builds a `Loop` whose rows may end at different steps.

It adds the masks for ended rows, truncates gradients, and leaves loop-invariant nodes outside.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from nncli.ir import ops
from nncli.ir.control_flow.loop import Loop
from nncli.ir.control_flow.when import When, with_own_cases
from nncli.ir.graph import Node, Rule, Value, copy_node, rewrite, toposort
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
    """A `LoopResults` has a loop's final states and its outputs, stacked over the steps."""

    states: Sequence[Value]
    stacks: Sequence[Value]
    steps: Value
    """The number of steps that each row took."""


class LoopBuilder:
    """A `LoopBuilder` supplies a loop body's inputs, and then turns the body into a `Loop`.

    Build the body from `states`, `slices` and any outer values, then call `finish`.

    A row that has ended is still computed while others continue, and may produce anything, even
    NaN. Unless the body `stays_finite`, masks keep such values out of every result and gradient.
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
        """Start a loop of at most `steps` steps, with initial states `starts`, over `sequences`.

        `lengths` has each row's own number of steps. `ends_early` says that `finish` will get a
        condition. `truncate` stops the states' gradient after each so many steps.
        """
        self._steps, self._lengths, self._reverse = steps, lengths, reverse
        starts = [ops.for_each_row(ops.real(start)) for start in starts]
        sequences = [ops.arange(steps), *sequences]
        self._length = ops.constant(steps) if lengths is None else lengths
        starts_running = ops.for_each_row(self._length > 0)

        self._first = ops.constant(0)
        self._carries = {argument(start.type): start for start in starts}
        self._sequences: dict[Value, Value] = {}
        self.position, *self.slices = map(self.sliced, sequences)
        self._taken = self._length - 1 - self.position if reverse else self.position
        self.alive = None if lengths is None else self.position < lengths
        """The mask of the rows that take this step, or None if all do."""
        states = list(self._carries)
        self._running = argument(starts_running.type) if ends_early else None
        if self._running:
            self._carries[self._running] = starts_running
            self.alive = ops.logical_and(self._running, self._alive_or_true)
        self._is_guarded = self.alive is not None and not stays_finite
        self._masked: dict[Value, Value] = {}

        if truncate:
            has_begun, is_due = self._taken > 0, ops.equal(ops.remainder(self._taken, truncate), 0)
            is_truncated = ops.logical_and(has_begun, is_due)
            states = [ops.where(is_truncated, ops.stop_gradient(state), state) for state in states]
        self.states = states
        self.sources = [*sequences[1:], *starts]
        """The outer value behind each slice and each state."""

    @property
    def _alive_or_true(self) -> Value | bool:
        return True if self.alive is None else self.alive

    def sliced(self, sequence: Value) -> Value:
        """Add another outer sequence to the loop, and return this step's slice of it."""
        item = argument(sequence.type.reshaped(sequence.shape[1:]))
        self._sequences[item] = sequence
        return item

    def finish(
        self, nexts: Sequence[Value], stacked: Sequence[Value], until: Value | None = None
    ) -> LoopResults:
        """Close the loop, given the next states, the values to stack and the condition to stop."""
        nexts = [ops.for_each_row(ops.real(value)) for value in nexts]
        outputs = with_own_cases([*nexts, *stacked, *filter(None, [until])], self._first)
        outputs = self._rebuilt(outputs, self._split_product)
        if self._is_guarded:
            outputs = self._rebuilt(outputs, self._guard)
        nexts, stacked = outputs[: len(nexts)], outputs[len(nexts) :][: len(stacked)]

        alive, condition = self.alive, []
        if alive:
            nexts = [ops.where(alive, *pair) for pair in zip(nexts, self._carries, strict=False)]
            stacked = [ops.where(alive, x, ops.constant(0, x.type.dtype)) for x in stacked]
        stacked = list(map(ops.for_each_row, stacked))
        stacked.append(ops.for_each_row(ops.truth(self._alive_or_true)))
        if alive and self._running:
            is_last = ops.logical_or(outputs[-1], self._taken + 1 >= self._length)
            ends_now = ops.logical_and(alive, is_last)
            running = ops.logical_and(self._running, ops.logical_not(ends_now))
            nexts, condition = [*nexts, running], [_any_row(running)]

        outputs = [*nexts, *stacked, *condition]
        operands = self._carries | self._sequences
        operands |= {x: x for x in captured_by(outputs, list(operands), self._inside(outputs))}
        body = closed(list(operands), outputs)
        op = Loop(body, len(self._carries), len(self._sequences), self._reverse, bool(condition))
        results = Node(op.with_residuals(), (self._active(), *operands.values())).outputs
        *stacks, steps_alive = results[len(nexts) :][: len(stacked)]
        return LoopResults(results[: len(self.states)], stacks, ops.reduce_sum(steps_alive))

    def _active(self) -> Value:
        """Return the mask of the steps that any row may take."""
        if self._lengths is None:
            return ops.full(Type((self._steps,), "bool"), True)
        return _any_row(ops.arange(self._steps) < self._lengths)

    def _inside(self, outputs: Sequence[Value]) -> Callable[[Node], bool]:
        """Return a test for the body's nodes.

        Invariant ones stay outside, unless they are masked.
        """
        varying = self._readers(outputs, [*self._carries, *self._sequences])
        is_new = created_after(self._first)
        return lambda node: (
            node.outputs[0] in varying
            or (self._is_guarded and is_new(node) and bool(node.outputs[0].type.batched))
        )

    def _readers(self, outputs: Sequence[Value], sources: Sequence[Value]) -> set[Value]:
        """Return `sources`, and the values of the body that depend on them."""
        found = set(sources)
        for node in toposort(outputs, captured_by(outputs, [], created_after(self._first))):
            if not found.isdisjoint(node.inputs):
                found.update(node.outputs)
        return found

    def _rebuilt(self, outputs: Sequence[Value], rule: Rule) -> Sequence[Value]:
        """Rewrite the body's nodes with `rule`, leaving the outer nodes as they are."""
        fixed = [*captured_by(outputs, [], created_after(self._first)), *filter(None, [self.alive])]
        return rewrite(outputs, {value: value for value in fixed}, rule)

    def _split_product(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        """Rewrite `concat(x_t, h) @ W` as two products, so that the first can be hoisted."""
        op = node.op
        if not (isinstance(op, Contract) and inputs[0].op == Concat(-1)):
            return drop_alias(node, inputs)
        (joined, weight), label = inputs, op.left[-1]
        parts = joined.node.inputs
        recurrent = self._readers(parts, list(self._carries))
        if label in op.result or recurrent.issuperset(parts) or self._running:
            return copy_node(node, inputs)
        axis, ends = op.right.index(label), accumulate(part.shape[-1] for part in parts)
        first, *others = (
            op(part, ops.slice_axis(weight, axis, slice(end - part.shape[-1], end)))
            for part, end in zip(parts, ends, strict=True)
        )
        return [sum(others, first)]

    def _guard(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        """Rewrite one node so that ended rows cannot put NaN into the gradient of a shared value.

        Rows only mix in such gradients, so no other value needs a mask.
        """
        op, result = node.op, node.outputs[0]
        if isinstance(op, CheckIndex):
            return [op(self._mask(inputs[0]))]
        if isinstance(op, When):  # one that `with_own_cases` copied does not know of ended rows
            inputs = [ops.logical_and(inputs[0], self._alive_or_true), *inputs[1:]]
        if isinstance(op, Loop) and node.origin.backward:  # nor does `grad` through an outer loop
            return list(map(self._mask_rows, copy_node(node, list(map(self._mask_rows, inputs)))))
        if isinstance(op, Control):  # it leaves ended rows out, so what it shares is safe
            given = [self._mask_rows(x) if self._crosses_rows(x) else x for x in inputs]
            return copy_node(node, given)
        if not (result.type.batched and result.type.is_float):
            return copy_node(node, inputs)
        if isinstance(op, Contract | Conv | ConvTranspose | Gather):
            rows_masked = [self._mask_rows(x) if x.type.is_float else x for x in inputs]
            return [self._mask(op(*rows_masked))]
        return [op(*(self._mask(x) if self._crosses_rows(x) else x for x in inputs))]

    def _crosses_rows(self, x: Value) -> bool:
        """Return whether the gradient of `x` would leave this row's step."""
        is_outer = not x.node.inputs or not created_after(self._first)(x.node)
        has_gradient = x.type.is_float and not isinstance(x.op, Constant)
        return has_gradient and (is_outer or not x.type.batched)

    def _mask_rows(self, x: Value) -> Value:
        return self._mask(x) if x.type.batched else x

    def _mask(self, x: Value) -> Value:
        """Return `x` with zeros in the rows that have ended."""
        assert self.alive
        if x not in self._masked:
            masked = ops.mask(self.alive, x)
            self._masked |= {x: masked, masked: masked}
        return self._masked[x]


def _any_row(x: Value) -> Value:
    """Return where `x` is true in any row."""
    return Max((), rows=True)(ops.real(ops.for_each_row(x))) > 0
