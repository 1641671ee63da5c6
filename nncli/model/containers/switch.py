"""The `switch` node sends each row through one of several bodies."""

from __future__ import annotations

from dataclasses import replace
from typing import Self

from pydantic import model_validator

from nncli.diagnostics import AlreadyReported, NncliError, Note
from nncli.ir import ops
from nncli.ir.control_flow.when import only_where
from nncli.ir.graph import Value
from nncli.ir.types import show
from nncli.model.core.scope import Inputs, Scope
from nncli.model.layer_types.base import Layer, layer
from nncli.model.modules import ModuleNode, enclose, inner_modules, values_of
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

    def apply(self, scope: Scope, inputs: Inputs) -> Value:
        given = {"input": scope.input("input", inputs[0])}
        remaining = scope.alive or ops.constant(True)
        cases = []
        for name, case in self.cases.items():
            inner = scope.member(name, "case", case.key_span())
            inner.module.reads.append(scope.module)
            picked = remaining
            with inner.attempt(case.span("when")):
                if case.when:
                    holds = inner.seeing(given).scalar(case.when, "when")
                    picked = ops.logical_and(remaining, holds)
                    remaining = ops.logical_and(remaining, ops.logical_not(holds))
            with inner.attempt(case.key_span()):
                _build_case(replace(inner, alive=None, enclosure="switch"), case, picked, inputs[0])
            cases.append(inner.module)
        return _merged(cases)


def _build_case(scope: Scope, case: Case, picked: Value, given: Value | None) -> None:
    """Build a case's body so that it runs only on the `picked` rows, and is zero elsewhere."""
    modules: list[ModuleNode] = []

    def build() -> list[Value]:
        scope.module.value = scope.body(case.body, {"input": given})
        modules.extend(inner_modules([scope.module]))
        return values_of(modules)

    enclose(modules, only_where(picked, build))


def _merged(cases: list[ModuleNode]) -> Value:
    """Add up the cases' values. Each row is zero in all cases but its own."""
    values = values_of(cases)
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
                notes=[Note(cases[0].span, "the first case")] if cases[0].span else [],
            )
    return sum(others, first)
