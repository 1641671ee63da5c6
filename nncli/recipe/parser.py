"""This module parses the expressions in a recipe, by recursive descent.

The syntax is close to Python's, but paths such as `layer1.0.conv1` and `$names` rule out `ast`.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from nncli.diagnostics import NncliError, Span
from nncli.recipe import syntax
from nncli.recipe.substitution import Names
from nncli.recipe.syntax import COMPARISON, NOT, OR, POWER, PRECEDENCE, SIGN, Expression
from nncli.recipe.tree import Item

MAX_NESTING = 64
MAX_TOKENS = 10_000

T = TypeVar("T")

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_NUMBER = rf"(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][+-]?[0-9]+)?"
_PART = r"(?:\w|\$\{[^{}]*\}|\$(?=[^\W\d]))+"
TOKEN = re.compile(
    rf"(?P<number>(?>{_NUMBER})(?![\w$]|\.[\w$]))"
    r"|(?P<keyword>(?:and|or|not)(?![\w$]|\.\w))"
    rf"|(?P<word>{_PART}(?:\.{_PART})*)"
    r"|(?P<symbol>\.\.\.|\*\*|//|[<>=!]=|&&|\|\||\S)"
)
_CONSTANTS = {"True": True, "true": True, "False": False, "false": False, "None": None}
_MODULES = ("np", "numpy", "jnp", "torch", "math", "F", "nn", "tf")
_ADVICE = {
    "^": "for a power, write `**`",
    **dict.fromkeys(("&", "&&"), "write `and`, which works entry by entry"),
    **dict.fromkeys(("|", "||"), "write `or`, which works entry by entry"),
    **dict.fromkeys(("~", "!"), "write `not`, which works entry by entry"),
    **dict.fromkeys(("if", "else", "?"), "write `where(condition, a, b)`, or use a `switch` node"),
    **dict.fromkeys(("'", '"'), "expressions hold no text: write names without quotes"),
    "=": "to compare, write `==`",
    ".": "values have no methods or attributes: write `sum(x)` for `x.sum()`",
    ",": "put several values in a list: `[a, b]`",
    "$": "write a var as `$name` or `${name}`",
}


class ExpressionError(NncliError):
    """The text is not an expression. A bad `$name` raises a plain `NncliError` instead."""


def parse_expression(item: Item, names: Names) -> Expression:
    """Parse a text, number, boolean or list as an expression."""
    return _parse(item, names, _Limits())


@dataclass
class _Limits:
    """This counts the depth and tokens of an expression, including the vars that it uses."""

    depth: int = 0
    tokens: int = 0

    def count(self, span: Span) -> None:
        self.tokens += 1
        if self.tokens > MAX_TOKENS:
            raise _too_big(f"is longer than {MAX_TOKENS:,} names, numbers and signs", span)

    @contextmanager
    def deeper(self, span: Span) -> Iterator[None]:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise _too_big(f"nests more than {MAX_NESTING} deep", span)
        yield
        self.depth -= 1


def _too_big(problem: str, span: Span) -> NncliError:
    return NncliError(f"this expression {problem}", span, help="split it into several nodes")


def _parse(item: Item, names: Names, limits: _Limits) -> Expression:
    """Parse an Item of any type, within limits that the enclosing expression shares."""
    value = item.value
    limits.count(item.span)
    if isinstance(value, Expression):
        return value
    if isinstance(value, str):
        return _Parser(item, names, limits).whole()
    if isinstance(value, list):
        with limits.deeper(item.span):
            entries = tuple(_parse(each, names, limits) for each in value)
        text = f"[{', '.join(each.text for each in entries)}]"
        return syntax.ListOf(entries, span=item.span, text=text)
    if value is None or isinstance(value, int) or (isinstance(value, float) and value == value):
        return syntax.ConstantExpression(value, span=item.span, text=item.spelling)
    raise ExpressionError(
        f"{item.describe()} can't be part of an expression",
        item.span,
        help="write a number, a name or a list",
    )


class _Token(NamedTuple):
    """A token and its offsets in the text. `kind` is the name of its group in `TOKEN`."""

    kind: str | None
    text: str
    start: int
    end: int


class _Parser:
    """A `_Parser` reads the tokens of one text item."""

    def __init__(self, item: Item, names: Names, limits: _Limits) -> None:
        self.item, self.names, self.limits = item, names, limits
        self.tokens = [_Token(m.lastgroup, m[0], *m.span()) for m in TOKEN.finditer(item.value)]
        self.tokens.append(_Token("end", "", len(item.value), len(item.value)))
        self.position = 0

    def whole(self) -> Expression:
        """Parse the text, which must be exactly one expression."""
        tree = self.expression()
        if self.next.kind != "end":
            raise self.unexpected("an operator")
        return tree

    def expression(self, loosest: int = OR) -> Expression:
        """Parse operators that bind at least as tightly as `loosest`, by precedence climbing."""
        first = self.next
        with self.limits.deeper(self.item.locate(first.start, first.end)):
            left = self.prefixed(loosest)
            compared: tuple[_Token, Expression] | None = None  # the `b` of `a < b < c`
            while (level := PRECEDENCE.get(self.next.text, -1)) >= loosest:
                operator = self.take().text
                right_start = self.next
                right = self.expression(SIGN if level == POWER else level + 1)
                if level == COMPARISON and compared:
                    link = syntax.Binary(operator, compared[1], right, **self.since(compared[0]))
                    left = syntax.Binary("and", left, link, **self.since(first))
                else:
                    left = syntax.Binary(operator, left, right, **self.since(first))
                compared = (right_start, right) if level == COMPARISON else None
            return left

    def prefixed(self, loosest: int) -> Expression:
        """Parse a unary operator with its operand, or an atom with its subscripts."""
        first = self.next
        if first.text in ("-", "+") or (first.text == "not" and loosest <= NOT):
            self.take()
            operand = self.expression(NOT if first.text == "not" else SIGN)
            return syntax.Unary(first.text, operand, **self.since(first))
        tree = self.atom()
        while self.next.text == "[":
            opening = self.take()
            if self.next.text == "]":
                raise self.unexpected("an index")
            tree = syntax.Index(
                tree, self.entries(opening, "]", self.index_entry), **self.since(first)
            )
        return tree

    def atom(self) -> Expression:
        """Parse a number, a name, a call, a list or an expression in brackets."""
        if self.next.kind not in ("number", "word") and self.next.text not in ("(", "["):
            raise self.unexpected("a value")
        first = self.take()
        if first.kind == "number":
            return syntax.ConstantExpression(self.number(first), **self.since(first))
        if first.kind == "word":
            tree = self.word(first)
            return self.call(first, tree) if self.next.text == "(" else tree
        entries = self.entries(first, "]" if first.text == "[" else ")", self.expression)
        if first.text == "(" and len(entries) == 1 and self.tokens[self.position - 2].text != ",":
            return entries[0]
        return syntax.ListOf(entries, **self.since(first))

    def number(self, token: _Token) -> int | float:
        if not token.text.replace("_", "").isdigit():
            return float(token.text)
        if len(token.text) > 400 or math.isinf(float(token.text)):
            raise self.error("this number is too large", token, "keep it below 1e308")
        return int(token.text)

    def word(self, token: _Token) -> Expression:
        """Parse a path or a constant, with its `$names` substituted."""
        references = self.names.references(self.item, token.start, token.end)
        if references and (references[0].start, references[0].end) == (token.start, token.end):
            value = self.names.look_up(self.item, references[0])
            return replace(_parse(value, self.names, self.limits), **self.since(token))

        path = self.names.splice(self.item, token.start, token.end)
        if path in _CONSTANTS:
            return syntax.ConstantExpression(_CONSTANTS[path], **self.since(token))
        if references and re.fullmatch(_NUMBER, path):
            return syntax.ConstantExpression(
                self.number(token._replace(text=path)), **self.since(token)
            )
        if not all(part.isidentifier() or part.isdecimal() for part in path.split(".")):
            raise self.error(
                f"`{path}` is neither a number nor a name",
                token,
                "a path is identifiers or whole numbers joined by dots; a product needs its `*`",
            )
        return syntax.Name(path, **self.since(token))

    def call(self, first: _Token, function: Expression) -> syntax.CallExpression:
        """Parse the arguments of a call, which starts at the token `first`."""
        if not isinstance(function, syntax.Name):
            raise self.error(f"`{first.text}` is not a function", first, "a product needs its `*`")
        owner, _, name = function.path.rpartition(".")
        if owner:
            arguments = "..." if owner.partition(".")[0] in _MODULES else owner
            raise self.error(
                f"`{function.path}` is not a function: there are no modules or methods",
                first,
                f"write `{name}({arguments})`",
            )

        positional: list[Expression] = []
        keywords: dict[str, Expression] = {}

        def argument() -> None:
            start = self.next
            if start.text.isidentifier() and self.tokens[self.position + 1].text == "=":
                if start.text in keywords:
                    raise self.error(f"`{start.text}` is given twice", start, "remove one of them")
                self.position += 2
                keywords[start.text] = self.expression()
                return
            positional.append(self.expression())
            if keywords:
                raise self.error(
                    "an argument without a name follows one with a name",
                    start,
                    f"move it before `{next(iter(keywords))}=`",
                )

        self.entries(self.take(), ")", argument)
        named = tuple(keywords.items())
        return syntax.CallExpression(
            name, tuple(positional), named, function.span, **self.since(first)
        )

    def index_entry(self) -> Expression:
        first = self.next
        if self.accept("..."):
            return syntax.Rest(**self.since(first))
        start = None if first.text == ":" else self.expression()
        if start and self.next.text != ":":
            return start
        self.take()
        stop = self.bound()
        step = self.bound() if self.accept(":") else None
        return syntax.SliceExpression(start, stop, step, **self.since(first))

    def bound(self) -> Expression | None:
        return None if self.next.text in (":", ",", "]") else self.expression()

    def entries(self, opening: _Token, closing: str, entry: Callable[[], T]) -> tuple[T, ...]:
        """Call `entry` for each of the comma-separated entries up to the `closing` bracket."""
        found = []
        while not self.accept(closing):
            if self.next.kind == "end":
                raise self.error(
                    f"this `{opening.text}` is never closed", opening, f"add `{closing}`"
                )
            found.append(entry())
            if not self.accept(",") and self.next.text not in (closing, ""):
                raise self.unexpected(f"`,` or `{closing}`")
        return tuple(found)

    @property
    def next(self) -> _Token:
        return self.tokens[self.position]

    def take(self) -> _Token:
        self.limits.count(self.item.span)
        self.position += 1
        return self.tokens[self.position - 1]

    def accept(self, text: str) -> bool:
        """Consume the next token if it is `text`, and return whether it was."""
        return self.next.text == text and bool(self.take())

    def since(self, first: _Token) -> dict[str, Any]:
        """Return a node's `span` and `text`, for all that was read from `first` on."""
        start, end = first.start, self.tokens[self.position - 1].end
        return {"span": self.item.locate(start, end), "text": self.item.value[start:end]}

    def error(self, message: str, token: _Token, help: str) -> ExpressionError:
        return ExpressionError(message, self.item.locate(token.start, token.end), help=help)

    def unexpected(self, wanted: str) -> ExpressionError:
        token = self.next
        if token.kind != "end":
            advice = _ADVICE.get(token.text, f"remove it, or put {wanted} before it")
            return self.error(f"expected {wanted}, not `{token.text}`", token, advice)
        if self.position == 0:
            return self.error("the expression is empty", token, "write a name or a number")
        last = self.tokens[self.position - 1]
        return self.error(f"the expression ends after `{last.text}`", last, f"add {wanted}")
