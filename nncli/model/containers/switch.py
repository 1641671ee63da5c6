"""A choice of body for each row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from pydantic import model_validator

from nncli.diagnostics import AlreadyReported, NncliError, Note
from nncli.ir import ops
from nncli.ir.control_flow.when import only_where
from nncli.ir.graph import Value
from nncli.ir.types import show
from nncli.model.containers import stepping
from nncli.model.core.namespace import Level
from nncli.model.core.scope import Scope
from nncli.model.layer_types.registry import Layer, layer
from nncli.model.modules import ModuleNode, joined
from nncli.recipe.options import Expr, OptionError, Options, Raw, Text


class Case(Options):
    """One way through a switch."""

    when: Expr | None = None
    """Which rows take it, of those that no earlier case took. The last case has none."""
    body: Raw
    """Nodes, as in `model`. The last one is the case's value."""


@layer("switch")
class Switch(Layer):
    """Sends each row through the first case whose `when` holds, and computes no other for it.

    `NAME.CASE.NODE` is a case's node: zeros in the rows that took another case.
    """

    cases: dict[Text, Case]
    """Name to `{when, body}`. Both see `input` and the names around the switch."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.cases:
            raise OptionError("`cases` is empty", "cases", "add `NAME: {when: ..., body: ...}`")
        *earlier, last = self.cases
        for name in earlier:
            if self.cases[name].when is None:
                advice = "add one, or make it the last case"
                raise OptionError(f"the case `{name}` needs `when`", ("cases", name), advice)
        if self.cases[last].when is not None:
            advice = "remove it, or add a case for the other rows"
            raise OptionError("the last case takes no `when`", ("cases", last, "when"), advice)
        return self

    def apply(self, scope: Scope, inputs: Sequence[Value | None]) -> Value:
        level, path = Level(scope.visible), joined(scope.module.path, "input")
        level.add(
            "input", ModuleNode(path, "input", None, inputs[0], "result", reads=[scope.module])
        )
        left = scope.alive or ops.constant(True)
        cases = []
        for name, case in self.cases.items():
            inner = scope.member(name, "case", case.key_span())
            inner.module.reads.append(scope.module)
            picked = left
            with scope.builder.attempt(inner.module.path, case.span("when")):
                if case.when:
                    asking = replace(inner, visible=level.so_far())
                    holds = stepping.one_number(asking, case.when, "when")
                    picked = ops.logical_and(left, holds)
                    left = ops.logical_and(left, ops.logical_not(holds))
            with scope.builder.attempt(inner.module.path, case.key_span()):
                _build_case(replace(inner, alive=None, enclosure="switch"), case, picked, inputs[0])
            cases.append(inner.module)
        return _joined(cases)


def _build_case(scope: Scope, case: Case, picked: Value, given: Value | None) -> None:
    parts: list[ModuleNode] = []

    def build() -> list[Value]:
        scope.module.value = scope.body(case.body, {"input": given})
        parts.extend(stepping.inner_parts([scope.module]))
        return stepping.values_of(parts)

    stepping.seen_from_outside(parts, only_where(picked, build))


def _joined(cases: list[ModuleNode]) -> Value:
    """Each row is zero in all cases but its own."""
    values = stepping.values_of(cases)
    if len(values) < len(cases):
        raise AlreadyReported()
    first, *others = values
    for case, value in zip(cases, values, strict=True):
        if value.shape != first.shape:
            raise NncliError(
                f"the case `{case.path}` is {show(value.shape)}, "
                f"but `{cases[0].path}` is {show(first.shape)}",
                case.span,
                help="all cases must end in the same shape",
                notes=[Note(span, "the first case") for span in [cases[0].span] if span],
            )
    return sum(others, first)
