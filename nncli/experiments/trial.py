"""This module runs one trial of a search: it trains each fold in memory, and scores it.

A trial never sees the test rows.
"""

from __future__ import annotations

import hashlib
import json
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from nncli.data.cache import DataCache
from nncli.data.encoders import FeaturesEncoder
from nncli.diagnostics import NncliError, Report
from nncli.engine.threads import thread_limit
from nncli.experiments.budget import ending_by
from nncli.experiments.members import member_execution, plan_member, recipe_text
from nncli.experiments.pool import Worker
from nncli.experiments.result import fold_members
from nncli.experiments.selection import Errors, joined_errors, prediction_loss, validation_errors
from nncli.experiments.space import PREDICTION_LOSS, SearchSpace, Settings
from nncli.experiments.study import Pruner, Record
from nncli.export.onnx.fields import description
from nncli.inference.evaluator import Scores, pooled
from nncli.inference.predictor import Predictor
from nncli.inference.saved_model import SavedModel
from nncli.parallel.process_group import SINGLE_PROCESS
from nncli.runtime.precomputed import PrecomputedCache
from nncli.storage.model_file import ModelFile
from nncli.training import events
from nncli.training.divergence import Diverged
from nncli.training.execution import ExecutionConfig
from nncli.training.plan import Plan, step_graphs
from nncli.training.trainer import Trainer, TrainingJob

WITH_MODEL = ("complete", "stopped")
"""The states of the trials that give a model."""
_PARTS = 10  # without folds, a trial's curve has its best score after each tenth of its steps
_FIRST_PRUNED_PART = 2
_TRIALS_PER_COMPILE = 8  # most kernels serve many trials, so `engine: auto` compiles sooner
_OUT_OF_TIME = -1  # in place of a signal's number


class TrialTask(NamedTuple):
    """A `TrialTask` tells a worker which trial to run."""

    number: int
    settings: Settings
    history: Sequence[Record]
    """The finished trials that it is compared with, for pruning."""
    seconds: float
    """The time that it may take."""


@dataclass
class TrialResult:
    """A `TrialResult` is how a trial ended, with its model if it has one."""

    number: int
    state: str = "complete"
    """`complete`, `stopped` by the budget, `pruned`, `diverged`, `invalid` or `interrupted`."""
    score: float | None = None
    curve: list[float | None] = field(default_factory=list)
    """The scores on the way, by which later trials are pruned."""
    log: list[dict[str, Any]] = field(default_factory=list)
    """Its evaluations, as lines of `metrics.jsonl`."""
    error: str | None = None
    steps: int = 0
    seconds: float = 0
    step_seconds: float = 0
    final_seconds: float = 0
    """An estimate of the time that scoring the final model takes for this trial's members."""
    file: ModelFile | None = None
    errors: Errors = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    """What the run's summary and log take from its best trial, and the model's `interface`."""


class _Ended(Exception):
    """This exception ends a trial before its last step. Its argument is the trial's state."""


@dataclass(frozen=True)
class TrialWork:
    """A `TrialWork` runs the trial that it is called with, on any rank."""

    space: SearchSpace
    cache: DataCache
    precomputed: PrecomputedCache = field(default_factory=PrecomputedCache)

    def __call__(self, task: TrialTask, worker: Worker) -> TrialResult:
        started, result = time.perf_counter(), TrialResult(task.number)
        try:
            _TrialRunner(self, task, worker, result).run()
        except _Ended as ended:
            (result.state,) = ended.args
        except NncliError as error:
            result.state = "diverged" if isinstance(error, Diverged) else "invalid"
            causes = (each.message for each in error.diagnostics if each.severity == "error")
            result.score, result.error = None, "; ".join(causes)
        except MemoryError:
            result.state, result.score, result.error = "invalid", None, "memory ran out"
        result.seconds = time.perf_counter() - started
        return result


