"""A `Channel` passes messages between two ranks, where work is handed out and not shared."""

from __future__ import annotations

import pickle
import time
from collections.abc import Mapping
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO, Any

_POLL_SECONDS = 0.003


class Channel:
    """A `Channel` is one rank's end of the connections between rank 0 and each other rank.

    This base class connects threads, which put their messages into `inbox`.
    """

    def __init__(self) -> None:
        self.inbox: SimpleQueue[Any] = SimpleQueue()

    def send(self, rank: int, message: object) -> None:
        self.inbox.put(message)

    def receive(self, timeout: float) -> Any:
        """Return the next message from any rank, or None if none comes in `timeout` seconds."""
        with suppress(Empty):
            return self.inbox.get(timeout=timeout)
        return None


class PipeChannel(Channel):
    """A `PipeChannel` writes pickles to the `pipes` of other processes, by their rank."""

    def __init__(self, pipes: Mapping[int, IO[bytes]]) -> None:
        super().__init__()
        self._pipes = pipes

    def send(self, rank: int, message: object) -> None:
        with suppress(OSError):  # the reader of the other pipe reports a process that has ended
            self._pipes[rank].write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
            self._pipes[rank].flush()


class MpiChannel(Channel):
    """An `MpiChannel` polls a communicator, because a blocking call would keep a core busy."""

    def __init__(self, communicator: Any) -> None:
        super().__init__()
        self._communicator = communicator

    def send(self, rank: int, message: object) -> None:
        self._communicator.send(message, rank)

    def receive(self, timeout: float) -> Any:
        deadline = time.monotonic() + timeout
        while not self._communicator.iprobe():
            message = super().receive(min(timeout, _POLL_SECONDS))
            if message is not None or time.monotonic() >= deadline:
                return message
        return self._communicator.recv()
