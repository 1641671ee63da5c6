"""This module implements `explain`."""

from pathlib import Path
from typing import Any

from nncli.api.results import open_run
from nncli.data.dataset import Given, Rows
from nncli.diagnostics import NncliError, Report
from nncli.engine.threads import thread_limit
from nncli.inference.column_summaries import Summaries, summaries_of
from nncli.inference.explaining import Effort, Explainer
from nncli.inference.own_splits import read_own_split
from nncli.inference.predictor import Predictor
from nncli.recipe.overrides import NO_OVERRIDES, Overrides
from nncli.runtime.runner import fields_read
from nncli.training.events import Callback, ignore


def explain(
    run: Path,
    data: Path | None = None,
    overrides: Overrides = NO_OVERRIDES,
    *,
    callback: Callback = ignore,
) -> dict[str, Any]:
    """Return the importance of a run's columns and their effects, on `data` or held-out rows."""
    return explanation(Predictor(open_run(run, overrides, callback)), data, callback)


def explanation(predictor: Predictor, data: Given | None, callback: Callback) -> dict[str, Any]:
    predictor.saved.model.require("targets")
    report, split, has_targets = Report(), None, True
    if data is not None:
        rows, has_targets = _read(predictor, data, report)
        parts = [(predictor, rows)]
    elif predictor.saved.data.split_names == ["train"]:
        advice = "give new rows as DATA, or train with `data.split.valid`"
        raise NncliError("the run has no held-out rows to explain it on", help=advice)
    else:
        split, parts = read_own_split(predictor, None, report)
    summaries: Summaries = {}
    try:
        summaries = summaries_of(predictor)
    except NncliError as error:
        (cause, *_) = error.diagnostics
        report.warn(f"no effects are given, as {cause.message}", help=cause.help)
    report.flush(callback)
    with predictor.lock, thread_limit(predictor.saved.parallel.threads):
        found = Explainer(parts, has_targets, Effort()).explain(summaries)
    return {"data": str(data) if isinstance(data, Path) else None, "split": split} | found


def _read(predictor: Predictor, data: Given, report: Report) -> tuple[Rows, bool]:
    """Read the rows with their targets if they have them, and tell whether they do."""
    saved = predictor.saved
    targets = saved.model.objective.targets.values()
    inputs = fields_read(
        [x for target in targets for x in (target.prediction, target.positions) if x]
    )
    scored = fields_read([x for target in targets for x in (target.actual, target.known) if x])
    try:
        rows = saved.read(data, inputs | scored, found := Report(), predicting=False)
    except NncliError as error:
        rows = saved.read(data, inputs, report, predicting=True)
        advice = "without them, importance is the change in the prediction"
        report.warn(f"the targets are not used: {error.diagnostics[0].message}", help=advice)
        return rows, False
    for diagnostic in found.diagnostics:
        report.add(diagnostic)
    return rows, True
