"""This module reads a recipe's `search` section, and checks its space against the recipe.

A setting is checked by planning the recipe with some of its values, without reading any data.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from nncli.diagnostics import Diagnostic, NncliError, Report
from nncli.recipe.data_options import SPLITS, DataOptions
from nncli.recipe.options import check
from nncli.recipe.recipe import Recipe
from nncli.recipe.search_options import Range, SearchOptions
from nncli.recipe.substitution import resolve_plain
from nncli.recipe.tree import Item
from nncli.training.plan import Plan, make_plan

PREDICTION_LOSS = "prediction loss"
"""The score of a space that changes the monitored metric itself: see `selection.py`."""
_MOST_PROBES = 8  # of a list's choices

Settings = dict[str, Any]


@dataclass(frozen=True)
class Interval:
    """An `Interval` is a `Range` whose bounds are integers if its values are."""

    low: float
    high: float
    log: bool
    step: float | None


Dimension = Interval | list[Any]


@dataclass(frozen=True)
class SearchSpace:
    """A `SearchSpace` is a recipe with the values that its trials may set, and how they rank."""

    recipe: Recipe
    options: SearchOptions
    dimensions: Mapping[str, Dimension]
    metric: str = "loss"
    maximises: bool = False

    def recipe_with(self, settings: Settings, report: Report) -> Recipe:
        """Return a trial's recipe, which holds out the same rows as every other trial's."""
        if not settings:
            return self.recipe
        sets = [f"{path}={json.dumps(x, ensure_ascii=False)}" for path, x in settings.items()]
        recipe = self.recipe.with_settings(sets, report)
        report.raise_errors()
        assert recipe.data and self.recipe.data
        if _held_out(recipe) != _held_out(self.recipe):
            raise NncliError(
                "this setting changes which rows are held out, so its score compares with no other",
                help="leave it out of the search",
            )
        if recipe.split_seed != self.recipe.split_seed:
            recipe = replace(recipe, data=recipe.data.with_split(seed=self.recipe.split_seed))
        return recipe

    def as_written(self, resolved: Mapping[str, Any]) -> Settings:
        """Return the recipe's own settings. `resolved` is the recipe with its defaults."""
        found: Settings = {}
        names = self.recipe.names
        tree = self.recipe.tree.without("search").without("blocks")  # only a use fills their `$`
        written = {key: resolve_plain(x, names) for key, x in tree.value.items()}
        for path in self.dimensions:
            for settings in (resolved, written):
                value = reduce(_entry, path.split("."), settings)
                found |= {} if value is None else {path: json.loads(json.dumps(value))}
        return found


def read_space(recipe: Recipe, report: Report) -> SearchSpace | None:
    """Check the `search` section of a recipe that has no other error. Return None on errors."""
    if (section := recipe.section("search")) is None:
        message = f"{recipe.path} has no `search` section"
        advice = "add one, as in `search: {trials: 40, space: {train.batch: [32, 128]}}`"
        report.error(message, help=advice)
        return None
    options: SearchOptions | None = check(SearchOptions, section, recipe.names, report)
    plan = None if report.errors else make_plan(recipe, Report(), with_data=False)
    if not options or not plan:
        return None
    last = plan.stages[-1]
    if last.data and "valid" not in last.data.split_names:
        report.error(
            "a search needs validation rows, on which it compares its trials",
            section.name_span,
            help="add `split: {valid: 0.2}` or `split: {folds: 5}` to `data`",
        )
    dimensions = {path: _dimension(x, recipe) for path, x in options.space.items()}
    space = SearchSpace(recipe, options, dimensions, last.options.monitor.metric, last.maximises)
    for path in dimensions:
        if any(_metric_of(other) != _metric_of(plan) for other in _probed(space, path, report)):
            space = replace(space, metric=PREDICTION_LOSS, maximises=False)
            if not plan.model.objective.targets:
                report.error(
                    f"`{path}` changes the score itself, so the trials cannot be compared",
                    options.key_span("space", path),
                    help="set `train.monitor` to a metric that does not depend on it",
                )
    return None if report.errors else space


def _dimension(values: Range | tuple[Item, ...], recipe: Recipe) -> Dimension:
    if not isinstance(values, Range):
        return [json.loads(json.dumps(resolve_plain(x, recipe.names))) for x in values]
    numbers: list[Any] = [values.low, values.high, values.step]
    if values.is_whole(recipe.names):
        numbers = [None if each is None else int(each) for each in numbers]
    return Interval(numbers[0], numbers[1], values.log, numbers[2])


