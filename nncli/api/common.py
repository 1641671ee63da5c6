"""The types and helpers that all command functions share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nncli.diagnostics import Report
from nncli.training.events import Callback


@dataclass(frozen=True)
class Overrides:
    """`Overrides` holds the arguments of `--set` and `--with`, which change a recipe."""

    sets: Sequence[str] = ()
    withs: Sequence[Path] = ()


NO_OVERRIDES = Overrides()


def ignore(_: object) -> None:
    """Discard an event. This is the default callback."""
    pass


def flush_report(report: Report, callback: Callback) -> None:
    """Raise the report's errors or, if there are none, pass its warnings to `callback`."""
    report.raise_errors()
    for warning in report.diagnostics:
        callback(warning)
