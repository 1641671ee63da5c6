"""A team on one host. Its members meet in shared memory, whoever started them."""

from __future__ import annotations

import functools
import itertools
import os
import pickle
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, TypeVar, cast

import numpy as np

from nncli.engine.arena import CACHE_LINE
from nncli.ir.types import Array
from nncli.parallel.process_group import AllToAllBuffer, ProcessGroup
from nncli.parallel.shared_memory import Parcel, mapped, offered, whole_lines

T = TypeVar("T")

_COUNTER = 2 * CACHE_LINE  # bytes for each member's count of barriers; cores fetch lines in pairs
_MAILBOX = 1 << 18  # bytes; longer pickles go in several turns
_SPIN = 2e-3  # seconds before a waiting member starts to sleep
_LONGEST_SLEEP = 5e-3
_give_way = getattr(os, "sched_yield", functools.partial(time.sleep, 0))


def meeting_bytes(size: int) -> int:
    """How much memory a team of that size meets in."""
    return size * (_COUNTER + 2 * _MAILBOX)


class SharedMemoryGroup(ProcessGroup):
    """What is posted before a barrier is read after it, so two buffers taking turns are enough."""

    def __init__(
        self,
        backend: str,
        rank: int,
        size: int,
        meeting: Array,
        failure: Callable[[], BaseException | None] = lambda: None,
    ) -> None:
        """`failure` says why to give up waiting, if there is a reason."""
        self.backend, self.rank, self.size, self.is_host_root = backend, rank, size, rank == 0
        self._counters = meeting[: size * _COUNTER].data.cast("q")[:: _COUNTER // 8]
        self._mailboxes = meeting[size * _COUNTER : meeting_bytes(size)].reshape(2, size, -1)
        self._barriers, self._failure = 0, failure
        self._fence = threading.Lock()
        self._fence.acquire()

    def barrier(self) -> None:
        # Releasing and taking a lock orders this core's reads and writes, as ARM needs.
        fence, counters = self._fence, self._counters
        fence.release()
        fence.acquire()
        counters[self.rank] = self._barriers = count = self._barriers + 1
        if min(counters) < count:
            self._wait_for(count)
        fence.release()
        fence.acquire()

    def _wait_for(self, count: int) -> None:
        counters, started = self._counters, time.perf_counter()
        while min(counters) < count:
            if (waited := time.perf_counter() - started) < _SPIN:
                _give_way()
            elif (failure := self._failure()) and min(counters) < count:
                raise failure
            else:
                time.sleep(min(waited / 50, _LONGEST_SLEEP))
        self.wait_seconds += time.perf_counter() - started

    def all_gather_object(self, value: T) -> list[T]:
        return self._exchange(value, reads=True)

    def gather_object(self, value: T) -> list[T]:
        return self._exchange(value, reads=not self.rank, posts=bool(self.rank))

    def _exchange(self, value: T, *, reads: bool, posts: bool = True) -> list[T]:
        own = np.frombuffer(pickle.dumps(value if posts else None, -1), np.uint8)
        others = {rank: bytearray() for rank in range(self.size) if reads and rank != self.rank}
        room = _MAILBOX - 8
        for start in itertools.count(0, room):
            boxes, part = self._mailboxes[self._barriers % 2], own[start : start + room]
            lengths = boxes.view(np.int64)[:, -1]
            boxes[self.rank, : len(part)], lengths[self.rank] = part, len(own)
            self.barrier()
            left = [max(0, length - start) for length in lengths.tolist()]
            for rank, pickled in others.items():
                pickled += boxes[rank, : min(room, left[rank])].data
            if max(left) <= room:
                break
        ranks = range(self.size if reads else 0)
        return [pickle.loads(others[rank]) if rank in others else value for rank in ranks]

    def broadcast_on_host(self, value: T | None) -> T:
        own, arrays = (None, []) if self.rank else Parcel.of(value)
        parcel = cast("Parcel", self.all_gather_object(own)[0])
        memory = self._memory(parcel.size)
        if own:
            own.fill(memory, arrays)
        self.barrier()
        return cast("T", parcel.unpacked(memory))

    def zeros(self, count: int, dtype: str) -> Array:
        return self._memory(count * np.dtype(dtype).itemsize).view(dtype)

    def write_on_root(self, array: Array, change: Callable[[], T]) -> T:
        self.barrier()
        return self.run_on_root(change)

    def all_gather_buffer(self, count: int, dtype: str) -> Callable[[Array], Array]:
        turns = [*self._rows(2 * self.size, count, dtype).reshape(2, self.size, count)]
        own_rows = [rows[self.rank] for rows in turns]
        taken = (self.size - 1) * own_rows[0].nbytes

        def post(own: Array) -> Array:
            turn = self._barriers % 2
            own_rows[turn][:] = own
            self.barrier()
            self.bytes_received += taken
            return turns[turn]  # type: ignore[no-any-return]

        return post

    def all_to_all_buffer(self, count: int, dtype: str, borders: Sequence[int]) -> AllToAllBuffer:
        rows = self._rows(self.size, count, dtype)
        slices = [*rows[:, borders[self.rank] : borders[self.rank + 1]]]

        def deliver(senders: int) -> None:
            self.bytes_received += (senders - (self.rank < senders)) * slices[0].nbytes

        return AllToAllBuffer(rows[self.rank], slices, deliver)

    def all_gather_slices(
        self, array: Array, places: Sequence[Sequence[slice]]
    ) -> Callable[[], None]:
        sizes = [sum(array[place].nbytes for place in own) for own in places]
        taken = sum(sizes) - sizes[self.rank]

        def publish() -> None:
            self.barrier()
            self.bytes_received += taken

        return publish

    def _rows(self, rows: int, count: int, dtype: str) -> Array:
        """Each starts on a cache line of its own."""
        width = whole_lines(count * np.dtype(dtype).itemsize)
        return self._memory(rows * width).reshape(rows, width).view(dtype)[:, :count]

    def _memory(self, size: int) -> Array:
        offer: Any = nullcontext() if self.rank else offered(max(size, 1))
        with offer as path:
            memory = mapped(self.all_gather_object(path)[0])
            self.barrier()
        return memory[:size]
