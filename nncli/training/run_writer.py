"""What the first member of a team does for all: it tells the user, and writes the run folder."""

from __future__ import annotations

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nncli.data.splits.leaks import RowSketch
from nncli.inference.row_hashes import split_hashes
from nncli.ir.types import Array
from nncli.recipe.yaml_io import dump_yaml
from nncli.storage.checkpoint import Checkpoint
from nncli.storage.model_file import MODEL_FILE, ModelFile
from nncli.storage.run_folder import RunFolder, read_summary, writing
from nncli.training.events import Callback, Notice
from nncli.training.execution import ExecutionConfig
from nncli.training.loop import TrainerState
from nncli.training.plan import Plan
from nncli.training.resolved import resolved_settings
from nncli.training.resuming import RunIdentity
from nncli.wording import some


class RunWriter:
    def __init__(
        self,
        plan: Plan,
        execution: ExecutionConfig,
        identity: RunIdentity,
        folder: RunFolder,
        callback: Callback,
        earlier: Mapping[str, Any],
    ) -> None:
        """`earlier` is what the checkpoint says, if the run is resumed."""
        self.callback, self.log = callback, folder.log
        self._plan, self._execution, self._folder, self._earlier = plan, execution, folder, earlier
        settings = resolved_settings(plan, execution)
        assert plan.recipe.data
        before = map(RowSketch.from_state, earlier.get("trained_on") or ())
        self._trained_on = list(dict.fromkeys([*before, *plan.trained_on]))
        self._about: dict[str, Any] = {
            "trained_on": [sketch.state() for sketch in self._trained_on],
            "data_rules": plan.recipe.data.rules,
            "identity": asdict(identity),
            "computing": asdict(execution),
            "preprocessing": {name: encoder.state() for name, encoder in plan.encoders.items()},
            "load": earlier.get("load", settings["load"]),
            "loaded": earlier.get("loaded"),
        }
        settings["load"] = self._about["load"]
        self._recipe = dump_yaml({key: x for key, x in settings.items() if x not in ([], {})})
        self._had_failed = "error" in read_summary(folder.path) if earlier else False
        folder.begin(self._recipe, earlier.get("records", 0))

    def announce(self, plan: Plan) -> None:
        """`plan` has its sizes by now."""
        self._plan, execution = plan, self._execution
        for source in plan.loaded.sources:
            loaded, left_over = source["loaded"], source["left_over"]
            text = f"Loaded {len(loaded)} tensors from {source['source']}"
            self.callback(Notice(f"{text}; left over: {some(left_over)}."))
        if plan.loads and not self._earlier:
            given = plan.loaded.tensors.keys() | plan.solved
            drawn = [path for path in plan.start.tensors if path not in given]
            self._about["loaded"] = {"sources": plan.loaded.sources, "initialised": drawn}
            self.callback(Notice(f"Newly initialised: {some(drawn)}."))
        rows = ", ".join(f"{len(each):,} {name}" for name, each in plan.stages[0].splits.items())
        self.callback(Notice(f"{self._parameters():,} parameters; rows: {rows}; {execution}."))

    def checkpoint(self, arrays: Mapping[str, Array], about: Mapping[str, Any]) -> None:
        sizes = dict(self._plan.model_spec.sizes)
        self._folder.keep(Checkpoint(arrays, {**self._about, "sizes": sizes, **about}))

    def save(
        self, tensors: Mapping[str, Array], name: str = MODEL_FILE, diverged: str | None = None
    ) -> Path:
        encoders, rules = self._plan.encoders, self._about["data_rules"]
        file = ModelFile(tensors, self._recipe, encoders, self._trained_on, rules, diverged)
        path = self._folder.model if name == MODEL_FILE else self._folder.unused(name)
        with writing(path):
            file.write(path)
        return path

    def keep_previous_model(self) -> Path | None:
        """Move the model that the run had before `--resume` aside, unless it had diverged too."""
        model = self._folder.model
        if self._had_failed or not model.exists() or ModelFile.read(model).diverged:
            return None
        with writing(model):
            return model.rename(self._folder.unused("previous.safetensors"))

    def summarise(
        self, history: TrainerState, costs: Sequence[float], metrics: Mapping[str, Any], **more: str
    ) -> dict[str, Any]:
        """`costs` are the members' means of `TrainerState.costs`."""
        *seconds, moved = costs
        last = self._plan.stages[-1]
        assert last.data
        summary = {
            "run": str(self._folder.path),
            "steps": history.steps,
            "seconds": time.perf_counter() - history.started,
            "step_ms": 1e3 * statistics.median(history.step_seconds or [history.earlier_step]),
            "metrics": metrics,
            "data": self._example_data(),
            "kept_step": history.kept_step,
            "parameters": self._parameters(),
            "rows": {name: len(rows) for name, rows in last.splits.items()},
            "carved": split_hashes(last.evaluation, last.data, last.splits),
            **asdict(self._execution),
            "step_seconds": dict(zip(("compute", "exchange", "waiting"), seconds, strict=True)),
            "step_bytes": round(moved),
            **({"load": self._about["loaded"]} if self._about["loaded"] else {}),
            **({"signal": history.signal} if history.signal else {}),
            **more,
        }
        self._folder.summarise(summary)
        return summary

    def _parameters(self) -> int:
        return sum(tensor.size for tensor in self._plan.model.root.parameters())

    def _example_data(self) -> str:
        """A path to try `predict` on, if a source is one."""
        data = self._plan.stages[-1].data
        source = data and (data.test or data.train)
        can_predict = self._plan.model.objective.outputs and data and data.blanks != "drop"
        if not (can_predict and isinstance(source, Path)):
            return "DATA"
        return str(source.relative_to(Path.cwd()) if source.is_relative_to(Path.cwd()) else source)
