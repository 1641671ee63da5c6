"""This module has the native loop that runs a chain of kernels, and the kernel that steps a `Loop`.

A chain is a table of (kernel, arguments, maximum threads) records that ends in zeros. Each kernel
returns how many records to advance, so a recipe's loop can jump back without Python.
"""

from __future__ import annotations

from nncli.engine.llvm.control_flow import while_loop
from nncli.engine.llvm.memory import MemRef, Variable
from nncli.engine.llvm.parallel_for import parallel_for, store_release
from nncli.engine.llvm.scalar_functions import clamp
from nncli.engine.llvm.vector import Vector, cast, select
from nncli.engine.threads import BETWEEN_CHAINS, IN_CHAIN, POOL_STATE, THREAD_COUNT

RECORD_SIZE = 3  # integers in a record of the table


def run_chain(table: MemRef, mailboxes: MemRef, sched_yield: Vector) -> None:
    """Run the kernels of a table, each on as many threads as it and the pool allow."""
    store_release(mailboxes + POOL_STATE, IN_CHAIN)
    cursor = Variable(cast(0, "int64"))
    for _ in while_loop(lambda: table[cursor.value] != 0):
        kernel, arguments, max_threads = (table[cursor.value + i] for i in range(RECORD_SIZE))
        parts = clamp(max_threads, 1, mailboxes[THREAD_COUNT])
        cursor.value += parallel_for(mailboxes, sched_yield, kernel, arguments, parts) * RECORD_SIZE
    store_release(mailboxes + POOL_STATE, BETWEEN_CHAINS)


def next_step(
    counter: MemRef,
    active: MemRef,
    stride: int,
    taken: MemRef,
    steps: int,
    direction: int,
    exit_jump: int,
) -> Vector:
    """Advance a loop's counter, and return the jump to take in the chain.

    The jump is 1 (into the body) at an active step, 0 (to this kernel again) at an inactive one,
    and `exit_jump` after the last.
    """
    counter[0] = step = counter[0] + direction
    inside = clamp(step, 0, steps - 1)
    is_taken = (step == inside) & active[inside * stride]
    taken[inside] = taken[inside] | is_taken
    return select(step == inside, cast(is_taken, "int64"), exit_jump)
