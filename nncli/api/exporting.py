"""The `export` command, which writes a trained model as ONNX."""

from pathlib import Path
from typing import Any

from nncli.api.results import open_run
from nncli.diagnostics import Report
from nncli.export.onnx.model import write_onnx
from nncli.recipe.overrides import NO_OVERRIDES, Overrides
from nncli.storage.output_checks import check_output
from nncli.training.events import Callback, ignore


def export_onnx(
    run: Path,
    file: Path,
    overrides: Overrides = NO_OVERRIDES,
    *,
    probabilities: bool = False,
    callback: Callback = ignore,
) -> dict[str, Any]:
    """Write `file`, and return the description of its inputs and outputs that it also holds."""
    report = Report()
    check_output(file, run, None, overrides)
    saved = open_run(run, overrides, callback)
    description = write_onnx(saved, file, report, probabilities=probabilities)
    report.flush(callback)
    return description
