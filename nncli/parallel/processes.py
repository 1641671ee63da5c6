"""This module is the `processes` backend: rank 0 spawns the other ranks and watches them."""

from __future__ import annotations

import ctypes
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from nncli.diagnostics import Diagnostic, NncliError
from nncli.parallel.channel import PipeChannel
from nncli.parallel.process_group import ProcessGroup, with_prefix
from nncli.parallel.shared_memory import SharedMemoryGroup, control_bytes, create_shared, map_shared

_PROGRAM = (sys.executable, "-P", "-m", "nncli.parallel.worker")
_GRACE_SECONDS = 3  # for rank 0 to reach a barrier, where it notices a failure
# Not Accelerate's: its pool cannot change later, and must be the same as rank 0's.
_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class _Interrupted(BaseException):
    """A watcher raises `_Interrupted` in rank 0 if that is too busy to notice a dead worker."""


@contextmanager
def spawn_workers(size: int, imports: Sequence[str] = ()) -> Iterator[ProcessGroup]:
    """Start `size - 1` workers without waiting for them, and yield rank 0's process group.

    Each worker imports `imports`, and then calls the function that rank 0 passes to the group's
    first `all_gather_object`.
    """
    main_thread, finished = threading.get_ident(), threading.Event()
    failures: list[NncliError] = []
    pipes: dict[int, IO[bytes]] = {}
    channel = PipeChannel(pipes)

    def watch(rank: int, worker: subprocess.Popen[bytes]) -> None:
        assert worker.stdout
        errors: list[Diagnostic] = []
        with suppress(EOFError, pickle.UnpicklingError):  # it may have died in mid-message
            while not isinstance(message := pickle.load(worker.stdout), list):
                channel.inbox.put(message)
            errors = message
        failures.append(failure := _worker_error(rank, errors, worker.wait()))
        channel.inbox.put(failure)
        if worker.returncode and not finished.wait(_GRACE_SECONDS):
            finished.set()
            thread, error = ctypes.c_ulong(main_thread), ctypes.py_object(_Interrupted)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, error)

    # Workers import what this process would. Their BLAS pools grow later if need be.
    env = (
        os.environ
        | dict.fromkeys(_THREAD_VARIABLES, "1")
        | {"PYTHONPATH": os.pathsep.join(sys.path)}
    )
    with ExitStack() as stack:
        path = stack.enter_context(create_shared(control_bytes(size)))
        for rank in range(1, size):
            command, pipe = [*_PROGRAM, path, str(rank), str(size), *imports], subprocess.PIPE
            worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env)
            stack.enter_context(worker)
            assert worker.stdin
            pipes[rank] = worker.stdin
            watcher = threading.Thread(target=watch, args=(rank, worker), daemon=True)
            watcher.start()
            stack.callback(_close, worker.stdin)
            stack.callback(watcher.join)
            stack.callback(worker.kill)
        stack.callback(finished.set)
        try:
            group = SharedMemoryGroup(
                "processes", 0, size, map_shared(path), lambda: next(iter(failures), None)
            )
            group.channel = channel
            yield group
        except _Interrupted:
            raise failures[0] from None


def _close(pipe: IO[bytes]) -> None:
    with suppress(OSError):  # it may hold a message for a worker that has died
        pipe.close()


def _worker_error(rank: int, errors: Sequence[Diagnostic], status: int) -> NncliError:
    """Explain why a worker ended, from its own diagnostics or else its exit status."""
    if errors and status > 0:
        return with_prefix(f"in worker {rank}: ", errors)
    if status >= 0:
        return NncliError(f"worker {rank} ended with status {status}")
    name = signal.Signals(-status).name if -status in [*signal.Signals] else f"signal {-status}"
    advice = "if the system ran out of memory, lower `parallel.workers` or `train.batch`"
    return NncliError(
        f"worker {rank} was killed by {name}", help=advice if name == "SIGKILL" else None
    )
