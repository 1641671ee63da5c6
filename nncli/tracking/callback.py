"""This module turns the events of a run into updates, and gives those to the chosen trackers."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from nncli.diagnostics import Diagnostic, NncliError, missing_extra, printable, suggest
from nncli.parallel.process_group import ProcessGroup
from nncli.storage.model_file import MODEL_FILE
from nncli.storage.run_folder import read_log, read_recipe_text
from nncli.tracking.redaction import flat_settings, recipe_settings, without_url_secrets
from nncli.tracking.sender import Sender
from nncli.tracking.tracker import WHOLE_RUN, Point, RunUpdate, Status, Tracker
from nncli.training import events

_TRACKERS = {
    "tensorboard": ("tensorboardX", "TensorBoardTracker"),
    "mlflow": ("mlflow", "MlflowTracker"),
}
"""By the name of its extra and module: each tracker's library and class."""
_TRIAL_STATUSES: dict[str, Status] = {
    "pruned": "KILLED",
    "diverged": "FAILED",
    "invalid": "FAILED",
}
_QUIET_SECONDS = 2  # of waiting at the end, before the user is told why
_LAST_SECONDS = 60  # that a tracker which still answers gets at the end, beyond the model's upload
_STOPPED_SECONDS = 10  # that it gets after a signal or an error
_SLOWEST_UPLOAD = 100_000  # bytes a second
_LONGEST_PROBLEM = 400  # characters


class Tracking:
    """`Tracking` is the callback that logs a run, and passes every event on to `callback`.

    Leaving its `with` block before `finish` ends the run as killed or failed.
    """

    def __init__(self, names: Sequence[str], callback: events.Callback) -> None:
        self._names = list(map(str, names))
        self._callback = callback
        self._trackers: dict[str, Tracker] = {}
        self._senders: list[Sender] = []
        self._warned: set[Sender] = set()
        self._folds: dict[int, int] = {}
        """The last step of each fold that has started and not ended."""
        self._trials = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind:
                status: Status = "FAILED" if issubclass(kind, Exception) else "KILLED"
                self._end(RunUpdate(WHOLE_RUN, status=status), _STOPPED_SECONDS)
        finally:
            for tracker in self._trackers.values():
                tracker.close()

    def open(self, group: ProcessGroup) -> None:
        """Make the trackers on rank 0, or raise on all ranks. Nothing is sent yet."""

        def make() -> None:
            for name in dict.fromkeys(self._names) if group.rank == 0 else ():
                self._trackers[name] = _make_tracker(name)

        group.run_on_all(make)

    def __call__(self, event: events.Event) -> None:
        self._callback(event)
        if self._trackers:
            with self._only_warning():
                self._log(event)
            for sender in self._senders:
                self._warn(sender, sender.problem)

    def finish(self, summary: dict[str, Any]) -> None:
        """Log the run's result, and add each tracker's location to `summary`."""
        if not self._senders:
            return
        update, seconds = RunUpdate(WHOLE_RUN, status="KILLED"), float(_STOPPED_SECONDS)
        if "signal" not in summary:
            update.status, seconds = "FINISHED", _LAST_SECONDS
            scores = summary["metrics"] | {"spread": summary.get("spread", {})}
            update.points = _final_points(scores, summary["steps"])
            if "best" in summary:
                update.tags = {"nncli.best_trial": str(summary["best"]["trial"])}
            with self._only_warning():
                folder = Path(summary["run"])
                update.settings, update.has_model = recipe_settings(read_recipe_text(folder)), True
                seconds += (folder / MODEL_FILE).stat().st_size / _SLOWEST_UPLOAD
        self._end(update, seconds)
        summary |= {name: x.location for name, x in self._trackers.items() if x.location}

    def _log(self, event: events.Event) -> None:
        match event:
            case events.RunStarted(folder, recipe, resumed, trials):
                self._senders = [Sender(x, folder, resumed) for x in self._trackers.values()]
                self._put(RunUpdate(WHOLE_RUN, recipe_settings(recipe), _points(read_log(folder))))
                for record in sorted(trials, key=lambda each: each["elapsed"]):
                    self._log_trial(record, (), is_replay=True)
            case events.FoldStarted(fold, log):
                self._folds[fold] = log[-1]["step"] if log else 0
                self._put(RunUpdate(f"fold-{fold}", {"data.split.fold": fold}, _points(log)))
            case events.Evaluated(_, {"fold": fold} as record):
                self._folds[fold] = record["step"]
                self._put(RunUpdate(f"fold-{fold}", points=_points([record])))
            case events.Evaluated(_, record):
                self._put(RunUpdate(WHOLE_RUN, points=_points([record])))
            case events.FoldEnded(fold, metrics):
                points = _final_points({"valid": metrics}, self._folds.pop(fold))
                self._put(RunUpdate(f"fold-{fold}", points=points, status="FINISHED"))
            case events.TrialEnded(record, log):
                self._log_trial(record, log, is_replay=False)

    def _log_trial(
        self, record: Mapping[str, Any], log: Sequence[Mapping[str, Any]], is_replay: bool
    ) -> None:
        update = RunUpdate(
            f"trial-{record['trial']}",
            flat_settings(record["settings"]),
            status=_TRIAL_STATUSES.get(record["state"], "FINISHED"),
            tags={"nncli.state": record["state"]},
            is_replay=is_replay,
            started=time.time() - record["seconds"],
        )
        for fold in dict.fromkeys(each.get("fold") for each in log):
            own = [each for each in log if each.get("fold") == fold]
            update.points += _points(own, "" if fold is None else f"fold-{fold}/")
        self._trials += 1
        if record["score"] is not None:
            score = _finite(record["score"])
            update.points.append(Point("final/score", record["steps"], score, update.time))
            point = Point("search/score", self._trials, score, update.time)
            self._put(RunUpdate(WHOLE_RUN, points=[point]))
        self._put(update)

    def _put(self, update: RunUpdate) -> None:
        for sender in self._senders:
            own = copy(update)
            own.settings, own.points, own.tags = {**own.settings}, [*own.points], {**own.tags}
            sender.put(own)

    def _end(self, update: RunUpdate, seconds: float) -> None:
        """Send the last update, and wait for up to `seconds` while the trackers answer."""
        for fold in self._folds:
            self._put(RunUpdate(f"fold-{fold}", status=update.status))
        self._put(update)
        senders, self._senders, started = self._senders, [], time.monotonic()
        try:
            for sender in senders:
                sender.close()
            for sender in senders:
                if not sender.wait(started + _QUIET_SECONDS):
                    self._callback(events.Notice(f"Waiting for {sender.tracker.title}."))
                in_time = sender.wait(started + seconds)
                self._warn(sender, sender.problem or (None if in_time else "is too slow"))
        finally:
            for sender in senders:
                sender.abandon()

    def _warn(self, sender: Sender, problem: str | None) -> None:
        if problem and sender not in self._warned:
            self._warned.add(sender)
            cause = printable(without_url_secrets(problem)[:_LONGEST_PROBLEM])
            message = f"this run may be incomplete in {sender.tracker.title}, which {cause}"
            advice = "training is not affected; afterwards, `--resume` with `--track` adds the rest"
            self._callback(Diagnostic(message, help=advice, severity="warning"))

    @contextmanager
    def _only_warning(self) -> Iterator[None]:
        """Keep an error in reading the run's files from ending the run."""
        try:
            yield
        except (NncliError, OSError, ValueError) as error:
            for sender in self._senders:
                self._warn(sender, f"could not be given all of it: {error}")


