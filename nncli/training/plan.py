"""This module checks a recipe against its data, and returns the `Plan` that training starts from.

`nncli validate` makes the same plan and then stops.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from nncli.data.cache import DataCache
from nncli.data.dataset import Dataset, declared_specs, load_dataset
from nncli.data.encoders import Encoder
from nncli.data.fields import field_spec
from nncli.data.splits.leaks import RowSketch, check_held_out
from nncli.diagnostics import Report
from nncli.inference.provenance import rows_of_loaded
from nncli.ir.types import Array, show
from nncli.model.copies import recopied
from nncli.model.feeds import FeedKind, fed_inputs
from nncli.model.model import Model, ModelSpec, check_unused_blocks, output_names
from nncli.model.pretrained.pinning import pinned_recipe
from nncli.parallel.process_group import SINGLE_PROCESS, ProcessGroup
from nncli.recipe.data_options import DataOptions
from nncli.recipe.options import OneOrMany, check
from nncli.recipe.recipe import ONLY_STAGE, Recipe
from nncli.recipe.substitution import Names
from nncli.recipe.tree import Item
from nncli.runtime.engine_choice import check_engine_settings
from nncli.runtime.launcher import ParallelOptions, requested_parallelism
from nncli.runtime.weights import Weights
from nncli.sources.mapped_tensors import MappedTensor, Tensor, only_mapped
from nncli.storage.model_file import ModelFile
from nncli.training.constant_tensors import constant_tensors
from nncli.training.loaded_fields import check_loaded_fields
from nncli.training.loading import Load, LoadedTensors
from nncli.training.options import StageOptions, TrainOptions
from nncli.training.pretrained_checks import check_pretrained
from nncli.training.stage import Stage, StageSpec, resolve_stage
from nncli.training.stage_checks import check_stage
from nncli.training.steps.graph import StepGraph, graphs_of
from nncli.training.target_leaks import check_target_leaks
from nncli.training.untrained_inputs import pinned_encoders, with_untrained_classes
from nncli.unknown import Unknown


@dataclass(frozen=True)
class Plan:
    """A `Plan` holds all that a run needs. It is valid only if making it reported no error."""

    recipe: Recipe
    encoders: Mapping[str, Encoder]
    stages: list[Stage]
    parallel: ParallelOptions
    loads: tuple[Load, ...]
    loaded: LoadedTensors
    model_spec: ModelSpec
    start: Model
    """The model whose tensors are drawn and loaded, before any stage changes its `copies`."""
    solved: Mapping[str, Array] = field(default_factory=dict)
    """The first stage's fitted tensors."""
    trained_on: Sequence[RowSketch] = ()
    """The training rows of every stage, and of the runs that it loads."""

    @property
    def model(self) -> Model:
        """The last stage's model, which is the one that is saved."""
        return self.stages[-1].evaluation

    @cached_property
    def mapped(self) -> dict[str, MappedTensor]:
        """The pretrained tensors that stay in their files, as no stage or `load` changes them."""
        found: dict[str, Tensor] = {}
        for path in constant_tensors(self.stages):
            if path in self.loaded.tensors:
                found[path] = self.loaded.tensors[path]
            elif (tensor := self.start.tensors.get(path)) and tensor.pretrained:
                tensor.pretrained.locate().check_finite()
                found[path] = tensor.pretrained.in_place()
        return only_mapped(found)

    def initial_tensors(self, stage: Stage, skip: Collection[str] = ()) -> dict[str, Tensor]:
        """Return the starting tensors in that stage's shapes, except those of unknown size."""
        start, given, seed = self.start.tensors, self.loaded.tensors | self.mapped, self.recipe.seed
        drawn: dict[str, Tensor] = {
            path: np.asarray(tensor.draw(seed, 0), self.recipe.dtype)
            for path, tensor in start.items()
            if path not in given and path not in skip and not isinstance(tensor.size, Unknown)
        }
        first, wanted = self.stages[0].evaluation.tensors, stage.evaluation.tensors
        return recopied(drawn | given, start, wanted) | recopied(self.solved, first, wanted)

    def initial_weights(
        self,
        stage: Stage | None = None,
        group: ProcessGroup = SINGLE_PROCESS,
        writable: Collection[str] = (),
    ) -> Weights:
        """Return `initial_tensors` as `Weights`. `stage` defaults to the last.

        The tensors in `writable` are not mapped, even if training would leave them as they are.
        """
        stage, constant = stage or self.stages[-1], group.run_on_root(lambda: self.mapped)
        mapped = {path: tensor for path, tensor in constant.items() if path not in writable}
        weights = Weights(stage.evaluation.tensors, self.recipe.dtype, group, mapped)
        singly = {
            path: tensor
            for path, tensor in self.start.tensors.items()
            if tensor.pretrained and path in weights.layout.slices
            if path not in self.loaded.tensors
        }

        def fill() -> None:
            tensors = self.initial_tensors(stage, singly)
            weights.assign({path: x for path, x in tensors.items() if path not in mapped})
            for path, tensor in singly.items():  # so that memory never holds the model twice
                weights[path][...] = tensor.draw(self.recipe.seed, 0)

        weights.write_on_root(fill)
        return weights

    def trained(self, tensors: Mapping[str, Tensor]) -> Plan:
        """Return a plan that starts from the tensors of a saved model."""
        plan = self.resized(self.model.sizes_in(tensors), Report())
        return replace(plan, loaded=LoadedTensors(dict(tensors)), start=plan.model, solved={})

    def resized(self, sizes: Mapping[str, int], report: Report) -> Plan:
        """Return the plan with its models rebuilt for these sizes of fitted layers."""
        if not sizes:
            return self
        model_spec = replace(self.model_spec, sizes={**self.model_spec.sizes, **sizes})
        stages = [resolve_stage(stage, model_spec, report) for stage in self.stages]
        start = _start_model(model_spec, stages, report)
        for path, array in self.loaded.tensors.items():
            if start.is_whole and array.shape != (shape := start.tensors[path].value.shape):
                report.error(
                    f"`{path}` is {show(shape)} in the model, but {show(array.shape)} as loaded",
                    self.loads[-1].span("source"),
                    help="give the fitted layer before it `units`, or load that layer too",
                )
        return replace(self, model_spec=model_spec, stages=stages, start=start)


