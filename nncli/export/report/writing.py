"""Gathering a finished run's report, at a small share of what training it cost."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from nncli.diagnostics import Diagnostic
from nncli.engine.program import Engine
from nncli.engine.threads import thread_limit
from nncli.export.report.findings import findings
from nncli.export.report.page import Contents, page
from nncli.inspection.description import describe
from nncli.inspection.subject import Subject
from nncli.inspection.timing import Bench, Timings
from nncli.runtime.runner import Runtime
from nncli.storage.atomic_files import write_atomically
from nncli.storage.model_file import ModelFile
from nncli.storage.own_files import REPORT_FILE, is_foreign
from nncli.storage.run_folder import read_log
from nncli.training.events import Callback
from nncli.training.plan import Plan

_SHARE = 0.02  # of the training time, for predicting rows and again for timing nodes
_LEAST_SECONDS, _MOST_SECONDS = 0.25, 10
_STEPS_TO_TIME = 8  # the fewest that a measurement takes
_SECONDS_TO_TIME = 1  # what they may take in any run
_SECONDS_TO_FUSE = 120  # after a shorter run, compiling kernels for the report would be felt


def write_report(plan: Plan, summary: dict[str, Any], callback: Callback) -> None:
    """The model is saved by now, so a fault here must not make the run look failed.

    `summary` gains the page's path.
    """
    try:
        _write(plan, summary)
        summary["report"] = str(Path(summary["run"], REPORT_FILE))
    except Exception as error:
        message = f"{REPORT_FILE} was not written: {type(error).__name__}: {error}"
        callback(Diagnostic(message, help="the rest of the run is whole", severity="warning"))


def _write(plan: Plan, summary: Mapping[str, Any]) -> None:
    """After a signal the user is waiting, so nothing is computed."""
    folder = Path(summary["run"])
    saved = ModelFile.read(folder)
    is_long = summary["seconds"] > _SECONDS_TO_FUSE
    engine = Engine(summary["engine"] if is_long else "numpy")
    recipe = replace(plan.recipe, engine=engine.name)
    plan = replace(plan, recipe=recipe).trained(saved.tensors)
    subject = Subject(plan, plan.stages[-1], is_run=False)
    seconds = min(max(_SHARE * summary["seconds"], _LEAST_SECONDS), _MOST_SECONDS)

    found, timings, timed = [], None, None
    if "signal" not in summary:
        with thread_limit(summary["threads"]):
            found = list(
                findings(plan, Runtime(engine, plan.initial_weights(), recipe.seed), seconds)
            )
        if _STEPS_TO_TIME * summary["step_ms"] / 1e3 < max(seconds, _SECONDS_TO_TIME):
            timings, timed = _timed(subject, seconds)
    contents = Contents(
        name=folder.resolve().name,
        summary=summary,
        log=read_log(folder),
        recipe=saved.recipe or "",
        findings=found,
        graph=describe(subject, (), timings),
        timed=timed,
    )
    if is_foreign(folder / REPORT_FILE):  # it came while training ran
        raise FileExistsError("another file has that name")
    write_atomically(folder / REPORT_FILE, page(contents))


def _timed(subject: Subject, seconds: float) -> tuple[Timings, str]:
    bench = Bench(subject)
    how = f"Times are medians for {bench.rows:,} rows on the {bench.engine.name} engine."
    return bench.measure(seconds / 10), how
