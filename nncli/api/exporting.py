"""`export`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from nncli.api.common import NO_OVERRIDES, Overrides, ignore, settle
from nncli.api.results import open_run
from nncli.diagnostics import Report
from nncli.export.onnx.model import write_onnx
from nncli.storage.output_checks import check_output
from nncli.training.events import Callback


def export_onnx(
    run: Path,
    file: Path,
    overrides: Overrides = NO_OVERRIDES,
    *,
    probabilities: bool = False,
    callback: Callback = ignore,
) -> dict[str, Any]:
    """Write the file, and describe its inputs and outputs as its metadata does."""
    report = Report()
    check_output(file, run, None, overrides.sets, overrides.withs)
    saved = open_run(run, overrides, callback)
    description = write_onnx(saved, file, report, probabilities=probabilities)
    settle(report, callback)
    return description
