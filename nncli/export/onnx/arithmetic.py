"""Elementwise operations, where ONNX has none that is the same."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from nncli.export.onnx.writer import OnnxValue, Rule, Writer
from nncli.ir import ops
from nncli.ir.graph import Primitive, Value
from nncli.ir.primitives.random import DrawUniform


def entrywise(rule: Rule) -> Rule:
    def with_aligned(write: Writer, op: Primitive, *inputs: OnnxValue) -> object:
        rank = max(len(x.shape) for x in inputs)
        return rule(write, op, *(write.aligned(x, rank) for x in inputs))

    return with_aligned


def same(kind: str, **attributes: int) -> Rule:
    return entrywise(lambda write, op, *inputs: write(kind, *inputs, **attributes))


def defined(function: Callable[..., Value]) -> Rule:
    return lambda write, op, *inputs: write.lower(function, *inputs)


@entrywise
def where(write: Writer, op: Primitive, condition: OnnxValue, a: OnnxValue, b: OnnxValue) -> str:
    if a.dtype != "bool":
        return write("Where", condition, a, b)
    return write("Or", write("And", condition, a), write("And", write("Not", condition), b))


def mask(condition: Value, x: Value) -> Value:
    return ops.where(condition, x, ops.constant(0, x.type.dtype))


def relu(write: Writer, op: Primitive, x: OnnxValue) -> str:
    return write("Relu", x) if x.type.is_float else write("Max", x, np.zeros((), x.dtype))


def _divisor(b: Value) -> Value:
    """A whole number over 0 is 0 in NumPy, and would stop the runtime."""
    return ops.where(ops.equal(b, 0), 1, b)


@entrywise
def remainder(write: Writer, op: Primitive, a: OnnxValue, b: OnnxValue) -> OnnxValue | str:
    if not a.type.is_float:
        return write("Mod", a, write.lower(_divisor, b))

    def with_divisors_sign(rest: Value, b: Value) -> Value:
        is_opposed = ops.where(b > 0, rest < 0, rest > 0)
        return ops.where(is_opposed, rest + b, rest)

    rest = OnnxValue(write("Mod", a, b, fmod=1), op.infer(a.type, b.type))
    return write.lower(with_divisors_sign, rest, b)


@entrywise
def floor_divide(write: Writer, op: Primitive, a: OnnxValue, b: OnnxValue) -> str:
    if not a.type.is_float:
        whole = write.lower(
            lambda a, b: ops.where(ops.equal(b, 0), 0, a - ops.remainder(a, b)), a, b
        )
        return write("Div", whole, write.lower(_divisor, b))
    whole = write.lower(lambda a, b: ops.where(ops.equal(b, 0), a, a - ops.remainder(a, b)), a, b)
    return write("Round", write("Div", whole, b))


def log1p(x: Value) -> Value:
    """The quotient makes up for what adding 1 rounded away."""
    sum = 1 + x
    corrected = ops.where(x < math.inf, ops.log(sum) * (x / (sum - 1)), x)
    return ops.where(ops.equal(sum, 1), x, corrected)


def sigmoid(x: Value) -> Value:
    """onnxruntime's own is exact to 1e-7, which is all that there is of a small probability."""
    return 1 / (1 + ops.exp(-x))


def softplus(x: Value) -> Value:
    return ops.relu(x) + ops.log1p(ops.exp(-ops.absolute(x)))


def erf(write: Writer, op: Primitive, x: OnnxValue) -> str:
    if x.dtype == "float32":
        return write("Erf", x)
    return write.cast(write("Erf", write.cast(x, "float32")), x.dtype)  # there is none in float64


def _mixed(write: Writer, x: str, shift: int, factor: int | None, dtype: str) -> str:
    x = write("BitwiseXor", x, write("BitShift", x, np.array(shift, dtype), direction="RIGHT"))
    return x if factor is None else write("Mul", x, np.array(factor, dtype))


@entrywise
def derive_key(write: Writer, op: Primitive, key: OnnxValue, number: OnnxValue) -> str:
    count = write("Add", write.cast(number, "uint64"), np.array(1, "uint64"))
    step = write("Mul", count, np.array(0x9E3779B97F4A7C15, "uint64"))
    x = write("Add", write.cast(key, "uint64"), step)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, None):
        x = _mixed(write, x, shift, factor, "uint64")
    return write.cast(x, "int64")


@entrywise
def draw_uniform(write: Writer, op: DrawUniform, key: OnnxValue, entry: OnnxValue) -> str:
    high = write("BitShift", write.cast(key, "uint64"), np.array(32, "uint64"), direction="RIGHT")
    step = write("Mul", write.cast(entry, "uint32"), np.array(0x9E3779B9, "uint32"))
    x = _mixed(write, write("Add", write.cast(key, "uint32"), step), 16, 0x7FEB352D, "uint32")
    x = write("BitwiseXor", x, write.cast(high, "uint32"))
    x = _mixed(write, _mixed(write, x, 15, 0x846CA68B, "uint32"), 16, 0x7FEB352D, "uint32")
    x = write.cast(write("BitShift", x, np.array(9, "uint32"), direction="RIGHT"), op.dtype)
    return write("Mul", write("Add", x, np.array(0.5, op.dtype)), np.array(2.0**-23, op.dtype))
