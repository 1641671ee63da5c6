"""The `mpi` backend. Ranks on one host share memory, and MPI carries what crosses hosts.

MPI only ever moves numbers. Its own sums have no fixed order.
"""

from __future__ import annotations

import atexit
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from nncli.diagnostics import NncliError, missing_extra
from nncli.engine.arena import CACHE_LINE, aligned_zeros
from nncli.ir.types import Array
from nncli.parallel.machine import launched_ranks
from nncli.parallel.process_group import AllToAllBuffer, ProcessGroup
from nncli.parallel.shared_memory import mapped, offered
from nncli.parallel.shared_memory_group import SharedMemoryGroup, meeting_bytes

T = TypeVar("T")

_GRACE = 2  # seconds for the other ranks to fail in the same way
_OWN_LIBRARY = "set MPI4PY_LIBMPI to the `libmpi.so` that belongs to the launcher"


@contextmanager
def join_mpi() -> Iterator[ProcessGroup]:
    """If all ranks fail, rank 0 alone gives the cause. One that fails alone ends the others."""
    mpi = _library()
    world, launched = mpi.COMM_WORLD.Dup(), launched_ranks()
    if launched and launched != world.size:
        raise NncliError(
            f"the launcher started {launched} ranks, but MPI sees {world.size}",
            help=f"they belong to different MPIs: {_OWN_LIBRARY}, or give srun its `--mpi` option",
        )
    failing = world.Dup()
    try:
        yield _group(mpi, world)
    except BaseException as error:
        everyone, deadline = failing.Ibarrier(), time.monotonic() + _GRACE
        while not (together := everyone.Test()) and time.monotonic() < deadline:
            time.sleep(0.01)
        if not together:
            atexit.register(_abort, world)
        if not (world.rank and isinstance(error, NncliError)):
            raise
        faults = () if together else error.diagnostics
        place = f"on rank {world.rank}: "
        raise NncliError.of(replace(x, message=place + x.message) for x in faults) from None


