"""Operations that only rearrange entries. Compiled engines make them strides, not copies."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nncli.ir.graph import Primitive, Value
from nncli.ir.primitives.elementwise import aligned
from nncli.ir.types import Array, Shape, Type


class View(Primitive, name="view"):
    def view(self, x: Array) -> Array:
        """`x` rearranged, sharing its memory where NumPy can."""
        raise NotImplementedError

    def compute(self, out: Array, x: Array) -> None:
        np.copyto(out, self.view(x))


@dataclass(frozen=True)
class Reshape(View, name="reshape"):
    shape: Shape

    def infer(self, x: Type) -> Type:
        return x.reshaped(self.shape)

    def view(self, x: Array) -> Array:
        return x.reshape(len(x), *self.shape)

    def gradient(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (Reshape(x.shape)(dy),)


@dataclass(frozen=True)
class Transpose(View, name="transpose"):
    order: tuple[int, ...]  # from 0, within a row

    def infer(self, x: Type) -> Type:
        return x.reshaped([x.shape[axis] for axis in self.order])

    def view(self, x: Array) -> Array:
        return x.transpose(0, *(axis + 1 for axis in self.order))

    def gradient(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (Transpose(tuple(map(self.order.index, range(len(self.order)))))(dy),)


@dataclass(frozen=True)
class Broadcast(View, name="broadcast"):
    shape: Shape
    batched: bool

    def infer(self, x: Type) -> Type:
        return replace(x, shape=self.shape, batched=self.batched or x.batched)

    def view(self, x: Array) -> Array:
        return np.broadcast_to(aligned(x, len(self.shape) + 1), (len(x), *self.shape))

    def gradient(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (dy,)


@dataclass(frozen=True)
class Slice(View, name="slice"):
    """`count` entries along one axis, from `start`, `step` apart."""

    axis: int
    start: int
    count: int
    step: int = 1

    def infer(self, x: Type) -> Type:
        return x.resized(self.axis, self.count)

    def view(self, x: Array) -> Array:
        stop = self.start + self.count * self.step
        picked = slice(self.start, stop if stop >= 0 else None, self.step)
        return x[(..., picked, *(slice(None),) * (-1 - self.axis))]

    def gradient(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (Pad(self, x.shape[self.axis])(dy),)


@dataclass(frozen=True)
class Pad(Primitive, name="unslice"):
    """`fill`, `size` long on the slice's axis, with the operand in the slice's place."""

    place: Slice
    size: int
    fill: float = 0

    def infer(self, x: Type) -> Type:
        return x.resized(self.place.axis, self.size)

    def compute(self, out: Array, x: Array) -> None:
        out.fill(self.fill)
        np.copyto(self.place.view(out), x)

    def gradient(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (self.place(dy),)


@dataclass(frozen=True)
class Concat(Primitive, name="concat"):
    axis: int

    def infer(self, *parts: Type) -> Type:
        joined = parts[0].resized(self.axis, sum(part.shape[self.axis] for part in parts))
        bounds = [part.classes or 0 for part in parts]
        classes = max(bounds) if all(bounds) else None
        return Type(joined.shape, joined.dtype, any(part.batched for part in parts), classes)

    def compute(self, out: Array, *parts: Array) -> None:
        for place, part in zip(self.places([part.shape for part in parts]), parts, strict=True):
            np.copyto(place.view(out), part)

    def gradient(self, dy: Value, y: Value, *parts: Value) -> list[Value]:
        return [place(dy) for place in self.places([part.shape for part in parts])]

    def places(self, shapes: list[Shape]) -> list[Slice]:
        places, start = [], 0
        for shape in shapes:
            places.append(Slice(self.axis, start, shape[self.axis]))
            start += shape[self.axis]
        return places
