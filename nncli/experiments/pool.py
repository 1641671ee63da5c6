"""This module hands tasks to whichever rank is idle, be it a spawned worker or an MPI rank.

Rank 0 coordinates in its main thread, and works in another. Tasks differ in length, so the ranks
exchange messages and do not synchronise.
"""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

from nncli.diagnostics import NncliError
from nncli.engine.program import reusing_programs
from nncli.experiments.result import Result
from nncli.parallel.channel import Channel
from nncli.parallel.process_group import ProcessGroup
from nncli.runtime.launcher import Launcher
from nncli.storage.run_folder import RunFolder
from nncli.training.steps.protocol import PauseRequest
from nncli.training.trainer import deferring_signals

_TICK_SECONDS = 0.1

Outcome = tuple[Result | None, dict[str, Any]]
"""An experiment's model, unless a signal came before there was one, and the run's summary."""


def without_model(folder: RunFolder, signal: int, started: float, **totals: int) -> Outcome:
    """Return the outcome of an experiment that a signal stopped before it had a model."""
    facts = {"seconds": time.perf_counter() - started, "metrics": {}, "signal": signal}
    return None, {"run": str(folder.path), **totals, **facts}


class Coordinator(Protocol):
    """A `Coordinator` chooses the tasks and takes their results, on rank 0."""

    @property
    def work(self) -> Callable[[Any, Worker], Any]:
        """The function that runs a task on any rank. The other ranks get it as a pickle."""

    def next_task(self) -> Any:
        """Return a task, or None if there is none until a running one has ended."""

    def receive(self, message: Any) -> None:
        """Take a task's result, or a message that it sends on the way. None is a clock tick."""

    def finish(self, signal: int) -> Outcome:
        """Save the run, after the last task or the `signal` that has stopped them."""


class _Stop(NamedTuple):
    signal: int


class _Exit:
    """An `_Exit` tells a rank that no task will come. It also stops one that is running."""

    signal = int(signal.SIGTERM)


class _Done(NamedTuple):
    rank: int
    result: Any
    """The task's result, or the exception that it raised."""
    signal: int


@dataclass
class Worker:
    """A `Worker` is what a running task knows of its pool."""

    send: Callable[[object], None]
    """The function that passes a message to the coordinator."""
    _orders: Channel
    _pause: PauseRequest
    _must_exit: bool = False

    def stop_signal(self, caught: int) -> int:
        """Return the number of the signal that should stop the task, or else 0.

        Training has its own handlers. A signal that it has `caught` stops the whole pool.
        """
        self._pause.signal = max(self._pause.signal, caught)
        if order := self._orders.receive(0):
            self._pause.signal = order.signal
            self._must_exit |= isinstance(order, _Exit)
        return self._pause.signal

    def serve(self, rank: int, work: Callable[[Any, Worker], Any]) -> None:
        """Run the tasks that come, until there are no more."""
        with reusing_programs():
            while not self._must_exit:
                order = self._orders.receive(_TICK_SECONDS)
                self._must_exit = isinstance(order, _Exit)
                if order is None or isinstance(order, _Stop | _Exit):  # no task is running
                    continue
                try:
                    result = work(order, self)
                except Exception as error:
                    if rank and not isinstance(error, NncliError):
                        raise  # the launcher reports a crash of the whole process
                    result = error
                self.send(_Done(rank, result, self._pause.signal))


def run_experiment(launcher: Launcher, begin: Callable[[], Coordinator]) -> Outcome:
    """Run all tasks of the coordinator that `begin` returns on rank 0, and finish it.

    Under MPI every rank calls this. Ranks other than 0 get no result, and a summary with `rank`.
    """
    group = launcher.group
    own = group.run_on_all(lambda: None if group.rank else begin())
    stopped_by = launcher.run(_run_on_rank, own.work if own else None, root_callbacks=[own])
    result, summary = group.run_on_all(lambda: own.finish(stopped_by) if own else (None, {}))
    summary = group.all_gather_object(summary)[0]
    return result, summary | {"rank": group.rank} if group.rank else summary


def _run_on_rank(
    group: ProcessGroup, work: Callable[[Any, Worker], Any], coordinators: Sequence[Coordinator]
) -> int:
    pause = PauseRequest()

    def take_part() -> None:
        if group.rank:
            Worker(partial(group.channel.send, 0), group.channel, pause).serve(group.rank, work)
        else:
            _Pool(group, work, pause).run(coordinators[0])

    with deferring_signals(pause):
        group.run_on_all(take_part)
    return max(group.all_gather_object(pause.signal))


class _Pool:
    """A `_Pool` tracks which ranks are busy, and runs rank 0's own worker in a thread."""

    def __init__(
        self, group: ProcessGroup, work: Callable[[Any, Worker], Any], pause: PauseRequest
    ) -> None:
        self._ranks, self._pause, self._own_orders = range(group.size), pause, Channel()
        self._channel = group.channel if group.size > 1 else Channel()
        self._busy: set[int] = set()
        self._error: Exception | None = None
        worker = Worker(self._channel.inbox.put, self._own_orders, PauseRequest())
        self._thread = threading.Thread(target=worker.serve, args=(0, work), daemon=True)

    def run(self, coordinator: Coordinator) -> None:
        """Run all tasks. After an error or a signal, stop those that are running, and wait."""
        self._thread.start()
        try:
            self._run_tasks(coordinator)
        except BaseException:  # after a second Ctrl-C, the thread must not train on
            self._send(0, _Exit())
            raise
        for rank in self._ranks:
            self._send(rank, _Exit())
        self._thread.join()
        if self._error:
            raise self._error

    def _run_tasks(self, coordinator: Coordinator) -> None:
        is_stopping = False
        while True:
            if not is_stopping and (self._error or self._pause.signal):
                is_stopping = True
                for rank in self._busy:
                    self._send(rank, _Stop(self._pause.signal or signal.SIGTERM))
            try:
                if not is_stopping:
                    self._start_tasks(coordinator)
                if not self._busy:
                    break
                self._receive(coordinator)
            except Exception as error:
                self._error = self._error or error

    def _start_tasks(self, coordinator: Coordinator) -> None:
        for rank in self._ranks:
            if rank not in self._busy and (task := coordinator.next_task()) is not None:
                self._busy.add(rank)
                self._send(rank, task)

    def _receive(self, coordinator: Coordinator) -> None:
        message = self._channel.receive(_TICK_SECONDS)
        if isinstance(message, NncliError):  # a worker has died
            self._busy &= {0}
        elif isinstance(message, _Done):
            self._busy.discard(message.rank)
            if not self._error:
                self._pause.signal = self._pause.signal or message.signal
            message = message.result
        if isinstance(message, Exception):
            raise message
        if not self._error:
            coordinator.receive(message)

    def _send(self, rank: int, order: object) -> None:
        (self._channel if rank else self._own_orders).send(rank, order)
