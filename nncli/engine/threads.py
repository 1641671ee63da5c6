"""The threads of one process. They share large products, and no result depends on their number."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from nncli.ir.types import using

MULTIPLIES_A_THREAD = 8_000_000  # in smaller products, waking a thread costs more than it saves
THREADS: ContextVar[int] = ContextVar("threads", default=1)


def usable_threads() -> int:
    """BLAS has sized its pool by the cores that this process may use, and by OMP_NUM_THREADS."""
    pools = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    return int(max(pools, default=1))


@contextmanager
def computing(threads: int | None = None) -> Iterator[None]:
    """Programs run inside this. They are watched for NaN, so NumPy need not warn of it."""
    with (
        threadpool_limits(threads, "blas"),
        using(THREADS, threads or usable_threads()),
        np.errstate(all="ignore"),
    ):
        yield


def run_together(calls: Sequence[Callable[[], None]]) -> None:
    others = [_pool().submit(call) for call in calls[1:]]
    calls[0]()
    for other in others:
        other.result()


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=1024)  # it starts only those that are needed
