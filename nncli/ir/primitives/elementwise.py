"""This module defines elementwise arithmetic, comparisons, selections and casts.

Operands broadcast within a row, as in NumPy. The functions promote dtypes, and the primitives
expect that to have been done.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from nncli.ir.graph import Operand, Primitive, Value
from nncli.ir.primitives.constant import constant
from nncli.ir.types import (
    BFLOAT16,
    FLOAT,
    IN_TRAINING_GRADIENT,
    Array,
    Type,
    any_batched,
    broadcast_shapes,
)

Unary = Callable[[Operand], Value]
Binary = Callable[[Operand, Operand], Value]

Cotangents = Sequence[Value | None]


def aligned(x: Array, rank: int) -> Array:
    """Insert axes of length 1 after the row axis, so that NumPy broadcasts row against row."""
    return x.reshape(x.shape[:1] + (1,) * (rank - x.ndim) + x.shape[1:])


class Elementwise(Primitive, name="elementwise"):
    """An `Elementwise` primitive computes each element from the operands' matching elements."""

    array: ClassVar[Callable[..., Any]]
    """The NumPy rule, called like a ufunc: (*operands, out=out). `out` may be an operand."""
    scalar: ClassVar[str | None]
    """The rule for one element, as source for a fused kernel. None means that it is not fused."""
    result: ClassVar[str | None] = None
    """The result's dtype, unless it is the last operand's."""

    def infer(self, *operands: Type) -> Type:
        shape = broadcast_shapes(*(operand.shape for operand in operands))
        batched = any_batched(operand.batched for operand in operands)
        return Type(shape, self.result or operands[-1].dtype, batched)

    def compute(self, out: Array, *operands: Array) -> None:
        type(self).array(*(aligned(operand, out.ndim) for operand in operands), out=out)


def unify(*operands: Operand, least: str = "bool") -> list[Value]:
    """Promote the operands to one dtype, which is `least` or wider: bool, int64 or float."""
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
    """Return `x` with a float dtype."""
    return unify(x, least="float")[0]


def truth(x: Operand) -> Value:
    """Return `x` as booleans."""
    return cast(x, "bool")


def unary(op: Primitive, least: str = "float") -> Unary:
    """Return a function that promotes its operand to `least` or wider, and applies `op`."""
    return lambda x: op(*unify(x, least=least))


def binary(op: Primitive, least: str = "int64") -> Binary:
    """Return a function that promotes its operands to `least` or wider, and applies `op`."""
    return lambda a, b: op(*unify(a, b, least=least))


class Add(Elementwise, name="add"):
    array, scalar = np.add, "{0} + {1}"

    def gradient(self, dy: Value, y: Value, a: Value, b: Value) -> Cotangents:
        return dy, dy


add = binary(Add())


class Subtract(Elementwise, name="subtract"):
    array, scalar = np.subtract, "{0} - {1}"

    def gradient(self, dy: Value, y: Value, a: Value, b: Value) -> Cotangents:
        return dy, -dy


subtract = binary(Subtract())


class Multiply(Elementwise, name="multiply"):
    array, scalar = np.multiply, "{0} * {1}"

    def gradient(self, dy: Value, y: Value, a: Value, b: Value) -> Cotangents:
        return dy * b, dy * a


multiply = binary(Multiply())


class Divide(Elementwise, name="divide"):
    array, scalar = np.divide, "{0} / {1}"

    def gradient(self, dy: Value, y: Value, a: Value, b: Value) -> Cotangents:
        scaled = dy / b
        return scaled, -(scaled * y)


divide = binary(Divide(), "float")


class FloorDivide(Elementwise, name="floordivide"):
    array, scalar = np.floor_divide, None

    def gradient(self, dy: Value, y: Value, a: Value, b: Value) -> Cotangents:
        return None, None


floor_divide = binary(FloorDivide())


class Remainder(Elementwise, name="remainder"):
    array, scalar = np.remainder, None

    def gradient(self, dy: Value, y: Value, a: Value, b: Value) -> Cotangents:
        return dy, -(dy * FloorDivide()(a, b))


remainder = binary(Remainder())


class Floor(Elementwise, name="floor"):
    array, scalar = np.floor, "floor({0})"

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (None,)


floor = unary(Floor())


class Round(Elementwise, name="round"):
    """A `Round` gives the nearest whole number, and the even one at a tie."""

    array, scalar = np.rint, "rint({0})"

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (None,)


rint = unary(Round())


class Abs(Elementwise, name="abs"):
    array, scalar = np.absolute, "abs({0})"

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (mask(x > 0, dy) - mask(x < 0, dy),)


absolute = unary(Abs(), "int64")


class Maximum(Elementwise, name="maximum"):
    array, scalar = np.maximum, "maximum({0}, {1})"

    def gradient(self, dy: Value, y: Value, a: Value, b: Value) -> Cotangents:
        scaled = where(equal(a, b), dy * 0.5, dy)  # a tie is split, as in PyTorch
        return mask(a >= b, scaled), mask(b >= a, scaled)


maximum = binary(Maximum())


def minimum(a: Operand, b: Operand) -> Value:
    return -maximum(multiply(a, -1), multiply(b, -1))


