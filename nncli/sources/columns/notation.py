"""How a column writes its numbers or dates. A model saves this, and reads new cells by it."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Literal

Zone = Literal["none", "utc", "offset"]
FIRST_YEAR = 1969  # as `strptime` has it


@dataclass(frozen=True)
class Notation:
    """Each default means that the column did not show the point."""

    decimal: str | None = None
    """The mark that starts a fraction."""
    unit: str = ""
    """The currency, percent sign or unit that the values are in."""
    needs_unit: bool = False
    """Whether a bare number is in doubt, as `15` is among percentages."""
    dash_is_zero: bool = False
    """Whether `-` is 0, as it is in accounts, and not a blank."""
    day_first: bool | None = None
    """Whether `01/02/2024` is in February."""
    first_year: int = FIRST_YEAR
    """Years of two digits fall in the century that starts with this one."""
    zone: Zone | None = None
    """Whether the times have no zone, are all in UTC, or have other offsets."""
    is_recorded: bool = True
    """False for a saved model that holds no notation. Each file's own then serves."""

    def state(self) -> dict[str, Any]:
        """These keys go beside the others of a column's state."""
        if not self.is_recorded:
            return {} if self.day_first is None else {"day_first": self.day_first}
        plain = asdict(Notation())
        return {"notation": {key: x for key, x in asdict(self).items() if x != plain[key]}}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Notation:
        if "notation" not in state:
            return cls(day_first=state.get("day_first"), is_recorded=False)
        found = cls(**state["notation"])
        if found.decimal not in (None, ".", ",") or not isinstance(found.unit, str):
            raise ValueError(f"{state['notation']} is no notation")
        return found
