"""`validate` and `train`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from nncli.api.common import NO_OVERRIDES, Overrides, ignore, settle
from nncli.diagnostics import Diagnostic, Report
from nncli.export.report.writing import write_report
from nncli.recipe.recipe import read_recipe
from nncli.training.descent import StepGraph
from nncli.training.events import Listener
from nncli.training.plan import Plan, make_plan
from nncli.training.run import Run


def validate(
    recipe: Path, overrides: Overrides = NO_OVERRIDES, *, data: bool = True
) -> list[Diagnostic]:
    report = Report()
    with report.catching():
        plan = _plan(recipe, overrides, report, with_data=data)
        for stage in plan.stages:
            if stage.splits and stage.steps() and plan.model.is_sized and not report.errors:
                StepGraph(stage, plan.encoders)  # it finds a loss that no gradient leaves
    return report.diagnostics


def train(
    recipe: Path,
    overrides: Overrides = NO_OVERRIDES,
    *,
    out: Path | None = None,
    html: bool = True,
    listener: Listener = ignore,
) -> dict[str, Any]:
    report = Report()
    plan = _plan(recipe, overrides, report, with_data=True)
    settle(report, listener)
    summary = Run(plan, out, listener).train()
    if html:
        write_report(plan, summary, listener)
    return summary


def _plan(path: Path, overrides: Overrides, report: Report, *, with_data: bool) -> Plan:
    recipe = read_recipe(path, report, sets=overrides.sets, withs=overrides.withs)
    return make_plan(recipe, report, with_data=with_data)