class Relu(Elementwise, name="relu"):
    scalar = "select({0} < 0, 0, {0})"

    @staticmethod
    def array(x: Array, out: Array) -> None:
        np.maximum(x, 0, out=out)

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (mask(y > 0, dy),)  # by y, so that x need not be kept


relu = unary(Relu(), "int64")


class Less(Elementwise, name="less"):
    array, scalar, result = np.less, "{0} < {1}", "bool"


less = binary(Less())


class LessEqual(Elementwise, name="lessequal"):
    array, scalar, result = np.less_equal, "{0} <= {1}", "bool"


less_equal = binary(LessEqual())


class Equal(Elementwise, name="equal"):
    array, scalar, result = np.equal, "{0} == {1}", "bool"


equal = binary(Equal())


class LogicalAnd(Elementwise, name="logicaland"):
    array, scalar = np.logical_and, "{0} & {1}"


def logical_and(a: Operand, b: Operand) -> Value:
    return LogicalAnd()(truth(a), truth(b))


class LogicalOr(Elementwise, name="logicalor"):
    array, scalar = np.logical_or, "{0} | {1}"


def logical_or(a: Operand, b: Operand) -> Value:
    return LogicalOr()(truth(a), truth(b))


class LogicalNot(Elementwise, name="logicalnot"):
    array, scalar = np.logical_not, "~{0}"


def logical_not(x: Operand) -> Value:
    return LogicalNot()(truth(x))


class Where(Elementwise, name="where"):
    scalar = "select({0}, {1}, {2})"

    @staticmethod
    def array(condition: Array, a: Array, b: Array, out: Array) -> None:
        out[...] = np.where(condition, a, b)

    def infer(self, *operands: Type) -> Type:
        _, a, b = operands
        classes = max(a.classes, b.classes) if a.classes and b.classes else None
        return replace(super().infer(*operands), classes=classes)

    def gradient(self, dy: Value, y: Value, condition: Value, a: Value, b: Value) -> Cotangents:
        return None, mask(condition, dy), mask(LogicalNot()(condition), dy)


def where(condition: Operand, a: Operand, b: Operand) -> Value:
    return Where()(truth(condition), *unify(a, b))


class Mask(Elementwise, name="mask"):
    """A `Mask` gives `x` where the condition holds and 0 elsewhere, even if `x` is not finite."""

    scalar = "select({0}, {1}, 0)"

    @staticmethod
    def array(condition: Array, x: Array, out: Array) -> None:
        bits = f"i{out.itemsize}"  # multiplying bit patterns selects, far faster than np.where
        np.multiply(x.view(bits), condition, out=out.view(bits))

    def gradient(self, dy: Value, y: Value, condition: Value, x: Value) -> Cotangents:
        return None, mask(condition, dy)


def mask(condition: Operand, x: Value) -> Value:
    return Mask()(truth(condition), x)


class Copy(Elementwise, name="copy"):
    scalar = "{0}"

    @staticmethod
    def array(x: Array, out: Array) -> None:
        np.copyto(out, x, "unsafe")

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (dy,)


class Cast(Copy, name="cast"):
    dtype: str
    scalar = "{type}({0})"

    def infer(self, *operands: Type) -> Type:
        return Type(operands[0].shape, self.dtype, operands[0].batched)


def cast(x: Operand, dtype: str) -> Value:
    if not isinstance(x, Value):
        return constant(x, dtype)
    return x if x.type.dtype == dtype else Cast(dtype)(x)


class Widen(Elementwise, name="widen"):
    """A `Widen` turns the bits of bfloat16 numbers into float32, of which they are the upper half.

    It needs no kernel in `fused`, where each reader widens the elements as it loads them.
    """

    scalar, result = None, "float32"

    @staticmethod
    def array(bits: Array, out: Array) -> None:
        np.left_shift(bits, 16, out=out.view(np.uint32), dtype=np.uint32)


def widen(bits: Value) -> Value:
    """Return the float32 numbers that a value of dtype `BFLOAT16` holds. They get no gradient.

    Like any input, the bits must be contiguous, but may be read-only and misaligned. A matrix that
    is stored the other way round takes a `transpose` of the result, which copies nothing.
    """
    assert bits.type.dtype == BFLOAT16
    return Widen()(bits)


class Alias(Copy, name="alias"):
    """An `Alias` is the identity. It makes a distinct value, which can have its own gradient."""

    def infer(self, *operands: Type) -> Type:
        return operands[0]


def unaliased(x: Value, kept: Collection[Value] = ()) -> Value:
    """Return the value behind any aliases of `x`, stopping at one of `kept`."""
    while isinstance(x.op, Alias) and x not in kept:
        x = x.node.inputs[0]
    return x


class StopGradient(Copy, name="stopgradient"):
    def infer(self, *operands: Type) -> Type:
        return operands[0]

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (None,)


stop_gradient = unary(StopGradient(), "bool")


class StopTrainingGradient(StopGradient, name="trainingcut"):
    """A `StopTrainingGradient` blocks the gradient that trains the model, but no other.

    So `train.stop_gradient` does not change the result of `grad()` in a recipe.
    """

    def gradient(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return (None if IN_TRAINING_GRADIENT.get() else dy,)
