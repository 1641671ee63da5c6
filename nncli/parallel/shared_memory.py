"""This module implements collectives for ranks on one host, whether spawned or started by MPI.

Ranks synchronise by spinning on counters in shared memory, and read each other's arrays in place.
"""

from __future__ import annotations

import io
import itertools
import mmap
import os
import pickle
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from typing import Any, BinaryIO, TypeVar

import numpy as np

from nncli.engine.arena import CACHE_LINE
from nncli.ir.types import Array
from nncli.parallel.process_group import AllToAllBuffer, ProcessGroup
from nncli.sources.large.maps import descriptor_folder, map_again

T = TypeVar("T")

_COUNTER_BYTES = 2 * CACHE_LINE  # for a rank's count of barriers; cores fetch lines in pairs
_MAILBOX_BYTES = 1 << 18  # longer pickles go in several turns
_SPIN_SECONDS = 2e-3  # before a waiting rank starts to sleep
_LONGEST_SLEEP = 5e-3
_yield_core = getattr(os, "sched_yield", partial(time.sleep, 0))
_INLINE_BYTES = 1 << 12  # a smaller array goes inside the pickle
_OPEN_FLAGS = os.O_RDWR | getattr(os, "O_TEMPORARY", 0) | getattr(os, "O_BINARY", 0)


@contextmanager
def create_shared(size: int) -> Iterator[str]:
    """Yield a path to `size` zero bytes. Mappings made meanwhile outlive the `with` block."""
    if hasattr(os, "memfd_create") and (folder := descriptor_folder()):
        # Unlike a file in /dev/shm, it has no size limit, and no kill can leave it behind.
        with os.fdopen(os.memfd_create("nncli"), "wb") as nameless:
            nameless.truncate(size)
            yield f"{folder}/{nameless.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(prefix="nncli-") as named:
            named.truncate(size)
            yield named.name


def _open_shared(path: str) -> BinaryIO:
    return os.fdopen(os.open(path, _OPEN_FLAGS), "r+b")


def map_shared(path: str) -> Array:
    """Map the bytes at a path from `create_shared`, which any process may have called."""
    with _open_shared(path) as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8)


def pickle_shared(value: object, path: str) -> bytes:
    """Pickle `value`, and write its large arrays to `path`, from `create_shared`.

    Unpickling maps those arrays, so the path must still exist then.
    """
    with _open_shared(path) as file:
        _Pickler(pickled := io.BytesIO(), file, path).dump(value)
    return pickled.getvalue()


class _MappedFile:
    """A `_MappedFile` is unpickled as `open_map(path)`, once for all the arrays in that file."""

    def __init__(self, open_map: Callable[[str], Array], path: str) -> None:
        self._open_map, self._path = open_map, path

    def __reduce__(self) -> tuple[Any, ...]:
        return self._open_map, (self._path,)


class _Pickler(pickle.Pickler):
    """A `_Pickler` pickles each large array as a view of a mapped file."""

    def __init__(self, pickled: BinaryIO, shared: BinaryIO, path: str) -> None:
        super().__init__(pickled, pickle.HIGHEST_PROTOCOL)
        self._shared, self._memory = shared, _MappedFile(map_shared, path)
        self._mapped_file = cache(partial(_MappedFile, map_again))

    def reducer_override(self, each: Any) -> Any:
        if not isinstance(each, np.ndarray) or each.nbytes < _INLINE_BYTES or each.dtype.hasobject:
            return NotImplemented
        whole = each
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        if isinstance(whole, np.memmap) and whole.filename:  # it may not even fit in memory
            file = self._mapped_file(str(whole.filename))
            offset = whole.offset + each.ctypes.data - whole.ctypes.data
            return np.ndarray, (each.shape, each.dtype, file, offset, each.strides)
        offset = self._shared.seek(_round_to_cache_lines(self._shared.tell()))
        np.ascontiguousarray(each).tofile(self._shared)
        return np.ndarray, (each.shape, each.dtype, self._memory, offset)


def control_bytes(size: int) -> int:
    """Return the size of the block that holds the barrier's counters and the ranks' mailboxes."""
    return size * (_COUNTER_BYTES + 2 * _MAILBOX_BYTES)


