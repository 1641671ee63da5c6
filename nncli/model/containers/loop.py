"""The `loop` node runs a body step by step, with one set of parameters.

This module handles names, options and errors. `ir.looping.LoopBuilder` makes the operation.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Self

from pydantic import Field

from nncli.diagnostics import AlreadyReported, NncliError, Note, Span
from nncli.ir import noise, ops
from nncli.ir.control_flow.loop_builder import LoopBuilder
from nncli.ir.graph import Value
from nncli.ir.types import show
from nncli.model.core.reading import checked
from nncli.model.core.scope import Inputs, Scope
from nncli.model.layer_types.base import RaggedLayer, layer
from nncli.model.modules import ModuleNode, enclose, inner_modules, values_of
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


class Use(LoopOptions):
    """An earlier layer or container, applied again with the same parameters."""

    use: Text
    """Its path."""
    from_: Raw | None = Field(None, alias="from")
    """Its input: an expression, or a list for several. Default: the node above."""


@layer("loop")
class LoopLayer(LoopOptions, RaggedLayer):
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

    def reused(self, changes: Item, scope: Scope) -> Self:
        """Return a copy of the loop, with the options of a `use` merged into its own."""
        new: LoopOptions = checked(LoopOptions, changes, scope.names)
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
        given_here = [*new.over.values(), new.lengths, new.until]
        given_here += [x for state in new.state.values() if state for x in (state.init, state.next)]
        return self._updated(merged, given_here, scope)

    def apply(self, scope: Scope, inputs: Inputs) -> Value:
        over = {name: x for name, x in self.over.items() if x}
        states = {name: state for name, state in self.state.items() if state}
        self._check_names(scope, over, states)
        loop, failures = None, scope.state.failures
        with scope.attempt(scope.module.span):
            loop = self._open(scope, over, states)
        values = [*loop.slices, *loop.states] if loop else [None] * (len(over) + len(states))
        own = {name: scope.input(name, x) for name, x in zip([*over, *states], values, strict=True)}
        key = noise.derive(scope.key, loop.position) if loop else scope.key
        inside = replace(scope, key=key, alive=loop.alive if loop else None, enclosure="loop")
        if loop and scope.perturbation:
            inside = replace(inside, perturbation=scope.perturbation.narrowed(loop.sliced))
        last = inside.seeing(own).build_nodes(self.body)
        nodes = dict(scope.module.members)
        names = own | nodes

        nexts, until = [], None
        for name, state in states.items():
            with scope.attempt(state.key_span()):
                nexts.append(self._next(inside, name, state, names))
        if self.until:
            until = self._scope_of(inside, self.until).seeing(names).scalar(self.until, "until")
        if not (loop and last) or scope.state.failures > failures:
            raise AlreadyReported()

        for module, source in zip(own.values(), loop.sources, strict=True):
            module.sources.append(source)
        for name, value in zip(states, nexts, strict=True):
            own[name].sources.append(value)
        modules = inner_modules(nodes.values())
        results = loop.finish(nexts, [*values_of([*modules, last])], until)
        enclose(modules, results.stacks[:-1])
        enclose(own.values(), values_of(own.values()))
        for name, value in (*zip(states, results.states, strict=True), ("steps", results.steps)):
            scope.result(name, value)
        return results.stacks[-1]

    def _check_names(self, scope: Scope, over: Iterable[str], states: Iterable[str]) -> None:
        body = scope.names.resolve(self.body).value
        sections = {"over": over, "state": states, "body": body if isinstance(body, dict) else ()}
        seen = {"steps"}
        for section, names in sections.items():
            for name in names:
                if name in seen:
                    raise NncliError(
                        f"the name `{name}` is taken in `{scope.path}`",
                        self.key_span(section, name),
                        help="slices, states and body nodes have distinct names, "
                        "and none is `steps`",
                    )
                seen.add(name)

    def _open(
        self, scope: Scope, over: dict[str, Expression], states: dict[str, State]
    ) -> LoopBuilder:
        """Evaluate the sequences, lengths and initial states, and start the loop."""
        sequences = [self._scope_of(scope, each).evaluate(each) for each in over.values()]
        steps = self._count_steps(list(over.values()), sequences)
        lengths = self.row_lengths(scope, steps)
        return LoopBuilder(
            steps,
            [self._initial(scope, state) for state in states.values()],
            [ops.slice_axis(x, 0, slice(steps)) if self.steps else x for x in sequences],
            lengths=scope.steps_taken(lengths, steps),
            ends_early=self.until is not None,
            reverse=self.reverse,
            truncate=self.truncate,
        )

    def _count_steps(self, written: list[Expression], sequences: list[Value]) -> int:
        """Return the number of steps, after checking that every sequence has as many."""
        if not sequences and self.steps is None:
            advice = "add `over: {x_t: SEQUENCE}`, or `steps: N`"
            raise NncliError("a loop needs `over` or `steps`", help=advice)
        for expression, sequence in zip(written, sequences, strict=True):
            described = f"`{expression.text}` {show(sequence.shape)}"
            if not sequence.shape:
                message = f"{described} is not a sequence"
                advice = "leave it out of `over`: the body sees outer names as they are"
            elif self.steps and sequence.shape[0] < self.steps:
                message = f"{described} is too short for {self.steps} steps"
                advice = "give `over` a longer sequence, or make the slice a `state`"
            elif not self.steps and sequence.shape[0] != sequences[0].shape[0]:
                first = f"`{written[0].text}` {show(sequences[0].shape)}"
                message = f"the sequences {first} and {described} differ in length"
                advice = "`over` cuts along the first axis, which must be equal in all"
            else:
                continue
            raise NncliError(message, expression.span, help=advice)
        return self.steps or sequences[0].shape[0]

    def _initial(self, scope: Scope, state: State) -> Value:
        if state.init is None:
            return ops.broadcast(ops.constant(0.0), state.size or ())
        start = self._scope_of(scope, state.init).evaluate(state.init)
        return start if state.size is None else ops.broadcast(start, state.size)

    def _next(self, scope: Scope, name: str, state: State, modules: dict[str, ModuleNode]) -> Value:
        """Evaluate a state's `next`, which must keep its shape."""
        if state.next is None:
            raise NncliError(f"the state `{name}` needs `next`", help="add `next: NODE`")
        value = self._scope_of(scope, state.next).seeing(modules).evaluate(state.next)
        before = modules[name].value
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
