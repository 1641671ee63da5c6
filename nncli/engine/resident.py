"""This module marks the inputs that an engine with memory of its own keeps there between runs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(eq=False)
class Resident:
    """A `Resident` holds the device's copy of a host array, for all the programs that read it.

    An output that overwrites it stays on the device too, so the host's array is then stale.
    """

    copy: Any = None
    """None if the next run must send the host's array."""

    def __reduce__(self) -> tuple[type[Resident], tuple[()]]:
        """A pickle may be opened where there is no such device."""
        return Resident, ()
