"""What the members of a team can do together. This class is the team of one.

Every member runs the same code. All methods are collective: each member must make the same calls
in the same order. Members on one host may see one copy of the weights, so outside a training step
weights change only inside `write_on_root`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from nncli.diagnostics import NncliError
from nncli.engine.arena import aligned_zeros
from nncli.ir.types import Array

Job = TypeVar("Job")
T = TypeVar("T")


def _nothing(*_: object) -> None:
    pass


@dataclass(frozen=True)
class AllToAllBuffer:
    """A flat array from each member, of which each member reads one slice."""

    own: Array
    slices: Sequence[Array]
    """This member's slice of every member's array, by rank."""
    deliver: Callable[[int], None] = _nothing
    """This fills `slices` from that many first ranks. Call it after the ranks synchronise."""


class ProcessGroup:
    backend = "none"
    rank = 0
    """Member 0 alone prints and writes files."""
    size = 1
    host = 0
    """Members with the same number share memory."""
    is_host_root = True
    """Whether this member is the one that writes to its copy of an array from `zeros`."""
    wait_seconds = 0.0
    """Seconds that this member has spent waiting for the others in `barrier` and boards."""
    bytes_received = 0
    """Bytes that it has taken from other members through boards, messages and publishers."""

    def all_gather_object(self, value: T) -> list[T]:
        """Every member's value, by rank. They are pickled, so this is not for use in a step."""
        return [value]

    def gather_object(self, value: T) -> list[T]:
        """As `all_gather_object`, but only member 0 gets them. The others get an empty list."""
        return [value]

    def ordered_map(
        self,
        work: Callable[[Job], T],
        jobs: Sequence[Job],
        gather: Callable[[Any], Sequence[T] | Array] | None = None,
    ) -> Iterator[T]:
        """`work(job)` of each job, on every member, though only one member computes it.

        Merge the results as they come, and the bits do not depend on the team's size. `work` makes
        no collective call. A result may be overwritten once the next is asked for.
        """
        gather = gather or self.all_gather_object
        for first in range(0, len(jobs), self.size):
            this_round = jobs[first : first + self.size]
            own = work(this_round[self.rank]) if self.rank < len(this_round) else None
            yield from gather(own)[: len(this_round)]

    def run_on_root(self, work: Callable[[], T]) -> T:
        """Member 0 calls `work`. Every member gets the result, or raises the same NncliError."""
        if self.size == 1:
            return work()
        result, faults = self.all_gather_object((None, None) if self.rank else _attempt(work))[0]
        if faults:
            raise NncliError.of(faults)
        return cast("T", result)

    def run_on_all(self, work: Callable[[], T]) -> T:
        """Every member calls `work` for itself. If one raises an NncliError, they all do."""
        if self.size == 1:
            return work()
        result, own_faults = _attempt(work)
        for rank, faults in enumerate(self.all_gather_object(own_faults)):
            if faults:
                place = f"on rank {rank}: " if rank else ""
                raise NncliError.of(replace(x, message=place + x.message) for x in faults)
        return cast("T", result)

    def broadcast_on_host(self, value: T | None) -> T:
        """The value of the member that `is_host_root` on this host. Its arrays are shared."""
        return cast("T", value)

    def broadcast(self, value: T | None) -> T:
        """As `broadcast_on_host`, but it is member 0's value on every host."""
        return self.broadcast_on_host(value)

    def zeros(self, count: int, dtype: str) -> Array:
        """A flat array that is the same on every member, such as the weights."""
        return aligned_zeros(count, dtype)

    def write_on_root(self, array: Array, change: Callable[[], T]) -> T:
        """Call `change` on rank 0, to write into an array from `zeros` while nobody reads it."""
        return change()

    # The rest is for use within a step: it is set up once, and pickles nothing.

    def barrier(self) -> None:
        """Return once no member still reads what this one has posted."""

    def all_gather_buffer(self, count: int, dtype: str) -> Callable[[Array], Array]:
        """A function that posts `count` numbers, waits, and returns a row from each member."""
        return lambda own: own[None]

    def all_to_all_buffer(self, count: int, dtype: str, borders: Sequence[int]) -> AllToAllBuffer:
        """Member `r` reads the entries from `borders[r]` to `borders[r + 1]`."""
        own = aligned_zeros(count, dtype)
        return AllToAllBuffer(own, [own[: borders[-1]]])

    def all_gather_slices(
        self, array: Array, places: Sequence[Sequence[slice]]
    ) -> Callable[[], None]:
        """A function to call once member `r` has written `places[r]` of an array from `zeros`.

        When it returns, this member sees what all have written.
        """
        return _nothing


def _attempt(work: Callable[[], Any]) -> tuple[Any, Any]:
    try:
        return work(), None
    except NncliError as error:
        return None, error.diagnostics


SINGLE_PROCESS = ProcessGroup()
