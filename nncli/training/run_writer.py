"""This module writes the run folder: the recipe, the log, checkpoints, models and the summary."""

from __future__ import annotations

import statistics
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nncli.data.splits.leaks import RowSketch
from nncli.diagnostics import NncliError
from nncli.inference.calibrating import calibrate
from nncli.inference.predictor import Predictor
from nncli.inference.row_hashes import split_hashes
from nncli.inference.saved_model import SavedModel
from nncli.model.feeds import FeedKind, fed_inputs
from nncli.model.model import Model
from nncli.model.samples import is_picture
from nncli.recipe.data_options import DataOptions
from nncli.recipe.field_spec import predicts_next
from nncli.recipe.yaml_io.writing import dump_yaml
from nncli.sources.files import is_rows_file
from nncli.sources.mapped_tensors import Tensor
from nncli.storage.checkpoint import Checkpoint, CheckpointMetadata, StoredIdentity
from nncli.storage.kept_rows import with_relative_rows
from nncli.storage.model_file import MODEL_FILE, ModelFile
from nncli.storage.model_statistics import Calibration, ColumnSummary
from nncli.storage.run_folder import BEST_FILE, RunFolder, read_summary, writing
from nncli.training import events
from nncli.training.execution import ExecutionConfig
from nncli.training.plan import Plan
from nncli.training.resolved import resolved_settings, without_empty_sections

_PREVIOUS_FILE = "previous.safetensors"


class RunWriter:
    """A `RunWriter` is the callback that saves a run. It claims the folder when it is made.

    `resumed` is the metadata of the checkpoint that the run continues from, if there is one.
    `summaries` is None for a member of an ensemble, which is calibrated and summarised as a whole.
    """

    def __init__(
        self,
        plan: Plan,
        execution: ExecutionConfig,
        identity: StoredIdentity,
        folder: RunFolder,
        resumed: CheckpointMetadata | None,
        summaries: dict[str, ColumnSummary] | None,
    ) -> None:
        assert plan.recipe.data
        self._plan, self._execution, self._identity = plan, execution, identity
        self._folder, self._resumed, self._data_rules = folder, resumed, plan.recipe.data.rules
        self._summaries, settings = summaries, resolved_settings(plan, execution)
        self._trained_on, self._loaded = list(plan.trained_on), None
        if resumed:
            before = map(RowSketch.from_state, resumed["trained_on"] or ())
            self._trained_on = list(dict.fromkeys([*before, *plan.trained_on]))
            settings["load"], self._loaded = resumed["load"], resumed["loaded"]
        self._load = settings["load"]
        self._recipe = dump_yaml(without_empty_sections(settings))
        self._had_diverged = bool(resumed) and "error" in read_summary(folder.path)
        folder.begin(self._recipe, resumed.get("records", 0) if resumed else 0)
        self.saved_recipe = with_relative_rows(self._recipe, folder.path, folder.rows_keeper)
        self.summary: dict[str, Any] = {}
        """The contents of `summary.json`, once the run has ended."""
        self.saved_after_divergence: list[str] = []
        """Sentences that tell the user which files hold which weights."""

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.ModelBuilt():
                self._model = event
                if self._plan.loads and not self._resumed:
                    sources = self._plan.loaded.sources
                    self._loaded = {"sources": sources, "initialised": event.initialised}
            case events.Evaluated():
                self._folder.log(event.record)
            case events.CheckpointReady():
                self._write_checkpoint(event)
            case events.WeightsReady():
                self._write_model(event)
            case events.RunEnded():
                self._write_summary(event)

    def _write_checkpoint(self, event: events.CheckpointReady) -> None:
        metadata: CheckpointMetadata = {
            "trained_on": [sketch.state() for sketch in self._trained_on],
            "data_rules": self._data_rules,
            "identity": self._identity,
            "computing": self._execution.stored(),
            "preprocessing": {name: each.state() for name, each in self._plan.encoders.items()},
            "load": self._load,
            "loaded": self._loaded,
            "sizes": self._model.sizes,
            "stage": event.stage,
            "position": event.stage_state,
            "history": event.trainer_state,
        }
        self._folder.save_checkpoint(Checkpoint(dict(event.tensors), metadata))

    def _write_model(self, event: events.WeightsReady) -> None:
        path, notes = self._folder.path / MODEL_FILE, self.saved_after_divergence
        if event.best:
            path = self._folder.free_path(BEST_FILE)
            notes[0] += f", and the best in {path.name} beside it"
        elif event.diverged:
            notes.append(f"The last finite weights are in {path}")
            if path.exists() and not (self._had_diverged or ModelFile.read(path).diverged):
                with writing(path):
                    moved = path.rename(self._folder.free_path(_PREVIOUS_FILE))
                notes.append(f"The model from before `--resume` is now {moved.name}")
        recipe, encoders, rules = self._recipe, self._plan.encoders, self._data_rules
        file = ModelFile(event.tensors, recipe, encoders, self._trained_on, rules, event.diverged)
        if self._summaries is not None and not event.diverged:
            calibrations = self._calibrations(event.tensors)
            file = replace(file, calibrations=calibrations, column_summaries=self._summaries)
        with writing(path):
            file.write(path, self._folder.rows_keeper)

    def _calibrations(self, tensors: Mapping[str, Tensor]) -> dict[str, Calibration]:
        """Calibrate the number targets. A failure leaves the model to be saved without that."""
        rows, targets = (
            self._plan.stages[-1].splits.get("valid"),
            self._plan.model.objective.targets,
        )
        if rows and any(target.spec.kind == "number" for target in targets.values()):
            with suppress(NncliError):
                saved = saved_model(self._plan.trained(tensors))
                return calibrate(
                    saved, [(Predictor(saved), rows)], self._plan.stages[-1].splits["train"]
                )
        return {}

    def _write_summary(self, event: events.RunEnded) -> None:
        state, last = event.state, self._plan.stages[-1]
        compute, exchange, waiting, step_bytes = event.costs
        assert last.data
        optional = {"load": self._loaded, "signal": state.signal, "error": event.error}
        self.summary = {
            "run": str(self._folder.path),
            "steps": state.steps,
            "seconds": time.perf_counter() - state.started,
            "step_ms": 1e3 * statistics.median(state.step_seconds or [state.earlier_step_seconds]),
            "metrics": event.metrics,
            **example_use(last.data, last.evaluation),
            "kept_step": state.kept_step,
            "parameters": self._model.parameters,
            "rows": {name: len(rows) for name, rows in last.splits.items()},
            "carved": split_hashes(last.evaluation, last.data, last.splits),
            **self._execution.stored(),
            "step_seconds": {"compute": compute, "exchange": exchange, "waiting": waiting},
            "step_bytes": round(step_bytes),
            **{key: value for key, value in optional.items() if value},
        }
        self._folder.save_summary(self.summary)


