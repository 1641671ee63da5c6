"""This module manages the threads of one process, both BLAS's and those that run kernels.

A kernel's results do not depend on the number of threads.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import ContextVar

import numpy as np
from threadpoolctl import ThreadpoolController

from nncli.engine.arena import CACHE_LINE, aligned_zeros
from nncli.ir.types import using
from nncli.resources import core_limit, usable_cores

MAILBOX_SIZE = 2 * CACHE_LINE // 8  # integers for each thread; cores fetch lines in pairs
THREAD_COUNT, POOL_STATE = 0, 1  # offsets in the main thread's mailbox
BETWEEN_CHAINS, IN_CHAIN, CLOSED = 0, 1, 2  # the values of the pool's state


class ThreadPool:
    """A `ThreadPool` is the calling thread, plus workers that start when first needed."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.mailboxes = aligned_zeros(threads * MAILBOX_SIZE, "int64")
        """The shared memory through which `llvm/dispatch.py` posts work to each thread."""
        self.mailboxes[THREAD_COUNT] = threads
        self.address = self.mailboxes.ctypes.data
        self._executor = ThreadPoolExecutor(max(1, threads - 1), "nncli")
        self._workers: dict[int, Future[None]] = {}

    def wake(self, threads: int, worker_loop: Callable[[int, int], None]) -> None:
        """Have `threads` threads in all poll their mailboxes. An idle worker goes back to sleep."""
        for worker in range(1, min(threads, self.threads)):
            if worker not in self._workers or self._workers[worker].done():
                self._workers[worker] = self._executor.submit(worker_loop, self.address, worker)

    def close(self) -> None:
        self.mailboxes[POOL_STATE] = CLOSED
        self._executor.shutdown()


SINGLE_THREAD = ThreadPool(1)
THREAD_POOL: ContextVar[ThreadPool] = ContextVar("pool", default=SINGLE_THREAD)


@functools.cache
def _blas() -> ThreadpoolController:
    """Find NumPy's BLAS library. The search takes a millisecond, so it is done once."""
    return ThreadpoolController().select(user_api="blas")


def usable_threads() -> int:
    """Return the size of BLAS's pool, which follows OMP_NUM_THREADS, up to the usable cores."""
    pools = [library.num_threads for library in _blas().lib_controllers]
    if not pools:  # Apple's Accelerate has none to see
        pools = [core_limit() if (own := THREAD_POOL.get()) is SINGLE_THREAD else own.threads]
    return int(min(max(pools), usable_cores()))


@contextmanager
def thread_limit(threads: int | None = None) -> Iterator[None]:
    """Run programs on at most `threads` threads, by default all, inside a `with` block.

    NumPy's floating-point warnings are off in the block, because callers check for NaN themselves.
    """
    threads = threads or usable_threads()
    with (
        _blas().limit(limits=threads),
        closing(ThreadPool(threads)) as pool,
        using(THREAD_POOL, pool),
        np.errstate(all="ignore"),
    ):
        yield
