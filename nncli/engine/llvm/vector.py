"""This module defines `Vector`, the symbolic number that a kernel computes with when traced.

Arithmetic on a `Vector` emits LLVM instructions. A scalar is a vector with one lane.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nncli.engine.llvm.builder import BUILDER, emit

_TYPES = {"float32": "float", "float64": "double", "bool": "i1", "uint8": "i8", "uint16": "i16"}
_TYPES |= {"int32": "i32", "uint32": "i32", "int64": "i64", "uint64": "i64"}


def type_name(dtype: str, count: int = 1) -> str:
    """Return LLVM's name for a scalar, or for a vector of `count` lanes."""
    return _TYPES[dtype] if count == 1 else f"<{count} x {_TYPES[dtype]}>"


def _operator(
    real: str = "", signed: str = "", unsigned: str = "", *, reflected: bool = False
) -> Callable[[Vector, Number], Vector]:
    """Return a method that emits the instruction for its operands' kind of number."""

    def apply(self: Vector, other: Number) -> Vector:
        a, b = promote(other, self) if reflected else promote(self, other)
        instruction = {"f": real, "i": signed}.get(a.dtype[0], unsigned or signed)
        dtype = "bool" if "cmp" in instruction else a.dtype
        return Vector(dtype, a.count, emit(f"{instruction} {a.typed}, {b.text}"))

    return apply


