"""How a kernel's work is cut for threads. It goes by shapes alone, and never by their number."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from nncli.engine.layout import Extent

ENTRIES_A_PART = 1 << 15  # with fewer, moving them to another core costs more than it saves
MULTIPLIES_A_PART = 1 << 19
MOST_PIECES = 32


class _Portion(Extent):
    """In a kernel's source, the length of the split axis that this call has."""

    def __str__(self) -> str:
        return "length"


@dataclass(frozen=True)
class Split:
    extent: Extent
    parts: int
    """The most threads that it is worth."""
    unit: int = 1
    is_summed: bool = False
    """If so, there are always `parts` pieces. Their sums are added up in order."""

    @property
    def portion(self) -> Extent:
        """The axis's extent for one call of the kernel."""
        return _Portion(0) if self.parts > 1 else self.extent

    def around(self, lines: Sequence[str]) -> list[str]:
        """The lines may use `first`, which counts units, and `length`, and in a sum `piece`."""
        if not self.is_summed:
            return [f"first, length = share.span({self.extent}, {self.unit})", *lines]
        head = f"for piece, first, length in share.pieces({self.extent}, {self.parts}):"
        return [head, *(f"    {line}" for line in lines)]


def piece_count(most: int) -> int:
    """A power of two, as that is dealt out evenly on most machines."""
    return 1 << min(max(most, 1), MOST_PIECES).bit_length() - 1
