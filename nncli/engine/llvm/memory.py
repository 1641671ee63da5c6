"""Stand-ins for memory: arrays, runs of their entries, and variables."""

from __future__ import annotations

from dataclasses import dataclass, replace

from nncli.engine.arena import CACHE_LINE
from nncli.engine.llvm.vector import BODY, Lanes, Number, cast, emit, joined, type_name

Whole = Lanes | int


@dataclass(frozen=True)
class Run:
    """As an index, `count` entries from `start`, `stride` apart."""

    start: Whole
    count: int
    stride: int = 1

    def __add__(self, offset: Whole) -> Run:
        return replace(self, start=self.start + offset)

    __radd__ = __add__

    def __mul__(self, stride: int) -> Run:
        return Run(self.start * stride, self.count, self.stride * stride)

    def at(self, start: Whole) -> Run:
        return replace(self, start=start)

    def parts(self) -> list[Run]:
        """Runs that one instruction each can move."""
        if self.stride == 1:
            return [self]
        return [Run(self.start + lane * self.stride, 1) for lane in range(self.count)]


@dataclass(frozen=True)
class Memory:
    dtype: str
    address: str

    @property
    def _stored(self) -> str:
        return "uint8" if self.dtype == "bool" else self.dtype

    def __add__(self, offset: Whole) -> Memory:
        if isinstance(offset, int) and not offset:
            return self
        place = f"{type_name(self._stored)}, ptr {self.address}, {cast(offset, 'int64').typed}"
        return Memory(self.dtype, emit(f"getelementptr inbounds {place}"))

    def __getitem__(self, index: Whole | Run) -> Lanes:
        run = index if isinstance(index, Run) else Run(index, 1)
        if not run.stride:
            return self[run.start]
        if run.stride != 1:
            return joined([self[part] for part in run.parts()])
        place = f"{type_name(self._stored, run.count)}, ptr {(self + run.start).address}"
        return cast(Lanes(self._stored, run.count, emit(f"load {place}, align 1")), self.dtype)

    def __setitem__(self, index: Whole | Run, number: Number) -> None:
        run = index if isinstance(index, Run) else Run(index, 1)
        value = cast(cast(number, self.dtype), self._stored)
        for lane, part in enumerate(run.parts()):
            entries = value.resized(run.count) if run.stride == 1 else value.lane(lane)
            address = (self + part.start).address
            BODY.get().lines.append(f"store {entries.typed}, ptr {address}, align 1")


def local_array(dtype: str, count: int) -> Memory:
    """On the stack, so each thread has its own."""
    cells = BODY.get().cells
    address = f"%c{len(cells)}"
    cells.append(f"{address} = alloca [{count} x {type_name(dtype)}], align {CACHE_LINE}")
    return Memory(dtype, address)


class Cell:
    """A variable that a loop may change. LLVM keeps it in a register."""

    def __init__(self, start: Lanes) -> None:
        cells = BODY.get().cells
        self._start, self._address = start, f"%c{len(cells)}"
        cells.append(f"{self._address} = alloca {start.type}")
        self.value = start

    @property
    def value(self) -> Lanes:
        return replace(self._start, text=emit(f"load {self._start.type}, ptr {self._address}"))

    @value.setter
    def value(self, new: Lanes) -> None:
        BODY.get().lines.append(f"store {new.typed}, ptr {self._address}")
