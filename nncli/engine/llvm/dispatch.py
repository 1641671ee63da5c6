"""This module has the native code that runs a chain of kernels on threads, without Python.

A chain is a table of (kernel, arguments, maximum threads) records that ends in zeros. Each kernel
returns how many records to advance, so a recipe's loop can jump back.

Each worker thread spins on its mailbox in the `ThreadPool`. The main thread posts one part of a
kernel to each mailbox and does part 0. It then does any part that is still unclaimed, so a worker
that is asleep or has no core delays nobody.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from nncli.engine.llvm.builder import emit, emit_void
from nncli.engine.llvm.control_flow import Dim, if_then, loop_range, while_loop
from nncli.engine.llvm.memory import Index, MemRef, Variable
from nncli.engine.llvm.vector import Vector, cast, clamp, select
from nncli.engine.threads import (
    BETWEEN_CHAINS,
    CLOSED,
    IN_CHAIN,
    MAILBOX_SIZE,
    POOL_STATE,
    THREAD_COUNT,
)

RECORD_SIZE = 3  # integers in a record of the table

_STATE, _KERNEL, _ARGUMENTS, _PARTS = range(4)  # offsets in a worker's mailbox
_EMPTY, _POSTED, _TAKEN = range(3)  # the values of its state
_IDLE_SPINS = 2000  # about a millisecond, which outlasts the Python between two chains


def run_chain(table: MemRef, mailboxes: MemRef, sched_yield: Vector) -> None:
    """Run the kernels of a table, each on as many threads as it and the pool allow."""
    _store_release(mailboxes + POOL_STATE, IN_CHAIN)
    cursor = Variable(cast(0, "int64"))
    for _ in while_loop(lambda: table[cursor.value] != 0):
        kernel, arguments, max_threads = (table[cursor.value + i] for i in range(RECORD_SIZE))
        parts = clamp(max_threads, 1, mailboxes[THREAD_COUNT])
        cursor.value += parallel_for(mailboxes, sched_yield, kernel, arguments, parts) * RECORD_SIZE
    _store_release(mailboxes + POOL_STATE, BETWEEN_CHAINS)


def next_step(
    counter: MemRef, active: MemRef, taken: MemRef, axis: Dim, direction: int, exit_jump: int
) -> Vector:
    """Advance a loop's counter, and return the jump to take in the chain.

    The jump is 1 (into the body) at an active step, 0 (to this kernel again) at an inactive one,
    and `exit_jump` after the last. `axis` has the number of steps, and the stride of `active`.
    """
    counter[0] = step = counter[0] + direction
    inside = clamp(step, 0, axis.extent - 1)
    is_taken = (step == inside) & active[inside * axis.strides[0]]
    taken[inside] = taken[inside] | is_taken
    return select(step == inside, cast(is_taken, "int64"), exit_jump)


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


def _run_part(kernel: Vector, arguments: Vector, part: Index, parts: Index) -> Vector:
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
        _store_release(mailbox + _STATE, _POSTED)
    result = _run_part(kernel, arguments, 0, parts)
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


def _store_release(slot: MemRef, number: int) -> None:
    """Store atomically. A thread that loads the number also sees all earlier stores."""
    emit_void(f"store atomic i64 {number}, ptr {slot.address} release, align 8")


def _run_if_posted(mailbox: MemRef, part: Index) -> Vector:
    """Claim and run the part in a mailbox, if there is one. Return whether there was."""
    state, is_ours = mailbox + _STATE, Variable(cast(False, "bool"))
    for _ in if_then(_load_acquire(state) == _POSTED):
        swap = emit(f"cmpxchg ptr {state.address}, i64 {_POSTED}, i64 {_TAKEN} acquire monotonic")
        is_ours.value = Vector("bool", 1, emit(f"extractvalue {{i64, i1}} {swap}, 1"))
    for _ in if_then(is_ours.value):
        _run_part(mailbox[_KERNEL], mailbox[_ARGUMENTS], part, mailbox[_PARTS])
        _store_release(state, _EMPTY)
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