class _TrialRunner:
    """A `_TrialRunner` fills in `result`. It is also the callback of each member's training."""

    def __init__(
        self, work: TrialWork, task: TrialTask, worker: Worker, result: TrialResult
    ) -> None:
        self._space, self._cache, self._precomputed = work.space, work.cache, work.precomputed
        self._worker, self._result = worker, result
        self._deadline = time.perf_counter() + task.seconds
        self._is_spare = any(each["state"] in WITH_MODEL for each in task.history)
        """Whether the search has a model without this trial."""
        self._pruner = Pruner(work.space, task.history)
        self._recipe = work.space.recipe_with(task.settings, Report())
        assert self._recipe.data
        self._data = self._recipe.data
        self._folds: Sequence[int | None] = self._data.split.member_folds or [None]
        self._kept_steps: list[int] = []

    def run(self) -> None:
        result, files, scores, errors = self._result, [], [], []
        sharing = _TRIALS_PER_COMPILE if result.number else 1  # the first trains as `train` does
        for number, fold in enumerate(self._folds):
            if self._is_spare and time.perf_counter() > self._deadline:
                raise _Ended("pruned")
            plan = plan_member(self._recipe, fold, Report(), self._cache)
            factor, plan = _final_factor(plan), _without_test(plan)
            graphs = step_graphs(plan)
            if not number:
                execution = member_execution(plan, graphs, len(self._folds) * sharing, 1)
                text = recipe_text(self._recipe, plan, execution)
                result.facts = {"rows": len(plan.stages[-1].splits["train"]), **execution.stored()}
            job = TrainingJob(execution, plan, graphs, precomputed=self._precomputed)
            self._train(job, fold, len(self._folds) - number)
            files.append(ModelFile(self._tensors, text, plan.encoders, plan.trained_on))
            started = time.perf_counter()
            own_scores, own_errors, interface = self._validate(plan, execution)
            result.final_seconds += factor * (time.perf_counter() - started)
            scores.append(own_scores)
            errors.append(own_errors)
            result.errors = joined_errors(errors)
            score = self._score(scores, result.errors)
            if fold is not None:
                result.curve.append(score)
                if number + 1 < len(self._folds) and self._pruner.should_prune(number, score):
                    raise _Ended("pruned")
        if fold is None and result.curve:  # it may have stopped early
            result.curve += result.curve[-1:] * (_PARTS - len(result.curve))
        result.score = score
        result.file = ModelFile.of_members(fold_members(files, self._data, 1))
        kept = self._kept_steps[0] if fold is None else self._kept_steps
        result.facts |= {"interface": interface, "log": result.log, "kept_step": kept}

    def _train(self, job: TrainingJob, fold: int | None, folds_left: int) -> None:
        """Train one member. It gets an equal share of the time that is left after it compiles."""
        assert job.plan
        self._pause, self._fold, self._folds_left = job.pause, fold, folds_left
        self._member_deadline = math.inf
        self._last_stage, self._stage_steps = job.plan.stages[-1].name, 0
        job = replace(job, plan=ending_by(job.plan, lambda: self._member_deadline))
        Trainer(SINGLE_PROCESS, job, [self]).train()

    def __call__(self, event: events.Event) -> None:
        if self._worker.stop_signal(self._pause.signal):
            raise _Ended("interrupted")
        match event:
            case events.StageStarted():
                self._stage_steps = event.steps if event.name == self._last_stage else 0
            case events.Evaluated(progress, record):
                fold = {} if self._fold is None else {"fold": self._fold}
                self._result.log.append(record | fold)
                if self._fold is None and self._stage_steps:
                    self._observe(progress.step, record["valid"].get(self._space.metric))
            case events.WeightsReady():
                self._tensors = event.tensors
            case events.RunEnded(state):
                self._result.steps += state.steps
                self._result.step_seconds += sum(state.step_seconds[1:])  # the first compiles
                self._kept_steps.append(state.kept_step)
        if isinstance(event, events.StepEnded | events.Evaluated):
            self._keep_time()

    def _keep_time(self) -> None:
        """Start the member's clock after its first step, and stop it when its time is up."""
        now = time.perf_counter()
        if self._member_deadline == math.inf:
            self._member_deadline = now + (self._deadline - now) / self._folds_left
        if now > self._member_deadline:
            self._pause.signal, self._result.state = _OUT_OF_TIME, "stopped"

    def _observe(self, step: int, score: float | None) -> None:
        """Extend the curve of a trial without folds, and prune it if it lags."""
        result, better = self._result, max if self._space.maximises else min
        if score is None or not math.isfinite(score):
            return
        result.score = score if result.score is None else better(score, result.score)
        if (parts := _PARTS * step // self._stage_steps) > len(result.curve):
            result.curve += [*[None] * (parts - 1 - len(result.curve)), result.score]
            is_due = _FIRST_PRUNED_PART < parts < _PARTS
            if is_due and self._pruner.should_prune(parts - 1, result.score):
                result.steps = step
                raise _Ended("pruned")

    def _validate(self, plan: Plan, execution: ExecutionConfig) -> tuple[Scores, Errors, str]:
        """Score the member that was just trained, and describe what it reads and predicts."""
        recipe = replace(plan.recipe, engine="numpy" if execution.engine == "fused" else "auto")
        saved = SavedModel.of(recipe, self._tensors, plan.encoders, Report())
        predictor, rows = Predictor(saved), plan.stages[-1].splits["valid"]
        with thread_limit(execution.threads):
            scores, errors = predictor.evaluate(rows), validation_errors(predictor, rows)
        interface = hashlib.sha256(_interface(saved).encode() + rows.source_rows.tobytes())
        return scores, errors, interface.hexdigest()

    def _score(self, folds: Sequence[Scores], errors: Errors) -> float:
        metric = self._space.metric
        is_own = metric == PREDICTION_LOSS
        score: float = prediction_loss(errors) if is_own else pooled(folds)["metrics"][metric]
        if len(folds) == len(self._folds) and not math.isfinite(score):
            raise NncliError(f"the validation `{metric}` is {score}")
        return score


def _final_factor(plan: Plan) -> float:
    """Return how much longer a member takes in the final model's scores than in its trial's.

    Both make two passes over the validation rows, and the former a third over the test rows.
    """
    splits = plan.stages[-1].splits
    return 1.5 + len(splits.get("test", ())) / (2 * len(splits["valid"]))


def _without_test(plan: Plan) -> Plan:
    stages = [
        replace(stage, splits={name: x for name, x in stage.splits.items() if name != "test"})
        for stage in plan.stages
    ]
    return replace(plan, stages=stages)


def _interface(saved: SavedModel) -> str:
    """Describe a model's raw inputs and its outputs. An ensemble's members agree in them."""
    objective, specs = saved.model.objective, saved.model_spec.specs
    fields = {
        name: [
            description(encoder),
            None if isinstance(encoder, FeaturesEncoder) else specs[name].shape,
            [getattr(saved.data.fields[name], key) for key in ("window", "offset", "pad")],
        ]
        for name, encoder in saved.encoders.items()
    }
    outputs = {name: str(value.type) for name, value in objective.outputs.items()}
    data = saved.data.dump() | {"fields": fields}
    return json.dumps([saved.model.dtype, data, outputs, [*objective.metrics]], default=str)
