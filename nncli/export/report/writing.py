"""This module lays out and writes a run's `report.html`, with its opening facts and scores.

Predictions, samples, explanations and node times each get a small fraction of the training time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from nncli import __version__
from nncli.diagnostics import Diagnostic
from nncli.engine.cost_model import Work, time_estimator
from nncli.engine.threads import thread_limit
from nncli.export.report.curves import learning_curves
from nncli.export.report.explanation_section import explanation_section
from nncli.export.report.graph_section import graph_section
from nncli.export.report.markup import document, format_number, label, note, table, tag
from nncli.export.report.naive_forecast import NaiveForecast, naive_forecast
from nncli.export.report.sample_section import sample_section
from nncli.export.report.search_section import search_section
from nncli.export.report.target_section import TargetResult, target_section
from nncli.export.report.trained_run import TrainedRun
from nncli.inspection.description import describe
from nncli.inspection.inspected_model import InspectedModel
from nncli.inspection.timing import StepBenchmark
from nncli.ir.graph import Graph
from nncli.storage.atomic_files import write_atomically
from nncli.storage.run_folder import (
    REPORT_FILE,
    is_foreign,
    read_log,
    read_recipe_text,
    read_trials,
)
from nncli.training.events import Callback
from nncli.wording import score_columns

_TIME_FRACTION = 0.02  # of the training time, for each of those
_MIN_SECONDS, _MAX_SECONDS = 0.25, 10
_STEPS_TO_TIME = 8  # the fewest steps that a measurement takes
_SECONDS_TO_TIME = 1  # what those steps may take, even after a short run
_MAX_TO_TIME = 1 << 22  # parameters; timing takes more memory for them than training did


def write_report(
    run: Callable[[], TrainedRun], summary: dict[str, Any], callback: Callback
) -> None:
    """Write the report, and add its path to `summary`.

    An error only warns: the model is saved by now, and the run must not look failed.
    """
    try:
        html, path = page(run(), summary), Path(summary["run"], REPORT_FILE)
        if is_foreign(path):  # it came while training ran
            raise FileExistsError("another file has that name")
        write_atomically(path, html)
        summary["report"] = str(path)
    except Exception as error:
        message = f"{REPORT_FILE} was not written: {type(error).__name__}: {error}"
        callback(Diagnostic(message, help="the rest of the run is intact", severity="warning"))


def page(run: TrainedRun, summary: Mapping[str, Any]) -> bytes:
    """Return the whole HTML file. After a signal it computes nothing, as the user is waiting."""
    folder, plan = Path(summary["run"]), run.plan
    inspected = InspectedModel(plan, plan.stages[-1], is_run=False)
    seconds = min(max(_TIME_FRACTION * summary["seconds"], _MIN_SECONDS), _MAX_SECONDS)
    if "trials" in summary:  # the report is within the search's budget
        seconds = _MIN_SECONDS

    results, timings, timed, name = [], None, None, folder.resolve().name
    naive = None
    explanation, samples = [], []
    if "signal" not in summary:
        naive = naive_forecast(run)
        with thread_limit(summary["threads"]):
            targets = plan.model.objective.targets
            results = [TargetResult(run, x, seconds / len(targets)) for x in targets]
            samples = sample_section(run, seconds)
        with thread_limit(1):  # further threads would only wait
            explanation = explanation_section(run, seconds)
        is_quick = _STEPS_TO_TIME * _step_seconds(run, summary) < max(seconds, _SECONDS_TO_TIME)
        has_node_times = run.engine.name != "xla"  # XLA fuses across nodes
        if is_quick and has_node_times and summary["parameters"] <= _MAX_TO_TIME:
            bench = StepBenchmark(inspected)
            timings = bench.measure(seconds / 10)
            timed = f"Times are medians for {bench.rows:,} rows on the {bench.engine.name} engine."
    body = tag(
        "body",
        tag("h1", name),
        *_facts(summary),
        *_scores(summary, results, naive),
        *(search_section(read_trials(folder), summary) if "trials" in summary else ()),
        *learning_curves(read_log(folder), summary["kept_step"]),
        *(part for result in results for part in target_section(result)),
        *samples,
        *explanation,
        *graph_section(describe(inspected, (), timings), timed),
        tag("h2", "Recipe"),
        tag("pre", read_recipe_text(folder)),
        note(f"Written by nncli {__version__}."),
    )
    return document(f"{name}: nncli report", body)


def _step_seconds(run: TrainedRun, summary: Mapping[str, Any]) -> float:
    """Return the time of the last stage's step, which is estimated if that stage took none."""
    stage = run.plan.stages[-1]
    if summary["steps"] and stage.trainable:
        return float(summary["step_ms"]) / 1e3
    rows = len(stage.splits["train"])
    batch = min(stage.batches(rows).batch, rows)
    values = [node.value for node in stage.evaluation.root.nodes if node.value]
    passes = 3 if stage.trainable else 1  # the backward pass takes about two forward ones
    return passes * time_estimator(Work(Graph.of(values), batch, 1))(batch)


def _facts(summary: Mapping[str, Any]) -> Iterator[Element]:
    """Yield the opening paragraph: parameters, rows, steps and time."""
    rows = ", ".join(f"{count:,} {split}" for split, count in summary["rows"].items())
    work = f"{summary['steps']:,} steps in {summary['seconds']:,.2f} s"
    if summary["steps"]:
        work += f", at {summary['step_ms']:.3g} ms each on the {summary['engine']} engine"
        if summary["workers"] > 1:
            work += f" with {summary['workers']} workers"
    members = f" in {summary['members']} members" if summary.get("members", 1) > 1 else ""
    yield tag("p", f"{summary['parameters']:,} parameters{members}. Rows: {rows}. {work}.")
    if members:
        yield note("The graph below is that of the first member.")
    if "signal" in summary:
        yield tag("p", f"Training was stopped by signal {summary['signal']}.", class_="alert")


def _scores(
    summary: Mapping[str, Any], results: Sequence[TargetResult], naive: NaiveForecast | None
) -> Iterator[Element]:
    """Yield the table of each split's scores, beside those of the baseline."""
    columns = score_columns(summary)
    if results:
        columns[f"baseline on {results[0].split}"] = {
            f"{result.name}.{metric}": score
            for result in results
            for metric, score in result.baseline.items()
        }
    if naive and naive.scores:
        columns[f"{naive.title} on {results[0].split}"] = naive.scores
    if names := dict.fromkeys(name for scores in columns.values() for name in scores):
        yield tag("h2", "Scores")
        rows = ([name, *(format_number(x.get(name)) for x in columns.values())] for name in names)
        yield table([""], list(columns), rows)
        yield from map(_baseline, results)
    if naive and naive.scores:
        yield note(naive.explanation)
    if "spread" in summary:
        folds = len(summary["folds"])
        yield note(
            f"Validation scores are out of fold, and their spread is the standard deviation of the "
            f"{folds} folds' own."
        )


def _baseline(result: TargetResult) -> Element:
    """Explain what a target's baseline predicts."""
    if result.labels:
        guess = f"most frequent class, {label(result.labels[result.guess[0]])}"
    else:
        guess = f"mean, {format_number(result.guess[0])}" if len(result.guess) == 1 else "mean"
    explanation = f"The baseline for {result.name} always answers with the training rows' {guess}."
    if result.baseline_rows < result.total:
        explanation += f" It is scored on a random {result.baseline_rows:,} rows."
    return note(explanation)
