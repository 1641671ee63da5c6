"""A recipe checked against its data: what `validate` knows and `train` starts from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nncli.data.dataset import Dataset, Rows, declared_specs, load_dataset
from nncli.data.encoders import Encoder
from nncli.data.fields import field_spec
from nncli.data.splits.leaks import RowSketch, check_held_out
from nncli.diagnostics import Report
from nncli.inference.provenance import rows_of_loaded
from nncli.ir.types import Array, show
from nncli.model.building.unused_blocks import check_unused_blocks
from nncli.model.copies import recopied
from nncli.model.model import Model
from nncli.model.spec import ModelSpec, output_names
from nncli.parallel.process_group import SINGLE_PROCESS, ProcessGroup
from nncli.recipe.data_options import DataOptions
from nncli.recipe.options import OneOrMany, check
from nncli.recipe.recipe import Recipe
from nncli.recipe.stages import ONLY_STAGE, copies_after, stage_items, staged_data
from nncli.recipe.substitution import Names
from nncli.recipe.tree import Item
from nncli.runtime.launcher import ParallelOptions
from nncli.runtime.weights import Weights
from nncli.storage.model_file import ModelFile
from nncli.training.loaded_fields import check_loaded_fields
from nncli.training.loading import Load, Loaded
from nncli.training.options import StageOptions, TrainOptions
from nncli.training.pinning import pinned_encoders
from nncli.training.stage import Stage, resolve_stage
from nncli.training.steps.graph import StepGraph
from nncli.training.target_leaks import check_target_leaks
from nncli.training.unseen_classes import with_untrained_classes
from nncli.unknown import Unknown


@dataclass(frozen=True)
class Plan:
    """Only of use if making it reported no error."""

    recipe: Recipe
    encoders: Mapping[str, Encoder]
    stages: list[Stage]
    parallel: ParallelOptions
    loads: tuple[Load, ...]
    loaded: Loaded
    model_spec: ModelSpec
    start: Model
    """The model that is drawn and loaded, before a stage changes what has copies."""
    solved: Mapping[str, Array] = field(default_factory=dict)
    """The first stage's fitted tensors."""
    trained_on: Sequence[RowSketch] = ()
    """The training rows of every stage, and of the runs that it loads."""

    @property
    def model(self) -> Model:
        return self.stages[-1].evaluation

    def initial_tensors(self, stage: Stage) -> dict[str, Array]:
        """As that stage has them, but for those whose size is not known yet."""
        start, loaded, seed = self.start.tensors, self.loaded.tensors, self.recipe.seed
        drawn = {
            path: np.asarray(tensor.draw(seed, 0), self.recipe.dtype)
            for path, tensor in start.items()
            if path not in loaded and not isinstance(tensor.size, Unknown)
        }
        first, wanted = self.stages[0].evaluation.tensors, stage.evaluation.tensors
        return recopied(drawn | loaded, start, wanted) | recopied(self.solved, first, wanted)

    def initial_weights(
        self, stage: Stage | None = None, group: ProcessGroup = SINGLE_PROCESS
    ) -> Weights:
        """`stage` defaults to the last."""
        stage = stage or self.stages[-1]
        weights = Weights(stage.evaluation.tensors, self.recipe.dtype, group)
        weights.write_on_root(lambda: weights.assign(self.initial_tensors(stage)))
        return weights

    def adopt(self, shared: Rebuilding) -> None:
        """Use its copy of the rows from now on, so that this process's own is freed."""
        for stage, splits in zip(self.stages, shared.splits, strict=True):
            stage.splits.update(splits)

    def trained(self, tensors: Mapping[str, Array]) -> Plan:
        """With the tensors of a saved model in place of those that it starts from."""
        plan = self.resized(self.model.sizes_in(tensors), Report())
        return replace(plan, loaded=Loaded(dict(tensors)), start=plan.model, solved={})

    def resized(self, sizes: Mapping[str, int], report: Report) -> Plan:
        """With further sizes of fitted layers known."""
        if not sizes:
            return self
        model_spec = replace(self.model_spec, sizes={**self.model_spec.sizes, **sizes})
        stages = [
            resolve_stage(
                s.name, s.item, s.options, model_spec, (s.data, s.splits), s.seed, s.copies, report
            )
            for s in self.stages
        ]
        start = _start(model_spec, stages, report)
        for path, array in self.loaded.tensors.items() if start.is_whole else ():
            if array.shape != (shape := start.tensors[path].value.shape):
                report.error(
                    f"`{path}` is {show(shape)} in the model, but {show(array.shape)} as loaded",
                    self.loads[-1].span("source"),
                    help="give the fitted layer before it `units`, or load that layer too",
                )
        return replace(self, model_spec=model_spec, stages=stages, start=start)


