"""Gathering the contents of a finished run's report, and writing `report.html`.

Predictions and node times each get a small fraction of the time that training took.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from nncli.diagnostics import Diagnostic
from nncli.engine.program import Engine
from nncli.engine.threads import thread_limit
from nncli.export.report.page import Contents, page
from nncli.export.report.target_results import target_results
from nncli.inspection.description import describe
from nncli.inspection.inspected_model import InspectedModel
from nncli.inspection.timing import StepBenchmark, Timings
from nncli.runtime.runner import Runtime
from nncli.storage.atomic_files import write_atomically
from nncli.storage.model_file import ModelFile
from nncli.storage.run_files import REPORT_FILE, is_foreign
from nncli.storage.run_folder import read_log
from nncli.training.events import Callback
from nncli.training.plan import Plan

_TIME_FRACTION = 0.02  # of the training time, for predicting rows and again for timing nodes
_MIN_SECONDS, _MAX_SECONDS = 0.25, 10
_STEPS_TO_TIME = 8  # the fewest steps that a measurement takes
_SECONDS_TO_TIME = 1  # what those steps may take, even after a short run
_SECONDS_TO_FUSE = 120  # after a shorter run, compiling kernels for the report costs too much


def write_report(plan: Plan, summary: dict[str, Any], callback: Callback) -> None:
    """Write the report, and add its path to `summary`.

    An error only warns: the model is saved by now, and the run must not look failed.
    """
    try:
        _write(plan, summary)
        summary["report"] = str(Path(summary["run"], REPORT_FILE))
    except Exception as error:
        message = f"{REPORT_FILE} was not written: {type(error).__name__}: {error}"
        callback(Diagnostic(message, help="the rest of the run is intact", severity="warning"))


def _write(plan: Plan, summary: Mapping[str, Any]) -> None:
    """Write the page. After a signal it computes nothing, because the user is waiting."""
    folder = Path(summary["run"])
    saved = ModelFile.read(folder)
    is_long = summary["seconds"] > _SECONDS_TO_FUSE
    engine = Engine(summary["engine"] if is_long else "numpy")
    recipe = replace(plan.recipe, engine=engine.name)
    plan = replace(plan, recipe=recipe).trained(saved.tensors)
    inspected = InspectedModel(plan, plan.stages[-1], is_run=False)
    seconds = min(max(_TIME_FRACTION * summary["seconds"], _MIN_SECONDS), _MAX_SECONDS)

    found, timings, timed = [], None, None
    if "signal" not in summary:
        with thread_limit(summary["threads"]):
            found = list(
                target_results(plan, Runtime(engine, plan.initial_weights(), recipe.seed), seconds)
            )
        if _STEPS_TO_TIME * summary["step_ms"] / 1e3 < max(seconds, _SECONDS_TO_TIME):
            timings, timed = _timed(inspected, seconds)
    contents = Contents(
        name=folder.resolve().name,
        summary=summary,
        log=read_log(folder),
        recipe=saved.recipe or "",
        results=found,
        graph=describe(inspected, (), timings),
        timed=timed,
    )
    if is_foreign(folder / REPORT_FILE):  # it came while training ran
        raise FileExistsError("another file has that name")
    write_atomically(folder / REPORT_FILE, page(contents))


def _timed(inspected: InspectedModel, seconds: float) -> tuple[Timings, str]:
    """Time the nodes, and say how they were timed."""
    bench = StepBenchmark(inspected)
    how = f"Times are medians for {bench.rows:,} rows on the {bench.engine.name} engine."
    return bench.measure(seconds / 10), how
