"""One kernel on several threads, with no Python between them.

Each helper has a desk on the pool's board. The leader posts a part there, and takes it back if it
still lies there when the leader's own part is done. So a helper that is asleep, or has no core,
holds nobody up.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from nncli.engine.llvm.control_flow import count, only_if, repeat_while
from nncli.engine.llvm.memory import Cell, Memory, Whole
from nncli.engine.llvm.scalar_functions import clamp
from nncli.engine.llvm.vector import BODY, Lanes, cast, emit, select
from nncli.engine.threads import DESK, IN_CHAIN, OVER, PHASE

_STATE, _KERNEL, _ARGUMENTS, _PARTS = range(4)  # places on a helper's desk
_EMPTY, _POSTED, _TAKEN = range(3)
_IDLE_TURNS = 2000  # about a millisecond, which outlasts the Python between two chains


@dataclass(frozen=True)
class Share:
    """Which part of a kernel's work is this call's."""

    part: Whole
    parts: Whole

    def span(self, extent: Whole, unit: int = 1) -> tuple[Whole, Whole]:
        """The number of its first unit, and its length in entries."""
        units = cast((extent + unit - 1) // unit, "int64")
        first, end = (units * (self.part + at) // self.parts for at in (0, 1))
        return first, clamp(end * unit, 0, extent) - first * unit

    def pieces(self, extent: Whole, total: int) -> Iterator[tuple[Whole, Whole, Whole]]:
        """(number, start, length) of its pieces, of a `total` that is the same for any threads."""
        first, length = self.span(total)
        for piece in count(first + length, first):
            yield piece, *Share(piece, total).span(extent)


def run_part(kernel: Lanes, arguments: Lanes, part: Whole, parts: Whole) -> Lanes:
    numbers = ", ".join(cast(x, "int64").typed for x in (part, parts))
    call = f"call i64 {_pointer(kernel)}(ptr {_pointer(arguments)}, {numbers})"
    return Lanes("int64", 1, emit(call))


def run_shared(
    board: Memory, give_way: Lanes, kernel: Lanes, arguments: Lanes, parts: Lanes
) -> Lanes:
    """`give_way` is the address of the system's call that lets other threads run."""
    for part in count(parts, 1):
        writer = board + part * DESK
        writer[_KERNEL], writer[_ARGUMENTS], writer[_PARTS] = kernel, arguments, parts
        publish(writer + _STATE, _POSTED)
    result = run_part(kernel, arguments, 0, parts)
    for part in count(parts, 1):
        _do_if_posted(board + part * DESK, part)
    for part in count(parts, 1):
        _wait_until_empty(board + part * DESK, give_way)
    return result


def attend(board: Memory, give_way: Lanes, helper: Lanes) -> None:
    """A helper's life, until it has been idle for a while between chains."""
    idle = Cell(cast(0, "int64"))
    for _ in repeat_while(lambda: idle.value < _IDLE_TURNS):
        worked, phase = _do_if_posted(board + helper * DESK, helper), _latest(board + PHASE)
        for _ in only_if(~worked):
            _call(give_way)
        waited = select(worked | (phase == IN_CHAIN), 0, idle.value + 1)
        idle.value = select(phase == OVER, _IDLE_TURNS, waited)


def publish(place: Memory, number: int) -> None:
    """Whoever sees this number sees all that was written before it."""
    BODY.get().lines.append(f"store atomic i64 {number}, ptr {place.address} release, align 8")


def _do_if_posted(writer: Memory, part: Whole) -> Lanes:
    state, is_ours = writer + _STATE, Cell(cast(False, "bool"))
    for _ in only_if(_latest(state) == _POSTED):
        swap = emit(f"cmpxchg ptr {state.address}, i64 {_POSTED}, i64 {_TAKEN} acquire monotonic")
        is_ours.value = Lanes("bool", 1, emit(f"extractvalue {{i64, i1}} {swap}, 1"))
    for _ in only_if(is_ours.value):
        run_part(writer[_KERNEL], writer[_ARGUMENTS], part, writer[_PARTS])
        publish(state, _EMPTY)
    return is_ours.value


def _wait_until_empty(writer: Memory, give_way: Lanes) -> None:
    for _ in repeat_while(lambda: _latest(writer + _STATE) != _EMPTY):
        _call(give_way)


def _latest(place: Memory) -> Lanes:
    return Lanes("int64", 1, emit(f"load atomic i64, ptr {place.address} acquire, align 8"))


def _call(address: Lanes) -> None:
    emit(f"call i32 {_pointer(address)}()")


def _pointer(address: Lanes) -> str:
    return emit(f"inttoptr {address.typed} to ptr")
