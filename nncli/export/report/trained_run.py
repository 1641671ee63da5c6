"""A `TrainedRun` is what the report shows of a run: its model, and the rows to judge it on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nncli.engine.program import Engine
from nncli.inference.column_summaries import Summaries
from nncli.inference.own_splits import SplitParts
from nncli.inference.predictor import Predictor
from nncli.runtime.engine_choice import inference_engine
from nncli.storage.model_file import ModelFile
from nncli.training.plan import Plan
from nncli.training.run_writer import saved_model

_SECONDS_TO_FUSE = 120  # after a shorter run, compiling kernels for the report costs too much


@dataclass(frozen=True)
class TrainedRun:
    """A `TrainedRun` holds the rows of the first split that exists of test, valid and train."""

    plan: Plan
    """A plan that starts from the trained weights. For an ensemble it is the first member's."""
    split: str
    parts: SplitParts
    summaries: Summaries

    @property
    def engine(self) -> Engine:
        return inference_engine(self.plan.recipe, None)

    @classmethod
    def of_plan(cls, plan: Plan, summary: Mapping[str, Any]) -> TrainedRun:
        """Return the run that `plan` has just trained."""
        is_long = summary["seconds"] > _SECONDS_TO_FUSE
        recipe = replace(plan.recipe, device=summary.get("device", "cpu"))
        recipe = replace(recipe, engine=summary["engine"] if is_long else "numpy")
        file = ModelFile.read(Path(summary["run"]))
        plan = replace(plan, recipe=recipe).trained(file.tensors)
        saved, last = saved_model(plan), plan.stages[-1]
        split = next(name for name in ("test", "valid", "train") if name in last.splits)
        return cls(
            plan, split, [(Predictor(saved), last.splits[split])], file.column_summaries or {}
        )
