"""Elementwise functions of one real number."""

import math

import numpy as np

from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.primitives.elementwise import Cotangents, Elementwise
from nncli.ir.types import Array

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


class Exp(Elementwise, name="exp"):
    array, scalar = np.exp, "exp({0})"

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (dy * y,)


class Log(Elementwise, name="log"):
    array, scalar = np.log, "log({0})"

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (dy / x,)


class Log1p(Elementwise, name="log1p"):
    array, scalar = np.log1p, "log1p({0})"

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (dy / (1 + x),)


class Sin(Elementwise, name="sin"):
    array, scalar = np.sin, "sin({0})"

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (dy * Cos()(x),)


class Cos(Elementwise, name="cos"):
    array, scalar = np.cos, "cos({0})"

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (-(dy * Sin()(x)),)


class Tanh(Elementwise, name="tanh"):
    array, scalar = np.tanh, "tanh({0})"

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (dy * (1 - y * y),)


class Sigmoid(Elementwise, name="sigmoid"):
    scalar = "1 / (1 + exp(-{0}))"

    @staticmethod
    def array(x: Array, out: Array) -> None:
        np.exp(np.negative(x, out=out), out=out)
        np.divide(1, np.add(out, 1, out=out), out=out)

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (dy * y * (1 - y),)


class Softplus(Elementwise, name="softplus"):
    scalar = "maximum({0}, 0) + log1p(exp(-abs({0})))"

    @staticmethod
    def array(x: Array, out: Array) -> None:
        np.add(np.maximum(x, 0), np.log1p(np.exp(-np.abs(x))), out=out)

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (dy * Sigmoid()(x),)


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
        return (dy * ops.exp(-(x * x)) * (2 / math.sqrt(math.pi)),)