def _make_tracker(name: str) -> Tracker:
    if name not in _TRACKERS:
        raise NncliError(f"unknown tracker `{name}`", help=suggest(name, _TRACKERS))
    library, class_name = _TRACKERS[name]
    if not find_spec(library):
        raise missing_extra(f"`--track {name}`", name)
    tracker: Tracker = getattr(import_module(f"nncli.tracking.{name}"), class_name)()
    return tracker


def _points(log: Sequence[Mapping[str, Any]], prefix: str = "") -> list[Point]:
    """Return the points of lines of `metrics.jsonl`, timed as if the last was written just now."""
    now, points = time.time(), []
    for record in log:
        values = {key: record[key] for key in ("epoch", "lr")}
        for split in ("train", "valid"):
            values |= {f"{split}/{name}": x for name, x in record.get(split, {}).items()}
        step, at = record["step"], now - (log[-1]["seconds"] - record["seconds"])
        points += [Point(prefix + name, step, _finite(x), at) for name, x in values.items()]
    return points


def _final_points(scores: Mapping[str, Mapping[str, float]], step: int) -> list[Point]:
    return [
        Point(f"final/{split}/{name}", step, _finite(value), time.time())
        for split, own in scores.items()
        for name, value in own.items()
    ]


def _finite(value: float | None) -> float:
    """Return NaN for an infinity too, as the log on disk cannot tell them apart."""
    return float(value) if value is not None and math.isfinite(value) else math.nan