def step_graphs(plan: Plan) -> dict[str, StepGraph]:
    """Of the stages that train. There are none yet while fitting has still to tell a size."""
    stages = plan.stages if plan.model.is_sized else []
    return {stage.name: StepGraph(stage, plan.encoders) for stage in stages if stage.steps()}


def _start(model_spec: ModelSpec, stages: list[Stage], report: Report) -> Model:
    first = stages[0]
    return model_spec.build(report, stage=first.item) if first.copies else first.evaluation


@dataclass(frozen=True)
class Rebuilding:
    """The part of a plan that comes from files, from which another process makes the rest."""

    model_spec: ModelSpec
    encoders: Mapping[str, Encoder]
    splits: list[dict[str, Rows]]
    parallel: ParallelOptions
    loads: tuple[Load, ...]
    loaded: Loaded

    @classmethod
    def of(cls, plan: Plan) -> Rebuilding:
        splits = [stage.splits for stage in plan.stages]
        return cls(plan.model_spec, plan.encoders, splits, plan.parallel, plan.loads, plan.loaded)

    def plan(self) -> Plan:
        model_spec, report = self.model_spec, Report()
        dataset = Dataset(dict(model_spec.specs), dict(self.encoders))
        bare = plan_stages(model_spec, dataset, report, to_train=False)
        stages = [replace(x, splits=own) for x, own in zip(bare, self.splits, strict=True)]
        given = self.encoders, stages, self.parallel, self.loads, self.loaded
        plan = Plan(model_spec.recipe, *given, model_spec, _start(model_spec, stages, report))
        report.raise_errors()
        return plan


def make_plan(
    recipe: Recipe,
    report: Report,
    *,
    with_data: bool,
    to_train: bool = True,
    resumed: Mapping[str, Encoder] | None = None,
) -> Plan:
    """Every fault goes into `report`. Without data, no file is opened.

    A `resumed` run has its preprocessing already, and loads nothing.
    """
    loads = _section(recipe, "load", OneOrMany[Load], recipe.names, report) or ()
    files: list[tuple[Load, ModelFile]] = []
    for load in loads if with_data and resumed is None else ():
        with report.catching(load.span("source")):
            files.append((load, load.open()))
    preset = {k: v for load, file in files if load.preprocessing for k, v in file.encoders.items()}
    recipe = _in_time(recipe)
    dataset = _dataset(recipe, recipe.data, resumed or preset, with_data, report)
    model_spec = ModelSpec(recipe, dataset.specs)
    trained_on = {
        sketch: str(load.source)
        for load, file in files
        for sketch in rows_of_loaded(load.source, file, recipe.data)
    }
    encoded_by = dataset.encoders
    stages = plan_stages(model_spec, dataset, report, to_train, trained_on)
    if resumed is None and dataset.splits and not report.errors:
        loads_a_run = any(file.encoders for _, file in files)
        dataset.encoders = pinned_encoders(dataset.encoders, stages, loads_a_run)
        if not all(x.encodes_as(encoded_by[name]) for name, x in dataset.encoders.items()):
            # A column that is constant in the first training rows counts after all.
            dataset = _dataset(recipe, recipe.data, dataset.encoders, with_data, report)
            stages = plan_stages(model_spec, dataset, report, to_train)
        dataset.encoders = with_untrained_classes(dataset.encoders, stages, files)
        specs = {
            name: field_spec(name, encoder, recipe.data, output_names(recipe))
            for name, encoder in dataset.encoders.items()
            if recipe.data
        }
        if specs != dataset.specs:  # fewer classes get the average than the first rows suggested
            model_spec = ModelSpec(recipe, specs)
            stages = plan_stages(model_spec, dataset, report, to_train)
    parallel = parallel_options(model_spec, report)

    model, loaded = _start(model_spec, stages, report), Loaded()
    check_unused_blocks(recipe, model, report)
    if recipe.data and dataset.splits and not report.errors:
        check_target_leaks(recipe.data, dataset, model, report)
    for load in loads:  # their selectors need no file
        load.wanted(model, report)
    for load, file in files:
        if model.is_whole and dataset.splits:
            loaded.take(load, file, model, report)
    for (load, file), source in zip(files, () if report.errors else loaded.sources, strict=False):
        trains = any(stage.steps() for stage in stages)
        check_loaded_fields(load, file, source["loaded"], model, dataset.encoders, trains, report)
    plan = Plan(recipe, dataset.encoders, stages, parallel, loads, loaded, model_spec, model)
    plan = replace(plan, trained_on=[*trained_on])
    if loaded.tensors and not report.errors:
        plan = plan.resized(model.sizes_in(loaded.tensors), report)
        loaded.complete(plan.start, report)
    return plan


