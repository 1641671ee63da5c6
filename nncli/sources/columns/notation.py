"""This module defines `Notation`, which a model saves so that new cells mean what old ones did."""

from dataclasses import dataclass
from typing import ClassVar, Literal

Zone = Literal["none", "utc", "offset"]
FIRST_YEAR = 1969  # as in `strptime`


@dataclass(frozen=True)
class Notation:
    """A `Notation` says how a column writes its numbers or dates.

    An attribute has its default where the column gave no evidence. Saved models hold the
    attributes under these names, and leave out those that have these defaults.
    """

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    decimal: str | None = None
    """The decimal mark."""
    unit: str = ""
    """The currency, percent sign or unit that the values are in."""
    needs_unit: bool = False
    """Whether a bare number is ambiguous, as `15` is among percentages."""
    dash_is_zero: bool = False
    """Whether `-` is 0, as it is in accounts, and not a blank."""
    day_first: bool | None = None
    """Whether `01/02/2024` is in February."""
    first_year: int = FIRST_YEAR
    """The first of the hundred years in which two-digit years fall."""
    zone: Zone | None = None
    """Whether the times have no zone, are all in UTC, or have other offsets."""
    is_recorded: bool = True
    """Whether the model saved a notation. If it did not, each file is read by its own."""
