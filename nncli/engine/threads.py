"""The threads of one process. They share kernels, whose bits do not depend on their number."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import ContextVar

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from nncli.engine.arena import CACHE_LINE, aligned_zeros
from nncli.ir.types import using

DESK = 2 * CACHE_LINE // 8  # numbers on the board for each thread; cores fetch lines in pairs
THREADS, PHASE = 0, 1  # places on the leader's desk
BETWEEN_CHAINS, IN_CHAIN, OVER = 0, 1, 2


class Pool:
    """The calling thread, which leads, and helpers that start when they are first needed."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.board = aligned_zeros(threads * DESK, "int64")
        """Where kernels are handed out, without Python. See `native/sharing.py`."""
        self.board[THREADS] = threads
        self.address = self.board.ctypes.data
        self._executor = ThreadPoolExecutor(max(1, threads - 1), "nncli")
        self._attending: dict[int, Future[None]] = {}

    def summon(self, threads: int, attend: Callable[[int, int], None]) -> None:
        """Have that many threads watch the board. A helper goes back to sleep when it is idle."""
        for helper in range(1, min(threads, self.threads)):
            if helper not in self._attending or self._attending[helper].done():
                self._attending[helper] = self._executor.submit(attend, self.address, helper)

    def close(self) -> None:
        self.board[PHASE] = OVER
        self._executor.shutdown()


NO_HELPERS = Pool(1)
POOL: ContextVar[Pool] = ContextVar("pool", default=NO_HELPERS)


def usable_threads() -> int:
    """BLAS has sized its pool by the cores that this process may use, and by OMP_NUM_THREADS."""
    pools = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    return int(max(pools, default=1))


@contextmanager
def thread_limit(threads: int | None = None) -> Iterator[None]:
    """Programs run inside this. They are watched for NaN, so NumPy need not warn of it."""
    with (
        threadpool_limits(threads, "blas"),
        closing(Pool(threads or usable_threads())) as pool,
        using(POOL, pool),
        np.errstate(all="ignore"),
    ):
        yield
