"""This module tells a command what passes over large data are doing. Small data says nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

ON_PROGRESS: ContextVar[Callable[[str, float | None], None]] = ContextVar(
    "on_progress", default=lambda title, share: None
)
"""The callback for an activity's title, and the share of it that is done, if that is known."""
_TITLE = ContextVar("title", default="")


@contextmanager
def activity(title: str) -> Iterator[None]:
    """Name the work within, as in `reading sales.csv`."""
    token = _TITLE.set(title)
    try:
        yield
    finally:
        _TITLE.reset(token)


def advance(share: float | None = None) -> None:
    """Report that the current activity, if there is one, has done another block of large data."""
    if title := _TITLE.get():
        ON_PROGRESS.get()(title, share)
