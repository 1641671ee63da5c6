"""This module defines `ProcessGroup`: the collective operations, as in `torch.distributed`.

Every rank must make the same calls in the same order. Ranks on one host may share one copy of the
weights, so outside a training step the weights change only inside `write_on_root`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from nncli.diagnostics import Diagnostic, NncliError
from nncli.engine.arena import aligned_zeros
from nncli.ir.types import Array
from nncli.parallel.channel import Channel

Job = TypeVar("Job")
T = TypeVar("T")


@dataclass(frozen=True)
class AllToAllBuffer:
    """An `AllToAllBuffer` holds a flat array from each rank, of which each rank reads one slice."""

    own: Array
    slices: Sequence[Array]
    """This rank's slice of every rank's array, by rank."""
    deliver: Callable[[int], None] = lambda senders: None
    """The function that fills `slices` from that many first ranks, once they have synchronised."""


class ProcessGroup:
    """A `ProcessGroup` is the set of ranks that run a command. This base class has just one."""

    backend = "none"
    rank = 0
    """This process's number. Only rank 0 prints and writes files."""
    size = 1
    host = 0
    """A number that ranks have in common if they share memory."""
    host_size = 1
    """The number of ranks that share memory with this one, including itself."""
    is_host_root = True
    """Whether this is the first rank of its host, which writes the host's arrays from `zeros`."""
    channel: Channel
    """In a group of several, the connection between rank 0 and each other rank."""
    wait_seconds = 0.0
    """The total time that this rank has waited for others."""
    bytes_received = 0
    """The total size of what this rank has received in training steps.

    `all_gather_buffer` counts its own bytes. The callers of the other exchanges add theirs.
    """

    def all_gather_object(self, value: T) -> list[T]:
        """Return every rank's value, by rank. Pickling makes this too slow for a step."""
        return [value]

    def gather_object(self, value: T) -> list[T]:
        """Return every rank's value on rank 0, and an empty list on the others."""
        return [value]

    def ordered_map(
        self,
        work: Callable[[Job], T],
        jobs: Sequence[Job],
        gather: Callable[[Any], Sequence[T] | Array] | None = None,
    ) -> Iterator[T]:
        """Yield `work(job)` for each job in order, while the ranks take turns to compute them.

        Merging the results as they come gives the same bits for any number of ranks. `gather` is
        the collective that exchanges a round's results: by default every rank gets them. `work`
        must make no collective call, and a result may be overwritten once the next is asked for.
        """
        gather = gather or self.all_gather_object
        for first in range(0, len(jobs), self.size):
            this_round = jobs[first : first + self.size]
            own = work(this_round[self.rank]) if self.rank < len(this_round) else None
            yield from gather(own)[: len(this_round)]

    def run_on_root(self, work: Callable[[], T]) -> T:
        """Call `work` on rank 0. Every rank gets its result, or raises its `NncliError`."""
        if self.size == 1:
            return work()
        result, errors = self.all_gather_object((None, None) if self.rank else _attempt(work))[0]
        if errors:
            raise NncliError.of(errors)
        return cast("T", result)

    def run_on_all(self, work: Callable[[], T]) -> T:
        """Call `work` on every rank. If it raises an `NncliError` on one, all ranks raise it."""
        if self.size == 1:
            return work()
        result, own_errors = _attempt(work)
        for rank, errors in enumerate(self.all_gather_object(own_errors)):
            if errors:
                raise with_prefix(f"on rank {rank}: " if rank else "", errors)
        return cast("T", result)

    def broadcast_on_host(self, value: T | None) -> T:
        """Return the value of this host's first rank. Its large arrays are in shared memory."""
        return cast("T", value)

    def broadcast(self, value: T | None) -> T:
        """Return rank 0's value on every host, with its large arrays in shared memory."""
        return self.broadcast_on_host(value)

    def zeros(self, count: int, dtype: str) -> Array:
        """Allocate a flat array that all ranks on a host share, such as the weights."""
        return aligned_zeros(count, dtype)

    def write_on_root(self, array: Array, change: Callable[[], T]) -> T:
        """Call `change` on rank 0 to write into an array from `zeros`, while no rank reads it."""
        return change()

    # The remaining methods are for use within a step: they set up once, and pickle nothing.

    def barrier(self) -> None:
        """Wait until every rank that shares memory with this one has arrived here."""

    def all_gather_buffer(self, count: int, dtype: str) -> Callable[[Array], Array]:
        """Return a function that sends `count` numbers, and returns a row from each rank."""
        return lambda own: own[None]

    def all_to_all_buffer(self, count: int, dtype: str, borders: Sequence[int]) -> AllToAllBuffer:
        """Allocate messages of which rank `r` reads the elements `borders[r]:borders[r + 1]`."""
        own = aligned_zeros(count, dtype)
        return AllToAllBuffer(own, [own[: borders[-1]]])

    def all_gather_slices(
        self, array: Array, slices: Sequence[Sequence[slice]]
    ) -> Callable[[], None]:
        """Return a function to call once rank `r` has written `slices[r]` of an array from `zeros`.

        When that function returns, this rank sees what all ranks have written.
        """
        return self.barrier


def with_prefix(prefix: str, errors: Iterable[Diagnostic]) -> NncliError:
    """Return an error whose messages start with `prefix`, which names the rank that failed."""
    return NncliError.of(replace(error, message=prefix + error.message) for error in errors)


def _attempt(work: Callable[[], Any]) -> tuple[Any, Any]:
    """Return the result of `work` and None, or else None and the diagnostics of its error."""
    try:
        return work(), None
    except NncliError as error:
        return None, error.diagnostics


SINGLE_PROCESS = ProcessGroup()
