"""Kernels with their arguments, to be run one after another by a single call."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence

import numpy as np

from nncli.engine.native.cache import load_kernel
from nncli.engine.threads import THREADS, run_together
from nncli.ir.types import Array

_FOLLOW = '@taking("int64")\ndef kernel(rows, table):\n    follow(table)\n'


def chain(rows: int, *calls: Sequence[int]) -> Callable[[], None]:
    """Each call is a kernel's address, and then those of its arrays."""
    table = np.zeros(2 * len(calls) + 2 + sum(map(len, calls)) + 2, np.int64)
    address, place = table.ctypes.data, 2 * len(calls) + 2
    for number, (kernel, *arrays) in enumerate(calls):
        table[2 * number : 2 * number + 2] = kernel, address + 8 * place
        table[place : place + 1 + len(arrays)] = rows, *arrays
        place += 1 + len(arrays)
    table[-1] = address
    # Without declared argument types, ctypes passes its own objects on at a third of the cost.
    follow = ctypes.CFUNCTYPE(None)(load_kernel(_FOLLOW))
    return functools.partial(follow, table[-2:].ctypes.data_as(ctypes.c_void_p))


def streamer(target: Array, source: Array) -> Callable[[], None]:
    """Copies into a flat array that other cores read. The caller keeps both arrays alive.

    An ordinary store first takes its line back from every cache that holds it, which is several
    times slower where cores share no cache.
    """
    head = f"@taking{(target.dtype.name,) * 2}\ndef kernel(rows, target, source):\n"
    kernel = load_kernel(head + "    stream(target, source, rows)\n")
    return chain(len(target), [kernel, target.ctypes.data, source.ctypes.data])


def shared(rows: int, most: int, call: Sequence[int]) -> Callable[[], None]:
    """One kernel, in as many parts as there are threads when it runs."""

    @functools.cache
    def cut(parts: int) -> tuple[list[Callable[[], None]], Array]:
        shares = np.array([(part, parts) for part in range(parts)], np.int64)
        return [chain(rows, [*call, share.ctypes.data]) for share in shares], shares

    return lambda: run_together(cut(min(most, THREADS.get()))[0])
