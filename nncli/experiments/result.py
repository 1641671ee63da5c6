"""This module saves the members that folds or a search trained as one run, and scores that run."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nncli.data.cache import DataCache
from nncli.diagnostics import NncliError, Report
from nncli.engine.threads import thread_limit
from nncli.export.report.trained_run import TrainedRun
from nncli.inference.calibrating import calibrate, calibrated_targets
from nncli.inference.column_summaries import summarise_columns
from nncli.inference.evaluator import pooled
from nncli.inference.opening import model_of_file
from nncli.inference.own_splits import SplitParts, read_own_split
from nncli.inference.predictor import Predictor
from nncli.inspection.inspected_model import plan_of_run
from nncli.recipe.data_options import DataOptions
from nncli.runtime.precomputed import PrecomputedCache
from nncli.storage.experiment_folder import ExperimentFolder
from nncli.storage.model_file import Member, ModelFile
from nncli.training.run_writer import example_use


def fold_members(files: Sequence[ModelFile], data: DataOptions, weight: float) -> list[Member]:
    """Return a recipe's members. Of ordered folds the last comes first, as it saw the most rows."""
    folds = data.split.member_folds or [None]
    members = [Member(file, weight, fold) for file, fold in zip(files, folds, strict=True)]
    return members[::-1] if data.splits_in_order or data.holds_out_latest else members


@dataclass
class Result:
    """A `Result` is the model that an experiment ends with, and its held-out rows."""

    file: ModelFile
    folder: ExperimentFolder
    cache: DataCache
    precomputed: PrecomputedCache = field(default_factory=PrecomputedCache)

    def __post_init__(self) -> None:
        self.predictor = Predictor(model_of_file(self.file, str(self.folder.path), Report()))
        self.splits: dict[str, SplitParts] = {}
        self._scores: dict[str, dict[str, Any]] = {}

    def score(self, split: str) -> dict[str, Any]:
        """Return the `pooled` scores of a split, which are computed once."""
        if split not in self._scores:
            parts = self._parts(split)
            with thread_limit():
                self._scores[split] = pooled(
                    [x.evaluate(rows, (), self.precomputed) for x, rows in parts]
                )
        return self._scores[split]

    def _parts(self, split: str) -> SplitParts:
        if split not in self.splits:
            _, self.splits[split] = read_own_split(
                self.predictor, split, Report(), cache=self.cache, is_unchanged=True
            )
        return self.splits[split]

    def _with_statistics(self) -> ModelFile:
        """Return the file with what intervals and explanations need."""
        saved, cache, valid = self.predictor.saved, self.cache, self._parts("valid")
        targets, calibrations = saved.model.objective.targets, {}
        train = valid  # folds hold all training rows, and so spare reading them again
        if len(valid) == 1 or calibrated_targets(saved):
            _, train = read_own_split(self.predictor, "train", Report(), cache=cache)
            calibrations = calibrate(saved, valid, train[0][1])
        rows = np.concatenate([own.source_rows for _, own in train])
        summaries = summarise_columns(saved.data, saved.encoders, targets, rows, cache)
        return replace(self.file, calibrations=calibrations, column_summaries=summaries)

    def for_report(self) -> TrainedRun:
        """Return the saved run as its report shows it."""
        plan = plan_of_run(self.predictor.saved.first_member, Report(), True, self.cache)
        plan = replace(plan, recipe=replace(plan.recipe, engine="numpy"))
        split = "test" if "test" in self.splits else "valid"
        return TrainedRun(plan, split, self.splits[split], self.file.column_summaries or {})

    def save(
        self, log: Sequence[Mapping[str, Any]], facts: Mapping[str, Any], started: float
    ) -> dict[str, Any]:
        """Write the run's files, and return its summary, which starts from `facts`."""
        saved = self.predictor.saved
        with suppress(NncliError):  # the model is saved first, and scoring then raises it
            self.file = self._with_statistics()
        self.folder.save_model(self.file, log)
        scores = {name: self.score(name) for name in saved.data.split_names[1:]}
        members = [member.file for member in self.file.members] or [self.file]
        summary: dict[str, Any] = {
            "run": str(self.folder.path),
            **facts,
            "seconds": time.perf_counter() - started,
            "metrics": facts["metrics"] | {name: x["metrics"] for name, x in scores.items()},
            **{key: scores["valid"][key] for key in ("spread", "folds") if key in scores["valid"]},
            **example_use(saved.data, saved.model),
            "members": len(members),
            "parameters": sum(
                x.size for x in saved.model.tensors.values() if x.role == "parameter"
            ),
            "rows": facts["rows"] | {name: each["rows"] for name, each in scores.items()},
        }
        self.folder.save_summary(summary)
        return summary
