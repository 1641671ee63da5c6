"""Loops that stay loops in a kernel. Each yields once for each body that it needs written."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from nncli.engine.llvm.host import host
from nncli.engine.llvm.memory import Cell, Memory, Run, Whole
from nncli.engine.llvm.vector import BODY, Lanes, cast, select, shuffle


def repeat_while(condition: Callable[[], Lanes]) -> Iterator[None]:
    lines = BODY.get().lines
    label = f"loop{len(lines)}"
    lines += [f"br label %{label}", f"{label}:"]
    holds = condition()
    lines += [f"br {holds.typed}, label %{label}.body, label %{label}.end", f"{label}.body:"]
    yield
    lines += [f"br label %{label}", f"{label}.end:"]


def only_if(condition: Lanes) -> Iterator[None]:
    lines = BODY.get().lines
    label = f"if{len(lines)}"
    lines += [f"br {condition.typed}, label %{label}, label %{label}.end", f"{label}:"]
    yield
    lines += [f"br label %{label}.end", f"{label}.end:"]


def count(stop: Whole, start: Whole = 0, step: int = 1) -> Iterator[Whole]:
    if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
        yield from range(start, stop, step)
        return
    counter = Cell(cast(start, "int64"))
    for _ in repeat_while(lambda: counter.value < stop):
        yield counter.value
        counter.value += step


def pieces(total: Whole, sizes: Sequence[int]) -> Iterator[tuple[Whole, int]]:
    """(start, length) of as many pieces as fit, of each size in turn."""
    start: Whole = 0
    for length in dict.fromkeys(sizes):
        stop = start + (total - start) // length * length
        for place in count(stop, start, length):
            yield place, length
        start = stop


def blocks(total: Whole, size: int) -> Iterator[tuple[Whole, Whole]]:
    """(start, length). There is one even if the total is 0, so that an empty sum is written."""
    if isinstance(total, int) and total <= size:
        yield 0, total
        return
    end, are_whole = cast(total, "int64"), isinstance(total, int) and not total % size
    for start in count(select(end < 1, 1, end), 0, size):
        left = end - start
        yield start, size if are_whole else select(left < size, left, size)


def sweep(total: Whole, first: Whole = 0) -> Iterator[Run]:
    """Whole vectors, and then the rest. That goes one by one if only the run will tell it."""
    lanes = host().lanes
    rest = total % lanes or 1 if isinstance(total, int) else 1
    return (Run(first + start, length) for start, length in pieces(total, [lanes, rest]))


class Axis(NamedTuple):
    extent: Whole
    strides: tuple[int, ...]
    """One for each array that a kernel walks."""


def moved(arrays: Sequence[Memory], axis: Axis, steps: Whole) -> list[Memory]:
    return [
        x + steps * stride if stride else x for x, stride in zip(arrays, axis.strides, strict=True)
    ]


def nest(
    arrays: Sequence[Memory], axes: Sequence[Axis], unrolled: int = 0
) -> Iterator[Sequence[Memory]]:
    """The arrays from each point of the axes. The last `unrolled` axes are written out."""
    if not axes:
        yield arrays
        return
    extent = axes[0].extent
    is_unrolled = len(axes) <= unrolled and isinstance(extent, int)
    for step in range(extent) if is_unrolled else count(extent):  # type: ignore[arg-type]
        yield from nest(moved(arrays, axes[0], step), axes[1:], unrolled)


class Fold:
    """A reduction along a sweep. Each lane keeps a result of its own until the end."""

    def __init__(
        self, combine: Callable[[Lanes, Lanes], Lanes], start: Lanes, total: Whole
    ) -> None:
        lanes = host().lanes
        if isinstance(total, int):
            lanes = min(lanes, 1 << (total - 1).bit_length())
        self._combine, self._start = combine, start.resized(lanes)
        self._cell = Cell(self._start)

    def take(self, entries: Lanes, run: Run) -> None:
        lanes = self._start.count
        entries = entries.resized(lanes)
        if run.count < lanes:
            places = [lane + lanes * (lane >= run.count) for lane in range(lanes)]
            entries = shuffle(entries, self._start, places)
        self._cell.value = self._combine(self._cell.value, entries)

    def result(self) -> Lanes:
        partial = self._cell.value
        while half := partial.count // 2:
            halves = (shuffle(partial, partial, range(at, at + half)) for at in (0, half))
            partial = self._combine(*halves)
        return partial
