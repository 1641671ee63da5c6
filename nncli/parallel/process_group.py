"""What the members of a team can do together. This class is the team of one.

Every member runs the same code. All methods are collective: each member must make the same calls
in the same order. Members on one host may see one copy of the weights, so outside a training step
weights change only inside `alter`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from nncli.diagnostics import NncliError
from nncli.engine.memory import aligned_zeros
from nncli.ir.types import Array

Job = TypeVar("Job")
T = TypeVar("T")


def _nothing(*_: object) -> None:
    pass


@dataclass(frozen=True)
class Messages:
    """A flat array from each member, of which each member reads one slice."""

    own: Array
    slices: Sequence[Array]
    """This member's slice of every member's array, by rank."""
    deliver: Callable[[int], None] = _nothing
    """Fills `slices` from that many first members. Call it after a `board` or a `wait`."""


class Team:
    backend = "none"
    rank = 0
    """Member 0 alone prints and writes files."""
    size = 1
    host = 0
    """Members with the same number share memory."""
    keeps_copy = True
    """Whether this member is the one that writes to its copy of an array from `zeros`."""
    waited = 0.0
    """Seconds that this member has spent waiting for the others in `wait` and boards."""
    moved = 0
    """Bytes that it has taken from other members through boards, messages and publishers."""

    def gather(self, value: T) -> list[T]:
        """Every member's value, by rank. They are pickled, so this is not for use in a step."""
        return [value]

    def collect(self, value: T) -> list[T]:
        """As `gather`, but only member 0 gets them. The others get an empty list."""
        return [value]

    def in_order(self, work: Callable[[Job], T], jobs: Sequence[Job]) -> Iterator[T]:
        """`work(job)` of each job, on every member, though only one member computes it.

        Merge the results as they come, and the bits do not depend on the team's size. `work` makes
        no collective call. A result may be overwritten once the next is asked for.
        """
        for first in range(0, len(jobs), self.size):
            dealt = jobs[first : first + self.size]
            own = [work(job) for job in dealt[self.rank : self.rank + 1]]
            for results in self.gather(own):
                yield from results

    def once(self, work: Callable[[], T]) -> T:
        """Member 0 calls `work`. Every member gets the result, or raises the same NncliError."""
        if self.size == 1:
            return work()
        result, faults = self.gather((None, None) if self.rank else _attempt(work))[0]
        if faults:
            raise NncliError.of(faults)
        return cast("T", result)

    def each(self, work: Callable[[], T]) -> T:
        """Every member calls `work` for itself. If one raises an NncliError, they all do."""
        if self.size == 1:
            return work()
        result, own_faults = _attempt(work)
        for rank, faults in enumerate(self.gather(own_faults)):
            if faults:
                place = f"on rank {rank}: " if rank else ""
                raise NncliError.of(replace(x, message=place + x.message) for x in faults)
        return cast("T", result)

    def share(self, value: T | None) -> T:
        """The value of the member that `keeps_copy` on this host. Its arrays are shared."""
        return cast("T", value)

    def spread(self, value: T | None) -> T:
        """As `share`, but it is member 0's value on every host."""
        return self.share(value)

    def zeros(self, count: int, dtype: str) -> Array:
        """A flat array that is the same on every member, such as the weights."""
        return aligned_zeros(count, dtype)

    def alter(self, array: Array, change: Callable[[], T]) -> T:
        """As `once`, where `change` writes into an array from `zeros` while nobody reads it."""
        return change()

    # The rest is for use within a step: it is set up once, and pickles nothing.

    def wait(self) -> None:
        """Return once no member still reads what this one has posted."""

    def board(self, count: int, dtype: str) -> Callable[[Array], Array]:
        """A function that posts `count` numbers, waits, and returns a row from each member."""
        return lambda own: own[None]

    def messages(self, count: int, dtype: str, borders: Sequence[int]) -> Messages:
        """Member `r` reads the entries from `borders[r]` to `borders[r + 1]`."""
        own = aligned_zeros(count, dtype)
        return Messages(own, [own[: borders[-1]]])

    def publisher(self, array: Array, places: Sequence[Sequence[slice]]) -> Callable[[], None]:
        """A function to call once member `r` has written `places[r]` of an array from `zeros`.

        When it returns, this member sees what all have written.
        """
        return _nothing


def _attempt(work: Callable[[], Any]) -> tuple[Any, Any]:
    try:
        return work(), None
    except NncliError as error:
        return None, error.diagnostics


ALONE = Team()
