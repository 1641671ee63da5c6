"""This module translates elementwise operations, random draws and reductions to ONNX.

Many need more than one node, because ONNX's own operator differs in some case.
"""

from __future__ import annotations

import math

import numpy as np

from nncli.export.onnx.writer import RULES, OnnxValue, Writer, lowering, rule
from nncli.ir import ops
from nncli.ir.graph import Primitive, Value
from nncli.ir.primitives import elementwise, reductions, transcendental
from nncli.ir.primitives.random import DeriveKey, DrawUniform
from nncli.ir.primitives.sorting import ArgSort

_SHORT = 4  # along such an axis, as in pooling, onnxruntime compares slices faster than it reduces


_OPERATORS: dict[type[Primitive], str] = {
    elementwise.Add: "Add",
    elementwise.Subtract: "Sub",
    elementwise.Multiply: "Mul",
    elementwise.Divide: "Div",
    elementwise.Abs: "Abs",
    elementwise.Floor: "Floor",
    elementwise.Round: "Round",
    elementwise.Maximum: "Max",
    elementwise.Less: "Less",
    elementwise.LessEqual: "LessOrEqual",
    elementwise.Equal: "Equal",
    elementwise.LogicalAnd: "And",
    elementwise.LogicalOr: "Or",
    elementwise.LogicalNot: "Not",
    transcendental.Power: "Pow",
    transcendental.Sqrt: "Sqrt",
    transcendental.Exp: "Exp",
    transcendental.Log: "Log",
    transcendental.Sin: "Sin",
    transcendental.Cos: "Cos",
    transcendental.Tanh: "Tanh",
}
"""The primitives that equal one ONNX operator."""
_IDENTITIES = elementwise.Copy, elementwise.Alias, reductions.AcrossShards
_GRADIENT_STOPS = elementwise.StopGradient, elementwise.StopTrainingGradient

RULES.update(dict.fromkeys(_OPERATORS, lambda write, op, *xs: write(_OPERATORS[type(op)], *xs)))
RULES.update(dict.fromkeys(_IDENTITIES + _GRADIENT_STOPS, lambda write, op, x: x))
RULES[elementwise.Cast] = lambda write, op, x: write.cast(x, op.dtype)
RULES[reductions.Sum] = lambda write, op, x: _reduce(write, "ReduceSum", op, x)
RULES[reductions.ArgMax] = lambda write, op, x: write("ArgMax", _numeric(write, x), axis=op.axis)
RULES[reductions.CumSum] = lambda write, op, x: write("CumSum", x, np.array(op.axis))


@rule(elementwise.Where)
def where(write: Writer, op: Primitive, condition: OnnxValue, a: OnnxValue, b: OnnxValue) -> str:
    """Write `Where`, or logical operators for booleans, which onnxruntime's does not take."""
    if a.type.dtype != "bool":
        return write("Where", condition, a, b)
    return write("Or", write("And", condition, a), write("And", write("Not", condition), b))


@rule(elementwise.Widen)
def widen(write: Writer, op: Primitive, bits: OnnxValue) -> str:
    """Look the numbers up in a table of all 65,536, as ONNX cannot reinterpret bits."""
    numbers = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32)
    return write("Gather", numbers, write.cast(bits, "int64"))


@lowering(elementwise.Mask)
def mask(op: Primitive, condition: Value, x: Value) -> Value:
    return ops.where(condition, x, ops.constant(0, x.type.dtype))


@rule(elementwise.Relu)
def relu(write: Writer, op: Primitive, x: OnnxValue) -> str:
    return write("Relu", x) if x.type.is_float else write("Max", x, np.zeros((), x.type.dtype))


def _divisor(b: Value) -> Value:
    """Replace 0 by 1. Integer division by 0 gives 0 in NumPy, but would crash the runtime."""
    return ops.where(ops.equal(b, 0), 1, b)


@rule(elementwise.Remainder)
def remainder(write: Writer, op: Primitive, a: OnnxValue, b: OnnxValue) -> OnnxValue | str:
    """Write a remainder with the divisor's sign, as in Python."""
    if not a.type.is_float:
        return write("Mod", a, write.lower(_divisor, b))

    def with_divisors_sign(rest: Value, b: Value) -> Value:
        is_opposed = ops.where(b > 0, rest < 0, rest > 0)
        return ops.where(is_opposed, rest + b, rest)

    rest = OnnxValue(write("Mod", a, b, fmod=1), op.infer(a.type, b.type))
    return write.lower(with_divisors_sign, rest, b)


@rule(elementwise.FloorDivide)
def floor_divide(write: Writer, op: Primitive, a: OnnxValue, b: OnnxValue) -> str:
    """Subtract the remainder first, so that the division is exact."""

    def multiple_of_b(a: Value, b: Value) -> Value:
        return ops.where(ops.equal(b, 0), a if a.type.is_float else 0, a - ops.remainder(a, b))

    multiple = write.lower(multiple_of_b, a, b)
    if a.type.is_float:
        return write("Round", write("Div", multiple, b))
    return write("Div", multiple, write.lower(_divisor, b))