def step_graphs(plan: Plan) -> dict[str, list[StepGraph]]:
    """Build the graphs of each stage that takes steps, or none while a size awaits fitting."""
    stages = plan.stages if plan.model.is_sized else []
    return {stage.name: graphs_of(stage, plan.encoders) for stage in stages if stage.steps()}


def _start_model(model_spec: ModelSpec, stages: list[Stage], report: Report) -> Model:
    """Return the model for `Plan.start`."""
    first = stages[0]
    return model_spec.build(report, stage=first.item) if first.copies else first.evaluation


def share_plan(group: ProcessGroup, own: Plan | None) -> Plan:
    """Give a plan to the ranks that have none, from the first rank of their host.

    Models cannot be pickled, so those ranks build them again. The rows move to shared memory.
    """
    if all(group.all_gather_object(own is not None)):
        assert own
        return own
    sent = None
    if own:
        splits = [stage.splits for stage in own.stages]
        sent = own.model_spec, own.encoders, splits, own.parallel, own.loads, own.loaded
    model_spec, encoders, splits, parallel, loads, loaded = group.broadcast_on_host(sent)

    def rebuild() -> Plan:
        dataset, report = Dataset(dict(model_spec.specs), dict(encoders)), Report()
        bare = plan_stages(model_spec, dataset, report, to_train=False)
        stages = [replace(stage, splits={}) for stage in bare]
        start = _start_model(model_spec, stages, report)
        report.raise_errors()
        return Plan(model_spec.recipe, encoders, stages, parallel, loads, loaded, model_spec, start)

    plan = group.run_on_all(lambda: own or rebuild())
    if group.is_host_root or not own:  # the first rank thereby frees its private copy
        for stage, shared in zip(plan.stages, splits, strict=True):
            stage.splits.update(shared)
    return plan


