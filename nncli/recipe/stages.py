"""This module finds the stages under `train`, and merges each over the settings they share."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from nncli.diagnostics import NncliError, Report
from nncli.recipe.data_options import SPLITS, DataOptions
from nncli.recipe.merging import merge, merge_stage
from nncli.recipe.options import Bool, Raw, Text, check, check_keys
from nncli.recipe.recipe import Recipe
from nncli.recipe.tree import Item

Copies = dict[Text, Bool]
MOST_STAGES = 1000
ONLY_STAGE = ""
"""The name of the one stage of a recipe that lists none."""


def stage_items(recipe: Recipe, report: Report) -> dict[str, Item]:
    """Return each stage's unchecked settings, by its name and in order."""
    train = recipe.section("train") or replace(recipe.tree, value={})
    with report.catching():
        train = recipe.names.resolve(train)
    listed = train.get("stages")
    if listed is None:
        return {ONLY_STAGE: train}
    stages = check(dict[str, Raw] | None, listed, recipe.names, report) or {}
    if len(stages) > MOST_STAGES:  # each builds the model anew
        message = f"there are more than {MOST_STAGES} stages"
        report.error(message, listed.span, help="a `schedule` changes the rate within a stage")
        stages = {}
    merged = {}
    for name, stage in stages.items():
        with report.catching():
            merged[name] = merge_stage(train, recipe.names.resolve(stage))
    return merged or {ONLY_STAGE: train.without("stages")}


def copies_after(recipe: Recipe, stages: Iterable[Item]) -> tuple[tuple[str, bool], ...]:
    """Return whether each clone has copies after `stages`. The last stage to name it decides.

    Errors are ignored here, since checking the stage reports them.
    """
    found: dict[str, bool] = {}
    for stage in stages:
        if item := stage.get("copies"):
            found |= check(Copies, item, recipe.names, Report()) or {}
    return tuple(found.items())


def staged(recipe: Recipe, stage: Item | None, key: str) -> Item | None:
    """Return the top-level section `key`, with the stage's own merged over it."""
    base, own = recipe.section(key), stage.get(key) if stage else None
    return merge(base, own) if base and own else own or base


def staged_data(recipe: Recipe, stage: Item, report: Report) -> DataOptions | None:
    """Return the recipe's data options, with the sources and split that the stage names."""
    if (own := stage.given("data")) is None or recipe.data is None:
        return recipe.data
    with report.catching():
        own, base = recipe.names.resolve(own), recipe.names.resolve(recipe.tree.value["data"])
        if not isinstance(own.value, dict):
            advice = "write `data: {train: FILE}`"
            raise NncliError("a stage's `data` must be a mapping", own.span, help=advice)
        found = Report()
        check_keys(own, [*SPLITS, "split"], {}, "a stage's `data`", found)
        found.raise_errors()
        merged = replace(base, value=base.value | own.value)
        options: DataOptions | None = check(DataOptions, merged, recipe.names, report)
        if options is not None:
            options = options.with_rules(recipe.data.rules)
            return options.in_time() if recipe.data.reads_time else options
    return None
