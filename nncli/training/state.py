"""This module holds the progress of a run and of a stage, and converts it for checkpoints.

The stored keys are part of the checkpoint format, so some differ from the names of the fields.
"""

from __future__ import annotations

import math
import statistics
import time
from array import array
from dataclasses import dataclass, field

from nncli.storage.checkpoint import StoredStageState, StoredTrainerState
from nncli.training.schedules import ScheduleState


@dataclass
class TrainerState:
    """A `TrainerState` records what all stages so far have done."""

    started: float = field(default_factory=time.perf_counter)
    """The time at which the run would have started, had it never been stopped."""
    steps: int = 0
    train_metrics: dict[str, float] = field(default_factory=dict)
    kept_step: int = 0
    """The step whose weights the model file gets."""
    earlier_step_seconds: float = 0
    """The median time of a step before the run was resumed."""
    step_seconds: array[float] = field(default_factory=lambda: array("d"))
    """The time of each step since this process started."""
    exchange_seconds: float = 0
    wait_seconds: float = 0
    bytes_received: int = 0
    signal: int = 0
    """The number of the signal that stops the run, once all ranks know of it."""
    precomputes: bool = True
    """Whether frozen layers are computed once. That affects rounding, so older runs do not."""

    def costs(self) -> list[float]:
        """Return this rank's seconds of compute, exchange and waiting, and its bytes a step."""
        exchange, waiting, steps = self.exchange_seconds, self.wait_seconds, self.step_seconds
        compute = sum(steps) - exchange - waiting
        return [compute, exchange, waiting, self.bytes_received / max(1, len(steps))]

    def stored(self) -> StoredTrainerState:
        return {
            "seconds": time.perf_counter() - self.started,
            "steps": self.steps,
            "train_scores": self.train_metrics,
            "kept_step": self.kept_step,
            "step": statistics.median(self.step_seconds[-1000:] or [self.earlier_step_seconds]),
            "precomputes": self.precomputes,
        }

    def restore(self, stored: StoredTrainerState) -> None:
        self.started -= stored["seconds"]
        self.steps, self.kept_step = stored["steps"], stored["kept_step"]
        self.train_metrics, self.earlier_step_seconds = stored["train_scores"], stored["step"]
        self.precomputes = stored.get("precomputes", False)


@dataclass
class StageState:
    """A `StageState` records how far one stage has come.

    It needs no position in the data, as a step's rows and random draws follow from its number.
    """

    schedule: ScheduleState
    steps: int = 0
    evaluated_step: int = 0
    lr: float = 0
    best_score: float = math.inf
    """The best value of the monitored metric, negated if higher is better."""
    evaluations_since_best: int = 0
    has_best: bool = False
    """Whether the loop holds a copy of the best weights."""
    first_loss: float | None = None
    """The loss of the stage's first batch, before any update."""

    def stored(self) -> StoredStageState:
        return {
            "peak": self.schedule,
            "done": self.steps,
            "evaluated": self.evaluated_step,
            "lr": self.lr,
            "best_score": self.best_score,
            "since_best": self.evaluations_since_best,
            "has_best": self.has_best,
            "first_loss": self.first_loss,
        }

    def restore(self, stored: StoredStageState) -> None:
        self.schedule, self.lr = ScheduleState(*stored["peak"]), stored["lr"]
        self.steps, self.evaluated_step = stored["done"], stored["evaluated"]
        self.best_score, self.evaluations_since_best = stored["best_score"], stored["since_best"]
        self.has_best, self.first_loss = stored["has_best"], stored.get("first_loss")
