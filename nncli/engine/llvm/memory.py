"""This module defines the symbolic arrays and variables that a traced kernel loads and stores."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nncli.engine.arena import CACHE_LINE
from nncli.engine.llvm.builder import BUILDER, emit, emit_alloca, emit_void
from nncli.engine.llvm.vector import Number, Vector, build_vector, cast, type_name
from nncli.ir.types import BFLOAT16

Index = Vector | int
"""An integer that is known either while tracing or only when the kernel runs."""


@dataclass(frozen=True)
class IndexRange:
    """An `IndexRange` indexes one vector of a `MemRef`: `count` elements, `stride` apart."""

    start: Index
    count: int
    stride: int = 1

    def __add__(self, offset: Index) -> IndexRange:
        return replace(self, start=self.start + offset)

    __radd__ = __add__

    def __mul__(self, stride: int) -> IndexRange:
        return IndexRange(self.start * stride, self.count, self.stride * stride)

    def at(self, start: Index) -> IndexRange:
        return replace(self, start=start)

    def parts(self) -> list[IndexRange]:
        """Split the range into those that one load or store can each move."""
        if self.stride == 1:
            return [self]
        return [IndexRange(self.start + lane * self.stride, 1) for lane in range(self.count)]


@dataclass(frozen=True)
class MemRef:
    """A `MemRef` is a typed pointer. Indexing emits a load or a store, and adding offsets it.

    Elements of `BFLOAT16` are loaded as float32, so any kernel can read such an array as it is.
    """

    dtype: str
    address: str

    @property
    def _stored(self) -> str:
        """Return the dtype in memory, where a boolean takes a byte."""
        return "uint8" if self.dtype == "bool" else self.dtype

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    def __add__(self, offset: Index) -> MemRef:
        if isinstance(offset, int) and not offset:
            return self
        operands = f"{type_name(self._stored)}, ptr {self.address}, {cast(offset, 'int64').typed}"
        return MemRef(self.dtype, emit(f"getelementptr inbounds {operands}"))

    def __getitem__(self, index: Index | IndexRange) -> Vector:
        span = index if isinstance(index, IndexRange) else IndexRange(index, 1)
        if not span.stride:
            return self[span.start]
        if span.stride != 1:
            return build_vector([self[part] for part in span.parts()])
        operands = f"{type_name(self._stored, span.count)}, ptr {(self + span.start).address}"
        loaded = Vector(self._stored, span.count, emit(f"load {operands}, align 1"))
        if self.dtype == BFLOAT16:
            return (cast(loaded, "uint32") << 16).bitcast("float32")
        return cast(loaded, self.dtype)

    def __setitem__(self, index: Index | IndexRange, number: Number) -> None:
        span = index if isinstance(index, IndexRange) else IndexRange(index, 1)
        if self.dtype == BFLOAT16:  # only copies store these, so the lower half is 0
            number = cast(number, "float32").bitcast("uint32") >> 16
        value = cast(cast(number, self.dtype), self._stored)
        for lane, part in enumerate(span.parts()):
            elements = value.resized(span.count) if span.stride == 1 else value.lane(lane)
            address = (self + part.start).address
            emit_void(f"store {elements.typed}, ptr {address}, align 1")

    def prefetch(self, start: Index, count: int) -> None:
        """Start to fetch `count` elements into the cache. They may lie outside the array."""
        BUILDER.get().declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        for offset in range(0, count, CACHE_LINE // self.itemsize):
            index = cast(start + offset, "int64").typed
            address = emit(f"getelementptr {type_name(self._stored)}, ptr {self.address}, {index}")
            emit_void(f"call void @llvm.prefetch.p0(ptr {address}, i32 0, i32 3, i32 1)")


def local_array(dtype: str, count: int) -> MemRef:
    """Allocate an array on the stack, so that each thread has its own."""
    return MemRef(dtype, emit_alloca(f"[{count} x {type_name(dtype)}], align {CACHE_LINE}"))


class Variable:
    """A `Variable` is a value that a loop may change. LLVM keeps it in a register."""

    def __init__(self, start: Vector) -> None:
        self._start, self._address = start, emit_alloca(start.type)
        self.value = start

    @property
    def value(self) -> Vector:
        return replace(self._start, text=emit(f"load {self._start.type}, ptr {self._address}"))

    @value.setter
    def value(self, new: Vector) -> None:
        emit_void(f"store {new.typed}, ptr {self._address}")