def _in_time(recipe: Recipe) -> Recipe:
    """Whether a layer reads time decides how the data is split, so it must be known first."""
    if recipe.data is None:
        return recipe
    specs = declared_specs(recipe.data, output_names(recipe), Report())
    reads_time = ModelSpec(recipe, specs).reads_time()
    return replace(recipe, data=recipe.data.in_time()) if reads_time else recipe


def plan_stages(
    model_spec: ModelSpec,
    dataset: Dataset,
    report: Report,
    to_train: bool,
    trained_on: dict[RowSketch, str] | None = None,
) -> list[Stage]:
    """Each stage adds its rows to `trained_on`, which names what trained on each sketch."""
    recipe, stages = model_spec.recipe, []
    items = stage_items(recipe, report)
    for number, (name, item) in enumerate(items.items()):
        kind = _stage_kind(name)
        checked = check(kind, item, model_spec.names, report)
        options = checked or _sound_part(kind, item, model_spec.names)
        data, own = staged_data(recipe, item, report), dataset
        if data is not recipe.data:
            own = _dataset(recipe, data, dataset.encoders, bool(dataset.splits), report)
            dataset.encoders = dataset.encoders | own.encoders  # their ranges cover its rows too
        if trained_on is not None and own.origins:
            _track_rows(own, name, trained_on, report)
        seed = recipe.seed ^ (number << 32)  # each stage has its own order of rows
        copies = copies_after(recipe, [*items.values()][: number + 1])
        stages.append(
            resolve_stage(name, item, options, model_spec, (data, own.splits), seed, copies, report)
        )
        if to_train and checked and stages[-1].training.is_whole:
            stages[-1].check(report)
    return stages


def _track_rows(
    dataset: Dataset, stage: str, trained_on: dict[RowSketch, str], report: Report
) -> None:
    """Refuse held-out rows that the weights have seen by this stage, and add its training rows."""
    train = dataset.origins["train"]
    advice = "hold out the same rows as it did, or name a file of new rows as `valid` or `test`"
    with report.catching():
        for sketch, trainer in trained_on.items() if train.table.options.checks_leaks else ():
            check_held_out(dataset.origins, [sketch], trainer, advice, report)
        trained_on.setdefault(train.sketch, f"the stage `{stage}`")


def check_training_keys(model_spec: ModelSpec, report: Report) -> None:
    """For a command that reads a run and needs none of them, so that a slip is still reported."""
    recipe = model_spec.recipe
    _section(recipe, "load", OneOrMany[Load], recipe.names, report)
    for name, item in stage_items(recipe, report).items():
        check(_stage_kind(name), item, model_spec.names, report)
    parallel_options(model_spec, report)


def _stage_kind(name: str) -> type[TrainOptions]:
    return TrainOptions if name == ONLY_STAGE else StageOptions


def _sound_part(kind: type[TrainOptions], item: Item, names: Names) -> TrainOptions:
    """The options that have no fault of their own, so that their selectors are still checked."""

    def read(entries: dict[str, Item]) -> TrainOptions | None:
        options: TrainOptions | None = check(kind, replace(item, value=entries), names, Report())
        return options

    given = item.value if isinstance(item.value, dict) else {}
    return read({k: v for k, v in given.items() if read({k: v})}) or kind.model_construct()


def parallel_options(model_spec: ModelSpec, report: Report) -> ParallelOptions:
    given = _section(model_spec.recipe, "parallel", ParallelOptions, model_spec.names, report)
    options: ParallelOptions = given or ParallelOptions.model_construct()
    return options


def _section(recipe: Recipe, key: str, annotation: Any, names: Names, report: Report) -> Any:
    item = recipe.section(key)
    return item and check(annotation, item, names, report)


def _dataset(
    recipe: Recipe,
    options: DataOptions | None,
    preset: Mapping[str, Encoder],
    with_data: bool,
    report: Report,
) -> Dataset:
    if options is None:
        return Dataset({})
    targets = output_names(recipe)
    if not with_data:
        return Dataset(declared_specs(options, targets, report))
    return load_dataset(
        options, targets=targets, seed=recipe.seed, dtype=recipe.dtype, report=report, preset=preset
    )
