"""This module implements `evaluate`, `predict`, `compare` and `export`, which read a run."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from nncli.data.dataset import Given, Rows
from nncli.diagnostics import NncliError, Report, suggest
from nncli.inference.jobs import InferenceJob, run_on_ranks
from nncli.inference.outputs import OutputOptions
from nncli.inference.predictor import Predictor
from nncli.inference.provenance import check_still_held_out
from nncli.inference.saved_model import SavedModel
from nncli.recipe.overrides import NO_OVERRIDES, Overrides
from nncli.runtime.runner import fields_read
from nncli.storage import comparison
from nncli.storage.output_checks import check_output
from nncli.storage.result_files import Columns
from nncli.training.events import Callback, ignore
from nncli.training.plan import check_training_keys


def open_run(run: Path, overrides: Overrides, callback: Callback) -> SavedModel:
    """Open a run folder or a model file for inference. A diverged run is refused."""
    report = Report()
    saved = SavedModel.open(run, report, overrides)
    if saved.diverged:
        raise NncliError(
            f"{run} diverged, so its weights are not a trained model: {saved.diverged}",
            help="train it again, or use its best.safetensors if it has one; "
            "`inspect` still reads it",
        )
    if overrides.sets or overrides.withs:
        check_training_keys(saved.model_spec, report)
    report.flush(callback)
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
    """Score a run on `data` or one of its splits. Under MPI, only rank 0 gets a result."""

    def prepare() -> InferenceJob[dict[str, Any]]:
        predictor = Predictor(open_run(run, overrides, callback))
        return evaluation_job(predictor, data, split, sums, callback)

    scored = run_on_ranks(prepare, overrides)
    return {"data": data and str(data)} | scored if scored else {}


def evaluation_job(
    predictor: Predictor,
    data: Given | None,
    split: str | None,
    sums: Sequence[str],
    callback: Callback,
) -> InferenceJob[dict[str, Any]]:
    """Read the rows to score, and return the job that scores them."""
    saved, values = predictor.saved, predictor.evaluator(sums).outputs
    if not values:
        advice = "add `--sum NAME=EXPRESSION`, or use `nncli predict`"
        raise NncliError("the model has no loss or metric to evaluate", help=advice)
    report = Report()
    if data is None:
        split, rows = _own_split(saved, split, report)
    else:
        rows = saved.read(data, fields_read(values), report, predicting=False)
    report.flush(callback)
    return InferenceJob(predictor, rows, values, partial(_score, split, sums))


def _own_split(saved: SavedModel, split: str | None, report: Report) -> tuple[str, Rows]:
    """Read one of the run's own splits again, and check that it is still held out."""
    dataset = saved.dataset(report)
    if report.errors:
        advice = "give the rows as DATA, or the data's new path with `--set data.train=PATH`"
        report.error("the run's own splits cannot be read again", help=advice)
    report.raise_errors()
    splits = dataset.splits
    split = split or next(name for name in ("test", "valid", "train") if name in splits)
    if split not in splits:
        raise NncliError(f"the run has no `{split}` split", help=suggest(split, splits))
    check_still_held_out(saved, dataset, split, report)
    return split, splits[split]


def _score(
    split: str | None, sums: Sequence[str], predictor: Predictor, rows: Rows
) -> dict[str, Any]:
    return {"split": split} | predictor.evaluate(rows, sums)


def predict(
    run: Path,
    data: Path,
    overrides: Overrides = NO_OVERRIDES,
    *,
    keep: Sequence[str] = (),
    outputs: Sequence[str] = (),
    probabilities: bool = False,
    callback: Callback = ignore,
) -> Columns:
    """Return a run's outputs for each row of `data`. Under MPI, only rank 0 gets a result."""

    def prepare() -> InferenceJob[Columns]:
        predictor = Predictor(open_run(run, overrides, callback))
        options = OutputOptions(tuple(outputs), probabilities)
        return prediction_job(predictor, data, options, keep, callback)

    return run_on_ranks(prepare, overrides) or {}


def prediction_job(
    predictor: Predictor,
    data: Given,
    options: OutputOptions,
    keep: Sequence[str],
    callback: Callback,
) -> InferenceJob[Columns]:
    """Read and encode `data`, and return the job that predicts for it."""
    report = Report()
    rows = predictor.encode(data, options, report, keep)
    report.flush(callback)
    work = partial(Predictor.predict, options=options)
    return InferenceJob(predictor, rows, predictor.decoder(options).values, work)


def compare(runs: Sequence[Path], *, callback: Callback = ignore) -> list[dict[str, Any]]:
    """Return each run's scores, with the settings in which the runs differ."""
    report = Report()
    found = comparison.compare(runs, report)
    report.flush(callback)
    return found


def export_onnx(
    run: Path,
    file: Path,
    overrides: Overrides = NO_OVERRIDES,
    *,
    probabilities: bool = False,
    callback: Callback = ignore,
) -> dict[str, Any]:
    """Write `file`, and return the description of its inputs and outputs that it also holds."""
    from nncli.export.onnx.model import write_onnx  # the other commands need none of it

    report = Report()
    check_output(file, run, None, overrides)
    saved = open_run(run, overrides, callback)
    description = write_onnx(saved, file, report, probabilities=probabilities)
    report.flush(callback)
    return description