class SharedMemoryGroup(ProcessGroup):
    """A `SharedMemoryGroup` is a process group whose ranks all map the block `control`.

    What a rank writes before a barrier is read after it, so two alternating buffers are enough.
    `failure` returns the error of a rank that has died, which ends any wait.
    """

    def __init__(
        self,
        backend: str,
        rank: int,
        size: int,
        control: Array,
        failure: Callable[[], BaseException | None] = lambda: None,
    ) -> None:
        self.backend, self.rank, self.size, self.is_host_root = backend, rank, size, rank == 0
        self.host_size = size
        self._counters = control[: size * _COUNTER_BYTES].data.cast("q")[:: _COUNTER_BYTES // 8]
        self._mailboxes = control[size * _COUNTER_BYTES : control_bytes(size)].reshape(2, size, -1)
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
            if (waited := time.perf_counter() - started) < _SPIN_SECONDS:
                _yield_core()
            elif (failure := self._failure()) and min(counters) < count:
                raise failure
            else:
                time.sleep(min(waited / 50, _LONGEST_SLEEP))
        self.wait_seconds += time.perf_counter() - started

    def all_gather_object(self, value: T) -> list[T]:
        return self._exchange(value, receives=True)

    def gather_object(self, value: T) -> list[T]:
        return self._exchange(value, receives=not self.rank, sends=bool(self.rank))

    def _exchange(self, value: T, *, receives: bool, sends: bool = True) -> list[T]:
        """Pass pickles through the mailboxes, in as many turns as the longest one needs."""
        own = np.frombuffer(pickle.dumps(value if sends else None, -1), np.uint8)
        others = {rank: bytearray() for rank in range(self.size) if receives and rank != self.rank}
        capacity = _MAILBOX_BYTES - 8
        for start in itertools.count(0, capacity):
            boxes, part = self._mailboxes[self._barriers % 2], own[start : start + capacity]
            lengths = boxes.view(np.int64)[:, -1]
            boxes[self.rank, : len(part)], lengths[self.rank] = part, len(own)
            self.barrier()
            left = [max(0, length - start) for length in lengths.tolist()]
            for rank, pickled in others.items():
                pickled += boxes[rank, : min(capacity, left[rank])].data
            if max(left) <= capacity:
                break
        ranks = range(self.size if receives else 0)
        return [pickle.loads(others[rank]) if rank in others else value for rank in ranks]

    def broadcast_on_host(self, value: T | None) -> T:
        offer: Any = nullcontext() if self.rank else create_shared(0)
        with offer as path:
            pickled = self.all_gather_object(path and pickle_shared(value, path))[0]
            shared: T = pickle.loads(pickled)
            self.barrier()
        return shared

    def zeros(self, count: int, dtype: str) -> Array:
        return self._allocate(count * np.dtype(dtype).itemsize).view(dtype)

    def write_on_root(self, array: Array, change: Callable[[], T]) -> T:
        self.barrier()
        return self.run_on_root(change)

    def all_gather_buffer(self, count: int, dtype: str) -> Callable[[Array], Array]:
        turns = [*self._shared_rows(2 * self.size, count, dtype).reshape(2, self.size, count)]
        own_rows = [rows[self.rank] for rows in turns]
        taken = (self.size - 1) * own_rows[0].nbytes

        def all_gather(own: Array) -> Array:
            turn = self._barriers % 2
            own_rows[turn][:] = own
            self.barrier()
            self.bytes_received += taken
            return turns[turn]  # type: ignore[no-any-return]

        return all_gather

    def all_to_all_buffer(self, count: int, dtype: str, borders: Sequence[int]) -> AllToAllBuffer:
        rows = self._shared_rows(self.size, count, dtype)
        return AllToAllBuffer(
            rows[self.rank], [*rows[:, borders[self.rank] : borders[self.rank + 1]]]
        )

    def _shared_rows(self, rows: int, count: int, dtype: str) -> Array:
        """Allocate a shared matrix in which each row starts on a cache line of its own."""
        width = _round_to_cache_lines(count * np.dtype(dtype).itemsize)
        return self._allocate(rows * width).reshape(rows, width).view(dtype)[:, :count]

    def _allocate(self, size: int) -> Array:
        """Map `size` new zero bytes on all ranks."""
        offer: Any = nullcontext() if self.rank else create_shared(max(size, 1))
        with offer as path:
            memory = map_shared(self.all_gather_object(path)[0])
            self.barrier()
        return memory[:size]


def _round_to_cache_lines(size: int) -> int:
    return -(-size // CACHE_LINE) * CACHE_LINE
