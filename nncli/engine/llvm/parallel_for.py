"""This module runs one kernel on several threads, without going through Python.

Each worker thread spins on its mailbox in the `ThreadPool`. The main thread posts one part of the
work to each mailbox and does part 0. It then does any part that is still unclaimed, so a worker
that is asleep or has no core delays nobody.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from nncli.engine.llvm.builder import emit, emit_void
from nncli.engine.llvm.control_flow import if_then, loop_range, while_loop
from nncli.engine.llvm.memory import Index, MemRef, Variable
from nncli.engine.llvm.scalar_functions import clamp
from nncli.engine.llvm.vector import Vector, cast, select
from nncli.engine.threads import CLOSED, IN_CHAIN, MAILBOX_SIZE, POOL_STATE

_STATE, _KERNEL, _ARGUMENTS, _PARTS = range(4)  # offsets in a worker's mailbox
_EMPTY, _POSTED, _TAKEN = range(3)  # the values of its state
_IDLE_SPINS = 2000  # about a millisecond, which outlasts the Python between two chains


@dataclass(frozen=True)
class ThreadShare:
    """A `ThreadShare` says which of a kernel's `parts` equal parts this call computes."""

    part: Index
    parts: Index

    def span(self, extent: Index, unit: int = 1) -> tuple[Index, Index]:
        """Return this part of an axis: its start in `unit`s, and its length in elements."""
        units = cast((extent + unit - 1) // unit, "int64")
        first, end = (units * (self.part + at) // self.parts for at in (0, 1))
        return first, clamp(end * unit, 0, extent) - first * unit

    def chunks(self, extent: Index, total: int) -> Iterator[tuple[Index, Index, Index]]:
        """Cut an axis into `total` chunks, and yield (index, start, length) for this part's.

        The chunks do not depend on the number of threads, so neither do their partial sums.
        """
        first, length = self.span(total)
        for chunk in loop_range(first + length, first):
            yield chunk, *ThreadShare(chunk, total).span(extent)


def run_part(kernel: Vector, arguments: Vector, part: Index, parts: Index) -> Vector:
    """Call the kernel at an address, for one part of its work."""
    numbers = ", ".join(cast(x, "int64").typed for x in (part, parts))
    call = f"call i64 {_pointer(kernel)}(ptr {_pointer(arguments)}, {numbers})"
    return Vector("int64", 1, emit(call))


def parallel_for(
    mailboxes: MemRef, sched_yield: Vector, kernel: Vector, arguments: Vector, parts: Vector
) -> Vector:
    """Run a kernel in `parts` parts, wait for them all, and return part 0's result.

    `sched_yield` is the address of the system call that lets other threads run.
    """
    for part in loop_range(parts, 1):
        mailbox = mailboxes + part * MAILBOX_SIZE
        mailbox[_KERNEL], mailbox[_ARGUMENTS], mailbox[_PARTS] = kernel, arguments, parts
        store_release(mailbox + _STATE, _POSTED)
    result = run_part(kernel, arguments, 0, parts)
    for part in loop_range(parts, 1):
        _run_if_posted(mailboxes + part * MAILBOX_SIZE, part)
    for part in loop_range(parts, 1):
        _wait_until_empty(mailboxes + part * MAILBOX_SIZE, sched_yield)
    return result


def worker_loop(mailboxes: MemRef, sched_yield: Vector, worker: Vector) -> None:
    """Run the parts posted to a worker, until the pool closes or has been idle for a while."""
    idle = Variable(cast(0, "int64"))
    for _ in while_loop(lambda: idle.value < _IDLE_SPINS):
        worked = _run_if_posted(mailboxes + worker * MAILBOX_SIZE, worker)
        state = _load_acquire(mailboxes + POOL_STATE)
        for _ in if_then(~worked):
            _call(sched_yield)
        waited = select(worked | (state == IN_CHAIN), 0, idle.value + 1)
        idle.value = select(state == CLOSED, _IDLE_SPINS, waited)


def store_release(slot: MemRef, number: int) -> None:
    """Store atomically. A thread that loads the number also sees all earlier stores."""
    emit_void(f"store atomic i64 {number}, ptr {slot.address} release, align 8")


def _run_if_posted(mailbox: MemRef, part: Index) -> Vector:
    """Claim and run the part in a mailbox, if there is one. Return whether there was."""
    state, is_ours = mailbox + _STATE, Variable(cast(False, "bool"))
    for _ in if_then(_load_acquire(state) == _POSTED):
        swap = emit(f"cmpxchg ptr {state.address}, i64 {_POSTED}, i64 {_TAKEN} acquire monotonic")
        is_ours.value = Vector("bool", 1, emit(f"extractvalue {{i64, i1}} {swap}, 1"))
    for _ in if_then(is_ours.value):
        run_part(mailbox[_KERNEL], mailbox[_ARGUMENTS], part, mailbox[_PARTS])
        store_release(state, _EMPTY)
    return is_ours.value


def _wait_until_empty(mailbox: MemRef, sched_yield: Vector) -> None:
    for _ in while_loop(lambda: _load_acquire(mailbox + _STATE) != _EMPTY):
        _call(sched_yield)


def _load_acquire(slot: MemRef) -> Vector:
    return Vector("int64", 1, emit(f"load atomic i64, ptr {slot.address} acquire, align 8"))


def _call(address: Vector) -> None:
    emit(f"call i32 {_pointer(address)}()")


def _pointer(address: Vector) -> str:
    return emit(f"inttoptr {address.typed} to ptr")
