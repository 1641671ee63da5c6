"""A recipe checked against its data: what `validate` knows and `train` starts from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from nncli.data.dataset import Dataset, declared_specs, load_dataset
from nncli.data.encoders import Encoder
from nncli.diagnostics import Report
from nncli.model.model import Blueprint, Model, output_names
from nncli.model.unused_blocks import check_unused_blocks
from nncli.recipe.data_options import DataOptions
from nncli.recipe.options import OneOrMany, check
from nncli.recipe.recipe import Recipe
from nncli.recipe.stages import ONLY_STAGE, stage_items, staged_data
from nncli.recipe.substitution import Names
from nncli.recipe.tree import Item
from nncli.runs.loading import Load, Loaded, compare_preprocessing
from nncli.runs.model_file import ModelFile
from nncli.runs.weights import Weights
from nncli.training.options import ParallelOptions, StageOptions, TrainOptions
from nncli.training.stage import Stage, resolve_stage


@dataclass(frozen=True)
class Plan:
    """Only of use if making it reported no error."""

    recipe: Recipe
    encoders: Mapping[str, Encoder]
    stages: list[Stage]
    parallel: ParallelOptions
    loads: tuple[Load, ...]
    loaded: Loaded

    @property
    def model(self) -> Model:
        return self.stages[-1].evaluation

    def initial_weights(self) -> Weights:
        weights = Weights(self.model.tensors, self.recipe.dtype)
        weights.initialise(self.model.tensors.keys() - self.loaded.tensors, self.recipe.seed)
        weights.assign(self.loaded.tensors)
        return weights


def make_plan(recipe: Recipe, report: Report, *, with_data: bool, to_train: bool = True) -> Plan:
    """Every fault goes into `report`. Without data, no file is opened."""
    loads = _section(recipe, "load", OneOrMany[Load], recipe.names, report) or ()
    files: list[tuple[Load, ModelFile]] = []
    for load in loads if with_data else ():
        with report.catching(load.span("source")):
            files.append((load, load.open()))
    preset = {k: v for load, file in files if load.preprocessing for k, v in file.encoders.items()}
    dataset = _dataset(recipe, recipe.data, preset, with_data, report)
    blueprint = Blueprint(recipe, dataset.specs)
    stages = plan_stages(blueprint, dataset, report, to_train)
    parallel = parallel_options(blueprint, report)

    model, loaded = stages[-1].evaluation, Loaded()
    check_unused_blocks(recipe, model, report)
    for load in loads:  # their selectors need no file
        load.wanted(model, report)
    for load, file in files:
        compare_preprocessing(load, file, dataset.encoders, report)
        if model.is_whole and dataset.splits:
            loaded.take(load, file, model, report)
    return Plan(recipe, dataset.encoders, stages, parallel, loads, loaded)


def plan_stages(
    blueprint: Blueprint, dataset: Dataset, report: Report, to_train: bool
) -> list[Stage]:
    recipe, stages = blueprint.recipe, []
    for number, (name, item) in enumerate(stage_items(recipe, report).items()):
        kind = TrainOptions if name == ONLY_STAGE else StageOptions
        checked = check(kind, item, blueprint.names, report)
        options = checked or _sound_part(kind, item, blueprint.names)
        data, own = staged_data(recipe, item, report), dataset
        if data is not recipe.data:
            own = _dataset(recipe, data, dataset.encoders, bool(dataset.splits), report)
        seed = recipe.seed ^ (number << 32)  # each stage has its own order of rows
        stages.append(
            resolve_stage(name, item, options, blueprint, (data, own.splits), seed, report)
        )
        if to_train and checked and stages[-1].training.is_whole:
            stages[-1].check(report)
    return stages


def _sound_part(kind: type[TrainOptions], item: Item, names: Names) -> TrainOptions:
    """The options that have no fault of their own, so that their selectors are still checked."""

    def read(entries: dict[str, Item]) -> TrainOptions | None:
        options: TrainOptions | None = check(kind, replace(item, value=entries), names, Report())
        return options

    given = item.value if isinstance(item.value, dict) else {}
    return read({k: v for k, v in given.items() if read({k: v})}) or kind.model_construct()


def parallel_options(blueprint: Blueprint, report: Report) -> ParallelOptions:
    given = _section(blueprint.recipe, "parallel", ParallelOptions, blueprint.names, report)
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
