"""This module implements `evaluate`, `predict`, `compare` and `export`, which read a run."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from nncli.data.dataset import Given
from nncli.diagnostics import NncliError, Report
from nncli.engine.threads import thread_limit
from nncli.inference.calibrating import intervals_of
from nncli.inference.column_summaries import summaries_of
from nncli.inference.contributions import leading_contributions
from nncli.inference.evaluator import Scores, pooled
from nncli.inference.generation.answers import answer_rows, only_writes_text
from nncli.inference.generation.generator import GenerationOptions, TextGenerator
from nncli.inference.jobs import InferenceJob, run_on_ranks
from nncli.inference.misfits import Misfit
from nncli.inference.opening import open_model
from nncli.inference.outputs import OutputOptions
from nncli.inference.own_splits import joined_folds, numbered_predictions, read_own_split
from nncli.inference.predictor import Predictor
from nncli.inference.saved_model import SavedModel
from nncli.inference.untrained import open_untrained, pretrained_source
from nncli.model.model import Part
from nncli.recipe.overrides import NO_OVERRIDES, Overrides
from nncli.runtime.runner import fields_read
from nncli.storage import comparison
from nncli.storage.output_checks import check_output
from nncli.storage.result_files import Columns, check_distinct
from nncli.training.events import Callback, ignore
from nncli.training.plan import check_training_keys


def open_run(
    run: Path, overrides: Overrides, callback: Callback, needs: Part | None = "outputs"
) -> SavedModel:
    """Open a run, a model file or a pretrained language model. A diverged run is refused.

    Only the part that the caller `needs` must fit. Any other raises its errors when it is used.
    """
    report, source = Report(), pretrained_source(run)
    saved = (
        open_untrained(source, report, overrides) if source else open_model(run, report, overrides)
    )
    if saved.diverged:
        raise NncliError(
            f"{run} diverged, so its weights are not a trained model: {saved.diverged}",
            help="train it again, or use its best.safetensors if it has one; "
            "`inspect` still reads it",
        )
    if needs:
        saved.model.require(needs)
    report = Report([each for each in report.diagnostics if not isinstance(each, Misfit)])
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

    def prepare() -> list[InferenceJob[Scores]]:
        nonlocal split
        predictor = Predictor(open_run(run, overrides, callback))
        split, jobs = evaluation_jobs(predictor, data, split, sums, callback)
        return jobs

    scores = run_on_ranks(prepare, overrides)
    return {"data": data and str(data), "split": split} | pooled(scores) if scores else {}


def evaluation_jobs(
    predictor: Predictor,
    data: Given | None,
    split: str | None,
    sums: Sequence[str],
    callback: Callback,
) -> tuple[str | None, list[InferenceJob[Scores]]]:
    """Read the rows to score, and return their split's name and a job for each of its folds."""
    predictor.saved.model.require("scores")
    if not (values := predictor.evaluator(sums).outputs):
        advice = "add `--sum NAME=EXPRESSION`, or use `nncli predict`"
        raise NncliError("the model has no loss or metric to evaluate", help=advice)
    report = Report()
    if data is None:
        split, parts = read_own_split(predictor, split, report)
    else:
        rows = predictor.saved.read(data, fields_read(values), report, predicting=False)
        parts = [(predictor, rows)]
    report.flush(callback)
    work = partial(Predictor.evaluate, sums=sums)
    return split, [InferenceJob(x, rows, x.evaluator(sums).outputs, work) for x, rows in parts]


