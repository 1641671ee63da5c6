"""This module is the `mpi` backend. Ranks on one host share memory, and MPI connects the hosts.

MPI only moves numbers and never adds them, because its reductions have no fixed order.
"""

from __future__ import annotations

import atexit
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from nncli.diagnostics import AlreadyReported, NncliError, missing_extra
from nncli.engine.arena import CACHE_LINE, aligned_zeros
from nncli.ir.types import Array
from nncli.parallel.channel import MpiChannel
from nncli.parallel.machine import launched_ranks
from nncli.parallel.process_group import SINGLE_PROCESS, AllToAllBuffer, ProcessGroup, with_prefix
from nncli.parallel.shared_memory import SharedMemoryGroup, control_bytes, create_shared, map_shared

T = TypeVar("T")

_GRACE_SECONDS = 2  # seconds for the other ranks to fail in the same way
_MAX_COUNT = 1 << 27  # elements in one call; before MPI 4, counts and offsets are 32-bit
_SET_LIBMPI = "set MPI4PY_LIBMPI to the `libmpi.so` that belongs to the launcher"


@contextmanager
def join_mpi() -> Iterator[ProcessGroup]:
    """Join the MPI job, and yield its process group.

    If all ranks fail, only rank 0 reports the cause. One that fails alone aborts all.
    """
    mpi = _import_mpi()
    world, launched = mpi.COMM_WORLD.Dup(), launched_ranks()
    if launched and launched != world.size:
        raise NncliError(
            f"the launcher started {launched} ranks, but MPI sees {world.size}",
            help=f"they belong to different MPIs: {_SET_LIBMPI}, or give srun its `--mpi` option",
        )
    failing = world.Dup()
    try:
        group = _make_group(mpi, world)
        group.channel = MpiChannel(_pickling(world.Dup()))
        yield group
    except BaseException as error:
        everyone, deadline = failing.Ibarrier(), time.monotonic() + _GRACE_SECONDS
        while not (together := everyone.Test()) and time.monotonic() < deadline:
            time.sleep(0.01)
        if not together:
            atexit.register(_abort, world)
        if not (world.rank and isinstance(error, NncliError)):
            raise
        if together:
            raise AlreadyReported from None
        raise with_prefix(f"on rank {world.rank}: ", error.diagnostics) from None


