"""An expression's syntax tree to graph values."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from nncli.diagnostics import NncliError, Report, suggest
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.ops import Subscript
from nncli.ir.types import ORIGIN, Origin, ShapeError, show, using
from nncli.model.expressions.functions import FUNCTIONS, usage, with_role
from nncli.recipe import arithmetic, syntax
from nncli.recipe.syntax import Expression

if TYPE_CHECKING:
    from nncli.model.core.scope import Scope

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
_ARITHMETIC = ("+", "-", "*", "/", "//", "%", "**")


def _is_whole(x: Result) -> bool:
    return _is_number(x) and (isinstance(x, int) or x.is_integer())


def _is_number(x: Result) -> bool:
    return isinstance(x, int | float) and not isinstance(x, bool)


def _are_whole(x: Result) -> bool:
    return all(map(_is_whole, x if isinstance(x, list) else [x]))


def _wholes(x: Result) -> Any:
    return list(map(_wholes, x)) if isinstance(x, list) else x if isinstance(x, int) else int(x)


# Arguments that must be known when the graph is built, by their annotation in the function:
# what they must be, its test, and the conversion.
_SETTINGS: dict[str, tuple[str, Callable[[Result], bool], Callable[[Result], Any]]] = {
    "int": ("a whole number", _is_whole, _wholes),
    "float": ("a number", _is_number, lambda x: x),
    "bool": ("`true` or `false`", lambda x: isinstance(x, bool), bool),
    "Axes": ("a whole number or a list of them", _are_whole, _wholes),
    "Sequence[int]": (
        "a list of whole numbers",
        _are_whole,
        lambda x: _wholes(x if isinstance(x, list) else [x]),
    ),
}


def evaluate(expression: Expression, scope: Scope) -> Value:
    return _Evaluator(scope).value(expression)


def _each(function: Callable[[Expression], T], expressions: Iterable[Expression]) -> list[T]:
    """Like `map`, but one faulty operand does not hide the next one's fault."""
    report, results, failed = Report(), [], False
    for expression in expressions:
        with report.catching():
            results.append(function(expression))
            continue
        failed = True
    if failed:
        raise NncliError.of(report.diagnostics)
    return results


