"""The `processes` backend: this process leads, and starts and watches the other members."""

from __future__ import annotations

import ctypes
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from nncli.diagnostics import NncliError
from nncli.parallel.process_group import ProcessGroup
from nncli.parallel.shared_memory import mapped, offered
from nncli.parallel.shared_memory_group import SharedMemoryGroup, meeting_bytes

_PROGRAM = (sys.executable, "-P", "-m", "nncli.parallel.worker")
_GRACE = 3  # seconds for the leader to reach a barrier, where it hears of a failure
_POOL_SIZES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class _Interrupted(BaseException):
    pass


@contextmanager
def spawn_workers(size: int, imports: Sequence[str] = ()) -> Iterator[ProcessGroup]:
    """It does not wait for the workers. Each will call what the first `gather` brings from 0."""
    leader, over = threading.get_ident(), threading.Event()
    failures: list[NncliError] = []

    def watch(rank: int, worker: subprocess.Popen[bytes]) -> None:
        assert worker.stdout
        failures.append(_cause(rank, worker.stdout.read(), worker.wait()))
        if worker.returncode and not over.wait(_GRACE):
            over.set()
            thread, error = ctypes.c_ulong(leader), ctypes.py_object(_Interrupted)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, error)

    # Workers import what this process would. Their BLAS pools grow when they are told to.
    env = os.environ | dict.fromkeys(_POOL_SIZES, "1") | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with ExitStack() as stack:
        path = stack.enter_context(offered(meeting_bytes(size)))
        for rank in range(1, size):
            command, pipe = [*_PROGRAM, path, str(rank), str(size), *imports], subprocess.PIPE
            worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env)
            stack.enter_context(worker)
            watcher = threading.Thread(target=watch, args=(rank, worker), daemon=True)
            watcher.start()
            stack.callback(watcher.join)
            stack.callback(worker.kill)
        stack.callback(over.set)
        try:
            yield SharedMemoryGroup(
                "processes", 0, size, mapped(path), lambda: next(iter(failures), None)
            )
        except _Interrupted:
            raise failures[0] from None


def _cause(rank: int, last_words: bytes, status: int) -> NncliError:
    if last_words and status > 0:
        faults = pickle.loads(last_words)
        return NncliError.of(replace(x, message=f"in worker {rank}: {x.message}") for x in faults)
    if status >= 0:
        return NncliError(f"worker {rank} ended with status {status}")
    name = signal.Signals(-status).name if -status in [*signal.Signals] else f"signal {-status}"
    advice = "if the system ran out of memory, lower `parallel.workers` or `train.batch`"
    return NncliError(
        f"worker {rank} was killed by {name}", help=advice if name == "SIGKILL" else None
    )