def make_plan(
    recipe: Recipe,
    report: Report,
    *,
    with_data: bool,
    to_train: bool = True,
    resumed: Mapping[str, Encoder] | None = None,
    cache: DataCache | None = None,
) -> Plan:
    """Read the data and the files to load, and build and check every stage.

    All errors go into `report`. Without `with_data`, no file is opened. `resumed` holds the
    encoders of a run that is resumed, which fits none and loads nothing.
    """
    check_engine_settings(recipe, report)
    loads = _loads(recipe, report)
    files: list[tuple[Load, ModelFile]] = []
    if with_data and resumed is None:
        for load in loads:
            with report.catching(load.span("source")):
                files.append((load, load.open()))
    preset = {k: v for load, file in files if load.preprocessing for k, v in file.encoders.items()}
    recipe = pinned_recipe(recipe, report, with_files=with_data, resumes=resumed is not None)
    recipe = _with_time_order(recipe)
    dataset = _dataset(recipe, recipe.data, resumed or preset, with_data, report, cache)
    if recipe.data and (added := dataset.added_options):
        recipe = replace(recipe, data=recipe.data.with_field_options(added))
    model_spec, lists = ModelSpec(recipe, dataset.specs), dataset.added_options
    trained_on = {
        sketch: str(load.source)
        for load, file in files
        for sketch in rows_of_loaded(load.source, file, recipe.data)
    }
    encoded_by = dataset.encoders
    stages = plan_stages(model_spec, dataset, report, to_train, trained_on, cache)
    if resumed is None and dataset.splits and not report.errors:
        loads_a_run = any(file.encoders for _, file in files)
        dataset.encoders = pinned_encoders(dataset.encoders, stages, loads_a_run)
        if not all(x.encodes_as(encoded_by[name]) for name, x in dataset.encoders.items()):
            # A column that is constant in the first training rows counts after all.
            dataset = _dataset(recipe, recipe.data, dataset.encoders, with_data, report, cache)
            stages = plan_stages(model_spec, dataset, report, to_train, cache=cache)
        dataset.encoders = with_untrained_classes(dataset.encoders, stages, files)
        specs = {
            name: field_spec(name, encoder, recipe.data, output_names(recipe))
            for name, encoder in dataset.encoders.items()
            if recipe.data
        }
        if specs != dataset.specs:  # fewer classes get the average than the first rows suggested
            model_spec = ModelSpec(recipe, specs)
            stages = plan_stages(model_spec, dataset, report, to_train, cache=cache)
    parallel = parallel_options(model_spec, report)

    model, loaded = _start_model(model_spec, stages, report), LoadedTensors()
    check_unused_blocks(recipe, model, report)
    if recipe.data and dataset.splits and not report.errors:
        check_target_leaks(recipe.data, dataset, model, report)
        _advise_lengths(recipe.data, lists, model, report)
    for load in loads:  # their selectors need no file
        load.wanted(model, report)
    for load, file in files:
        if model.is_whole and dataset.splits:
            loaded.take(load, file, model, report)
    if resumed is None and recipe.data and dataset.splits and model.is_whole:
        check_pretrained(model, loaded.tensors, recipe.data, dataset.encoders, report)
    if loaded.sources and not report.errors:
        encoders, trains = dataset.encoders, any(stage.steps() for stage in stages)
        for (load, file), source in zip(files, loaded.sources, strict=True):
            check_loaded_fields(load, file, source["loaded"], model, encoders, trains, report)
    plan = Plan(recipe, dataset.encoders, stages, parallel, loads, loaded, model_spec, model)
    plan = replace(plan, trained_on=[*trained_on])
    if loaded.tensors and not report.errors:
        plan = plan.resized(model.sizes_in(loaded.tensors), report)
        loaded.complete(plan.start, report)
    return plan


def _advise_lengths(
    options: DataOptions, names: Collection[str], model: Model, report: Report
) -> None:
    """Warn of each field in `names` that was padded unasked, if the model ignores its length."""
    read = fed_inputs(model.objective.outputs.values(), FeedKind.FIELD)
    for name in names:
        field = options.fields[name]
        is_unmasked = name in read and f"{name}.length" not in read
        if is_unmasked and getattr(field, "length", None) and not field.has_aligned:
            report.warn(
                f"the lists of `{name}` are padded with zeros, but nothing reads `{name}.length`",
                field.key_span(),
                help="give it to a layer as `lengths`, or add `length: auto` if zeros do no harm",
            )


