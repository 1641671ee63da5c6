"""The `inspect` command: `open_for_inspection`, and a function for each view of its result."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nncli.api.common import NO_OVERRIDES, Overrides, flush_report, ignore
from nncli.diagnostics import Report
from nncli.export import diagrams
from nncli.inspection.curvature import curvature as curvature
from nncli.inspection.description import describe
from nncli.inspection.gradient_check import check_gradients as check_gradients
from nncli.inspection.inspected_model import InspectedModel, open_inspected
from nncli.inspection.timing import StepBenchmark
from nncli.inspection.tracing import trace as trace
from nncli.training.events import Callback


def open_for_inspection(
    path: Path,
    overrides: Overrides = NO_OVERRIDES,
    *,
    stage: str | None = None,
    data: bool = True,
    callback: Callback = ignore,
) -> InspectedModel:
    """Open a recipe or a run. With `data=False`, only a run's own files are read."""
    report = Report()
    inspected = open_inspected(
        path,
        report,
        sets=overrides.sets,
        withs=overrides.withs,
        stage=stage,
        with_data=data,
        callback=callback,
    )
    flush_report(report, callback)
    return inspected


def inspect(
    inspected: InspectedModel, *, selectors: Sequence[str] = (), timings: bool = True
) -> dict[str, Any]:
    """Describe the model's nodes, and how one step of it would run."""
    benchmark = StepBenchmark(inspected)
    return describe(inspected, selectors, benchmark.measure() if timings else None) | {
        "trains": benchmark.graph is not None,
        "batch": benchmark.rows,
        "engine": benchmark.engine.name,
        "threads": benchmark.threads,
        "buffer_bytes": benchmark.program().arena_bytes,
    }


def diagram(inspected: InspectedModel, format: str, *, selectors: Sequence[str] = ()) -> str:
    """Draw the model's graph in the `format` `mermaid` or `dot`."""
    draw = {"mermaid": diagrams.mermaid, "dot": diagrams.dot}[format]
    return draw(describe(inspected, selectors, None))


def generated_code(inspected: InspectedModel) -> str:
    """Return the source of the compiled step."""
    return StepBenchmark(inspected).program().code
