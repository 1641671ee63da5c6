"""A body that runs step by step, with one set of parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Self

from pydantic import Field, PrivateAttr

from nncli.diagnostics import AlreadyReported, NncliError, Note, Span
from nncli.ir import noise, ops
from nncli.ir.control_flow.loop_builder import LoopBuilder
from nncli.ir.graph import Value
from nncli.ir.types import show
from nncli.model.containers import stepping
from nncli.model.core.namespace import Level, Namespace
from nncli.model.core.scope import Scope
from nncli.model.layer_types.registry import Layer, layer
from nncli.model.modules import ModuleNode, joined
from nncli.recipe.options import Bool, Count, Expr, Number, OneOrMany, Options, Raw, Text
from nncli.recipe.syntax import Expression
from nncli.recipe.tree import Item

Steps = Annotated[int, Number(whole=True, at_least=1, at_most=10**7)]


class State(Options):
    """A value that passes from step to step."""

    size: OneOrMany[Count] | None = None
    """Its size or shape. Default: that of `init`."""
    init: Expr | None = None
    """Its value before the first step. Default: zeros."""
    next: Expr | None = None
    """Its value after a step, from the body's nodes."""


class LoopOptions(Options):
    """What a loop runs over, and for how long. A `use` of the loop may give these again."""

    over: dict[Text, Expr | None] = Field(default_factory=dict)
    """Names for the slices of sequences, which are cut along their first axis."""
    steps: Steps | None = None
    """How many steps to take, in place of `over`."""
    state: dict[Text, State | None] = Field(default_factory=dict)
    """Name to `{size, init, next}`. `LOOP.name` is its final value."""
    lengths: Expr | None = None
    """Ends a row after this many steps."""
    until: Expr | None = None
    """Ends a row after the first step at which this is true."""