class _Evaluator:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    def value(self, expression: Expression) -> Value:
        return self._lifted(self.result(expression), expression)

    def result(self, expression: Expression) -> Result:
        match expression:
            case syntax.ConstantExpression(value):
                return float(value) if isinstance(value, int) and abs(value) > 2**62 else value
            case syntax.Name(path):
                return self.scope.read(path, expression.span)
            case syntax.ListOf(items):
                return _each(self.result, items)
            case syntax.Unary():
                return self._unary(expression)
            case syntax.Binary():
                return self._chain(expression)
            case syntax.CallExpression():
                return self._call(expression)
            case syntax.Index():
                return self._index(expression)
        raise NncliError(f"`{expression.text}` is no value", expression.span, help="it indexes")

    @contextmanager
    def _at(self, expression: Expression, attempt: str = "") -> Iterator[None]:
        """Stamp new nodes with this place, and give it to errors, with what was attempted."""
        path = self.scope.module.path
        try:
            with using(ORIGIN, Origin(path, expression.span)):
                yield
        except NncliError as error:
            fault = error.diagnostics[0]
            if isinstance(error, ShapeError):
                said = attempt and "do not broadcast" in fault.message
                message = f"cannot {attempt} in `{path}`" if attempt else f"in `{path}`"
                fault = replace(fault, message=message if said else f"{message}: {fault.message}")
            raise NncliError.of([replace(fault, span=fault.span or expression.span)]) from None

    def _lifted(self, result: Result, expression: Expression) -> Value:
        if result is None or (isinstance(result, list) and not result):
            raise NncliError(
                f"`{expression.text}` has no value", expression.span, help="give a number or a name"
            )
        if not isinstance(result, list):
            return result if isinstance(result, Value) else ops.constant(result)
        if all(isinstance(each, int | float) for each in result):
            return ops.constant(np.array(result))
        parts = [self._lifted(each, expression) for each in result]
        with self._at(expression):
            return ops.stack(parts)

    def _operand(self, result: Result, expression: Expression) -> Value | float:
        """A number stays one, to take the dtype of what it meets."""
        return result if isinstance(result, int | float) else self._lifted(result, expression)

    def _unary(self, expression: syntax.Unary) -> Result:
        operand = self._operand(self.result(expression.operand), expression.operand)
        sign = -1 if expression.operator == "-" else 1
        with self._at(expression):
            return ops.logical_not(operand) if expression.operator == "not" else operand * sign

    def _chain(self, expression: Expression) -> Result:
        links: list[syntax.Binary] = []  # a long sum leans left, too deep to recurse into
        while isinstance(expression, syntax.Binary):
            links.insert(0, expression)
            expression = expression.left
        left, *rights = _each(self.result, [expression, *(link.right for link in links)])
        for link, right in zip(links, rights, strict=True):
            left = self._binary(
                link, self._operand(left, link.left), self._operand(right, link.right)
            )
        return left

    def _binary(self, link: syntax.Binary, left: Result, right: Result) -> Result:
        if link.operator in _ARITHMETIC and _is_number(left) and _is_number(right):
            known = replace(
                link, left=syntax.ConstantExpression(left), right=syntax.ConstantExpression(right)
            )
            return self.result(syntax.ConstantExpression(arithmetic.evaluate(known)))
        verb, function = _OPERATORS[link.operator]
        with self._at(link, f"{verb} {_named(link.left, left)} and {_named(link.right, right)}"):
            return function(left, right)

    def _call(self, call: syntax.CallExpression) -> Value:
        if call.function not in FUNCTIONS:
            advice = suggest(call.function, FUNCTIONS)
            raise NncliError(f"unknown function `{call.function}`", call.function_span, help=advice)
        function = FUNCTIONS[call.function]
        signature = inspect.signature(function)
        given = [*call.arguments, *(value for _, value in call.keywords)]
        results = dict(zip(map(id, given), _each(self.result, given), strict=True))
        implicit = [self.scope] * ("scope" in signature.parameters)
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
        """`concat(a, b)`, or NumPy's `concat([a, b])`."""
        if len(given) == 1 and isinstance(listed := results[id(given[0])], list) and listed:
            return [self._lifted(each, given[0]) for each in listed]
        return [self._lifted(results[id(each)], each) for each in given]

    def _argument(self, parameter: inspect.Parameter, given: Expression, result: Result) -> Any:
        kind = str(parameter.annotation)
        if result is None and (parameter.default is None or kind == "Axes"):
            return None
        if (setting := _SETTINGS.get(kind.removesuffix(" | None"))) is None:
            return self._lifted(result, given)
        wanted, fits, convert = setting
        if not fits(result):
            raise NncliError(
                f"`{parameter.name}` must be {wanted}, not `{given.text}`",
                given.span,
                help="it is fixed before any data is read: use numbers, `$vars` or `$FIELD.size`",
            )
        return convert(result)

    def _index(self, index: syntax.Index) -> Value:
        base, *entries = _each(self._subscript, [index.base, *index.entries])
        base = self._lifted(base, index.base)
        with self._at(index, f"index {_named(index.base, base)}"):
            return with_role("selection", ops.subscript)(base, entries)

    def _subscript(self, entry: Expression) -> Subscript:
        if isinstance(entry, syntax.Rest):
            return ...
        if isinstance(entry, syntax.SliceExpression):
            return slice(*map(self._bound, (entry.start, entry.stop, entry.step)))
        result = self.result(entry)
        if result is None:
            return None
        return int(result) if _is_whole(result) else self._lifted(result, entry)

    def _bound(self, bound: Expression | None) -> int | None:
        if bound is None or (result := self.result(bound)) is None:
            return None
        if not _is_whole(result):
            raise NncliError(
                f"a slice's bound must be a constant whole number, not `{bound.text}`",
                bound.span,
                help="every row has the same shape; hide entries with `where` instead",
            )
        whole: int = _wholes(result)
        return whole


def _named(expression: Expression, result: Result) -> str:
    text = expression.text if len(expression.text) <= 40 else f"...{expression.text[-37:]}"
    return f"`{text}` {show(result.shape if isinstance(result, Value) else ())}"