def predict(
    run: Path,
    data: Path | None,
    overrides: Overrides = NO_OVERRIDES,
    *,
    split: str | None = None,
    keep: Sequence[str] = (),
    outputs: Sequence[str] = (),
    probabilities: bool = False,
    interval: float | None = None,
    explain: bool = False,
    callback: Callback = ignore,
) -> Columns:
    """Return a run's outputs for each row of `data` or `split`. Under MPI, only rank 0 does."""

    prepared = []
    answers: Columns = {}

    def prepare() -> list[InferenceJob[Columns]]:
        predictor = Predictor(open_run(run, overrides, callback, None if outputs else "outputs"))
        options = output_options(predictor, outputs, probabilities, interval, explain)
        if not outputs and only_writes_text(predictor.saved):
            generator = TextGenerator(predictor)
            answers.update(greedy_answers(generator, data, split, keep, options, explain, callback))
            return []
        jobs = prediction_jobs(predictor, data, split, options, keep, callback)
        prepared.append((predictor, jobs))
        return jobs

    if not (found := run_on_ranks(prepare, overrides)):
        return answers
    columns = joined_folds(found)
    return with_contributions(columns, *prepared[0]) if explain else columns


def greedy_answers(
    generator: TextGenerator,
    data: Given | None,
    split: str | None,
    keep: Sequence[str],
    options: OutputOptions,
    explain: bool,
    callback: Callback,
) -> Columns:
    """Return the predictions of a language model: its text for each row's prompt."""
    if explain or options.probabilities:
        message = "a language model's text has no probabilities or explanations"
        raise NncliError(message, help="`nncli evaluate` scores texts")
    report = Report()
    columns = answer_rows(generator, data, split, keep, GenerationOptions(temperature=0), report)
    report.flush(callback)
    return columns


def with_contributions(
    columns: Columns, predictor: Predictor, jobs: Sequence[InferenceJob[Columns]]
) -> Columns:
    """Add each row's leading columns to the result of `jobs`. This process computes them alone."""
    parts = [(job.predictor, job.rows) for job in jobs]
    with predictor.lock, thread_limit(predictor.saved.parallel.threads):
        added = leading_contributions(parts, summaries_of(predictor))
    check_distinct([*columns, *added])
    return columns | added


def output_options(
    predictor: Predictor,
    outputs: Sequence[str],
    probabilities: bool,
    interval: float | None,
    explain: bool,
) -> OutputOptions:
    if outputs and (explain or interval is not None):
        message = "intervals and explanations are for the targets, which `--output` replaces"
        raise NncliError(message, help="ask for one or the other")
    if predictor.saved.model.samples and not (outputs or predictor.saved.model.objective.outputs):
        advice = "`nncli generate RUN --rows N` draws its `samples`"
        raise NncliError("the recipe has no `outputs`", help=advice)
    if explain or interval is not None:
        predictor.saved.model.require("targets")
    intervals = None if interval is None else intervals_of(predictor, interval)
    return OutputOptions(tuple(outputs), probabilities, intervals)


def prediction_jobs(
    predictor: Predictor,
    data: Given | None,
    split: str | None,
    options: OutputOptions,
    keep: Sequence[str],
    callback: Callback,
) -> list[InferenceJob[Columns]]:
    """Read and encode the rows, and return the jobs whose results `joined_folds` takes."""
    report = Report()
    work: Callable[..., Columns]
    if data is None:
        parts, work = read_own_split(predictor, split, report, keep)[1], numbered_predictions
    else:
        parts = [(predictor, predictor.encode(data, options, report, keep))]
        work = Predictor.predict
    report.flush(callback)
    bound = partial(work, options=options)
    return [InferenceJob(x, rows, x.decoder(options).values, bound) for x, rows in parts]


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


def export_hf(
    run: Path,
    folder: Path,
    overrides: Overrides = NO_OVERRIDES,
    *,
    adapter: bool = False,
    callback: Callback = ignore,
) -> dict[str, Any]:
    """Write the run's `pretrained` node as a new `folder`, and return what that holds."""
    return exported_hf(open_run(run, overrides, callback), folder, adapter, callback)


def exported_hf(
    saved: SavedModel, folder: Path, adapter: bool, callback: Callback
) -> dict[str, Any]:
    from nncli.export.hf.folder import write_hf  # the other commands need none of it

    report = Report()
    description = write_hf(saved, folder, report, adapter=adapter)
    report.flush(callback)
    return description