def _library() -> Any:
    try:
        import mpi4py

        mpi4py.rc.thread_level = "serialized"
        from mpi4py import MPI
    except ModuleNotFoundError:
        raise missing_extra("running under MPI", "mpi") from None
    except (ImportError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        advice = f"load the site's MPI, or {_OWN_LIBRARY}; on a laptop, `pip install mpich`"
        raise NncliError(f"mpi4py finds no MPI: {cause}", help=advice) from None
    return MPI


def _abort(world: Any) -> None:
    sys.stderr.flush()
    with suppress(OSError):  # MPICH removes its own shared memory only when a job ends well
        for name in re.findall(r"/dev/shm/mpich_shm_\w+", Path("/proc/self/maps").read_text()):
            Path(name).unlink(missing_ok=True)
    time.sleep(0.2)  # for the launcher to pass the message on
    world.Abort(1)
    os._exit(1)  # `Abort` may return


def _group(mpi: Any, world: Any) -> ProcessGroup:
    # Ranks in containers of their own cannot open each other's memory.
    node, space = world.Split_type(mpi.COMM_TYPE_SHARED), Path("/proc/self/ns/pid")
    spaces = node.allgather(space.exists() and space.stat().st_ino)
    near = node.Split(spaces.index(spaces[node.rank]))
    offer: Any = nullcontext() if near.rank else offered(meeting_bytes(near.size))
    with offer as path:
        host = SharedMemoryGroup("mpi", near.rank, near.size, mapped(near.bcast(path)))
        host.barrier()
    if near.size == world.size:
        return host
    return MpiGroup(mpi, world, world.Split(mpi.UNDEFINED if near.rank else 0), host)


class MpiGroup(ProcessGroup):
    """Ranks on several hosts. The first rank of each host keeps its copy of the weights."""

    backend = "mpi"

    def __init__(self, mpi: Any, world: Any, firsts: Any, host: SharedMemoryGroup) -> None:
        from mpi4py.util.pkl5 import Intracomm  # its pickles may pass 2 GB

        self._mpi, self._world, self._near = mpi, Intracomm(world), host
        self._firsts = Intracomm(firsts)
        self.rank, self.size, self.is_host_root = world.rank, world.size, host.is_host_root
        self.host = host.all_gather_object(firsts.rank if host.is_host_root else 0)[0]

    def all_gather_object(self, value: T) -> list[T]:
        return self._world.allgather(value)

    def gather_object(self, value: T) -> list[T]:
        return self._world.gather(value) or []

    def broadcast_on_host(self, value: T | None) -> T:
        return self._near.broadcast_on_host(value)

    def broadcast(self, value: T | None) -> T:
        if self.is_host_root:
            sent = self._firsts.bcast(value)
            value = sent if self.rank else value
        return self.broadcast_on_host(value)

    def zeros(self, count: int, dtype: str) -> Array:
        return self._near.zeros(count, dtype)

    def write_on_root(self, array: Array, change: Callable[[], T]) -> T:
        self._near.barrier()
        result = self.run_on_root(change)
        if self.is_host_root:
            self._firsts.Bcast(array)
        self._near.barrier()
        return result

    def barrier(self) -> None:
        before = self._near.wait_seconds
        self._near.barrier()
        self.wait_seconds += self._near.wait_seconds - before

    def all_gather_buffer(self, count: int, dtype: str) -> Callable[[Array], Array]:
        rows = np.zeros((self.size, count), dtype)

        def post(own: Array) -> Array:
            started = time.perf_counter()
            self._world.Allgather(own, rows)
            self.wait_seconds += time.perf_counter() - started
            self.bytes_received += rows.nbytes - own.nbytes
            return rows

        return post

    def all_to_all_buffer(self, count: int, dtype: str, borders: Sequence[int]) -> AllToAllBuffer:
        own, lengths = aligned_zeros(count, dtype), np.diff(borders).tolist()
        # A slice lies across cache lines as it does at its sender, for BLAS's bits depend on that.
        line, length = CACHE_LINE // own.itemsize, lengths[self.rank]
        stride, skipped = (length // line + 2) * line, borders[self.rank] % line
        received = aligned_zeros(self.size * stride, dtype)
        starts = [*range(skipped, len(received), stride)]

        def deliver(senders: int) -> None:
            sent = lengths if self.rank < senders else [0] * self.size
            taken = [length] * senders + [0] * (self.size - senders)
            self._world.Alltoallv([own, (sent, borders[:-1])], [received, (taken, starts)])
            self.bytes_received += (senders - (self.rank < senders)) * length * own.itemsize

        return AllToAllBuffer(own, [received[start : start + length] for start in starts], deliver)

    def all_gather_slices(
        self, array: Array, places: Sequence[Sequence[slice]]
    ) -> Callable[[], None]:
        hosts = self.all_gather_object(self.host)
        by_host: list[list[Array]] = [[] for _ in set(hosts)]
        for host, own in zip(hosts, places, strict=True):
            by_host[host] += [array[place] for place in own]
        lengths = [sum(map(len, parts)) for parts in by_host]
        packed = np.zeros(sum(lengths) if self.is_host_root else 0, array.dtype)
        outward, inward, end = [], [], 0
        for host, parts in enumerate(by_host if self.is_host_root else ()):
            for part in parts:
                there = packed[end : (end := end + len(part))]
                outward += [(there, part)] * (host == self.host)
                inward += [(part, there)] * (host != self.host)
        taken = sum(lengths) * array.itemsize - sum(array[x].nbytes for x in places[self.rank])

        def publish() -> None:
            self.barrier()
            if self.is_host_root:
                for to, source in outward:
                    to[:] = source
                self._firsts.Allgatherv(self._mpi.IN_PLACE, [packed, lengths])
                for to, source in inward:
                    to[:] = source
            self._near.barrier()  # this is part of the exchange, so it does not count as waiting
            self.bytes_received += taken

        return publish
