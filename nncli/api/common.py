"""What the commands share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nncli.diagnostics import Report
from nncli.training.events import Callback


@dataclass(frozen=True)
class Overrides:
    """`--set` and `--with`."""

    sets: Sequence[str] = ()
    withs: Sequence[Path] = ()


NO_OVERRIDES = Overrides()


def ignore(_: object) -> None:
    pass


def settle(report: Report, callback: Callback) -> None:
    """Raise the errors, or pass on the warnings."""
    report.raise_errors()
    for warning in report.diagnostics:
        callback(warning)
