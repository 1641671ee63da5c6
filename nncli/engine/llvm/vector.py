"""Stand-ins for one number, or for several in a vector. Arithmetic on them writes LLVM."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

_TYPES = {"float32": "float", "float64": "double", "bool": "i1", "uint8": "i8"}
_TYPES |= {"int32": "i32", "uint32": "i32", "int64": "i64", "uint64": "i64"}


@dataclass
class Body:
    """The function being written."""

    declarations: set[str] = field(default_factory=set)
    cells: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)


BODY: ContextVar[Body] = ContextVar("body")


def emit(instruction: str) -> str:
    """Write an instruction down, and name its result."""
    lines = BODY.get().lines
    name = f"%v{len(lines)}"
    lines.append(f"{name} = {instruction}")
    return name


def type_name(dtype: str, count: int = 1) -> str:
    return _TYPES[dtype] if count == 1 else f"<{count} x {_TYPES[dtype]}>"


def _operator(
    instruction: str, names: str, *, reflected: bool = False
) -> Callable[[Lanes, Number], Lanes]:
    """`names` has what goes into `instruction` for real, signed and unsigned operands."""

    def apply(self: Lanes, other: Number) -> Lanes:
        a, b = alike(other, self) if reflected else alike(self, other)
        name = names.split()["fi".index(a.dtype[0]) if a.dtype[0] in "fi" else 2]
        if instruction == "compare":
            compare = "fcmp" if a.dtype[0] == "f" else "icmp"
            return Lanes("bool", a.count, emit(f"{compare} {name} {a.typed}, {b.text}"))
        return Lanes(a.dtype, a.count, emit(f"{name} {a.typed}, {b.text}"))

    return apply


def _both_ways(names: str) -> tuple[Callable[[Lanes, Number], Lanes], ...]:
    return _operator("compute", names), _operator("compute", names, reflected=True)


@dataclass(frozen=True, eq=False)
class Lanes:
    """No operation is reordered or assumes finite numbers, so NaN and infinity propagate."""

    dtype: str
    count: int
    text: str

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.count)

    @property
    def typed(self) -> str:
        return f"{self.type} {self.text}"

    def __add__(self, other: Number) -> Lanes:
        return _add(self, other) if isinstance(other, Lanes | int | float) else NotImplemented

    __radd__ = _operator("compute", "fadd add add", reflected=True)
    __sub__, __rsub__ = _both_ways("fsub sub sub")
    __mul__, __rmul__ = _both_ways("fmul mul mul")
    __truediv__, __rtruediv__ = _both_ways("fdiv")
    __floordiv__ = _operator("compute", "- udiv udiv")  # for counts, which are never negative
    __and__, __or__ = _operator("compute", "- and and"), _operator("compute", "- or or")
    __xor__ = _operator("compute", "- xor xor")
    __lshift__, __rshift__ = _operator("compute", "- shl shl"), _operator("compute", "- ashr lshr")
    __lt__, __le__ = _operator("compare", "olt slt ult"), _operator("compare", "ole sle ule")
    __gt__, __ge__ = _operator("compare", "ogt sgt ugt"), _operator("compare", "oge sge uge")
    __eq__ = _operator("compare", "oeq eq eq")  # type: ignore[assignment]
    __ne__ = _operator("compare", "une ne ne")  # type: ignore[assignment]

    def __neg__(self) -> Lanes:
        return self * -1

    def __invert__(self) -> Lanes:
        return self ^ True

    def __abs__(self) -> Lanes:
        return intrinsic("fabs", self) if self.dtype[0] == "f" else select(self < 0, -self, self)

    def __bool__(self) -> bool:
        raise TypeError("its value is only known when the kernel runs: use `select`")

    def bits_as(self, dtype: str) -> Lanes:
        moved = emit(f"bitcast {self.typed} to {type_name(dtype, self.count)}")
        return Lanes(dtype, self.count, moved)

    def lane(self, place: int) -> Lanes:
        if self.count == 1:
            return self
        return Lanes(self.dtype, 1, emit(f"extractelement {self.typed}, i32 {place}"))

    def resized(self, count: int) -> Lanes:
        """One number repeated, or a vector's first lanes. Any beyond its last repeat that one."""
        if count == self.count:
            return self
        return shuffle(self, self, [min(place, self.count - 1) for place in range(count)])


