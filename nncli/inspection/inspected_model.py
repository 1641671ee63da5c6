"""This module opens a recipe or a run for `inspect`: its plan, a stage, and rows to run it on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nncli.data.cache import DataCache
from nncli.data.dataset import Dataset
from nncli.diagnostics import NncliError, Report, suggest
from nncli.engine.program import Engine
from nncli.engine.threads import thread_limit
from nncli.inference.ensemble import Ensemble
from nncli.inference.opening import open_model
from nncli.inference.saved_model import SavedModel
from nncli.ir.graph import Graph, Value
from nncli.ir.types import Array
from nncli.recipe.overrides import NO_OVERRIDES, Overrides
from nncli.recipe.recipe import read_recipe
from nncli.runtime.runner import Feeds, RowSource, Runner, Runtime
from nncli.training.events import Callback, ignore
from nncli.training.loading import LoadedTensors
from nncli.training.plan import Plan, make_plan, parallel_options, plan_stages
from nncli.training.stage import Stage
from nncli.training.stage_start import fitted

_MAX_DESCRIBED = 12


class RandomRows:
    """`RandomRows` replace the rows of a run whose data is missing, so that it can be timed."""

    def __init__(self, stage: Stage) -> None:
        self._fields = stage.training.fields
        self._drawn: dict[str, Array] = {}

    def __len__(self) -> int:
        return 1024

    def gather(self, name: str, indices: Array, out: Array) -> None:
        if len(self._drawn.get(name, ())) < len(out):
            field, _, member = name.partition(".")
            module = self._fields[field].members.get(member, self._fields[field])
            assert module.value
            drawn = np.random.default_rng(0).random(out.shape)
            self._drawn[name] = (drawn * (module.value.type.classes or 1)).astype(out.dtype)
        out[...] = self._drawn[name][: len(out)]

    def describe(self, index: int) -> str:
        return f"random row {index}"


@dataclass(frozen=True)
class InspectedModel:
    """An `InspectedModel` is one stage of a recipe or a run, ready for any view of `inspect`."""

    plan: Plan
    stage: Stage
    is_run: bool
    """Whether the weights are a run's trained ones, and not a recipe's initial ones."""
    members: Sequence[tuple[Plan, float]] = ()
    """Each member's plan and weight, if `plan` is that of an ensemble's first."""

    @property
    def plain_engine(self) -> Engine:
        """The engine for one-off programs, for which compiling fused kernels would not pay."""
        return Engine("reference" if self.plan.recipe.engine == "reference" else "numpy")

    @property
    def rows(self) -> RowSource:
        """The stage's training rows, or random ones if the data is missing."""
        return self.stage.splits.get("train") or RandomRows(self.stage)


def open_for_inspection(
    path: Path,
    overrides: Overrides = NO_OVERRIDES,
    *,
    stage: str | None = None,
    data: bool = True,
    callback: Callback = ignore,
) -> InspectedModel:
    """Open a recipe or a run. With `data=False`, a run's data is not read; a recipe's always is.

    `stage` defaults to the first. For a run, that is the first with the same layer copies as the
    saved model.
    """
    report, members = Report(), []
    is_run = path.is_dir() or path.suffix == ".safetensors"
    if is_run:
        saved = open_model(path, report, overrides)
        plan = plan_of_run(saved.first_member, report, data)
        if isinstance(saved, Ensemble):
            members = [(plan_of_run(each, Report(), False), x) for each, x in saved.members]
    else:
        recipe = read_recipe(path, report, overrides)
        plan = make_plan(recipe, report, with_data=True, to_train=False)
    report.raise_errors()
    if not is_run:
        with thread_limit(plan.parallel.threads):
            plan = fitted(plan, callback)
    stages = {each.name: each for each in plan.stages}
    if stage is not None and stage not in stages:
        advice = suggest(stage, stages) if any(stages) else "the recipe has no `train.stages`"
        raise NncliError(f"there is no stage `{stage}`", help=advice)
    default = plan.stages[-1] if is_run else plan.stages[0]
    first = next(each for each in plan.stages if each.copies == default.copies)
    report.flush(callback)
    return InspectedModel(plan, first if stage is None else stages[stage], is_run, members)


def plan_of_run(
    saved: SavedModel, report: Report, with_data: bool, cache: DataCache | None = None
) -> Plan:
    """Return a plan that starts from the run's trained weights."""
    data_report = Report()
    splits = saved.dataset(data_report, cache).splits if with_data else {}
    if data_report.errors:
        reason = data_report.errors[0].message
        report.warn(
            f"the run's data cannot be read, so random rows are used: {reason}",
            help="give its new path with `--set data.train=PATH`",
        )
    dataset = Dataset(dict(saved.model_spec.specs), dict(saved.encoders), splits)
    stages = plan_stages(saved.model_spec, dataset, report, to_train=False, cache=cache)
    parallel = parallel_options(saved.model_spec, report)
    loaded, model_spec = LoadedTensors(saved.weights.saved()), saved.model_spec
    return Plan(saved.recipe, saved.encoders, stages, parallel, (), loaded, model_spec, saved.model)


def row_indices(rows: Sequence[range], count: int) -> Array:
    """Return the indices that `--rows` names, in a training split of `count` rows."""
    if (last := max(each[-1] for each in rows)) >= count:
        advice = f"its {count:,} rows count from 0"
        raise NncliError(f"the training split has no row {last}", help=advice)
    return np.concatenate([np.arange(each.start, each.stop) for each in rows])


class SampleBatch:
    """A `SampleBatch` computes values with the random draws of the stage's first step.

    `rows` defaults to the rows of that step, up to `limit` of them.
    """

    def __init__(
        self,
        inspected: InspectedModel,
        engine: Engine,
        rows: Sequence[range],
        limit: int | None = None,
    ) -> None:
        stage, self._rows = inspected.stage, inspected.rows
        count = len(self._rows)
        if rows:
            self.indices = row_indices(rows, count)
        elif (batches := stage.batches(count)).steps_per_epoch:
            self.indices = batches.indices(0)[:limit]
        else:
            self.indices = np.arange(count)[:limit]
        self.weights = inspected.plan.initial_weights(stage, writable=stage.trainable)
        self._feeds = Feeds(Runtime(engine, self.weights, stage.seed), len(self.indices))
        self._feeds.step[0] = self._feeds.progress[0] = 0

    def description(self) -> dict[str, object]:
        """Return the rows' indices and, if they are few, where each is in its file."""
        few = self.indices.tolist() if len(self.indices) <= _MAX_DESCRIBED else []
        return {"rows": self.indices.tolist(), "sources": list(map(self._rows.describe, few))}

    def compute(self, values: Sequence[Value]) -> dict[Value, Array]:
        distinct = list(dict.fromkeys(values))
        runner = Runner(distinct, self._feeds)
        runner.run(self._rows, self.indices)
        return dict(zip(distinct, runner.results, strict=True))

    def inputs(self, graph: Graph) -> list[Array]:
        """Return the arrays for the inputs of `graph`, to run it with the interpreter."""
        self._feeds.filler(graph.inputs, len(self.indices))(self._rows, self.indices, 0)
        return [self._feeds[each] for each in graph.inputs]
