"""`evaluate` and `predict`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nncli.api.common import NO_OVERRIDES, Overrides, ignore, settle
from nncli.diagnostics import NncliError, Report, Span, suggest
from nncli.engine.choice import computing
from nncli.ir.graph import Value
from nncli.recipe.tree import Item
from nncli.runs import prediction
from nncli.runs.saved import SavedModel
from nncli.training.events import Listener
from nncli.training.scores import Evaluator


def evaluate(
    run: Path,
    data: Path | None = None,
    overrides: Overrides = NO_OVERRIDES,
    *,
    split: str | None = None,
    sums: Sequence[str] = (),
    listener: Listener = ignore,
) -> dict[str, Any]:
    report = Report()
    saved = SavedModel.open(run, report, overrides.sets, overrides.withs)
    extras = _named_values(saved, "--sum", sums)
    evaluator = Evaluator(saved.model, saved.encoders, list(extras.values()))
    if not evaluator.outputs:
        advice = "add `--sum NAME=EXPRESSION`, or use `nncli predict`"
        raise NncliError("the model has no loss or metric to evaluate", help=advice)
    if data is not None:
        rows = saved.read(data, evaluator.outputs, report, predicting=False)
    else:
        splits = saved.splits(report)
        report.raise_errors()
        split = split or next(name for name in ("test", "valid", "train") if name in splits)
        if split not in splits:
            raise NncliError(f"the run has no `{split}` split", help=suggest(split, splits))
        rows = splits[split]
    settle(report, listener)
    with computing():
        evaluator.start(saved.runtime(evaluator.outputs, len(rows)), len(rows))
        metrics = evaluator(rows)
    return {
        "data": data and str(data),
        "split": split,
        "rows": len(rows),
        "metrics": metrics,
        "sums": {name: x.tolist() for name, x in zip(extras, evaluator.extra_sums, strict=True)},
    }


def predict(
    run: Path,
    data: Path,
    overrides: Overrides = NO_OVERRIDES,
    *,
    keep: Sequence[str] = (),
    outputs: Sequence[str] = (),
    probabilities: bool = False,
    listener: Listener = ignore,
) -> prediction.Columns:
    report = Report()
    saved = SavedModel.open(run, report, overrides.sets, overrides.withs)
    asked = _named_values(saved, "--output", outputs)
    readings = [prediction.as_computed(name, value) for name, value in asked.items()]
    readings = readings or prediction.output_readings(saved, probabilities)
    values = [reading.value for reading in readings]
    rows = saved.read(data, values, report, predicting=True, keep=keep)
    settle(report, listener)
    with computing():
        return prediction.predict(saved, readings, rows)


def _named_values(saved: SavedModel, option: str, arguments: Sequence[str]) -> dict[str, Value]:
    """From arguments of the form `NAME=EXPRESSION`. A path alone names itself."""
    report, values = Report(), {}
    for argument in arguments:
        name, _, text = argument.partition("=")
        if not text or text.startswith("=") or name.endswith(("<", ">", "!")):
            name = text = argument
        whole = Span(option, 1, 1, len(argument), argument)
        span = replace(whole, column=len(argument) - len(text) + 1, length=len(text))
        if name.strip() in values:
            report.error(f"`{name}` is given twice", whole, help="give each its own name")
        with report.catching(span):
            values[name.strip()] = saved.model.expression(name, Item(text, span, stretches=(span,)))
    report.raise_errors()
    return values
