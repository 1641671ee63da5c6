"""What the members of a team can do together. This class is the team of one.

Every member runs the same code. All methods are collective: each member must make the same calls
in the same order. Members on one host may see one copy of the weights, so outside a training step
weights change only inside `alter`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from nncli.diagnostics import NncliError
from nncli.engine.memory import aligned_zeros
from nncli.ir.types import Array

Job = TypeVar("Job")
T = TypeVar("T")


class Team:
    backend = "none"
    rank = 0
    """Member 0 alone prints and writes files."""
    size = 1

    def gather(self, value: T) -> list[T]:
        """Every member's value, by rank. They are pickled, so this is not for use in a step."""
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
        outcome = None
        try:
            outcome = None if self.rank else (work(), None)
        except NncliError as error:
            if self.size == 1:
                raise
            outcome = None, error.diagnostics  # type: ignore[assignment]
        result, faults = self.gather(outcome)[0]  # type: ignore[misc]
        if faults:
            raise NncliError.of(faults)
        return result

    def zeros(self, count: int, dtype: str) -> Array:
        """A flat array that is the same on every member, such as the weights."""
        return aligned_zeros(count, dtype)

    def alter(self, array: Array, change: Callable[[], T]) -> T:
        """As `once`, where `change` writes into an array from `zeros` while nobody reads it."""
        return change()


ALONE = Team()
