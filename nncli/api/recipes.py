"""This module implements the commands that take a recipe: `validate`, `train` and `search`."""

import math
import time
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from nncli.data.cache import DataCache
from nncli.diagnostics import Diagnostic, Report, missing_extra
from nncli.experiments.members import check_last_fold
from nncli.experiments.space import read_space
from nncli.parallel.machine import cores_of
from nncli.parallel.process_group import SINGLE_PROCESS
from nncli.recipe.overrides import NO_OVERRIDES, Overrides
from nncli.recipe.recipe import read_recipe
from nncli.recipe.tree import Item
from nncli.runtime.launcher import Launcher, requested_parallelism
from nncli.runtime.worker_count import pool_size
from nncli.tracking.callback import Tracking
from nncli.training.events import Callback, ignore
from nncli.training.plan import make_plan, step_graphs


def validate(
    recipe: Path | Item, overrides: Overrides = NO_OVERRIDES, *, data: bool = True
) -> list[Diagnostic]:
    """Return every error and warning of a recipe. With `data=False`, no data file is opened."""
    report, cache = Report(), DataCache(0)
    with report.catching():
        read = read_recipe(recipe, report, overrides)
        plan = make_plan(read, report, with_data=data, cache=cache)
        if plan.stages[0].splits and not report.errors:
            step_graphs(plan)  # this raises if a loss has no gradient
            check_last_fold(read, cache)
        if plan.recipe.section("search"):
            read_space(read, report)
    return report.diagnostics


def train(
    recipe: Path | Item,
    overrides: Overrides = NO_OVERRIDES,
    *,
    out: Path | None = None,
    resume: bool = False,
    html: bool = True,
    track: Sequence[str] = (),
    callback: Callback = ignore,
) -> dict[str, Any]:
    """Train a recipe into a run folder, and return the run's summary.

    `track` names the trackers to log to: `tensorboard`, `mlflow` or both. Under MPI, only rank 0
    writes files, reports events and logs. The other ranks' summaries have `rank`.
    """
    # These imports are slow, and `validate` does not need them.
    from nncli.experiments.folds import FoldsCoordinator
    from nncli.experiments.pool import run_experiment
    from nncli.export.report.trained_run import TrainedRun
    from nncli.export.report.writing import write_report
    from nncli.training.launch import launch

    report = Report()
    with Tracking(track, callback) as tracking:
        with Launcher(preload=launch.__module__) as launcher:
            read = launcher.start(partial(read_recipe, recipe, report, overrides))
            tracking.open(launcher.group)
            if read.data and read.data.split.member_folds:
                begin = partial(FoldsCoordinator, launcher, read, report, out, resume, tracking)
                result, summary = run_experiment(launcher, begin)
                trained = result and result.for_report
            else:
                plan, summary = launch(launcher, read, report, out, resume, tracking)
                trained = partial(TrainedRun.of_plan, plan, summary)
        if html and trained and "rank" not in summary:
            write_report(trained, summary, callback)
        tracking.finish(summary)
    return summary


def search(
    recipe: Path | Item,
    overrides: Overrides = NO_OVERRIDES,
    *,
    out: Path | None = None,
    resume: bool = False,
    html: bool = True,
    track: Sequence[str] = (),
    callback: Callback = ignore,
    started: float | None = None,
) -> dict[str, Any]:
    """Search a recipe's settings into a run folder, and return a summary as `train` does.

    `started` is the `time.perf_counter()` from which a budget counts. By default that is now.
    """
    started, report = started or time.perf_counter(), Report()
    with Tracking(track, callback) as tracking:
        with Launcher(preload="nncli.experiments.trial") as launcher:
            read = launcher.start(partial(read_recipe, recipe, report, overrides))
            if not find_spec("optuna"):
                raise missing_extra("`nncli search`", "search")
            if read.section("search") and not report.errors:  # they start during the imports
                cores = cores_of(SINGLE_PROCESS)
                launcher.spawn(pool_size(requested_parallelism(read, Report()), cores, math.inf))
            tracking.open(launcher.group)
            from nncli.experiments.pool import run_experiment
            from nncli.experiments.search import SearchCoordinator
            from nncli.export.report.writing import write_report

            arguments = launcher, read, report, out, resume, tracking, started
            result, summary = run_experiment(launcher, partial(SearchCoordinator, *arguments))
        if html and result:
            write_report(result.for_report, summary, callback)
        tracking.finish(summary)
    return summary
