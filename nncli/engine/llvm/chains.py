"""This module binds a chain of kernels to their arguments, so that one C call runs them all.

It builds the table that `dispatch.run_chain` walks.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nncli.engine.arena import TokenArena, TokenArgument
from nncli.engine.llvm.cache import load_kernel
from nncli.engine.llvm.dispatch import RECORD_SIZE
from nncli.engine.threads import SINGLE_THREAD, THREAD_POOL
from nncli.ir.types import Array

_RUN_CHAIN = """@signature("int64", "int64")
def kernel(sched_yield, table, mailboxes):
    run_chain(table, mailboxes, sched_yield)
"""
_WORKER_LOOP = """@signature("int64")
def kernel(sched_yield, mailboxes):
    worker_loop(mailboxes, sched_yield, share.part)
"""
_HEADER_SIZE = 3  # the arguments of `_RUN_CHAIN`, which come before the table


def chain(*calls: Sequence[Any]) -> Callable[[], None]:
    """Return a function that runs the kernels in order.

    Each call has a kernel's address, its maximum number of threads, its number of rows, and its
    arrays' addresses. Each `TokenArgument` is written into the table before each run.
    """
    offset = _HEADER_SIZE + RECORD_SIZE * (len(calls) + 1)
    table = np.zeros(offset + sum(len(call) - 2 for call in calls), np.int64)
    address = table.ctypes.data
    table[:_HEADER_SIZE] = _sched_yield(), address + 8 * _HEADER_SIZE, SINGLE_THREAD.address
    varying: dict[TokenArena, dict[int, tuple[int, ...]]] = {}
    for number, (kernel, max_threads, *arguments) in enumerate(calls):
        start = _HEADER_SIZE + RECORD_SIZE * number
        table[start : start + RECORD_SIZE] = kernel, address + 8 * offset, max_threads
        for slot, argument in enumerate(arguments, offset):
            if isinstance(argument, TokenArgument):
                varying.setdefault(argument.arena, {})[slot] = argument.weights
            else:
                table[slot] = argument
        offset += len(arguments)
    run = _runner(table, max(call[1] for call in calls))
    updates = [(x.state, np.array([*own]), np.array([*own.values()])) for x, own in varying.items()]

    def update_and_run() -> None:
        for state, slots, weights in updates:
            table[slots] = weights @ state
        run()

    return update_and_run if updates else run


def _runner(table: Array, threads: int) -> Callable[[], None]:
    """Return a function that runs the kernels of a table, on up to `threads` threads."""
    # Without declared argument types, ctypes passes its own objects on at a third of the cost.
    run_chain = ctypes.CFUNCTYPE(None)(load_kernel(_RUN_CHAIN))
    run = functools.partial(run_chain, table.ctypes.data_as(ctypes.c_void_p))
    if threads == 1:
        return run
    polling = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(load_kernel(_WORKER_LOOP))

    def worker_loop(mailboxes: int, worker: int) -> None:
        polling((ctypes.c_int64 * 2)(_sched_yield(), mailboxes), worker)

    def run_in_pool() -> None:
        pool = THREAD_POOL.get()
        table[_HEADER_SIZE - 1] = pool.address
        pool.wake(threads, worker_loop)
        run()

    return run_in_pool


@functools.cache
def _sched_yield() -> int:
    """Return the address of the system call that lets another thread run."""
    if sys.platform == "win32":
        call = ctypes.windll.kernel32.SwitchToThread
    else:
        call = ctypes.CDLL(None).sched_yield
    return ctypes.cast(call, ctypes.c_void_p).value or 0
