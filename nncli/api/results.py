"""`evaluate`, `predict` and `compare`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from nncli.api.common import NO_OVERRIDES, Overrides, ignore, settle
from nncli.data.dataset import Dataset, Given, Rows
from nncli.diagnostics import NncliError, Report, Span, suggest
from nncli.inference import prediction
from nncli.inference.evaluator import Evaluator
from nncli.inference.jobs import InferenceJob, run_on_ranks
from nncli.inference.provenance import check_still_held_out
from nncli.inference.saved_model import SavedModel
from nncli.ir.graph import Value
from nncli.recipe.tree import Item
from nncli.storage import comparison
from nncli.training.events import Callback
from nncli.training.plan import check_training_keys


def open_run(run: Path, overrides: Overrides, callback: Callback) -> SavedModel:
    report = Report()
    saved = SavedModel.open(run, report, overrides.sets, overrides.withs)
    if saved.diverged:
        raise NncliError(
            f"{run} diverged, so its weights are not a trained model: {saved.diverged}",
            help="train it again, or use its best.safetensors if it has one; "
            "`inspect` still reads it",
        )
    if overrides.sets or overrides.withs:
        check_training_keys(saved.model_spec, report)
    settle(report, callback)
    return saved


def evaluate(
    run: Path,
    data: Path | None = None,
    overrides: Overrides = NO_OVERRIDES,
    *,
    split: str | None = None,
    sums: Sequence[str] = (),
    callback: Callback = ignore,
) -> dict[str, Any]:
    """Empty on the other ranks of an MPI job."""

    def prepare() -> InferenceJob[dict[str, Any]]:
        saved = open_run(run, overrides, callback)
        return evaluation(saved, data, split=split, sums=sums, callback=callback)

    scored = run_on_ranks(prepare, overrides.sets, overrides.withs)
    return {"data": data and str(data)} | scored if scored else {}


def evaluation(
    saved: SavedModel,
    data: Given | None,
    *,
    split: str | None,
    sums: Sequence[str] = (),
    callback: Callback,
) -> InferenceJob[dict[str, Any]]:
    report = Report()
    extras = _named_values(saved, "--sum", sums)
    evaluator = Evaluator(saved.model, saved.encoders, list(extras.values()))
    if not evaluator.outputs:
        advice = "add `--sum NAME=EXPRESSION`, or use `nncli predict`"
        raise NncliError("the model has no loss or metric to evaluate", help=advice)
    if data is not None:
        rows = saved.read(data, evaluator.outputs, report, predicting=False)
    else:
        dataset = _own_data(saved, report)
        splits = dataset.splits
        split = split or next(name for name in ("test", "valid", "train") if name in splits)
        if split not in splits:
            raise NncliError(f"the run has no `{split}` split", help=suggest(split, splits))
        rows = splits[split]
        check_still_held_out(saved, dataset, split, report)
    settle(report, callback)
    return InferenceJob(saved, rows, evaluator.outputs, partial(_scored, split, sums))


def _own_data(saved: SavedModel, report: Report) -> Dataset:
    dataset = saved.dataset(report)
    if report.errors:
        advice = "give the rows as DATA, or the data's new place with `--set data.train=PATH`"
        report.error("the run's own splits cannot be read again", help=advice)
    report.raise_errors()
    return dataset


def _scored(
    split: str | None, sums: Sequence[str], saved: SavedModel, rows: Rows
) -> dict[str, Any]:
    extras = _named_values(saved, "--sum", sums)
    evaluator = Evaluator(saved.model, saved.encoders, list(extras.values()))
    evaluator.start(saved.runtime(evaluator.outputs, len(rows)), len(rows))
    metrics = evaluator.checked(rows)
    return {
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
    callback: Callback = ignore,
) -> prediction.Columns:
    """Empty on the other ranks of an MPI job."""

    def prepare() -> InferenceJob[prediction.Columns]:
        saved = open_run(run, overrides, callback)
        return predicting(saved, data, keep, outputs, probabilities, callback)

    return run_on_ranks(prepare, overrides.sets, overrides.withs) or {}


def predicting(
    saved: SavedModel,
    data: Given,
    keep: Sequence[str],
    outputs: Sequence[str],
    probabilities: bool,
    callback: Callback,
) -> InferenceJob[prediction.Columns]:
    report = Report()
    values = [reading.value for reading in _readings(saved, outputs, probabilities)]
    rows = saved.read(data, values, report, predicting=True, keep=keep)
    settle(report, callback)
    return InferenceJob(saved, rows, values, partial(_predicted, outputs, probabilities))


def _predicted(
    outputs: Sequence[str], probabilities: bool, saved: SavedModel, rows: Rows
) -> prediction.Columns:
    return prediction.predict(saved, _readings(saved, outputs, probabilities), rows)


def _readings(
    saved: SavedModel, outputs: Sequence[str], probabilities: bool
) -> list[prediction.Reading]:
    asked = _named_values(saved, "--output", outputs)
    readings = [prediction.as_computed(name, value) for name, value in asked.items()]
    return readings or prediction.output_readings(saved, probabilities)


def compare(runs: Sequence[Path], *, callback: Callback = ignore) -> list[dict[str, Any]]:
    report = Report()
    found = comparison.compare(runs, report)
    settle(report, callback)
    return found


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
