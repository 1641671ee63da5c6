"""This module implements `inspect`: `open_for_inspection`, and a function for each view."""

from collections.abc import Sequence
from typing import Any

from nncli.export import diagrams
from nncli.inspection.curvature import curvature as curvature
from nncli.inspection.description import describe
from nncli.inspection.gradient_check import check_gradients as check_gradients
from nncli.inspection.inspected_model import InspectedModel
from nncli.inspection.inspected_model import open_for_inspection as open_for_inspection
from nncli.inspection.timing import StepBenchmark
from nncli.inspection.tracing import trace as trace


def inspect(
    inspected: InspectedModel, *, selectors: Sequence[str] = (), timings: bool = True
) -> dict[str, Any]:
    """Describe the model's nodes, and how one step of it would run."""
    benchmark = StepBenchmark(inspected)
    return describe(inspected, selectors, benchmark.measure() if timings else None) | {
        "trains": bool(benchmark.graphs),
        "batch": benchmark.rows,
        "engine": benchmark.engine.name,
        "threads": benchmark.threads,
        "buffer_bytes": benchmark.buffer_bytes(),
    }


def diagram(inspected: InspectedModel, format: str, *, selectors: Sequence[str] = ()) -> str:
    """Draw the model's graph in the `format` `mermaid` or `dot`."""
    draw = {"mermaid": diagrams.mermaid, "dot": diagrams.dot}[format]
    return draw(describe(inspected, selectors, None))


def generated_code(inspected: InspectedModel) -> str:
    """Return the source of the compiled step."""
    return "\n\n".join(program.code for program in StepBenchmark(inspected).programs())