@lowering(transcendental.Log1p)
def log1p(op: Primitive, x: Value) -> Value:
    """Compute `log(1 + x)`, with a factor that makes up for the rounding of `1 + x`."""
    total = 1 + x
    corrected = ops.where(x < math.inf, ops.log(total) * (x / (total - 1)), x)
    return ops.where(ops.equal(total, 1), x, corrected)


@lowering(transcendental.Sigmoid)
def sigmoid(op: Primitive, x: Value) -> Value:
    """Use the formula, as onnxruntime's `Sigmoid` has an error of 1e-7 even in tiny results."""
    return 1 / (1 + ops.exp(-x))


@lowering(transcendental.Softplus)
def softplus(op: Primitive, x: Value) -> Value:
    return ops.relu(x) + ops.log1p(ops.exp(-ops.absolute(x)))


@rule(transcendental.Erf)
def erf(write: Writer, op: Primitive, x: OnnxValue) -> str:
    if x.type.dtype == "float32":
        return write("Erf", x)
    return write.cast(
        write("Erf", write.cast(x, "float32")), x.type.dtype
    )  # there is no float64 `Erf`


def _mix(write: Writer, x: str, shift: int, factor: int | None, dtype: str) -> str:
    """Write one round of a hash: xor `x` with itself shifted right, then multiply by `factor`."""
    x = write("BitwiseXor", x, write("BitShift", x, np.array(shift, dtype), direction="RIGHT"))
    return x if factor is None else write("Mul", x, np.array(factor, dtype))


@rule(DeriveKey)
def derive_key(write: Writer, op: Primitive, key: OnnxValue, number: OnnxValue) -> str:
    """Write the hash of `DeriveKey`, bit for bit."""
    count = write("Add", write.cast(number, "uint64"), np.array(1, "uint64"))
    step = write("Mul", count, np.array(0x9E3779B97F4A7C15, "uint64"))
    x = write("Add", write.cast(key, "uint64"), step)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, None):
        x = _mix(write, x, shift, factor, "uint64")
    return write.cast(x, "int64")


@rule(DrawUniform)
def draw_uniform(write: Writer, op: DrawUniform, key: OnnxValue, element: OnnxValue) -> str:
    """Write the hash of `DrawUniform`, bit for bit."""
    high = write("BitShift", write.cast(key, "uint64"), np.array(32, "uint64"), direction="RIGHT")
    step = write("Mul", write.cast(element, "uint32"), np.array(0x9E3779B9, "uint32"))
    x = _mix(write, write("Add", write.cast(key, "uint32"), step), 16, 0x7FEB352D, "uint32")
    x = write("BitwiseXor", x, write.cast(high, "uint32"))
    x = _mix(write, _mix(write, x, 15, 0x846CA68B, "uint32"), 16, 0x7FEB352D, "uint32")
    x = write.cast(write("BitShift", x, np.array(9, "uint32"), direction="RIGHT"), op.dtype)
    return write("Mul", write("Add", x, np.array(0.5, op.dtype)), np.array(2.0**-23, op.dtype))


def _reduce(write: Writer, kind: str, op: reductions.Reduction, x: OnnxValue) -> str:
    axes = [axis % (len(x.shape) + 1) for axis in op.array_axes]
    return write(kind, x, axes, noop_with_empty_axes=1)


def _numeric(write: Writer, x: OnnxValue) -> OnnxValue:
    """Cast booleans to integers, which ONNX can reduce."""
    return write.lower(lambda x: ops.cast(x, "int64"), x) if x.type.dtype == "bool" else x


@rule(ArgSort)
def argsort(write: Writer, op: ArgSort, x: OnnxValue) -> str:
    """Write a `TopK` of the whole axis. It has no order for NaN, so that counts as infinity."""
    if x.type.is_float:
        x = write.lower(lambda x: ops.where(ops.equal(x, x), x, math.inf), x)
    count = [x.shape[op.axis]]
    return write.several("TopK", 2, x, count, axis=op.axis, largest=int(op.descending))[1]


@rule(reductions.Max, reductions.FirstMax)
def reduce_max(write: Writer, op: reductions.Reduction, x: OnnxValue) -> str:
    """Write a maximum that is NaN if any element is."""
    if x.type.is_float and not op.rows and all(x.shape[axis] <= _SHORT for axis in op.axes):
        found = write.name(x)
        for axis in op.axes:
            count = x.shape[axis]
            parts = write.several("Split", count, found, axis=axis, num_outputs=count)
            found = write("Max", *parts)
        return found
    found = _reduce(write, "ReduceMax", op, _numeric(write, x))
    if not x.type.is_float:
        return write.cast(found, x.type.dtype)
    # onnxruntime skips a NaN. A sum of magnitudes is NaN only if an element is.
    norm = _reduce(write, "ReduceL1", op, x)
    return write("Where", write("IsNaN", norm), norm, found)
