"""What a running command tells its caller."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from nncli.diagnostics import Diagnostic


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class StageStarted:
    name: str
    steps: int
    steps_per_epoch: int
    done: int = 0
    """Steps taken before the run was resumed."""


@dataclass(frozen=True)
class StepEnded:
    """Sent a few times a second at most."""

    step: int
    loss: float
    rows_per_second: float


@dataclass(frozen=True)
class Evaluated:
    progress: StepEnded
    record: dict[str, Any]
    """The line of `metrics.jsonl`."""


class Fitting(NamedTuple):
    """A pass over the training rows: as it starts, a few times a second, and once it is solved."""

    number: int
    passes: int
    layers: list[str]
    done: int
    rows: int


Event = Notice | Fitting | StageStarted | StepEnded | Evaluated | Diagnostic
Callback = Callable[[Event], None]