def _probes(values: Dimension) -> list[Any]:
    if isinstance(values, list):
        return values[:_MOST_PROBES]
    middle = (values.low + values.high) / 2  # so that 0 to 1.0 is not taken for whole numbers
    return [values.low, values.high, *([middle] if isinstance(values.low, float) else [])]


def _probed(space: SearchSpace, path: str, report: Report) -> list[Plan]:
    """Plan some values of a setting. Warn of those that fail, or report an error if all do.

    A value may need one of another setting's choices, as an optimizer's option needs its type.
    """
    plans, failures = [], []
    for value in _probes(space.dimensions[path]):
        errors: list[Diagnostic] = []
        for settings in _with_other_choices(space, path, value):
            with (found := Report()).catching():
                plan = make_plan(space.recipe_with(settings, found), found, with_data=False)
            errors = errors or found.errors
            if not found.errors:
                plans.append(plan)
                break
        else:
            failures.append((f"`{path}` cannot be {json.dumps(value)}", errors[0]))
    for problem, cause in failures if plans else failures[:1]:
        span = space.options.key_span("space", path)
        if plans:
            report.warn(f"{problem}, so such trials fail: {cause.message}", span, help=cause.help)
        else:
            report.error(f"{problem}: {cause.message}", span, help=cause.help)
    return plans


def _with_other_choices(space: SearchSpace, path: str, value: Any) -> Iterator[Settings]:
    yield {path: value}
    for other, values in space.dimensions.items():
        for choice in _probes(values) if other != path else ():
            pair = {path: value, other: choice}
            yield {key: pair[key] for key in space.dimensions if key in pair}


def _held_out(recipe: Recipe) -> list[object]:
    """Return the options that decide which rows each stage holds out."""

    def deciding(data: DataOptions) -> object:
        is_taken = data.sources().keys() != set(data.split_names)
        keys = [*SPLITS[0 if is_taken else 1 :], "split", "group", "order", "allow_leaks"]
        return [getattr(data, key) for key in keys]

    staged = [recipe.staged_data(x, Report()) for x in recipe.stage_items(Report()).values()]
    return [deciding(data) for data in (recipe.data, staged[-1]) if data]


def _metric_of(plan: Plan) -> object:
    """Return all that the meaning of the monitored metric depends on, apart from the model."""
    recipe, stage = plan.recipe, plan.stages[-1]
    monitor, objective = stage.options.monitor, stage.evaluation.objective
    if monitor.metric in objective.built_in_metrics:  # these are in the data's own units
        return monitor
    section = recipe.staged(stage.item, "loss" if monitor.metric == "loss" else "metrics")
    written = section and resolve_plain(section, recipe.names)
    written = written if monitor.metric == "loss" else _entry(written, monitor.metric)
    monitored = objective.metrics.get(monitor.metric, objective.loss)
    for name, update in recipe.updates_of(stage.item).items():
        if objective.updates[name].loss is monitored:
            loss = update.given("loss") or recipe.staged(stage.item, "loss")
            written = loss and resolve_plain(loss, recipe.names)
    assert recipe.data
    targets = [recipe.data.fields.get(name) for name in objective.outputs]
    return monitor, written, _expressions_read(written, recipe), targets


def _expressions_read(written: Any, recipe: Recipe) -> dict[str, Any]:
    """Return the model's expression nodes that a loss or metric reads, other than its outputs."""
    sections = (recipe.section(name) or Item({}) for name in ("model", "outputs"))
    nodes, outputs = (resolve_plain(section, recipe.names) for section in sections)
    found: dict[str, Any] = {}
    waiting = [written]
    while waiting:
        for name in re.findall(r"\w+", str(waiting.pop())):
            is_output = isinstance(outputs, dict) and name in outputs.values()
            if isinstance(node := _entry(nodes, name), str) and not is_output and name not in found:
                found[name] = node
                waiting.append(node)
    return found


def _entry(tree: Any, key: str) -> Any:
    if isinstance(tree, list):
        tree = {str(index): each for index, each in enumerate(tree)}
    return tree.get(key.strip()) if isinstance(tree, dict) else None