@dataclass(frozen=True, eq=False)
class Vector:
    """A `Vector` is an LLVM value of `count` lanes, whose name or literal is `text`.

    No operation is reordered or assumes finite numbers, so NaN and infinity propagate.
    """

    dtype: str
    count: int
    text: str

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.count)

    @property
    def typed(self) -> str:
        """Return the value as an LLVM operand, with its type."""
        return f"{self.type} {self.text}"

    def __add__(self, other: Number) -> Vector:
        return _add(self, other) if isinstance(other, Vector | int | float) else NotImplemented

    __radd__ = _operator("fadd", "add", reflected=True)
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", reflected=True)
    __mul__, __rmul__ = _operator("fmul", "mul"), _operator("fmul", "mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("fdiv"), _operator("fdiv", reflected=True)
    __floordiv__ = _operator(signed="udiv")  # for counts, which are never negative
    __and__, __or__, __xor__ = (_operator(signed=name) for name in ("and", "or", "xor"))
    __lshift__, __rshift__ = _operator(signed="shl"), _operator(signed="ashr", unsigned="lshr")
    __lt__ = _operator("fcmp olt", "icmp slt", "icmp ult")
    __le__ = _operator("fcmp ole", "icmp sle", "icmp ule")
    __gt__ = _operator("fcmp ogt", "icmp sgt", "icmp ugt")
    __ge__ = _operator("fcmp oge", "icmp sge", "icmp uge")
    __eq__ = _operator("fcmp oeq", "icmp eq")  # type: ignore[assignment]
    __ne__ = _operator("fcmp une", "icmp ne")  # type: ignore[assignment]

    def __neg__(self) -> Vector:
        return self * -1

    def __invert__(self) -> Vector:
        return self ^ True

    def __abs__(self) -> Vector:
        return intrinsic("fabs", self) if self.dtype[0] == "f" else select(self < 0, -self, self)

    def __bool__(self) -> bool:
        raise TypeError("a vector's value is only known when the kernel runs: use `select`")

    def bitcast(self, dtype: str) -> Vector:
        result = emit(f"bitcast {self.typed} to {type_name(dtype, self.count)}")
        return Vector(dtype, self.count, result)

    def lane(self, index: int) -> Vector:
        if self.count == 1:
            return self
        return Vector(self.dtype, 1, emit(f"extractelement {self.typed}, i32 {index}"))

    def resized(self, count: int) -> Vector:
        """Return the first `count` lanes. If there are fewer, the last is repeated."""
        if count == self.count:
            return self
        return shuffle(self, self, [min(index, self.count - 1) for index in range(count)])


Number = Vector | float
Combine = Callable[[Vector, Vector], Vector]
_add = _operator("fadd", "add")


def cast(x: Number, dtype: str) -> Vector:
    """Convert a vector, or a Python number, to `dtype`."""
    if not isinstance(x, Vector):
        if dtype[0] == "f":  # LLVM writes literals of both widths as the bits of a double
            return Vector(dtype, 1, "0x" + struct.pack(">d", np.dtype(dtype).type(x)).hex())
        return Vector(dtype, 1, str(int(x)))
    if dtype == "bool" and x.dtype != "bool":
        return x != 0
    if _TYPES[x.dtype] == _TYPES[dtype]:
        return Vector(dtype, x.count, x.text)
    grows = x.dtype == "bool" or np.dtype(x.dtype).itemsize < np.dtype(dtype).itemsize
    match x.dtype[0], dtype[0]:
        case "f", "f":
            name = "fpext" if grows else "fptrunc"
        case "f", _:
            name = "fptosi"
        case kind, "f":
            name = "sitofp" if kind == "i" else "uitofp"
        case kind, _:
            name = ("sext" if kind == "i" else "zext") if grows else "trunc"
    type = type_name(dtype, x.count)
    converted = emit(f"{name} {x.typed} to {type}")
    # A number out of range gives LLVM's poison, which freezing keeps from spreading.
    if name == "fptosi":
        converted = emit(f"freeze {type} {converted}")
    return Vector(dtype, x.count, converted)


def promote(*numbers: Number) -> list[Vector]:
    """Give all the numbers the dtype of the first `Vector`, and as many lanes as the widest."""
    given = [x for x in numbers if isinstance(x, Vector)]
    dtype, count = given[0].dtype if given else "int64", max((x.count for x in given), default=1)
    return [cast(x, dtype).resized(count) for x in numbers]


def select(condition: Vector, a: Number, b: Number) -> Vector:
    """Return `a if condition else b`, lane by lane."""
    count = max(x.count for x in (condition, a, b) if isinstance(x, Vector))
    yes, no = (x.resized(count) for x in promote(a, b))
    return Vector(yes.dtype, count, emit(f"select {condition.typed}, {yes.typed}, {no.typed}"))


def clamp(x: Vector, low: Number, high: Number) -> Vector:
    x = select(x > high, high, x)
    return select(x < low, low, x)


def shuffle(a: Vector, b: Vector, indices: Sequence[int]) -> Vector:
    """Return the lanes at `indices` of `a` followed by `b`."""
    if len(indices) == 1:
        return (a, b)[indices[0] // a.count].lane(indices[0] % a.count)
    if a.count == 1:
        type = f"<1 x {a.type}>"
        pair = [f"{type} {emit(f'bitcast {x.typed} to {type}')}" for x in (a, b)]
    else:
        pair = [a.typed, b.typed]
    order = f"<{len(indices)} x i32> <{', '.join(f'i32 {index}' for index in indices)}>"
    return Vector(a.dtype, len(indices), emit(f"shufflevector {', '.join(pair)}, {order}"))


def build_vector(numbers: Sequence[Vector]) -> Vector:
    """Pack scalars into one vector."""
    if len(numbers) == 1:
        return numbers[0]
    type, text = type_name(numbers[0].dtype, len(numbers)), "poison"
    for index, number in enumerate(numbers):
        text = emit(f"insertelement {type} {text}, {number.typed}, i32 {index}")
    return Vector(numbers[0].dtype, len(numbers), text)


def call(name: str, *operands: Vector) -> Vector:
    """Call an external function whose result has the type of its first operand."""
    first = operands[0]
    types = ", ".join(x.type for x in operands)
    BUILDER.get().declarations.add(f"declare {first.type} @{name}({types})")
    arguments = ", ".join(x.typed for x in operands)
    return Vector(first.dtype, first.count, emit(f"call {first.type} @{name}({arguments})"))


def intrinsic(name: str, *numbers: Number) -> Vector:
    """Call one of LLVM's floating-point intrinsics."""
    operands = promote(*numbers)
    count, bits = operands[0].count, operands[0].dtype[-2:]
    suffix = f"v{count}f{bits}" if count > 1 else f"f{bits}"
    return call(f"llvm.{name}.{suffix}", *operands)


def multiply_add(a: Number, b: Number, c: Number) -> Vector:
    """Return `a * b + c`, rounded once if the processor has a fused multiply-add."""
    return intrinsic("fmuladd", a, b, c)