Number = Lanes | float
_add = _operator("compute", "fadd add add")


def cast(x: Number, dtype: str) -> Lanes:
    if not isinstance(x, Lanes):
        if dtype[0] == "f":  # LLVM spells both widths by the bits of a double
            return Lanes(dtype, 1, "0x" + struct.pack(">d", np.dtype(dtype).type(x)).hex())
        return Lanes(dtype, 1, str(int(x)))
    if dtype == "bool" and x.dtype != "bool":
        return x != 0
    if _TYPES[x.dtype] == _TYPES[dtype]:
        return Lanes(dtype, x.count, x.text)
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
    return Lanes(
        dtype, x.count, emit(f"freeze {type} {converted}") if name == "fptosi" else converted
    )


def alike(*numbers: Number) -> list[Lanes]:
    """With one dtype, the first stand-in's, and as many lanes as the widest."""
    given = [x for x in numbers if isinstance(x, Lanes)]
    dtype, count = given[0].dtype if given else "int64", max((x.count for x in given), default=1)
    return [cast(x, dtype).resized(count) for x in numbers]


def select(condition: Lanes, a: Number, b: Number) -> Lanes:
    """`a if condition else b`, lane by lane."""
    count = max(x.count for x in (condition, a, b) if isinstance(x, Lanes))
    yes, no = (x.resized(count) for x in alike(a, b))
    return Lanes(yes.dtype, count, emit(f"select {condition.typed}, {yes.typed}, {no.typed}"))


def shuffle(a: Lanes, b: Lanes, places: Sequence[int]) -> Lanes:
    """The lanes at `places` of `a` followed by `b`."""
    if len(places) == 1:
        return (a, b)[places[0] // a.count].lane(places[0] % a.count)
    if a.count == 1:
        type = f"<1 x {a.type}>"
        pair = [f"{type} {emit(f'bitcast {x.typed} to {type}')}" for x in (a, b)]
    else:
        pair = [a.typed, b.typed]
    order = f"<{len(places)} x i32> <{', '.join(f'i32 {place}' for place in places)}>"
    return Lanes(a.dtype, len(places), emit(f"shufflevector {', '.join(pair)}, {order}"))


def joined(numbers: Sequence[Lanes]) -> Lanes:
    """Single numbers as one vector."""
    if len(numbers) == 1:
        return numbers[0]
    type, text = type_name(numbers[0].dtype, len(numbers)), "poison"
    for place, number in enumerate(numbers):
        text = emit(f"insertelement {type} {text}, {number.typed}, i32 {place}")
    return Lanes(numbers[0].dtype, len(numbers), text)


def call(name: str, *operands: Lanes) -> Lanes:
    """An outside function whose operands and result are all alike."""
    first = operands[0]
    types = ", ".join(x.type for x in operands)
    BODY.get().declarations.add(f"declare {first.type} @{name}({types})")
    arguments = ", ".join(x.typed for x in operands)
    return Lanes(first.dtype, first.count, emit(f"call {first.type} @{name}({arguments})"))


def intrinsic(name: str, *numbers: Number) -> Lanes:
    """One of LLVM's own functions of real numbers."""
    operands = alike(*numbers)
    count, bits = operands[0].count, operands[0].dtype[-2:]
    return call(f"llvm.{name}.{f'v{count}' * (count > 1)}f{bits}", *operands)


def multiply_add(a: Number, b: Number, c: Number) -> Lanes:
    """`a * b + c`, rounded once where the processor can."""
    return intrinsic("fmuladd", a, b, c)
