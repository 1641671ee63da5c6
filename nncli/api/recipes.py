"""This module implements the commands that take a recipe: `validate` and `train`."""

from functools import partial
from pathlib import Path
from typing import Any

from nncli.diagnostics import Diagnostic, Report
from nncli.recipe.overrides import NO_OVERRIDES, Overrides
from nncli.recipe.recipe import read_recipe
from nncli.training.events import Callback, ignore
from nncli.training.plan import make_plan, step_graphs


def validate(
    recipe: Path, overrides: Overrides = NO_OVERRIDES, *, data: bool = True
) -> list[Diagnostic]:
    """Return every error and warning of a recipe. With `data=False`, no data file is opened."""
    report = Report()
    with report.catching():
        plan = make_plan(read_recipe(recipe, report, overrides), report, with_data=data)
        if plan.stages[0].splits and not report.errors:
            step_graphs(plan)  # this raises if a loss has no gradient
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
    """Train a recipe into a run folder, and return the run's summary.

    Under MPI, only rank 0 writes files and reports events. The other ranks' summaries have `rank`.
    """
    # These imports are slow, and `validate` does not need them.
    from nncli.export.report.writing import write_report
    from nncli.training.launch import launch

    plan, summary = launch(partial(read_recipe, recipe, overrides=overrides), out, resume, callback)
    if html and "rank" not in summary:
        write_report(plan, summary, callback)
    return summary