@layer("loop")
class LoopLayer(LoopOptions, Layer):
    """Runs its body step by step. Its value is the last node, stacked over the steps.

    `NAME.NODE` is any body node stacked, `NAME.STATE` a final state, and `NAME.steps` the steps
    that the row took. A row that has ended keeps its state and stacks zeros.
    """

    body: Raw
    """Nodes, as in `model`. They see the slices, the states and the names around the loop."""
    reverse: Bool = False
    """Whether to start from the row's last real step. Stacks stay in input order."""
    truncate: Count | None = None
    """Stops the gradient through the state after every so many steps."""

    input_counts = (0,)
    _sites: dict[int, Namespace] = PrivateAttr(default_factory=dict)
    """What the expressions that a `use` brought can see, by their ids."""

    def reused(self, changes: Item, site: Scope) -> Self:
        new: LoopOptions = site.builder.checked(LoopOptions, changes, site.names)
        states = dict(self.state)
        for name, state in new.state.items():
            given = {key: getattr(state, key) for key in state.model_fields_set} if state else {}
            old = states.get(name)
            states[name] = old.model_copy(update=given) if old and state else state
        # A slice may become a state, to run freely, and a state a slice.
        over = {name: x for name, x in self.over.items() if name not in new.state} | new.over
        merged = {key: getattr(new, key) for key in new.model_fields_set}
        merged |= {"over": over, "state": {k: v for k, v in states.items() if not new.over.get(k)}}
        if new.over and not new.steps:
            merged["steps"] = None
        copy = self.model_copy(update=merged)
        brought = [*new.over.values(), new.lengths, new.until]
        brought += [x for state in new.state.values() if state for x in (state.init, state.next)]
        copy._sites = self._sites | {id(each): site.visible for each in brought if each}
        return copy

    def apply(self, scope: Scope, inputs: Sequence[Value | None]) -> Value:
        over = {name: x for name, x in self.over.items() if x}
        states = {name: state for name, state in self.state.items() if state}
        self._check_names(scope, [*over, *states])
        loop, failures = None, scope.builder.failures
        with scope.builder.attempt(scope.module.path, scope.module.span):
            loop = self._open(scope, over, states)
        values = [*loop.slices, *loop.states] if loop else [None] * (len(over) + len(states))
        own = {
            name: ModuleNode(
                joined(scope.module.path, name), "input", None, x, "result", reads=[scope.module]
            )
            for name, x in zip([*over, *states], values, strict=True)
        }
        key = noise.derive(scope.key, loop.position) if loop else scope.key
        inside = replace(scope, key=key, alive=loop.alive if loop else None, enclosure="loop")
        if loop and scope.perturbation:
            inside = replace(inside, perturbation=scope.perturbation.narrowed(loop.sliced))
        last = scope.builder.nodes(inside, self.body, Level(_with(scope.visible, own)))
        nodes = dict(scope.module.members)

        nexts, until = [], None
        for name, state in states.items():
            with scope.builder.attempt(scope.module.path, state.key_span()):
                nexts.append(self._next(inside, name, state, own | nodes))
        if self.until:
            until = stepping.one_number(
                self._at(inside, self.until, own | nodes), self.until, "until"
            )
        if not (loop and last) or scope.builder.failures > failures:
            raise AlreadyReported()

        for part, source in zip(own.values(), loop.sources, strict=True):
            part.sources.append(source)
        for name, value in zip(states, nexts, strict=True):
            own[name].sources.append(value)
        parts = stepping.inner_parts(nodes.values())
        results = loop.finish(nexts, [*stepping.values_of([*parts, last])], until)
        stepping.seen_from_outside(parts, results.stacks[:-1])
        stepping.seen_from_outside(own.values(), stepping.values_of(own.values()))
        for name, value in (*zip(states, results.states, strict=True), ("steps", results.steps)):
            scope.result(name, value)
        return results.stacks[-1]

    def _at(
        self, scope: Scope, expression: Expression, more: dict[str, ModuleNode] | None = None
    ) -> Scope:
        """The scope where an expression was written."""
        visible = self._sites.get(id(expression), scope.visible)
        return replace(scope, visible=_with(visible, more or {}))

    def _check_names(self, scope: Scope, names: list[str]) -> None:
        body = scope.names.resolve(self.body)
        seen = {"steps"}
        for name in (*names, *(body.value if isinstance(body.value, dict) else ())):
            if name in seen:
                section = next(key for key in ("body", "state", "over") if name in self._keys(key))
                raise NncliError(
                    f"the name `{name}` is taken in `{scope.module.path}`",
                    self.key_span(section, name),
                    help="slices, states and body nodes have distinct names, and none is `steps`",
                )
            seen.add(name)

    def _keys(self, section: str) -> Sequence[str]:
        return list(self.body.value if section == "body" else getattr(self, section))

    def _open(
        self, scope: Scope, over: dict[str, Expression], states: dict[str, State]
    ) -> LoopBuilder:
        sequences = [self._at(scope, each).evaluate(each) for each in over.values()]
        steps = self._count_steps(list(over.values()), sequences)
        lengths = None
        if self.lengths:
            lengths = stepping.row_lengths(self._at(scope, self.lengths), self.lengths, steps)
        return LoopBuilder(
            steps,
            [self._start(scope, state) for state in states.values()],
            [ops.slice_axis(x, 0, slice(steps)) if self.steps else x for x in sequences],
            lengths=stepping.steps_taken(scope, lengths, steps),
            ends_early=self.until is not None,
            reverse=self.reverse,
            truncate=self.truncate,
        )

    def _count_steps(self, written: list[Expression], sequences: list[Value]) -> int:
        if not sequences and self.steps is None:
            advice = "add `over: {x_t: SEQUENCE}`, or `steps: N`"
            raise NncliError("a loop needs `over` or `steps`", help=advice)
        for expression, sequence in zip(written, sequences, strict=True):
            described = f"`{expression.text}` {show(sequence.shape)}"
            if not sequence.shape:
                raise NncliError(f"{described} is no sequence", expression.span, help=_OUTER_NAMES)
            if self.steps and sequence.shape[0] < self.steps:
                raise NncliError(
                    f"{described} is too short for {self.steps} steps",
                    expression.span,
                    help="give `over` a longer sequence, or make the slice a `state`",
                )
            if not self.steps and sequence.shape[0] != sequences[0].shape[0]:
                first = f"`{written[0].text}` {show(sequences[0].shape)}"
                raise NncliError(
                    f"the sequences {first} and {described} differ in length",
                    expression.span,
                    help="`over` cuts along the first axis, which must be equal in all",
                )
        return self.steps or sequences[0].shape[0]

    def _start(self, scope: Scope, state: State) -> Value:
        if state.init is None:
            return ops.broadcast(ops.constant(0.0), state.size or ())
        start = self._at(scope, state.init).evaluate(state.init)
        return start if state.size is None else ops.broadcast(start, state.size)

    def _next(self, scope: Scope, name: str, state: State, parts: dict[str, ModuleNode]) -> Value:
        if state.next is None:
            raise NncliError(f"the state `{name}` needs `next`", help="add `next: NODE`")
        value, before = self._at(scope, state.next, parts).evaluate(state.next), parts[name].value
        if before and value.shape != before.shape:
            start: Span = state.span("size" if state.size is not None else "init")
            after = show(value.shape)
            raise NncliError(
                f"the state `{name}` is {show(before.shape)}, but its `next` is {after}",
                state.next.span,
                help=f"a state keeps its shape: give it `size: {after}`, or change `next`",
                notes=[Note(start, "it starts here")],
            )
        return value


_OUTER_NAMES = "leave it out of `over`: the body sees outer names as they are"


def _with(outer: Namespace, parts: dict[str, ModuleNode]) -> Namespace:
    level = Level(outer)
    for name, part in parts.items():
        level.add(name, part)
    return level.so_far()
