"""Constants, dtypes and elementwise operations."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from nncli.ir.graph import Operand, Primitive, Value
from nncli.ir.primitives import elementwise, transcendental
from nncli.ir.primitives.constant import Constant, number_in
from nncli.ir.types import FLOAT

Unary = Callable[[Operand], Value]
Binary = Callable[[Operand, Operand], Value]
_LARGEST_MULTIPLIED_POWER = 8


def constant(content: ArrayLike, dtype: str | None = None) -> Value:
    array = np.asarray(content)
    natural = {"b": "bool", "i": "int64"}.get(array.dtype.kind, FLOAT.get())
    with np.errstate(over="ignore"):
        return Constant.of(array.astype(dtype or natural))()


def cast(x: Operand, dtype: str) -> Value:
    if not isinstance(x, Value):
        return constant(x, dtype)
    return x if x.type.dtype == dtype else elementwise.Cast(dtype)(x)


def unify(*operands: Operand, least: str = "bool") -> list[Value]:
    """The operands in one dtype, which is `least` or wider: bool, int64 or float."""
    dtypes = {x.type.dtype for x in operands if isinstance(x, Value)}
    numbers = [x for x in operands if not isinstance(x, Value | bool)]
    if floats := sorted(dtype for dtype in dtypes if dtype.startswith("float")):
        dtype = floats[-1]
    elif least == "float" or any(isinstance(x, float) for x in numbers):
        dtype = FLOAT.get()
    else:
        dtype = "int64" if numbers or "int64" in dtypes else least
    return [cast(x, dtype) for x in operands]


def real(x: Operand) -> Value:
    return unify(x, least="float")[0]


def truth(x: Operand) -> Value:
    return cast(x, "bool")


def _unary(op: Primitive, least: str = "float") -> Unary:
    return lambda x: op(*unify(x, least=least))


def _binary(op: Primitive, least: str = "int64") -> Binary:
    return lambda a, b: op(*unify(a, b, least=least))


add = _binary(elementwise.Add())
subtract = _binary(elementwise.Subtract())
multiply = _binary(elementwise.Multiply())
divide = _binary(elementwise.Divide(), "float")
floor_divide = _binary(elementwise.FloorDivide())
remainder = _binary(elementwise.Remainder())
maximum = _binary(elementwise.Maximum())
less = _binary(elementwise.Less())
less_equal = _binary(elementwise.LessEqual())
equal = _binary(elementwise.Equal())
absolute = _unary(elementwise.Abs(), "int64")
relu = _unary(elementwise.Relu(), "int64")
stop_gradient = _unary(elementwise.StopGradient(), "bool")
sqrt = _unary(transcendental.Sqrt())
exp = _unary(transcendental.Exp())
log = _unary(transcendental.Log())
log1p = _unary(transcendental.Log1p())
sin = _unary(transcendental.Sin())
cos = _unary(transcendental.Cos())
tanh = _unary(transcendental.Tanh())
sigmoid = _unary(transcendental.Sigmoid())
softplus = _unary(transcendental.Softplus())
erf = _unary(transcendental.Erf())


def minimum(a: Operand, b: Operand) -> Value:
    return -maximum(multiply(a, -1), multiply(b, -1))


def power(base: Operand, exponent: Operand) -> Value:
    number = number_in(exponent) if isinstance(exponent, Value) else exponent
    if number is not None and not (isinstance(exponent, Value) and exponent.shape):
        if number == 0.5:
            return sqrt(base)
        if number in range(1, _LARGEST_MULTIPLIED_POWER + 1):  # far faster than pow()
            factor = result = unify(base, least="int64" if isinstance(number, int) else "float")[0]
            for _ in range(int(number) - 1):
                result = result * factor
            return result
    return elementwise.Power()(*unify(base, exponent, least="float"))


def logical_and(a: Operand, b: Operand) -> Value:
    return elementwise.LogicalAnd()(truth(a), truth(b))


def logical_or(a: Operand, b: Operand) -> Value:
    return elementwise.LogicalOr()(truth(a), truth(b))


def logical_not(x: Operand) -> Value:
    return elementwise.LogicalNot()(truth(x))


def where(condition: Operand, a: Operand, b: Operand) -> Value:
    return elementwise.Where()(truth(condition), *unify(a, b))


def mask(condition: Operand, x: Value) -> Value:
    return elementwise.Mask()(truth(condition), x)
