"""Loops that stay loops in a kernel. Each yields once for each body that it needs written."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from nncli.engine.native.host import host
from nncli.engine.native.lanes import BODY, Lanes, cast, shuffle
from nncli.engine.native.memory import Cell, Memory, Run, Whole


def repeat_while(condition: Callable[[], Lanes]) -> Iterator[None]:
    lines = BODY.get().lines
    label = f"loop{len(lines)}"
    lines += [f"br label %{label}", f"{label}:"]
    holds = condition()
    lines += [f"br {holds.typed}, label %{label}.body, label %{label}.end", f"{label}.body:"]
    yield
    lines += [f"br label %{label}", f"{label}.end:"]


def count(stop: Whole, start: Whole = 0, step: int = 1) -> Iterator[Whole]:
    if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
        yield from range(start, stop, step)
        return
    counter = Cell(cast(start, "int64"))
    for _ in repeat_while(lambda: counter.value < stop):
        yield counter.value
        counter.value += step


def pieces(total: Whole, size: int, likely: int = 0) -> Iterator[tuple[Whole, int]]:
    """(start, length) of whole pieces, and then of the rest.

    Where the total is only known at run time, the rest goes one by one, unless it is as long as
    it would be if the total were `likely`.
    """
    sizes = {size, total % size} if isinstance(total, int) else {size, likely % size, 1}
    start: Whole = 0
    for length in sorted(sizes - {0}, reverse=True):
        stop = start + (total - start) // length * length
        for place in count(stop, start, length):
            yield place, length
        start = stop


def sweep(total: Whole) -> Iterator[Run]:
    return (Run(start, length) for start, length in pieces(total, host().lanes))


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
