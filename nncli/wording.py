"""This module formats numbers, counts and lists of names for messages."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, SupportsInt

_MOST_NAMES = 4


def counted(count: SupportsInt, noun: str) -> str:
    """Return a count with its noun, as in "1 row" or "1,200 rows"."""
    return f"1 {noun}" if int(count) == 1 else f"{int(count):,} {noun}s"


def quoted(names: Iterable[str]) -> str:
    """Return the names in backticks, separated by commas."""
    return ", ".join(f"`{name}`" for name in names)


def some(names: Sequence[str]) -> str:
    """Quote the first few names, and say how many more there are."""
    shown, more = quoted(names[:_MOST_NAMES]) or "none", len(names) - _MOST_NAMES
    return f"{shown} and {more} more" if more > 0 else shown


def number(value: float | None, nan: str = "-") -> str:
    """Format a score to about four digits. None and NaN become `nan`."""
    if value is None or value != value:
        return nan
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:#.4g}".rstrip(".")


def score_columns(summary: Mapping[str, Any]) -> dict[str, Mapping[str, float]]:
    """Return a run's scores by their heading: each split, and the spread between any folds."""
    columns: dict[str, Mapping[str, float]] = {}
    for split, scores in summary["metrics"].items():
        columns |= {split: scores} if scores else {}
        columns |= (
            {"± folds": summary["spread"]} if split == "valid" and "spread" in summary else {}
        )
    return columns
