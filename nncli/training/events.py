"""This module defines the events that a running command sends to its callbacks.

A callback ignores the events that it does not know. Only rank 0 has callbacks.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from nncli.diagnostics import Diagnostic

if TYPE_CHECKING:  # every command imports this module, and most need none of these
    from nncli.sources.mapped_tensors import Tensor
    from nncli.storage.checkpoint import StoredStageState, StoredTrainerState
    from nncli.training.state import TrainerState


class Notice(NamedTuple):
    """A `Notice` is a line of information for the user."""

    text: str


class RunStarted(NamedTuple):
    """`RunStarted` comes once the folder is claimed, and its log holds only the lines to keep."""

    folder: Path
    recipe: str
    """The resolved recipe. A search has only its `search` section until it has a result."""
    resumed: bool
    trials: Sequence[dict[str, Any]] = ()
    """The lines of `trials.jsonl` that a search resumes after."""


class Fitting(NamedTuple):
    """`Fitting` reports on a pass over the training rows: at its start, on the way, and solved."""

    number: int
    passes: int
    layers: list[str]
    done: int
    rows: int


class Precomputing(NamedTuple):
    """`Precomputing` reports on the pass that computes a stage's frozen layers for some rows."""

    done: int
    rows: int


class ModelBuilt(NamedTuple):
    """`ModelBuilt` comes before the first stage, once fitting has settled every size."""

    parameters: int
    sizes: dict[str, int]
    """The sizes that fitted layers took from the data."""
    initialised: list[str]
    """The tensors that were neither loaded nor fitted."""


class StageStarted(NamedTuple):
    """`StageStarted` comes before a stage's first step."""

    name: str
    steps: int
    steps_per_epoch: int
    done: int = 0
    """The steps that the stage took before the run was resumed."""


class StepEnded(NamedTuple):
    """`StepEnded` reports progress, at most a few times a second."""

    step: int
    loss: float
    rows_per_second: float


class Evaluated(NamedTuple):
    """`Evaluated` gives the metrics of one evaluation."""

    progress: StepEnded
    record: dict[str, Any]
    """The line for `metrics.jsonl`."""


class CheckpointReady(NamedTuple):
    """`CheckpointReady` offers the state to resume from. Its arrays change after the call."""

    tensors: Mapping[str, Tensor]
    stage: int
    stage_state: StoredStageState | None
    trainer_state: StoredTrainerState


class WeightsReady(NamedTuple):
    """`WeightsReady` offers the weights that the run ends with."""

    tensors: Mapping[str, Tensor]
    diverged: str | None = None
    """The error that ended the run, if these are its last finite weights."""
    best: bool = False
    """Whether these are the best weights of a run that diverged later."""


class RunEnded(NamedTuple):
    """`RunEnded` is the last event of training, also after a signal or a divergence."""

    state: TrainerState
    costs: list[float]
    """The mean of `TrainerState.costs` over the ranks."""
    metrics: dict[str, dict[str, float]]
    """The final metrics of each split."""
    error: str | None = None


class FoldsProgress(NamedTuple):
    """`FoldsProgress` reports how far the members of a run with folds have come."""

    ended: int
    folds: int
    done: float
    """The share of all steps."""


class FoldStarted(NamedTuple):
    """`FoldStarted` comes before a member trains."""

    fold: int
    log: list[dict[str, Any]]
    """The lines of its `metrics.jsonl` that it resumes after."""


class FoldEnded(NamedTuple):
    """`FoldEnded` gives the validation metrics of a member that is trained."""

    fold: int
    metrics: dict[str, float]


class SearchProgress(NamedTuple):
    """`SearchProgress` reports how far a search has come, several times a second."""

    trials: int
    done: float
    """The share of the trials or of the time."""
    metric: str
    leaders: Sequence[Mapping[str, Any]]
    """The best trials' lines of `trials.jsonl`, the best first."""


class TrialEnded(NamedTuple):
    """`TrialEnded` gives a line of `trials.jsonl` that has just been written."""

    record: dict[str, Any]
    log: Sequence[dict[str, Any]] = ()
    """The trial's evaluations, as lines of `metrics.jsonl`."""


_Experiment = FoldsProgress | FoldStarted | FoldEnded | SearchProgress | TrialEnded
_Pass = Fitting | Precomputing
_Progress = Notice | _Pass | ModelBuilt | StageStarted | StepEnded | Evaluated | Diagnostic
Event = RunStarted | _Progress | _Experiment | CheckpointReady | WeightsReady | RunEnded
Callback = Callable[[Event], None]


def ignore(_: Event) -> None:
    """Discard an event. This is the default callback."""
