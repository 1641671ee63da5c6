"""The views of `inspect`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nncli.api.common import NO_OVERRIDES, Overrides, flush_report, ignore
from nncli.diagnostics import NncliError, Report
from nncli.export import diagrams
from nncli.inspection import gradient_check, tracing
from nncli.inspection.curvature import measure_curvature
from nncli.inspection.description import describe
from nncli.inspection.subject import Subject, open_subject
from nncli.inspection.timing import Bench
from nncli.training.events import Callback


def open_for_inspection(
    path: Path,
    overrides: Overrides = NO_OVERRIDES,
    *,
    stage: str | None = None,
    data: bool = True,
    callback: Callback = ignore,
) -> Subject:
    """`path` is a recipe or a run. Without `data`, a run's own files are all that is read."""
    report = Report()
    subject = open_subject(
        path,
        report,
        sets=overrides.sets,
        withs=overrides.withs,
        stage=stage,
        with_data=data,
        callback=callback,
    )
    flush_report(report, callback)
    return subject


def inspect(
    subject: Subject, *, selectors: Sequence[str] = (), timings: bool = True
) -> dict[str, Any]:
    bench = Bench(subject)
    return describe(subject, selectors, bench.measure() if timings else None) | {
        "trains": bench.graph is not None,
        "batch": bench.rows,
        "engine": bench.engine.name,
        "threads": bench.threads,
        "buffer_bytes": bench.program().arena_bytes,
    }


def diagram(subject: Subject, format: str, *, selectors: Sequence[str] = ()) -> str:
    draw = {"mermaid": diagrams.mermaid, "dot": diagrams.dot}[format]
    return draw(describe(subject, selectors, None))


def trace(
    subject: Subject, *, selectors: Sequence[str] = (), rows: Sequence[range] = ()
) -> dict[str, Any]:
    """`rows` are places in the training split. Default: the first batch."""
    return tracing.trace(subject, selectors, rows)


def check_gradients(
    subject: Subject, *, selectors: Sequence[str] = (), rows: Sequence[range] = ()
) -> dict[str, Any]:
    """`rows` are places in the training split. Default: a few of the first batch."""
    if subject.plan.recipe.dtype != "float64":
        raise NncliError(
            "differences need float64", help="open it with the setting `dtype=float64`"
        )
    return gradient_check.check_gradients(subject, selectors, rows)


def curvature(
    subject: Subject, *, selectors: Sequence[str] = (), rows: Sequence[range] = ()
) -> dict[str, Any]:
    """`rows` are places in the training split. Default: all, or a sample of 1,024."""
    return measure_curvature(subject, selectors, rows)


def generated_code(subject: Subject) -> str:
    return Bench(subject).program().code
