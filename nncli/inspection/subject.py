"""A recipe or a run, opened for inspection."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nncli.data.dataset import Dataset
from nncli.data.encoders import Encoder
from nncli.diagnostics import NncliError, Report, suggest
from nncli.engine.threads import thread_limit
from nncli.inference.saved_model import SavedModel
from nncli.ir.types import Array
from nncli.recipe.recipe import read_recipe
from nncli.runtime.launcher import ParallelOptions
from nncli.runtime.runner import RowSource
from nncli.training.events import Callback
from nncli.training.loading import LoadedTensors
from nncli.training.plan import Plan, make_plan, parallel_options, plan_stages
from nncli.training.stage import Stage
from nncli.training.stage_start import fitted


class MadeUpRows:
    """Stand-ins for the rows of a run whose data is not at hand. They serve for timing."""

    def __init__(self, stage: Stage) -> None:
        self._fields = stage.training.fields
        self._drawn: dict[str, Array] = {}

    def __len__(self) -> int:
        return 1024

    def gather(self, name: str, indices: Array, out: Array) -> None:
        if len(self._drawn.get(name, ())) < len(out):
            field, _, member = name.partition(".")
            part = self._fields[field].members.get(member, self._fields[field])
            assert part.value
            drawn = np.random.default_rng(0).random(out.shape)
            self._drawn[name] = (drawn * (part.value.type.classes or 1)).astype(out.dtype)
        out[...] = self._drawn[name][: len(out)]

    def describe(self, index: int) -> str:
        return f"made-up row {index}"


@dataclass(frozen=True)
class Subject:
    plan: Plan
    stage: Stage
    is_run: bool

    @property
    def encoders(self) -> Mapping[str, Encoder]:
        return self.plan.encoders

    @property
    def rows(self) -> RowSource:
        return self.stage.splits.get("train") or MadeUpRows(self.stage)


def open_subject(
    path: Path,
    report: Report,
    *,
    sets: Sequence[str],
    withs: Sequence[Path],
    stage: str | None,
    with_data: bool,
    callback: Callback,
) -> Subject:
    """`stage` defaults to the first, and for a run to the first with the copies that it saved.

    A run needs no data; a recipe does, for its shapes and to solve its fitted layers.
    """
    is_run = path.is_dir() or path.suffix == ".safetensors"
    if is_run:
        plan = _plan_of_run(SavedModel.open(path, report, sets, withs), report, with_data)
    else:
        recipe = read_recipe(path, report, sets=sets, withs=withs)
        plan = make_plan(recipe, report, with_data=True, to_train=False)
    report.raise_errors()
    if not is_run:
        with thread_limit(plan.parallel.threads):
            plan = fitted(plan, callback)
    stages = {each.name: each for each in plan.stages}
    if stage is not None and stage not in stages:
        advice = suggest(stage, stages) if any(stages) else "the recipe has no `train.stages`"
        raise NncliError(f"there is no stage `{stage}`", help=advice)
    shown = plan.stages[-1] if is_run else plan.stages[0]
    first = next(each for each in plan.stages if each.copies == shown.copies)
    return Subject(plan, first if stage is None else stages[stage], is_run)


def _plan_of_run(saved: SavedModel, report: Report, with_data: bool) -> Plan:
    found = Report()
    splits = saved.dataset(found).splits if with_data else {}
    if found.errors:
        report.warn(
            f"the run's data cannot be read, so its rows are made up: {found.errors[0].message}",
            help="give its new place with `--set data.train=PATH`",
        )
    dataset = Dataset(dict(saved.model_spec.specs), dict(saved.encoders), splits)
    stages = plan_stages(saved.model_spec, dataset, report, to_train=False)
    parallel: ParallelOptions = parallel_options(saved.model_spec, report)
    loaded, model_spec = LoadedTensors(saved.weights.saved()), saved.model_spec
    return Plan(saved.recipe, saved.encoders, stages, parallel, (), loaded, model_spec, saved.model)
