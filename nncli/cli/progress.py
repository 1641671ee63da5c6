"""This module shows progress on stderr: a live bar on a terminal, and plain lines elsewhere."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Self

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table

from nncli.cli import errors
from nncli.cli.terminal import err, plain
from nncli.diagnostics import Diagnostic
from nncli.engine.llvm.events import ON_COMPILE
from nncli.sources.progress import ON_PROGRESS
from nncli.training.events import (
    Evaluated,
    Event,
    Fitting,
    FoldEnded,
    FoldsProgress,
    Notice,
    Precomputing,
    SearchProgress,
    StageStarted,
    StepEnded,
    TrialEnded,
)
from nncli.wording import counted, number

_MOST_LINES = 50  # of a stage, unless it would then be silent for longer than this:
_LONGEST_SILENCE = 30  # seconds
_DATA_LINE_SECONDS = 2  # between lines on different passes over large data
_MOST_METRICS = 4
_MOST_LEADERS = 8


class Progress:
    """`Progress` is the callback that shows a command's events. Leaving its `with` ends the bar."""

    def __init__(self) -> None:
        self._live: Live | None = None
        self._stage = StageStarted("", 1, 1)
        self._latest = StepEnded(0, float("nan"), 0)
        self._valid = ""
        self._started = self._printed_at = time.monotonic()
        self._printed_step = self._compiled = 0
        self._data_bar: Live | None = None
        self._data_title, self._data_share, self._data_shown_at = "", -1.0, 0.0

    def __enter__(self) -> Self:
        self._compile_token = ON_COMPILE.set(self._show_compiling)
        self._progress_token = ON_PROGRESS.set(self._show_data)
        return self

    def __exit__(self, *_: object) -> None:
        ON_COMPILE.reset(self._compile_token)
        ON_PROGRESS.reset(self._progress_token)
        self._end_data()
        self._end_stage()

    def __call__(self, event: Event) -> None:
        self._end_data()
        match event:
            case Diagnostic():
                errors.show([event])
            case Notice(text):
                self._end_stage()
                _log(text)
            case Fitting(index, passes, layers):
                self._show_pass(f"pass {index}/{passes} solves {', '.join(layers)}", event)
            case Precomputing():
                self._show_pass("computing the frozen layers once", event)
            case StageStarted():
                self._start_stage(event)
            case StepEnded():
                self._latest = event
                self._print_if(time.monotonic() - self._printed_at > _LONGEST_SILENCE)
            case FoldEnded(fold, metrics):
                _log(f"fold {fold}  {_listed(metrics)}")
            case FoldsProgress(ended, folds, done):
                self._show_experiment(f"{ended}/{folds} folds", done)
            case TrialEnded(record) if not self._live:
                _log(_trial_line(record))
            case SearchProgress(trials, done):
                self._show_experiment(counted(trials, "trial"), done, _leaderboard(event))
            case Evaluated(latest, record) if "fold" not in record:
                self._latest, self._valid = latest, _listed(record.get("valid", {}))
                unprinted = latest.step - self._printed_step
                self._print_if(unprinted * _MOST_LINES >= self._stage.steps)

    def _show_compiling(self) -> None:
        if not self._compiled:
            _log("Compiling kernels. Later runs find them in the cache.")
        self._compiled += 1

    def _show_data(self, title: str, share: float | None) -> None:
        """Show a pass over large data, unless another bar is showing."""
        if self._live or (now := time.monotonic()) - self._data_shown_at < 0.1:
            return
        is_new = title != self._data_title
        if share is not None or is_new:
            self._data_share = -1 if share is None else share
        self._data_shown_at, done = now, self._data_share
        if _can_animate():
            bar = _titled_bar(title, round(1000 * done), 1000 if done >= 0 else None)
            if not self._data_bar:
                self._data_bar = Live(console=err, transient=True, redirect_stdout=False)
                self._data_bar.start()
            self._data_bar.update(bar)
            self._data_title = title
        elif now - self._printed_at > (_DATA_LINE_SECONDS if is_new else _LONGEST_SILENCE / 3):
            _log(f"{title}: {done:.0%}" if done >= 0 else title)
            self._data_title, self._printed_at = title, now

    def _end_data(self) -> None:
        if self._data_bar:
            self._data_bar.stop()
            self._data_bar = None

    def _show_pass(self, title: str, event: Fitting | Precomputing) -> None:
        """Show a pass over the rows that takes no steps."""
        if not event.done:
            self._end_stage()
            self._started = self._printed_at = time.monotonic()
        bar, now = _titled_bar(title, event.done, event.rows), time.monotonic()
        if event.done == event.rows:
            self._end_stage()
            _log(f"{title}: {event.rows:,} rows in {now - self._started:.1f} s")
        elif self._live:
            self._live.update(bar)
        elif not event.done and _can_animate():
            self._live = Live(bar, console=err, transient=True)
            self._live.start()
        elif now - self._printed_at > _LONGEST_SILENCE:
            _log(f"{title}: {event.done / event.rows:.0%}")
            self._printed_at = now

    def _show_experiment(self, title: str, done: float, *below: Table) -> None:
        """Show how far folds or a search have come."""
        view = Group(_titled_bar(title, round(1000 * done), 1000), *below)
        if self._live:
            self._live.update(view)
        elif _can_animate():
            self._live = Live(view, console=err, transient=not below)
            self._live.start()
        elif time.monotonic() - self._printed_at > _LONGEST_SILENCE:
            _log(f"{title}: {done:.0%}")
            self._printed_at = time.monotonic()

    def _start_stage(self, stage: StageStarted) -> None:
        self._end_stage()
        self._stage, self._latest, self._valid = stage, StepEnded(stage.done, float("nan"), 0), ""
        self._started = self._printed_at = time.monotonic()
        self._printed_step = stage.done
        if _can_animate():
            self._live = Live(console=err, get_renderable=self._bar, refresh_per_second=4)
            self._live.start()

    def _end_stage(self) -> None:
        self._print_if(self._latest.step > self._printed_step)
        if self._live:
            self._live.stop()
            self._live, self._printed_step = None, self._latest.step

    def _print_if(self, is_due: bool) -> None:
        """Print a line of progress if one is due and no live bar is showing."""
        if is_due and self._live is None:
            parts = [self._epoch(), *self._figures(), self._valid]
            _log("  ".join(filter(None, parts)))
            self._printed_at, self._printed_step = time.monotonic(), self._latest.step

    def _epoch(self) -> str:
        stage = self._stage
        now, last = (-(-step // stage.steps_per_epoch) for step in (self._latest.step, stage.steps))
        return f"{stage.name} epoch {max(now, 1)}/{last}".strip()

    def _figures(self) -> list[str]:
        """Return the loss, the speed and the time left, or what happens before the first step."""
        step, steps = self._latest.step, self._stage.steps
        if not (taken := step - self._stage.done):
            return [f"compiled {self._compiled} kernels" if self._compiled else "preparing"]
        left = timedelta(seconds=round((time.monotonic() - self._started) * (steps - step) / taken))
        rate = self._latest.rows_per_second
        return [f"loss {number(self._latest.loss)}", f"{rate:,.0f} rows/s", f"{left} left"]

    def _bar(self) -> Group:
        heading = _titled_bar(self._epoch(), self._latest.step, self._stage.steps)
        valid = [plain(self._valid, "cyan")] if self._valid else []
        return Group(heading, plain("  ".join(self._figures())), *valid)


def _listed(valid: Mapping[str, float]) -> str:
    scores = [f"{name} {number(score)}" for name, score in valid.items()][:_MOST_METRICS]
    return f"valid: {'  '.join(scores)}" if scores else ""


def _trial_line(record: Mapping[str, Any]) -> str:
    settings = (f"{path}={json.dumps(value)}" for path, value in record["settings"].items())
    parts = [f"trial {record['trial']}", record["state"], number(record["score"]), *settings]
    return "  ".join([*parts, record.get("error", "")]).rstrip()


def _leaderboard(search: SearchProgress) -> Table:
    """Tabulate the best trials. A setting goes by its last key, unless another ends in it too."""
    leaders = search.leaders[:_MOST_LEADERS]
    paths = list(dict.fromkeys(path for each in leaders for path in each["settings"]))
    ends = [path.rpartition(".")[2] for path in paths]
    names = [end if ends.count(end) == 1 else path for path, end in zip(paths, ends, strict=True)]
    table = Table(box=None, pad_edge=False)
    for heading in ("trial", search.metric, *names):
        table.add_column(plain(heading), justify="right", overflow="fold")
    for each in leaders:
        values = (json.dumps(each["settings"].get(path)) for path in paths)
        table.add_row(*map(plain, (each["trial"], number(each["score"]), *values)))
    return table


def _can_animate() -> bool:
    return err.is_terminal and not err.is_dumb_terminal


def _titled_bar(title: str, done: int, total: int | None) -> Table:
    line = Table.grid(Column(overflow="fold"), padding=(0, 2))
    line.add_row(plain(title, "bold"), ProgressBar(total, done, width=30))
    return line


def _log(text: str) -> None:
    err.print(plain(text), soft_wrap=True)
