"""The layout of the report's page, and its opening sections: the run's facts and scores."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from nncli import __version__
from nncli.export.report.curves import learning_curves
from nncli.export.report.graph_section import graph_section
from nncli.export.report.markup import document, format_number, label, note, table, tag
from nncli.export.report.target_results import TargetResult
from nncli.export.report.target_section import target_section

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"  # nothing is fetched, and nothing runs


@dataclass
class Contents:
    """`Contents` is everything that the page shows of a run."""

    name: str
    summary: Mapping[str, Any]
    log: Sequence[Mapping[str, Any]]
    recipe: str
    results: Sequence[TargetResult]
    graph: Mapping[str, Any]
    """The model's description, as `inspect` gives it."""
    timed: str | None
    """How the times in `graph` were measured."""


def page(run: Contents) -> bytes:
    """Return the whole HTML file."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{run.name}: nncli report"),
        tag("style", Path(__file__).with_name("style.css").read_text(encoding="utf-8")),
    )
    body = tag(
        "body",
        tag("h1", run.name),
        *_facts(run.summary),
        *_scores(run.summary["metrics"], run.results),
        *learning_curves(run.log, run.summary["kept_step"]),
        *(part for result in run.results for part in target_section(result)),
        *graph_section(run.graph, run.timed),
        tag("h2", "Recipe"),
        tag("pre", run.recipe),
        note(f"Written by nncli {__version__}."),
    )
    return document(tag("html", head, body, lang="en"))


def _facts(summary: Mapping[str, Any]) -> Iterator[Element]:
    """Yield the opening paragraph: parameters, rows, steps and time."""
    rows = ", ".join(f"{count:,} {split}" for split, count in summary["rows"].items())
    work = f"{summary['steps']:,} steps in {summary['seconds']:,.2f} s"
    if summary["steps"]:
        work += f", at {summary['step_ms']:.3g} ms each on the {summary['engine']} engine"
        if summary["workers"] > 1:
            work += f" with {summary['workers']} workers"
    yield tag("p", f"{summary['parameters']:,} parameters. Rows: {rows}. {work}.")
    if "signal" in summary:
        yield tag("p", f"Training was stopped by signal {summary['signal']}.", class_="alert")


def _scores(
    metrics: Mapping[str, Mapping[str, float]], results: Sequence[TargetResult]
) -> Iterator[Element]:
    """Yield the table of each split's scores, beside those of the baseline."""
    columns = {split: scores for split, scores in metrics.items() if scores}
    if results:
        columns[f"baseline on {results[0].split}"] = {
            f"{result.name}.{metric}": score
            for result in results
            for metric, score in result.baseline.items()
        }
    if names := dict.fromkeys(name for scores in columns.values() for name in scores):
        yield tag("h2", "Scores")
        rows = ([name, *(format_number(x.get(name)) for x in columns.values())] for name in names)
        yield table([""], list(columns), rows)
        yield from map(_baseline, results)


def _baseline(result: TargetResult) -> Element:
    """Explain what a target's baseline predicts."""
    if result.labels:
        guess = f"most frequent class, {label(result.labels[result.guess[0]])}"
    else:
        guess = f"mean, {format_number(result.guess[0])}" if len(result.guess) == 1 else "mean"
    explanation = f"The baseline for {result.name} always answers with the training rows' {guess}."
    if result.baseline_rows < result.split_rows:
        explanation += f" It is scored on a random {result.baseline_rows:,} rows."
    return note(explanation)
