"""This module defines what a tracker is told about a run, and the interface that it has."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

Status = Literal["FINISHED", "KILLED", "FAILED"]
Setting = str | float | bool
WHOLE_RUN = ""
"""The name under which the run itself is updated, beside its folds and trials."""


class Point(NamedTuple):
    """A `Point` is one value of a curve."""

    name: str
    step: int
    value: float
    time: float


@dataclass
class RunUpdate:
    """A `RunUpdate` is what is new about the run, or about one of its folds or trials."""

    name: str
    settings: dict[str, Setting] = field(default_factory=dict)
    points: list[Point] = field(default_factory=list)
    status: Status | None = None
    """How it has ended, if it has."""
    tags: dict[str, str] = field(default_factory=dict)
    has_model: bool = False
    """Whether the run folder now holds the model to log."""
    is_replay: bool = False
    """Whether it ended before the run was resumed, so that the tracker may have all of it."""
    started: float = field(default_factory=time.time)
    time: float = field(default_factory=time.time)

    def extend(self, later: RunUpdate) -> None:
        self.settings |= later.settings
        self.points += later.points
        self.tags |= later.tags
        self.status, self.has_model, self.time = later.status, later.has_model, later.time


class Tracker(Protocol):
    """A `Tracker` records one run. It is made before training, and raises if it is set up wrongly.

    `start`, `send` and `ping` are called from background threads, so they may block or raise.
    A call that has raised is made again.
    """

    title: str
    """Its name in messages."""
    location: str | None
    """Where the user finds the run, once it has started."""

    def start(self, folder: Path, resumed: bool) -> None:
        """Begin a new record for the run in `folder`, or go on with the one that it has."""

    def send(self, update: RunUpdate) -> None:
        """Record an update. The first of each name repeats all points from before `--resume`."""

    def ping(self) -> None:
        """Return if the tracker answers."""

    def close(self) -> None:
        """Undo any change to the process. It does not block, and `send` may still be running."""
