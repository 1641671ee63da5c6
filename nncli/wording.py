"""Numbers, counts and lists of names, as messages spell them."""

from collections.abc import Iterable, Sequence
from typing import SupportsInt

_MOST_NAMES = 4


def counted(count: SupportsInt, noun: str) -> str:
    return f"{int(count):,} {noun}{'s' * (int(count) != 1)}"


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def some(names: Sequence[str]) -> str:
    """The first few, and how many more there are."""
    more = len(names) - _MOST_NAMES
    return (quoted(names[:_MOST_NAMES]) or "none") + f" and {more} more" * (more > 0)


def number(value: float | None, nan: str = "-") -> str:
    if value is None or value != value:
        return nan
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:#.4g}".rstrip(".")
