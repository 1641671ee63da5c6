"""This module trains a member for each fold of a recipe, and saves their average as one model.

Each member is an ordinary run in `folds/NUMBER`, so it checkpoints and resumes like any other.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from nncli.data.cache import DataCache
from nncli.diagnostics import NncliError, Report
from nncli.experiments.members import (
    check_last_fold,
    member_execution,
    naming_fold,
    plan_member,
    recipe_text,
)
from nncli.experiments.pool import Outcome, Worker, without_model
from nncli.experiments.result import Result, fold_members
from nncli.parallel.machine import cores_of
from nncli.parallel.process_group import SINGLE_PROCESS
from nncli.recipe.data_options import DataOptions
from nncli.recipe.recipe import Recipe
from nncli.runtime.launcher import Launcher
from nncli.runtime.precomputed import PrecomputedCache
from nncli.runtime.worker_count import pool_size
from nncli.storage.checkpoint import StoredExecution
from nncli.storage.experiment_folder import FOLDS, ExperimentFolder
from nncli.storage.kept_rows import with_relative_rows
from nncli.storage.model_file import ModelFile
from nncli.storage.run_folder import read_log
from nncli.training import events
from nncli.training.execution import ExecutionConfig, estimated_bytes, estimated_seconds
from nncli.training.launch import Sharing, launch, plan_on_each_host
from nncli.training.plan import Plan, step_graphs
from nncli.training.precomputing import precompute_for_members
from nncli.training.resuming import check_resumable, run_identity
from nncli.training.steps.protocol import PauseRequest
from nncli.wording import counted

_SECONDS_TO_SPAWN = 1.5  # for less work, a second process would still be starting when it is done


class _FoldEvent(NamedTuple):
    fold: int
    event: events.StageStarted | events.StepEnded | events.Evaluated


class _TrainedFold(NamedTuple):
    fold: int
    summary: dict[str, Any]
    file: ModelFile
    log: list[dict[str, Any]]


@dataclass(frozen=True)
class _FoldWork:
    """A `_FoldWork` trains the member of the fold that it is called with, on any rank."""

    recipe: Recipe
    folders: list[Path]
    resume: bool
    cache: DataCache
    execution: ExecutionConfig
    precomputed: PrecomputedCache

    def __call__(self, fold: int, worker: Worker) -> _TrainedFold:
        pause, out = PauseRequest(), self.folders[fold]

        def callback(event: events.Event) -> None:
            pause.signal = worker.stop_signal(pause.signal)
            if isinstance(event, events.StageStarted | events.StepEnded | events.Evaluated):
                worker.send(_FoldEvent(fold, event))
            elif isinstance(event, events.ModelBuilt):
                worker.send(events.FoldStarted(fold, read_log(out)))

        recipe = self.recipe.for_fold(fold)
        sharing = Sharing(self.cache, self.execution, pause, self.precomputed)
        with naming_fold(fold), Launcher(preload=__name__) as alone:
            _, summary = launch(alone, recipe, Report(), out, self.resume, callback, sharing)
        return _TrainedFold(fold, summary, ModelFile.read(out), read_log(out))


class FoldsCoordinator:
    """A `FoldsCoordinator` checks the recipe, claims the folder, and then gathers the members."""

    def __init__(
        self,
        launcher: Launcher,
        recipe: Recipe,
        report: Report,
        out: Path | None,
        resume: bool,
        callback: events.Callback,
    ) -> None:
        folder = launcher.enter_context(ExperimentFolder(out, Path(recipe.path).stem, FOLDS))
        self._started, self._folder, self._callback = time.perf_counter(), folder, callback
        assert recipe.data
        self._data, cache, cores = recipe.data, DataCache(), cores_of(SINGLE_PROCESS)
        self._waiting = list(recipe.data.split.member_folds)
        plan = plan_member(recipe, 0, report, cache)
        _check_last_stage(plan, recipe.data)
        graphs, count = step_graphs(plan), len(self._waiting)
        kept = self._reopen(recipe, cache) if resume else None
        execution = member_execution(plan, graphs, count, cores // count, kept)
        if plan.parallel.workers or count * estimated_seconds(plan, graphs) > _SECONDS_TO_SPAWN:
            launcher.spawn(pool_size(plan.parallel, cores, count, estimated_bytes(plan, graphs)))
        check_last_fold(recipe, cache)
        report.flush(callback)

        self._recipe = recipe_text(recipe, plan, execution)
        folder.begin(self._recipe)
        saved = with_relative_rows(self._recipe, folder.path, folder.path)
        callback(events.RunStarted(folder.path, saved, resumed=bool(kept)))
        self._execution = replace(execution, backend=launcher.backend, workers=launcher.size)
        self._steps = [[0, 0] for _ in self._waiting]
        """For each fold, the steps of its ended stages and of its current one."""
        self._length = max(1, sum(stage.steps() for stage in plan.stages))
        self._trained: dict[int, _TrainedFold] = {}
        size = sum(tensor.size for tensor in plan.model.root.parameters())
        each = f" of {counted(size, 'parameter')}" if plan.model.is_sized else ""
        callback(events.Notice(f"{count} members{each}, one for each fold; {self._execution}."))
        self._precomputed = precompute_for_members(plan, graphs, self._execution, callback)
        # The members add to a copy, so that no final score depends on which of them ran here.
        shared = PrecomputedCache(dict(self._precomputed.entries))
        paths = list(map(folder.fold_path, self._waiting))
        self.work = _FoldWork(recipe, paths, resume, cache, execution, shared)

    def _reopen(self, recipe: Recipe, cache: DataCache) -> StoredExecution | None:
        """Refuse a changed recipe before any file changes, and return how the members began."""
        self._folder.reopen()
        if not (begun := self._folder.begun_member(self._waiting)):
            return None
        fold, stored = begun
        plan = plan_on_each_host(SINGLE_PROCESS, recipe.for_fold(fold), Report(), stored, cache)
        execution = member_execution(plan, step_graphs(plan), 1, 1, stored["computing"])
        check_resumable(plan, run_identity(plan, execution), stored)
        return stored["computing"]

    def next_task(self) -> int | None:
        return self._waiting.pop(0) if self._waiting else None

    def receive(self, message: events.FoldStarted | _FoldEvent | _TrainedFold | None) -> None:
        match message:
            case events.FoldStarted():
                self._callback(message)
            case _TrainedFold(fold, summary):
                self._trained[fold], self._steps[fold] = message, [self._length, 0]
                if "signal" not in summary:
                    self._callback(events.FoldEnded(fold, summary["metrics"]["valid"]))
            case _FoldEvent(fold, events.StageStarted(done=done)):
                self._steps[fold] = [sum(self._steps[fold]), done]
            case _FoldEvent(fold, events.StepEnded(step)):
                self._steps[fold][1] = step
            case _FoldEvent(fold, events.Evaluated(progress, record)):
                self._steps[fold][1] = progress.step
                self._callback(events.Evaluated(progress, record | {"fold": fold}))
        share = fmean(min(1, sum(steps) / self._length) for steps in self._steps)
        self._callback(events.FoldsProgress(len(self._trained), len(self._steps), share))

    def finish(self, signal: int) -> Outcome:
        """Save the ensemble, unless a signal has stopped the members."""
        trained = [each for _, each in sorted(self._trained.items())]
        summaries = [each.summary for each in trained]
        signal = max([signal, *(each.get("signal", 0) for each in summaries)])
        steps = sum(each["steps"] for each in summaries)
        if signal:
            return without_model(self._folder, signal, self._started, steps=steps)
        train = [each["metrics"]["train"] for each in summaries]
        facts = {
            "steps": steps,
            "step_ms": fmean(each["step_ms"] for each in summaries),
            "metrics": {"train": {name: fmean(x[name] for x in train) for name in train[0]}},
            "kept_step": [each["kept_step"] for each in summaries],
            "rows": {"train": max(each["rows"]["train"] for each in summaries)},
            **self._execution.stored(),
        }
        files = [replace(each.file, recipe=self._recipe) for each in trained]
        file = ModelFile.of_members(fold_members(files, self._data, 1 / len(files)))
        result = Result(file, self._folder, self.work.cache, self._precomputed)
        log = [record | {"fold": each.fold} for each in trained for record in each.log]
        return result, result.save(log, facts, self._started)


def _check_last_stage(plan: Plan, data: DataOptions) -> None:
    if (last := plan.stages[-1].data) and last.split.folds != data.split.folds:
        advice = "give its `split` the same `folds`, or train one model with `data.split.fold`"
        message = "the last stage has no folds to score the members on"
        raise NncliError(message, last.span("split"), help=advice)
