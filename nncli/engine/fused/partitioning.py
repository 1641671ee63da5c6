"""This module describes how one axis of a kernel is divided between threads.

A partition depends only on shapes, and never on the number of threads, so results do not either.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nncli.engine.layout import Extent

ELEMENTS_PER_THREAD = 1 << 15  # with fewer, moving them to another core costs more than it saves
MULTIPLIES_PER_THREAD = 1 << 19
MAX_CHUNKS = 32


class _Portion(Extent):
    """A `_Portion` prints as `length`: the part of the axis that one thread's call computes."""

    def __str__(self) -> str:
        return "length"


class Partition(NamedTuple):
    """A `Partition` divides an axis into at most `parts` parts, in multiples of `unit` elements."""

    extent: Extent
    parts: int

    unit: int = 1
    is_reduction: bool = False
    """Whether the axis is summed over. If so, there are always `parts` chunks, added in order."""

    @property
    def portion(self) -> Extent:
        """Return the axis's extent within one call of the kernel."""
        return _Portion(0) if self.parts > 1 else self.extent

    def around(self, lines: Sequence[str]) -> list[str]:
        """Wrap a kernel's lines in the code that finds this thread's part.

        The lines may use `first` (counted in units), `length` and, in a reduction, `chunk`.
        """
        if not self.is_reduction:
            return [f"first, length = share.span({self.extent}, {self.unit})", *lines]
        head = f"for chunk, first, length in share.chunks({self.extent}, {self.parts}):"
        return [head, *(f"    {line}" for line in lines)]


def chunk_count(limit: int) -> int:
    """Round `limit` down to a power of two, which divides evenly between most machines' cores."""
    return 1 << min(max(limit, 1), MAX_CHUNKS).bit_length() - 1
