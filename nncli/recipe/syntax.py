"""This module defines an expression's syntax tree, which the parser builds for the model."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import dataclass_transform

from nncli.diagnostics import Span
from nncli.recipe.tree import NOWHERE

# Python's precedence, loosest first.
OR, AND, NOT, COMPARISON, SUM, PRODUCT, SIGN, POWER, ATOM = range(9)
PRECEDENCE = {
    "or": OR,
    "and": AND,
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), COMPARISON),
    **dict.fromkeys(("+", "-"), SUM),
    **dict.fromkeys(("*", "/", "//", "%", "@"), PRODUCT),
    "**": POWER,
}


@dataclass_transform(eq_default=False, frozen_default=True)
@dataclass(frozen=True, eq=False, repr=False)
class Expression:
    """A node of the tree. `str` gives its text with `$names` filled in, and decides equality."""

    span: Span = field(default=NOWHERE, kw_only=True)
    text: str = field(default="", kw_only=True)
    """Its source, as written."""

    def __init_subclass__(cls) -> None:
        """Make every kind of node a frozen dataclass."""
        dataclass(frozen=True, eq=False, repr=False)(cls)

    @property
    def precedence(self) -> int:
        return ATOM

    def _parts(self) -> list[str | Expression]:
        """Return the pieces of text and the child nodes that spell this node, in order."""
        raise NotImplementedError

    def _within(self, precedence: int) -> list[str | Expression]:
        """Return this node as an operand, in brackets if it binds less than `precedence`."""
        return [self] if self.precedence >= precedence else ["(", self, ")"]

    def __str__(self) -> str:
        # A long sum is a deep tree, so this keeps its own stack.
        pending: list[str | Expression] = [self]
        written = []
        while pending:
            part = pending.pop()
            if isinstance(part, str):
                written.append(part)
            else:
                pending += reversed(part._parts())
        return "".join(written)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


def _listed(entries: Iterable[str | Expression]) -> str:
    """Join entries with commas. The parser limits how deeply they nest."""
    return ", ".join(map(str, entries))


class ConstantExpression(Expression):
    """A number, a boolean or `None`."""

    value: int | float | bool | None

    @property
    def precedence(self) -> int:
        return SIGN if repr(self.value).startswith("-") else ATOM

    def _parts(self) -> list[str | Expression]:
        return [repr(self.value).replace("inf", "1e999")]


class Name(Expression):
    """A dotted path, such as `tower.0.conv`."""

    path: str

    def _parts(self) -> list[str | Expression]:
        return [self.path]


class ListOf(Expression):
    """A list, written `[a, b]` or `(a, b)`."""

    items: tuple[Expression, ...]

    def _parts(self) -> list[str | Expression]:
        return ["[", _listed(self.items), "]"]


class Unary(Expression):
    """`-x`, `+x` or `not x`."""

    operator: str
    operand: Expression

    @property
    def precedence(self) -> int:
        return NOT if self.operator == "not" else SIGN

    def _parts(self) -> list[str | Expression]:
        sign = "not " if self.operator == "not" else self.operator
        return [sign, *self.operand._within(self.precedence)]


class Binary(Expression):
    """An infix operator with its two operands."""

    operator: str
    left: Expression
    right: Expression

    @property
    def precedence(self) -> int:
        return PRECEDENCE[self.operator]

    def _parts(self) -> list[str | Expression]:
        own = self.precedence
        left = own + 1 if own in (COMPARISON, POWER) else own
        right = SIGN if own == POWER else own + 1
        return [*self.left._within(left), f" {self.operator} ", *self.right._within(right)]


class CallExpression(Expression):
    """A function call, such as `sum(x, axis=0)`."""

    function: str
    arguments: tuple[Expression, ...]
    keywords: tuple[tuple[str, Expression], ...] = ()
    function_span: Span = NOWHERE

    def _parts(self) -> list[str | Expression]:
        keywords = (f"{name}={value}" for name, value in self.keywords)
        return [f"{self.function}({_listed([*self.arguments, *keywords])})"]


class Index(Expression):
    """A subscript, such as `x[0, 1:]`."""

    base: Expression
    entries: tuple[Expression, ...]

    def _parts(self) -> list[str | Expression]:
        return [*self.base._within(ATOM), "[", _listed(self.entries), "]"]


class SliceExpression(Expression):
    """A slice in a subscript. A bound that is left out is None."""

    start: Expression | None
    stop: Expression | None
    step: Expression | None

    def _parts(self) -> list[str | Expression]:
        return [self.start or "", ":", self.stop or "", ":" if self.step else "", self.step or ""]


class Rest(Expression):
    """The `...` of a subscript."""

    def _parts(self) -> list[str | Expression]:
        return ["..."]
