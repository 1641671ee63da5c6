"""This module defines elementwise roots, powers, logarithms and other real functions."""

import math

import numpy as np

from nncli.ir.graph import Operand, Value
from nncli.ir.primitives.constant import number_in
from nncli.ir.primitives.elementwise import Cotangents, Elementwise, equal, unary, unify, where
from nncli.ir.types import Array

_LARGEST_MULTIPLIED_POWER = 8

# erf(x) = tanh(x * P(x * x)) to float32's precision: P's coefficients, highest power first,
# from a weighted least-squares fit on 0..4, beyond which erf rounds to 1.
ERF_SERIES = (
    1.41952101e-07,
    -5.66995013e-06,
    8.76447625e-05,
    -0.000619800222,
    -0.00019181771,
    0.102769052,
    1.12837927,
)
ERF_LIMIT = 5.0  # every tanh is exactly 1 by then, which gelu needs, as it multiplies 1 + erf by x


class Sqrt(Elementwise, name="sqrt"):
    array, scalar = np.sqrt, "sqrt({0})"

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (dy * 0.5 / y,)


sqrt = unary(Sqrt())


class Exp(Elementwise, name="exp"):
    array, scalar = np.exp, "exp({0})"

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (dy * y,)


exp = unary(Exp())


class Log(Elementwise, name="log"):
    array, scalar = np.log, "log({0})"

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (dy / x,)


log = unary(Log())


class Log1p(Elementwise, name="log1p"):
    array, scalar = np.log1p, "log1p({0})"

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (dy / (1 + x),)


log1p = unary(Log1p())


class Sin(Elementwise, name="sin"):
    array, scalar = np.sin, "sin({0})"

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (dy * Cos()(x),)


sin = unary(Sin())


class Cos(Elementwise, name="cos"):
    array, scalar = np.cos, "cos({0})"

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (-(dy * Sin()(x)),)


cos = unary(Cos())


class Tanh(Elementwise, name="tanh"):
    array, scalar = np.tanh, "tanh({0})"

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (dy * (1 - y * y),)


tanh = unary(Tanh())


class Sigmoid(Elementwise, name="sigmoid"):
    scalar = "1 / (1 + exp(-{0}))"

    @staticmethod
    def array(x: Array, out: Array) -> None:
        np.exp(np.negative(x, out=out), out=out)
        np.divide(1, np.add(out, 1, out=out), out=out)

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (dy * y * (1 - y),)


sigmoid = unary(Sigmoid())


class Softplus(Elementwise, name="softplus"):
    scalar = "maximum({0}, 0) + log1p(exp(-abs({0})))"

    @staticmethod
    def array(x: Array, out: Array) -> None:
        np.add(np.maximum(x, 0), np.log1p(np.exp(-np.abs(x))), out=out)

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (dy * Sigmoid()(x),)


softplus = unary(Softplus())


class Erf(Elementwise, name="erf"):
    scalar = "erf({0})"

    @staticmethod
    def array(x: Array, out: Array) -> None:
        if out.dtype == np.float64:  # NumPy has no erf
            out[...] = np.frompyfunc(math.erf, 1, 1)(x)
            return
        x = np.clip(x, -ERF_LIMIT, ERF_LIMIT)
        square = x * x
        out[...] = ERF_SERIES[0]
        for coefficient in ERF_SERIES[1:]:
            out *= square
            out += coefficient
        np.tanh(np.multiply(out, x, out=out), out=out)

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (dy * exp(-(x * x)) * (2 / math.sqrt(math.pi)),)


erf = unary(Erf())


class Power(Elementwise, name="power"):
    array, scalar = np.power, "pow({0}, {1})"

    def gradient(self, dy: Value, y: Value, a: Value, b: Value) -> Cotangents:
        # The guards keep 0 * inf out of the derivatives of a**0 and 0**b.
        lowered = where(equal(b, 0), 0, b - 1)
        base = where(equal(a, 0), 1, a)
        return dy * b * Power()(a, lowered), dy * y * log(base)


def power(base: Operand, exponent: Operand) -> Value:
    """Return `base ** exponent`. A small constant exponent becomes `sqrt` or multiplications."""
    number = number_in(exponent) if isinstance(exponent, Value) else exponent
    if number is not None and not (isinstance(exponent, Value) and exponent.shape):
        if number == 0.5:
            return sqrt(base)
        if number in range(1, _LARGEST_MULTIPLIED_POWER + 1):  # far faster than pow()
            factor = result = unify(base, least="int64" if isinstance(number, int) else "float")[0]
            for _ in range(int(number) - 1):
                result = result * factor
            return result
    return Power()(*unify(base, exponent, least="float"))
