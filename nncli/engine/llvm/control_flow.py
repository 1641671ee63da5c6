"""This module has the loops and branches that remain in a compiled kernel.

Each is a generator, used as `for i in loop_range(n): ...`. It yields once for each copy of the body
that it needs traced, and emits the branches around that copy.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from nncli.engine.llvm.builder import BUILDER, emit_void
from nncli.engine.llvm.host import host
from nncli.engine.llvm.memory import Index, IndexRange, MemRef, Variable
from nncli.engine.llvm.vector import Combine, Vector, cast, select, shuffle


def while_loop(condition: Callable[[], Vector]) -> Iterator[None]:
    """Emit a loop that runs while `condition()` holds."""
    label = f"loop{len(BUILDER.get().lines)}"
    emit_void(f"br label %{label}", f"{label}:")
    emit_void(f"br {condition().typed}, label %{label}.body, label %{label}.end", f"{label}.body:")
    yield
    emit_void(f"br label %{label}", f"{label}.end:")


def if_then(condition: Vector) -> Iterator[None]:
    """Emit a block that runs only if `condition` holds."""
    label = f"if{len(BUILDER.get().lines)}"
    emit_void(f"br {condition.typed}, label %{label}, label %{label}.end", f"{label}:")
    yield
    emit_void(f"br label %{label}.end", f"{label}.end:")


def loop_range(stop: Index, start: Index = 0, step: int = 1) -> Iterator[Index]:
    """Emit a loop over `range(start, stop, step)`. One with at most one step is unrolled."""
    if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
        yield from range(start, stop, step)
        return
    counter = Variable(cast(start, "int64"))
    for _ in while_loop(lambda: counter.value < stop):
        yield counter.value
        counter.value += step


def strip_mine(total: Index, sizes: Sequence[int]) -> Iterator[tuple[Index, int]]:
    """Yield (start, length) for as many strips as fit in `total`, of each size in turn."""
    start: Index = 0
    for length in dict.fromkeys(sizes):
        stop = start + (total - start) // length * length
        for offset in loop_range(stop, start, length):
            yield offset, length
        start = stop


def blocks(total: Index, size: int) -> Iterator[tuple[Index, Index]]:
    """Yield (start, length) for blocks of up to `size` that cover `total`.

    There is one block even if the total is 0, so that an empty sum is still stored.
    """
    if isinstance(total, int) and total <= size:
        yield 0, total
        return
    end, are_whole = cast(total, "int64"), isinstance(total, int) and not total % size
    for start in loop_range(select(end < 1, 1, end), 0, size):
        left = end - start
        yield start, size if are_whole else select(left < size, left, size)


def vector_range(total: Index, first: Index = 0) -> Iterator[IndexRange]:
    """Loop over `total` elements from `first` in whole vectors, and then over the remainder.

    The remainder is one shorter vector if `total` is known while tracing, and scalars otherwise.
    """
    lanes = host().lanes
    rest = max(total % lanes, 1) if isinstance(total, int) else 1
    return (IndexRange(first + start, length) for start, length in strip_mine(total, [lanes, rest]))


class Dim(NamedTuple):
    """A `Dim` is one loop of a kernel: its length, and each array's stride along it."""

    extent: Index
    strides: tuple[int, ...]


def advanced(arrays: Sequence[MemRef], axis: Dim, steps: Index) -> list[MemRef]:
    """Return the arrays, each advanced by `steps` along `axis`."""
    return [
        x + steps * stride if stride else x for x, stride in zip(arrays, axis.strides, strict=True)
    ]


def loop_nest(
    arrays: Sequence[MemRef], axes: Sequence[Dim], unrolled: int = 0
) -> Iterator[Sequence[MemRef]]:
    """Loop over the axes, yielding the arrays at each point. The last `unrolled` are unrolled."""
    if not axes:
        yield arrays
        return
    extent = axes[0].extent
    is_unrolled = len(axes) <= unrolled and isinstance(extent, int)
    for step in range(extent) if is_unrolled else loop_range(extent):  # type: ignore[arg-type]
        yield from loop_nest(advanced(arrays, axes[0], step), axes[1:], unrolled)


class Reducer:
    """A `Reducer` reduces the elements of a `vector_range`, with a partial result in each lane."""

    def __init__(self, combine: Combine, start: Vector, total: Index) -> None:
        lanes = host().lanes
        if isinstance(total, int):
            lanes = min(lanes, 1 << (total - 1).bit_length())
        self._combine, self._start = combine, start.resized(lanes)
        self._total = Variable(self._start)

    def add(self, elements: Vector, span: IndexRange) -> None:
        """Combine one vector into the partial results. Lanes beyond `span` get the identity."""
        lanes = self._start.count
        elements = elements.resized(lanes)
        if span.count < lanes:
            indices = [lane if lane < span.count else lanes + lane for lane in range(lanes)]
            elements = shuffle(elements, self._start, indices)
        self._total.value = self._combine(self._total.value, elements)

    def result(self) -> Vector:
        """Combine the lanes pairwise into one scalar."""
        partial = self._total.value
        while half := partial.count // 2:
            halves = (shuffle(partial, partial, range(at, at + half)) for at in (0, half))
            partial = self._combine(*halves)
        return partial
