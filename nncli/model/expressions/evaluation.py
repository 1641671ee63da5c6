"""The evaluator turns an expression's syntax tree into graph values.

Numbers and lists stay Python objects for as long as possible, so they can be axes and shapes.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from nncli.diagnostics import NncliError, Report, suggest
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.ops import Subscript
from nncli.ir.types import ORIGIN, Origin, ShapeError, show, using
from nncli.model.core.scope import Scope
from nncli.model.expressions.functions import FUNCTIONS, usage, with_role
from nncli.recipe import arithmetic, syntax
from nncli.recipe.syntax import ConstantExpression, Expression

T = TypeVar("T")
Result = Any  # a Value, or what is known already: a number, None or a list of results

_OPERATORS: dict[str, tuple[str, Callable[[Any, Any], Value]]] = {
    "+": ("add", ops.add),
    "-": ("subtract", ops.subtract),
    "*": ("multiply", ops.multiply),
    "/": ("divide", with_role("partial", ops.divide)),
    "//": ("divide", ops.floor_divide),
    "%": ("divide", with_role("partial", ops.remainder)),
    "**": ("take the power of", with_role("partial", ops.power)),
    "@": ("take the matrix product of", lambda a, b: ops.matmul(*ops.unify(a, b))),
    "<": ("compare", ops.less),
    "<=": ("compare", ops.less_equal),
    ">": ("compare", lambda a, b: ops.less(b, a)),
    ">=": ("compare", lambda a, b: ops.less_equal(b, a)),
    "==": ("compare", ops.equal),
    "!=": ("compare", lambda a, b: ops.logical_not(ops.equal(a, b))),
    "and": ("combine", ops.logical_and),
    "or": ("combine", ops.logical_or),
}
"""For each binary operator, the verb for its errors and its function."""
_ARITHMETIC = ("+", "-", "*", "/", "//", "%", "**")


def _is_whole(x: Result) -> bool:
    return _is_number(x) and (isinstance(x, int) or x.is_integer())


def _is_number(x: Result) -> bool:
    return isinstance(x, int | float) and not isinstance(x, bool)


def _are_whole(x: Result) -> bool:
    return all(map(_is_whole, x if isinstance(x, list) else [x]))


_STATIC_ARGUMENTS: dict[str, tuple[str, Callable[[Result], bool]]] = {
    "int": ("a whole number", _is_whole),
    "float": ("a number", _is_number),
    "bool": ("`true` or `false`", lambda x: isinstance(x, bool)),
    "Axes": ("a whole number or a list of them", _are_whole),
    "Sequence[int]": ("a list of whole numbers", _are_whole),
}
"""For each annotation of an argument that must be a constant, its description and its test."""


def _as_int(x: float) -> int:
    """Convert a whole number to an `int`. An `Unknown` or a `bool` keeps its type."""
    return x if isinstance(x, int) else int(x)


def _map_all(function: Callable[[Expression], T], expressions: Sequence[Expression]) -> list[T]:
    """Apply `function` to each expression, and raise the errors of all that fail together."""
    report, results = Report(), []
    for expression in expressions:
        with report.catching():
            results.append(function(expression))
    if len(results) < len(expressions):
        raise NncliError.of(report.diagnostics)
    return results


class ExpressionEvaluator:
    """An `ExpressionEvaluator` evaluates expressions with the names of one scope."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    def value(self, expression: Expression) -> Value:
        """Evaluate an expression to a graph value."""
        return self._as_value(self.result(expression), expression)

    def result(self, expression: Expression) -> Result:
        """Evaluate an expression, leaving constants and lists as Python objects."""
        match expression:
            case ConstantExpression(value):
                return float(value) if isinstance(value, int) and abs(value) > 2**62 else value
            case syntax.Name(path):
                return self.scope.read(path, expression.span)
            case syntax.ListOf(items):
                return _map_all(self.result, items)
            case syntax.Unary():
                return self._unary(expression)
            case syntax.Binary():
                return self._chain(expression)
            case syntax.CallExpression():
                return self._call(expression)
            case syntax.Index():
                return self._index(expression)
        raise NncliError(f"`{expression.text}` is not a value", expression.span, help="it indexes")

    @contextmanager
    def _at(self, expression: Expression, attempt: str = "") -> Iterator[None]:
        """Give the expression's span to the block's new nodes and errors.

        `attempt` words a shape error, as in "cannot add `a` [2] and `b` [3]".
        """
        path = self.scope.path
        try:
            with using(ORIGIN, Origin(path, expression.span)):
                yield
        except NncliError as error:
            found = error.diagnostics[0]
            message = found.message
            if isinstance(error, ShapeError):
                context = f"cannot {attempt} in `{path}`" if attempt else f"in `{path}`"
                is_plain = attempt and "do not broadcast" in message
                message = context if is_plain else f"{context}: {message}"
            found = replace(found, message=message, span=found.span or expression.span)
            raise NncliError.of([found]) from None

    def _as_value(self, result: Result, expression: Expression) -> Value:
        """Convert a result to a graph value. A list is stacked."""
        if result is None or (isinstance(result, list) and not result):
            raise NncliError(
                f"`{expression.text}` has no value", expression.span, help="give a number or a name"
            )
        if not isinstance(result, list):
            return result if isinstance(result, Value) else ops.constant(result)
        if all(isinstance(each, int | float) for each in result):
            return ops.constant(np.array(result))
        parts = [self._as_value(each, expression) for each in result]
        with self._at(expression):
            return ops.stack(parts)

    def _operand(self, result: Result, expression: Expression) -> Value | float:
        """Convert a result to a value, but keep a number, which takes the other side's dtype."""
        return result if isinstance(result, int | float) else self._as_value(result, expression)

    def _unary(self, expression: syntax.Unary) -> Result:
        operand = self._operand(self.result(expression.operand), expression.operand)
        sign = -1 if expression.operator == "-" else 1
        with self._at(expression):
            return ops.logical_not(operand) if expression.operator == "not" else operand * sign

    def _chain(self, expression: Expression) -> Result:
        """Evaluate a chain of binary operators without recursion."""
        links: list[syntax.Binary] = []  # a long sum leans left, too deep to recurse into
        while isinstance(expression, syntax.Binary):
            links.insert(0, expression)
            expression = expression.left
        left, *rights = _map_all(self.result, [expression, *(link.right for link in links)])
        for link, right in zip(links, rights, strict=True):
            left = self._binary(link, left, right)
        return left

    def _binary(self, link: syntax.Binary, left: Result, right: Result) -> Result:
        """Apply one operator. Arithmetic on two numbers is done now."""
        left, right = self._operand(left, link.left), self._operand(right, link.right)
        if link.operator in _ARITHMETIC and _is_number(left) and _is_number(right):
            known = replace(link, left=ConstantExpression(left), right=ConstantExpression(right))
            return self.result(ConstantExpression(arithmetic.evaluate(known)))
        verb, function = _OPERATORS[link.operator]
        attempt = f"{verb} {_described(link.left, left)} and {_described(link.right, right)}"
        with self._at(link, attempt):
            return function(left, right)

    def _call(self, call: syntax.CallExpression) -> Value:
        """Bind a call's arguments to the function's Python signature, and call it."""
        if call.function not in FUNCTIONS:
            advice = suggest(call.function, FUNCTIONS)
            raise NncliError(f"unknown function `{call.function}`", call.function_span, help=advice)
        function = FUNCTIONS[call.function]
        signature = inspect.signature(function)
        given = [*call.arguments, *(value for _, value in call.keywords)]
        results = dict(zip(map(id, given), _map_all(self.result, given), strict=True))
        implicit = [self.scope] if "scope" in signature.parameters else []
        try:
            bound = signature.bind(*implicit, *call.arguments, **dict(call.keywords))
            if not call.arguments and "parts" in signature.parameters:
                raise TypeError("nothing to join")
        except TypeError as error:
            raise NncliError(
                f"wrong arguments for `{call.function}`: {error}",
                call.span,
                help=f"call it as `{usage(call.function)}`",
            ) from None
        for name, argument in bound.arguments.items():
            if isinstance(argument, tuple):
                bound.arguments[name] = self._parts(argument, results)
            elif name != "scope":
                parameter = signature.parameters[name]
                bound.arguments[name] = self._argument(parameter, argument, results[id(argument)])
        with self._at(call):
            return function(*bound.args, **bound.kwargs)

    def _parts(self, given: tuple[Expression, ...], results: dict[int, Result]) -> list[Value]:
        """Convert variadic arguments: `concat(a, b)`, or NumPy's `concat([a, b])`."""
        if len(given) == 1 and isinstance(listed := results[id(given[0])], list) and listed:
            return [self._as_value(each, given[0]) for each in listed]
        return [self._as_value(results[id(each)], each) for each in given]

    def _argument(self, parameter: inspect.Parameter, given: Expression, result: Result) -> Any:
        """Convert one argument as its parameter's annotation asks."""
        kind = str(parameter.annotation).removesuffix(" | None")
        if result is None and (parameter.default is None or kind == "Axes"):
            return None
        if kind not in _STATIC_ARGUMENTS:
            return self._as_value(result, given)
        description, accepts = _STATIC_ARGUMENTS[kind]
        if not accepts(result):
            raise NncliError(
                f"`{parameter.name}` must be {description}, not `{given.text}`",
                given.span,
                help="it is fixed before any data is read: use numbers, `$vars` or `$FIELD.size`",
            )
        if isinstance(result, list):
            return [_as_int(each) for each in result]
        if kind == "Sequence[int]":
            return [_as_int(result)]
        return result if kind == "float" else _as_int(result)

    def _index(self, index: syntax.Index) -> Value:
        base, *subscripts = _map_all(self._subscript, [index.base, *index.entries])
        base = self._as_value(base, index.base)
        with self._at(index, f"index {_described(index.base, base)}"):
            return with_role("selection", ops.subscript)(base, subscripts)

    def _subscript(self, item: Expression) -> Subscript:
        if isinstance(item, syntax.Rest):
            return ...
        if isinstance(item, syntax.SliceExpression):
            return slice(*map(self._bound, (item.start, item.stop, item.step)))
        result = self.result(item)
        if result is None:
            return None
        return int(result) if _is_whole(result) else self._as_value(result, item)

    def _bound(self, bound: Expression | None) -> int | None:
        if bound is None or (result := self.result(bound)) is None:
            return None
        if not _is_whole(result):
            raise NncliError(
                f"a slice's bound must be a constant whole number, not `{bound.text}`",
                bound.span,
                help="every row has the same shape; hide elements with `where` instead",
            )
        return _as_int(result)


def _described(expression: Expression, result: Result) -> str:
    """Return an operand's text and shape, for a message."""
    text = expression.text if len(expression.text) <= 40 else f"...{expression.text[-37:]}"
    return f"`{text}` {show(result.shape if isinstance(result, Value) else ())}"