def _import_mpi() -> Any:
    try:
        import mpi4py

        mpi4py.rc.thread_level = "serialized"
        from mpi4py import MPI
    except ModuleNotFoundError:
        raise missing_extra("running under MPI", "mpi") from None
    except (ImportError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        advice = f"load the site's MPI, or {_SET_LIBMPI}; on a laptop, `pip install mpich`"
        raise NncliError(f"mpi4py finds no MPI: {cause}", help=advice) from None
    return MPI


def _pickling(communicator: Any) -> Any:
    """Return the communicator in a form whose pickles may pass 2 GB."""
    from mpi4py.util.pkl5 import Intracomm

    return Intracomm(communicator)


def _abort(world: Any) -> None:
    """End all ranks of the job, once this one has printed its error."""
    sys.stderr.flush()
    with suppress(OSError):  # MPICH removes its own shared memory only when a job ends well
        for name in re.findall(r"/dev/shm/mpich_shm_\w+", Path("/proc/self/maps").read_text()):
            Path(name).unlink(missing_ok=True)
    time.sleep(0.2)  # for the launcher to pass the message on
    world.Abort(1)
    os._exit(1)  # `Abort` may return


def _make_group(mpi: Any, world: Any) -> ProcessGroup:
    """Return a `SharedMemoryGroup` if all ranks can share memory, and otherwise an `MpiGroup`."""
    # Ranks in containers of their own cannot open each other's memory.
    node, namespace = world.Split_type(mpi.COMM_TYPE_SHARED), Path("/proc/self/ns/pid")
    namespaces = node.allgather(namespace.exists() and namespace.stat().st_ino)
    local = node.Split(namespaces.index(namespaces[node.rank]))
    host = _host_group(local)
    if host.backend == "mpi" and host.size == world.size:
        return host
    return MpiGroup(mpi, world, world.Split(mpi.UNDEFINED if host.rank else 0), host)


def _host_group(local: Any) -> ProcessGroup:
    """Return the group of the ranks in `local`, or of this one alone if they can't share memory.

    That is so where each has a user namespace of its own, as under Apptainer.
    """
    offer: Any = nullcontext() if local.rank else create_shared(control_bytes(local.size))
    with offer as path:
        control = None
        with suppress(OSError):
            control = map_shared(local.bcast(path))
        if not all(local.allgather(control is not None)) or control is None:
            return SINGLE_PROCESS
    return SharedMemoryGroup("mpi", local.rank, local.size, control)


def _pieces(array: Array) -> list[Array]:
    return [array[start : start + _MAX_COUNT] for start in range(0, len(array), _MAX_COUNT)]


def _gathering(mpi: Any, ranks: Any, flat: Array, lengths: Sequence[int]) -> Callable[[], None]:
    """Return a function that fills `flat`, of which each rank has the next `lengths[rank]`."""
    borders, calls = np.array([*accumulate(lengths, initial=0)]), []
    for number, piece in enumerate(_pieces(flat)):
        within = (borders - number * _MAX_COUNT).clip(0, len(piece))
        calls.append([piece, np.diff(within).tolist()])

    def gather() -> None:
        for call in calls:
            ranks.Allgatherv(mpi.IN_PLACE, call)

    return gather


class MpiGroup(ProcessGroup):
    """An `MpiGroup` spans several hosts. The first rank of each updates the host's weights."""

    backend = "mpi"

    def __init__(self, mpi: Any, world: Any, host_roots: Any, host: ProcessGroup) -> None:
        self._mpi, self._world, self._local = mpi, _pickling(world), host
        self._host_roots, self.host_size = _pickling(host_roots), host.size
        self.rank, self.size, self.is_host_root = world.rank, world.size, host.is_host_root
        self.host = host.all_gather_object(host_roots.rank if host.is_host_root else 0)[0]

    def all_gather_object(self, value: T) -> list[T]:
        return list(self._world.allgather(value))

    def gather_object(self, value: T) -> list[T]:
        return self._world.gather(value) or []

    def broadcast_on_host(self, value: T | None) -> T:
        return self._local.broadcast_on_host(value)

    def broadcast(self, value: T | None) -> T:
        if self.is_host_root:
            sent = self._host_roots.bcast(value)
            value = sent if self.rank else value
        return self.broadcast_on_host(value)

    def zeros(self, count: int, dtype: str) -> Array:
        return self._local.zeros(count, dtype)

    def write_on_root(self, array: Array, change: Callable[[], T]) -> T:
        self._local.barrier()
        result = self.run_on_root(change)
        for piece in _pieces(array) if self.is_host_root else ():
            self._host_roots.Bcast(piece)
        self._local.barrier()
        return result

    def barrier(self) -> None:
        before = self._local.wait_seconds
        self._local.barrier()
        self.wait_seconds += self._local.wait_seconds - before

    def all_gather_buffer(self, count: int, dtype: str) -> Callable[[Array], Array]:
        rows = np.zeros((self.size, count), dtype)
        gather = _gathering(self._mpi, self._world, rows.ravel(), [count] * self.size)

        def all_gather(own: Array) -> Array:
            started = time.perf_counter()
            rows[self.rank] = own
            gather()
            self.wait_seconds += time.perf_counter() - started
            self.bytes_received += rows.nbytes - own.nbytes
            return rows

        return all_gather

    def all_to_all_buffer(self, count: int, dtype: str, borders: Sequence[int]) -> AllToAllBuffer:
        own, length = aligned_zeros(count, dtype), borders[self.rank + 1] - borders[self.rank]
        # Each slice keeps its sender's alignment, because BLAS's rounding depends on it.
        line = CACHE_LINE // own.itemsize
        stride, skipped = (length // line + 2) * line, borders[self.rank] % line
        received = aligned_zeros(self.size * stride, dtype)
        slices = [
            received[start : start + length] for start in range(skipped, len(received), stride)
        ]
        inward = [(x, rank) for rank, whole in enumerate(slices) for x in _pieces(whole)]
        spans = enumerate(pairwise(borders))
        outward = [(x, rank) for rank, (start, end) in spans for x in _pieces(own[start:end])]
        outward.sort(key=lambda each: (each[1] - self.rank) % self.size)  # not all to rank 0 first

        def deliver(senders: int) -> None:  # `Alltoallv` would need offsets beyond 32 bits
            requests = [self._world.Irecv(x, rank) for x, rank in inward if rank < senders]
            if self.rank < senders:
                requests += [self._world.Isend(x, rank) for x, rank in outward]
            self._mpi.Request.Waitall(requests)

        return AllToAllBuffer(own, slices, deliver)

    def all_gather_slices(
        self, array: Array, slices: Sequence[Sequence[slice]]
    ) -> Callable[[], None]:
        hosts = self.all_gather_object(self.host)
        by_host: list[list[Array]] = [[] for _ in set(hosts)]
        for host, own in zip(hosts, slices, strict=True):
            by_host[host] += [array[span] for span in own]
        lengths = [sum(map(len, parts)) for parts in by_host]
        packed = np.zeros(sum(lengths) if self.is_host_root else 0, array.dtype)
        gather = _gathering(self._mpi, self._host_roots, packed, lengths)
        outward: list[tuple[Array, Array]] = []
        inward: list[tuple[Array, Array]] = []
        end = 0
        for host, parts in enumerate(by_host):
            for part in parts:
                slot = packed[end : (end := end + len(part))]
                (outward if host == self.host else inward).append((slot, part))

        def all_gather() -> None:
            self.barrier()
            if self.is_host_root:
                for slot, part in outward:
                    slot[:] = part
                gather()
                for slot, part in inward:
                    part[:] = slot
            self._local.barrier()  # this is part of the exchange, so it does not count as waiting

        return all_gather
