"""`validate` and `train`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

from nncli.api.common import NO_OVERRIDES, Overrides, ignore
from nncli.diagnostics import Diagnostic, Report
from nncli.recipe.recipe import Recipe, read_recipe
from nncli.training.events import Callback
from nncli.training.plan import make_plan
from nncli.training.steps.graph import StepGraph


def validate(
    recipe: Path, overrides: Overrides = NO_OVERRIDES, *, data: bool = True
) -> list[Diagnostic]:
    report = Report()
    with report.catching():
        plan = make_plan(_read(recipe, overrides, report), report, with_data=data)
        for stage in plan.stages:
            if stage.splits and stage.steps() and plan.model.is_sized and not report.errors:
                StepGraph(stage, plan.encoders)  # it finds a loss that no gradient leaves
    return report.diagnostics


def train(
    recipe: Path,
    overrides: Overrides = NO_OVERRIDES,
    *,
    out: Path | None = None,
    resume: bool = False,
    html: bool = True,
    callback: Callback = ignore,
) -> dict[str, Any]:
    """Under MPI, the other ranks' summaries have a `rank`, and they write and tell nothing."""
    # `validate` should not wait for these.
    from nncli.export.report.writing import write_report
    from nncli.training.launch import launch

    plan, summary = launch(partial(_read, recipe, overrides), out, resume, callback)
    if html and "rank" not in summary:
        write_report(plan, summary, callback)
    return summary


def _read(path: Path, overrides: Overrides, report: Report) -> Recipe:
    return read_recipe(path, report, sets=overrides.sets, withs=overrides.withs)
