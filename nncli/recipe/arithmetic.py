"""This module evaluates the arithmetic in a numeric option, as in `units: 4 * $width`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from nncli.diagnostics import NncliError
from nncli.recipe.parser import ExpressionError
from nncli.recipe.syntax import Binary, CallExpression, ConstantExpression, Expression, Name, Unary
from nncli.unknown import UNKNOWN, Unknown


def _power(base: float, exponent: float) -> float:
    estimate = math.pow(base, exponent)  # overflows at once where whole numbers would take hours
    return base**exponent if isinstance(exponent, int) and exponent >= 0 else estimate


_SIGNS: dict[str, Callable[..., Any]] = {"-": operator.neg, "+": operator.pos}
_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": _power,
}
_FUNCTIONS: dict[tuple[str, int], Callable[..., Any]] = {
    ("abs", 1): abs,
    ("sqrt", 1): math.sqrt,
    ("exp", 1): math.exp,
    ("log", 1): math.log,
    ("minimum", 2): min,
    ("maximum", 2): max,
}
_HELP = f"use numbers, `$names`, `pi`, `{' '.join(_OPERATORS)}` and " + ", ".join(
    f"`{name}`" for name, _ in _FUNCTIONS
)


def evaluate(expression: Expression) -> int | float:
    """Return a finite number, or UNKNOWN if any operand is unknown."""
    chain = []  # a long sum leans left, too deep to recurse into
    while isinstance(expression, Binary) and expression.operator in _OPERATORS:
        chain.append(expression)
        expression = expression.left
    value = _operand(expression)
    for link in reversed(chain):
        value = _apply(link, _OPERATORS[link.operator], value, evaluate(link.right))
    return value


def _operand(expression: Expression) -> int | float:
    match expression:
        case ConstantExpression(int() | float() as value) if not isinstance(value, bool):
            return value
        case Name("pi"):
            return math.pi
        case Unary(sign, operand) if sign in _SIGNS:
            return _apply(expression, _SIGNS[sign], evaluate(operand))
        case CallExpression(name, arguments, ()) if (name, len(arguments)) in _FUNCTIONS:
            return _apply(expression, _FUNCTIONS[name, len(arguments)], *map(evaluate, arguments))
    raise ExpressionError(f"`{expression.text}` is not a number", expression.span, help=_HELP)


def _apply(expression: Expression, function: Callable[..., Any], *operands: float) -> int | float:
    """Call `function`, and report an overflow or an undefined result at `expression`."""
    if any(isinstance(each, Unknown) for each in operands):
        return UNKNOWN
    try:
        value: int | float = function(*operands)
        if math.isfinite(value):
            return value
        raise OverflowError
    except OverflowError:
        problem, advice = "is too large", "keep it below 1e308"
    except ZeroDivisionError:
        problem, advice = "divides by zero", "change the divisor"
    except ValueError:
        problem, advice = "has no real value", f"it is given {' and '.join(map(str, operands))}"
    raise NncliError(f"`{expression.text}` {problem}", expression.span, help=advice)
