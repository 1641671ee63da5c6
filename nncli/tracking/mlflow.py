"""This module logs a run through MLflow's client, with a child run for each fold or trial.

MLflow can neither delete a point nor change a parameter, so a resumed run sends only what is new.
"""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nncli import __version__
from nncli.diagnostics import NncliError
from nncli.storage.atomic_files import write_atomically
from nncli.tracking.mlflow_artifacts import artifacts
from nncli.tracking.redaction import without_url_secrets
from nncli.tracking.tracker import WHOLE_RUN, RunUpdate, Setting

RUN_ID_FILE = ".mlflow-run-id"
_PARENT_TAG, _PART_TAG = "mlflow.parentRunId", "nncli.part"
_LONGEST_NAME, _LONGEST_VALUE = 250, 6000
_DATABASE_SERVERS = ("postgresql", "mysql", "mssql")
_WHILE_TRACKING = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # its own retries take minutes, and hide the error
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


@dataclass
class _LoggedRun:
    """A `_LoggedRun` is a run in MLflow, with what it holds already."""

    id: str
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    points: set[tuple[str, int, str]] = field(default_factory=set)
    """Those from before `--resume`. The value is text, so that a NaN equals itself."""


class MlflowTracker:
    """An `MlflowTracker` logs to where MLflow's own settings say."""

    title = "MLflow"

    def __init__(self) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")  # importing it starts that
        import mlflow

        self.location: str | None = None
        self._mlflow, self._uri = mlflow, mlflow.get_tracking_uri()
        if not self._uri.startswith(_DATABASE_SERVERS):  # whose client connects as it is made
            self._check_client()
        self._active = mlflow.active_run()
        # As MLflow does, use this once: a second run in the process is another run.
        self._given_id = None if self._active else os.environ.pop("MLFLOW_RUN_ID", None)
        # `mlflow.set_experiment` sets the first of these.
        self._chosen = [os.environ.get(f"MLFLOW_EXPERIMENT_{key}") for key in ("ID", "NAME")]
        self._runs: dict[str, _LoggedRun] = {}
        self._earlier: dict[str, Any] = {}
        """The child runs from before `--resume`, by name."""
        self._defaults = _WHILE_TRACKING.keys() - os.environ.keys()
        os.environ.update({name: _WHILE_TRACKING[name] for name in self._defaults})

    @cached_property
    def _client(self) -> Any:
        return self._mlflow.MlflowClient(self._uri)

    def _check_client(self) -> None:
        try:
            _ = self._client
        except Exception as error:
            advice = "set MLFLOW_TRACKING_URI to your MLflow server, as in http://localhost:5000"
            cause = str(error).strip()
            if self._uri.startswith("sqlite") and not find_spec("sqlalchemy"):
                cause = "a local database needs the full `mlflow` package"
            default = "" if self._mlflow.is_tracking_uri_set() else "its default "
            message = f"MLflow cannot log to {default}{self._uri}: {cause}"
            raise NncliError(without_url_secrets(message), help=advice) from None

    def start(self, folder: Path, resumed: bool) -> None:
        self._folder, path = folder.absolute(), folder.absolute() / RUN_ID_FILE
        if not resumed:
            path.unlink(missing_ok=True)
        if WHOLE_RUN not in self._runs:
            stored = path.read_text(encoding="utf-8").strip() if path.is_file() else None
            if self._given_id:
                self._continue_whole(self._client.get_run(self._given_id), resumed)
            elif stored and (run := self._find(stored)):
                self._continue_whole(run, resumed)
            else:
                self._create_whole()
        self.location = self._runs[WHOLE_RUN].id
        write_atomically(path, f"{self.location}\n".encode())

    def _find(self, run_id: str) -> Any:
        """Return a run, or None if it is deleted or on another server."""
        try:
            run = self._client.get_run(run_id)
        except self._mlflow.MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise
        return run if run.info.lifecycle_stage == "active" else None

    def _create_whole(self) -> None:
        from mlflow.tracking.context.registry import resolve_tags

        tags = {name: without_url_secrets(value) for name, value in resolve_tags().items()}
        if self._active:
            self._experiment = self._active.info.experiment_id
            tags[_PARENT_TAG] = self._active.info.run_id
        else:
            self._experiment = self._chosen_experiment()
        tags["nncli.version"], name = __version__, self._folder.resolve().name
        run = self._client.create_run(self._experiment, tags=tags, run_name=name)
        self._runs[WHOLE_RUN] = _LoggedRun(run.info.run_id)

    def _chosen_experiment(self) -> str | None:
        from mlflow.tracking.default_experiment.registry import get_experiment_id

        chosen, name = self._chosen
        if name and not chosen:
            found = self._client.get_experiment_by_name(name)
            chosen = found.experiment_id if found else self._client.create_experiment(name)
        return chosen or get_experiment_id()

    def _continue_whole(self, run: Any, resumed: bool) -> None:
        self._experiment, token = run.info.experiment_id, None
        children = f"tags.`{_PARENT_TAG}` = '{run.info.run_id}'"
        while resumed:
            page = self._client.search_runs([self._experiment], children, page_token=token)
            self._earlier |= {x.data.tags[_PART_TAG]: x for x in page if _PART_TAG in x.data.tags}
            if not (token := page.token):
                break
        self._runs[WHOLE_RUN] = self._continued(run)

    def _continued(self, run: Any) -> _LoggedRun:
        run_id = run.info.run_id
        self._client.update_run(run_id, "RUNNING")
        points = {
            (name, point.step, repr(point.value))
            for name in run.data.metrics
            for point in self._client.get_metric_history(run_id, name)
        }
        return _LoggedRun(run_id, {**run.data.params}, {**run.data.tags}, points)

    def send(self, update: RunUpdate) -> None:
        if update.name not in self._runs:
            earlier = self._earlier.get(update.name)
            if earlier and update.is_replay and earlier.info.status != "RUNNING":
                return
            self._runs[update.name] = self._continued(earlier) if earlier else self._child(update)
        run = self._runs[update.name]
        self._log(run, update)
        try:
            if update.has_model:
                with TemporaryDirectory() as drafts:
                    for path, folder in artifacts(self._folder, Path(drafts)):
                        self._client.log_artifact(run.id, str(path), folder)
        finally:  # the run has ended, even if its artifacts' store is out of reach
            if update.status:
                self._client.set_terminated(run.id, update.status, _milliseconds(update.time))

    def _child(self, update: RunUpdate) -> _LoggedRun:
        tags = {_PARENT_TAG: self._runs[WHOLE_RUN].id, _PART_TAG: update.name}
        started = _milliseconds(update.started)
        run = self._client.create_run(self._experiment, started, tags, update.name)
        return _LoggedRun(run.info.run_id)

    def _log(self, run: _LoggedRun, update: RunUpdate) -> None:
        """Log an update's points and settings. A setting that has changed becomes a tag."""
        from mlflow.entities import Metric, Param, RunTag

        metrics = [
            Metric(key, value, _milliseconds(at), step)
            for name, step, value, at in update.points
            if (key := _valid_name(name), step, repr(value)) not in run.points
        ]
        params, tags = {}, {**update.tags}
        for name, setting in update.settings.items():
            key, text = _valid_name(name), _valid_value(setting)
            if key not in run.params:
                params[key] = text
            elif text != run.tags.get(key, run.params[key]):
                tags[key] = text
        entities = [Param(*x) for x in params.items()], [RunTag(*x) for x in tags.items()]
        self._client.log_batch(run.id, metrics, *entities, synchronous=True)  # it splits batches
        run.params |= params
        run.tags |= tags

    def ping(self) -> None:
        self._client.search_experiments(max_results=1)

    def close(self) -> None:
        while self._defaults:
            os.environ.pop(self._defaults.pop(), None)


def _valid_name(name: str) -> str:
    """Return a name that MLflow takes. One that had to change ends in a hash, to stay distinct."""
    parts = [re.sub(r"[^\w.\- ]|^\.|[. ]$", "_", part) or "_" for part in name.split("/")]
    if (valid := "/".join(parts)) == name and len(name) <= _LONGEST_NAME:
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
    return f"{valid[: _LONGEST_NAME - 7]}-{digest}"


def _valid_value(setting: Setting) -> str:
    text = str(setting).lower() if isinstance(setting, bool) else str(setting)
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."


def _milliseconds(seconds: float) -> int:
    return round(1000 * seconds)
