"""The whole page."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from nncli import __version__
from nncli.export.report.curves import learning_curves
from nncli.export.report.findings import Finding
from nncli.export.report.graph import graph_section
from nncli.export.report.markup import document, figure, label, note, table, tag
from nncli.export.report.targets import target_section

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"  # nothing is fetched, and nothing runs


@dataclass
class Contents:
    name: str
    summary: Mapping[str, Any]
    log: Sequence[Mapping[str, Any]]
    recipe: str
    findings: Sequence[Finding]
    graph: Mapping[str, Any]
    """The model's description."""
    timed: str | None
    """How the times in `graph` were measured."""


def page(run: Contents) -> bytes:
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
        *_scores(run.summary["metrics"], run.findings),
        *learning_curves(run.log, run.summary["kept_step"]),
        *(part for found in run.findings for part in target_section(found)),
        *graph_section(run.graph, run.timed),
        tag("h2", "Recipe"),
        tag("pre", run.recipe),
        note(f"Written by nncli {__version__}."),
    )
    return document(tag("html", head, body, lang="en"))


def _facts(summary: Mapping[str, Any]) -> Iterator[Element]:
    rows = ", ".join(f"{count:,} {split}" for split, count in summary["rows"].items())
    step = f", at {summary['step_ms']:.3g} ms each on the {summary['engine']} engine"
    step += f" with {summary['workers']} workers" * (summary["workers"] > 1)
    work = f"{summary['steps']:,} steps in {summary['seconds']:,.2f} s"
    work += step * bool(summary["steps"])
    yield tag("p", f"{summary['parameters']:,} parameters. Rows: {rows}. {work}.")
    if "signal" in summary:
        yield tag("p", f"Training was stopped by signal {summary['signal']}.", class_="alert")


def _scores(
    metrics: Mapping[str, Mapping[str, float]], findings: Sequence[Finding]
) -> Iterator[Element]:
    columns = {split: scores for split, scores in metrics.items() if scores}
    if findings:
        columns[f"baseline on {findings[0].split}"] = {
            f"{found.name}.{metric}": score
            for found in findings
            for metric, score in found.baseline.items()
        }
    if names := dict.fromkeys(name for scores in columns.values() for name in scores):
        yield tag("h2", "Scores")
        rows = ([name, *(figure(each.get(name)) for each in columns.values())] for name in names)
        yield table([""], list(columns), rows)
        yield from map(_baseline, findings)


def _baseline(found: Finding) -> Element:
    if found.labels:
        guess = f"most frequent class, {label(found.labels[found.guess[0]])}"
    else:
        guess = f"mean, {figure(found.guess[0])}" if len(found.guess) == 1 else "mean"
    sampled = f" It is scored on a random {found.baseline_rows:,} rows."
    return note(
        f"The baseline for {found.name} always answers with the training rows' {guess}."
        + sampled * (found.baseline_rows < found.split_rows)
    )
