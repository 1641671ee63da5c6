"""This module defines `TrainStep`, the interface between the training loop and an optimizer step.

The loop knows only this interface, so a step may keep its weights and state wherever it likes.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from nncli.data.batches import BatchOrder
from nncli.ir.types import Array
from nncli.runtime.runner import RowSource, Runtime
from nncli.training.stage import Stage
from nncli.training.steps.graph import StepGraph


@dataclass(slots=True)
class Batch:
    """A `Batch` names the rows of one step, and gives the recipe's `step` and `progress`."""

    indices: Array
    step: int
    """The step's number within its stage, from 0."""
    progress: float


@dataclass(slots=True)
class PauseRequest:
    """A `PauseRequest` lets any rank make all ranks pause after the same step.

    The loop pauses to write a checkpoint or to stop. A step sends the request with its gradients.
    """

    signal: int = 0
    """The number of a signal that this process has received."""
    deadline: float = math.inf
    """The `time.perf_counter()` at which the next checkpoint is due."""
    on_any_rank: bool = False
    """Whether any rank was requesting a pause during the last step of several ranks."""

    def on_this_rank(self) -> bool:
        return bool(self.signal) or time.perf_counter() > self.deadline


@dataclass(frozen=True)
class StepSetup:
    """A `StepSetup` holds what the steps of one stage work with, on one rank."""

    stage: Stage
    graphs: Sequence[StepGraph]
    """The graph of each of the stage's updates."""
    runtime: Runtime
    rows: RowSource
    batches: BatchOrder
    shards: int = 1
    pause: PauseRequest = field(default_factory=PauseRequest)

    def batch(self, step: int) -> Batch:
        return Batch(self.batches.indices(step), step, step / self.stage.steps())


class TrainStep(Protocol):
    """A `TrainStep` owns the weights and the optimizer's state, and updates them batch by batch.

    All methods are collective: every rank makes the same calls in the same order.
    """

    def step(self, batch: Batch, lr: float, before: Callable[[], None] | None = None) -> float:
        """Return the batch's mean loss, and update the weights unless it is not finite.

        Call `before` once a finite loss is known, and before any weight changes.
        """

    def loss(self, batch: Batch) -> float:
        """Compute the batch's mean loss and its gradients, and update nothing."""

    def updates(self) -> Sequence[TrainStep]:
        """Return a step for each of the stage's updates alone, to find the one that fails."""

    def state_dict(self) -> dict[str, Array]:
        """Return the optimizer's state and the running metrics, which are complete on rank 0."""

    def load_state_dict(self, state: Mapping[str, Array]) -> None:
        """Restore a `state_dict`, which any number of ranks may have written."""

    def metrics(self) -> dict[str, float]:
        """Return the training metrics of the batches since `reset_metrics`."""

    def reset_metrics(self) -> None: ...

    def sync_weights(self) -> None:
        """Bring the host's `Weights` up to date, for evaluation and checkpoints."""

    def reload_weights(self) -> None:
        """Continue from the host's `Weights`, which were changed after `sync_weights`."""

    def swap_average(self) -> None:
        """Exchange the weights, in the host's `Weights` too, with their average if there is one."""

    def copy_weights(self) -> Array:
        """Return a flat copy of the weights that can change. On ranks other than 0 it is empty."""

    def load_weights(self, flat: Array) -> None:
        """Restore the result of `copy_weights`, in the host's `Weights` too."""

    def flush_denormals(self) -> None:
        """Zero the optimizer's state where it has decayed to almost nothing."""

    def save_snapshot(self) -> None:
        """Remember the weights and the optimizer's state, for `restore_snapshot`."""

    def restore_snapshot(self) -> None: ...

    def has_finite_weights(self) -> bool: ...

    def has_finite_gradients(self) -> bool:
        """Return whether the last call of `loss` gave finite gradients."""

    def exchange_seconds(self) -> float:
        """Return this rank's total time in reductions and shared updates, without waiting."""
