"""Kernels with their arguments, to be run one after another by a single call."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable, Sequence

import numpy as np

from nncli.engine.llvm.cache import load_kernel
from nncli.engine.llvm.dispatch import LINK
from nncli.engine.threads import NO_HELPERS, POOL

_FOLLOW = """@taking("int64", "int64")
def kernel(give_way, table, board):
    follow(table, board, give_way)
"""
_ATTEND = """@taking("int64")
def kernel(give_way, board):
    attend(board, give_way, share.part)
"""
_HEAD = 3  # the arguments of `_FOLLOW`, which stand before the table


def chain(rows: int, *calls: Sequence[int]) -> Callable[[], None]:
    """Each call is a kernel's address, the most threads for it, and its arrays' addresses."""
    place = _HEAD + LINK * (len(calls) + 1)
    table = np.zeros(place + sum(len(call) - 1 for call in calls), np.int64)
    address = table.ctypes.data
    table[:_HEAD] = _give_way(), address + 8 * _HEAD, NO_HELPERS.address
    for number, (kernel, most, *arrays) in enumerate(calls):
        table[_HEAD + LINK * number :][:LINK] = kernel, address + 8 * place, most
        table[place : place + 1 + len(arrays)] = rows, *arrays
        place += 1 + len(arrays)
    # Without declared argument types, ctypes passes its own objects on at a third of the cost.
    follow = ctypes.CFUNCTYPE(None)(load_kernel(_FOLLOW))
    run = functools.partial(follow, table.ctypes.data_as(ctypes.c_void_p))
    if (threads := max(call[1] for call in calls)) == 1:
        return run
    attend = _attendance()

    def run_in_pool() -> None:
        pool = POOL.get()
        table[_HEAD - 1] = pool.address
        pool.summon(threads, attend)
        run()

    return run_in_pool


def _attendance() -> Callable[[int, int], None]:
    kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(load_kernel(_ATTEND))
    return lambda board, helper: kernel((ctypes.c_int64 * 2)(_give_way(), board), helper)


@functools.cache
def _give_way() -> int:
    """The address of the system's call that lets another thread run."""
    if sys.platform == "win32":
        call = ctypes.windll.kernel32.SwitchToThread
    else:
        call = ctypes.CDLL(None).sched_yield
    return ctypes.cast(call, ctypes.c_void_p).value or 0