def _with_time_order(recipe: Recipe) -> Recipe:
    """Return the recipe with its data in time order if a layer reads time, as splits need."""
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
    cache: DataCache | None = None,
) -> list[Stage]:
    """Build every stage, reading the data of those that have their own.

    `trained_on` maps each set of training rows to what trained on it. Each stage adds its own.
    """
    recipe, stages = model_spec.recipe, []
    items = recipe.stage_items(report)
    for number, (name, item) in enumerate(items.items()):
        kind = _stage_kind(name)
        checked = check(kind, item, model_spec.names, report)
        options = checked or _valid_options(kind, item, model_spec.names)
        data, own = recipe.staged_data(item, report), dataset
        if data is not recipe.data:
            own = _dataset(recipe, data, dataset.encoders, bool(dataset.splits), report, cache)
            dataset.encoders = dataset.encoders | own.encoders  # their ranges cover its rows too
        if trained_on is not None and own.origins:
            _track_rows(own, name, trained_on, report)
        seed = recipe.seed ^ (number << 32)  # each stage has its own order of rows
        copies = recipe.copies_after([*items.values()][: number + 1])
        spec = StageSpec(name, item, options, data, own.splits, seed, copies)
        stages.append(stage := resolve_stage(spec, model_spec, report))
        if to_train and checked and stage.training.is_whole:
            check_stage(stage, report)
    return stages


def _track_rows(
    dataset: Dataset, stage: str, trained_on: dict[RowSketch, str], report: Report
) -> None:
    """Refuse held-out rows that the weights have seen by this stage, and add its training rows."""
    train = dataset.origins["train"]
    advice = "hold out the same rows as it did, or name a file of new rows as `valid` or `test`"
    with report.catching():
        if train.table.options.checks_leaks:
            for sketch, trainer in trained_on.items():
                check_held_out(dataset.origins, [sketch], trainer, advice, report)
        trained_on.setdefault(train.sketch, f"the stage `{stage}`")


def check_training_keys(model_spec: ModelSpec, report: Report) -> None:
    """Check `load`, `train` and `parallel` for a command that ignores them, to catch typos."""
    _loads(model_spec.recipe, report)
    for name, item in model_spec.recipe.stage_items(report).items():
        check(_stage_kind(name), item, model_spec.names, report)
    parallel_options(model_spec, report)


def _stage_kind(name: str) -> type[TrainOptions]:
    return TrainOptions if name == ONLY_STAGE else StageOptions


def _valid_options(kind: type[TrainOptions], item: Item, names: Names) -> TrainOptions:
    """Read the options that have no error of their own, so that their selectors are checked."""

    def read(items: dict[str, Item]) -> TrainOptions | None:
        options: TrainOptions | None = check(kind, replace(item, value=items), names, Report())
        return options

    given = item.value if isinstance(item.value, dict) else {}
    return read({k: v for k, v in given.items() if read({k: v})}) or kind.model_construct()


def parallel_options(model_spec: ModelSpec, report: Report) -> ParallelOptions:
    """Read the `parallel` section. On errors, return the defaults."""
    return requested_parallelism(replace(model_spec.recipe, names=model_spec.names), report)


def _loads(recipe: Recipe, report: Report) -> tuple[Load, ...]:
    """Read the `load` section. On errors, return no sources."""
    item = recipe.section("load")
    loads = check(OneOrMany[Load], item, recipe.names, report) if item else None
    return loads or ()


def _dataset(
    recipe: Recipe,
    options: DataOptions | None,
    preset: Mapping[str, Encoder],
    with_data: bool,
    report: Report,
    cache: DataCache | None,
) -> Dataset:
    """Read the data, or without `with_data` only the fields that the recipe declares."""
    if options is None:
        return Dataset({})
    targets = output_names(recipe)
    if not with_data:
        return Dataset(declared_specs(options, targets, report))
    return load_dataset(
        options,
        targets=targets,
        seed=recipe.seed,
        dtype=recipe.dtype,
        report=report,
        preset=preset,
        cache=cache,
    )