def saved_model(plan: Plan) -> SavedModel:
    """Return the model of a plan that starts from trained weights, as its file would open."""
    data, model_spec = plan.stages[-1].data, replace(plan.model_spec, recipe=plan.recipe)
    assert data
    return SavedModel(model_spec, plan.model, plan.initial_weights(), plan.encoders, data)


def example_use(data: DataOptions, model: Model) -> dict[str, str]:
    """Return the summary's `data`, and `samples` if the model draws them without any data."""
    found, values = {"data": _example_data(data, model)}, model.samples.values()
    conditions = (x.type for x in fed_inputs(values, FeedKind.FIELD).values())
    if not values or any(x.is_float or x.shape for x in conditions):
        return found
    fields = (model.fields[name].value for name in model.samples if name in model.fields)
    has_pictures = any(x and x.type.is_float and is_picture(x.shape) for x in (*values, *fields))
    return found | {"samples": "pictures" if has_pictures else "table"}


def _example_data(data: DataOptions, model: Model) -> str:
    """Return a path that the user could try `predict` on, or else the word `DATA`."""
    source = data.test or data.train
    languages = {name for name, x in model.objective.targets.items() if predicts_next(x.spec)}
    can_predict = model.objective.outputs.keys() - languages and data.blanks != "drop"
    if not (can_predict and isinstance(source, Path)) or is_rows_file(source):
        return "DATA"
    return str(source.relative_to(Path.cwd()) if source.is_relative_to(Path.cwd()) else source)
