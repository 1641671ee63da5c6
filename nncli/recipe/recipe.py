"""This module reads a whole recipe, merges its overrides, and checks its header and `data`.

The other sections stay as `Item`s, which the packages that use them check. A `Recipe` also
gives each training stage's settings, merged over those that the stages share.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any, Literal

from nncli.diagnostics import NncliError, Report, suggest
from nncli.recipe.data_options import SPLITS, DataOptions
from nncli.recipe.includes import RecipeLoader
from nncli.recipe.options import Bool, Count, Natural, Options, Raw, Text, check, check_keys
from nncli.recipe.overrides import (
    NO_OVERRIDES,
    Overrides,
    merge,
    merge_stage,
    merge_update,
    read_override,
)
from nncli.recipe.substitution import Names
from nncli.recipe.tree import Item

VERSION = 1
OBJECTIVE_SECTIONS = ("outputs", "samples", "loss", "penalty", "metrics")
SECTIONS = (
    "families",
    "blocks",
    "model",
    "lora",
    *OBJECTIVE_SECTIONS,
    "load",
    "train",
    "parallel",
    "search",
)
_REQUIRED = {
    "data": "add `data`, with the `train` source and the `fields`",
    "model": "add `model`, a mapping of name to node",
}

DType = Literal["float32", "float64"]
EngineName = Literal["auto", "numpy", "fused", "xla", "reference"]
DeviceName = Literal["auto", "cpu", "gpu"]
Precision = Literal["float32", "bfloat16"]
ORDERED = {
    *("fields", "model", "body", "cases"),
    *("stages", "updates", "grad_scale", "lr_scale", "decay_scale"),
}
"""The keys of mappings whose order has a meaning."""
Copies = dict[Text, Bool]
MOST_STAGES = 1000
ONLY_STAGE = ""
"""The name of the one stage of a recipe that lists none."""


class Header(Options):
    """The top-level keys that hold one value."""

    version: Count = VERSION
    """The version of the recipe language."""
    seed: Natural = 0
    """The seed of the initial weights, the splits, the order of rows and every random draw."""
    dtype: DType = "float32"
    """The precision of weights and arithmetic."""
    engine: EngineName = "auto"
    """How the graph runs. `reference` goes op by op, with no optimisation."""
    device: DeviceName = "auto"
    """`gpu` runs the `xla` engine there. `auto` does so if there is one, for a large model."""
    precision: Precision = "float32"
    """With `bfloat16`, the `xla` engine rounds the operands of products to it."""


@dataclass(frozen=True)
class Recipe:
    """A `Recipe` is the merged tree, its `$names`, and the options that are checked already."""

    path: str
    """The recipe's name in messages."""
    tree: Item
    """The merged files and overrides, without `include`."""
    names: Names
    version: int
    seed: int
    dtype: DType
    engine: EngineName
    device: DeviceName
    precision: Precision
    data: DataOptions | None
    """The checked `data` section, or None if it has errors."""

    def section(self, key: str) -> Item | None:
        """Return an unchecked section as written, or None if it is absent or empty."""
        return self.tree.given(key)

    def with_data_rules(self, rules: int) -> Recipe:
        """Return the recipe under a saved run's rules. `data_options.RULES` describes them."""
        return replace(self, data=self.data and self.data.with_rules(rules))

    def with_settings(self, sets: Sequence[str], report: Report) -> Recipe:
        """Return the recipe with these further arguments of `--set`. No file is read again."""
        return _merge_and_check([self.tree], RecipeLoader(report), report, Overrides(sets))

    @property
    def needs_xla(self) -> bool:
        """Whether `engine` is `xla`, or is `auto` beside a setting that no other engine has."""
        has_own_setting = self.device == "gpu" or self.precision != "float32"
        return self.engine == "xla" or (self.engine == "auto" and has_own_setting)

    @property
    def split_seed(self) -> int:
        return self.seed if not self.data or self.data.split.seed is None else self.data.split.seed

    def for_fold(self, fold: int | None) -> Recipe:
        """Return the recipe of one fold's member. Members differ in their seeds, for variety."""
        if fold is None or self.data is None:
            return self
        data = self.data.with_split(fold=fold, seed=self.split_seed)
        return replace(self, seed=self.seed + fold, data=data)

    @property
    def field_names(self) -> list[str]:
        """The fields' names, known even if `data` has errors, so that the model can be checked."""
        if self.data is not None:
            return list(self.data.fields)
        return _keys_under(self.section("data") or Item({}), "fields")

    def stage_items(self, report: Report) -> dict[str, Item]:
        """Return each stage's unchecked settings, by its name and in order."""
        train = self.section("train") or replace(self.tree, value={})
        with report.catching():
            train = self.names.resolve(train)
        listed = train.get("stages")
        if listed is None:
            return {ONLY_STAGE: self._with_merged_updates(train)}
        stages = check(dict[str, Raw] | None, listed, self.names, report) or {}
        if len(stages) > MOST_STAGES:  # each builds the model anew
            message = f"there are more than {MOST_STAGES} stages"
            report.error(message, listed.span, help="a `schedule` changes the rate within a stage")
            stages = {}
        merged = {}
        for name, stage in stages.items():
            with report.catching():
                merged[name] = merge_stage(train, self.names.resolve(stage))
        merged = merged or {ONLY_STAGE: train.without("stages")}
        return {name: self._with_merged_updates(stage) for name, stage in merged.items()}

    def updates_of(self, stage: Item | None) -> dict[str, Item]:
        """Return the unchecked settings of the stage's `updates`, by name and in order.

        Errors are ignored here, since checking the stage reports them.
        """
        with Report().catching():
            listed = stage.given("updates") if stage else None
            if listed and isinstance(entries := self.names.resolve(listed).value, dict):
                return {name: self.names.resolve(each) for name, each in entries.items()}
        return {}

    def _with_merged_updates(self, stage: Item) -> Item:
        """Return the stage with each of its `updates` merged over the options that they share."""
        if not (updates := self.updates_of(stage)):
            return stage
        merged = {name: merge_update(stage, each) for name, each in updates.items()}
        listed = replace(stage.value["updates"], value=merged)
        return replace(stage, value=stage.value | {"updates": listed})

    def copies_after(self, stages: Iterable[Item]) -> tuple[tuple[str, bool], ...]:
        """Return whether each clone has copies after `stages`. The last to name it decides.

        Errors are ignored here, since checking the stage reports them.
        """
        found: dict[str, bool] = {}
        for stage in stages:
            if item := stage.get("copies"):
                found |= check(Copies, item, self.names, Report()) or {}
        return tuple(found.items())

    def staged(self, stage: Item | None, key: str) -> Item | None:
        """Return the top-level section `key`, with the stage's own merged over it."""
        base, own = self.section(key), stage.get(key) if stage else None
        return merge(base, own) if base and own else own or base

    def staged_data(self, stage: Item, report: Report) -> DataOptions | None:
        """Return the recipe's data options, with the sources and split that the stage names."""
        if (own := stage.given("data")) is None or self.data is None:
            return self.data
        with report.catching():
            own, base = self.names.resolve(own), self.names.resolve(self.tree.value["data"])
            if not isinstance(own.value, dict):
                advice = "write `data: {train: FILE}`"
                raise NncliError("a stage's `data` must be a mapping", own.span, help=advice)
            check_keys(own, [*SPLITS, "split"], {}, "a stage's `data`")
            merged = replace(base, value=base.value | own.value)
            options: DataOptions | None = check(DataOptions, merged, self.names, report)
            if options is not None:
                shared, split = self.data.split, options.split
                if split.member_folds and split.folds != shared.folds:
                    advice = "add `fold`, or set the same `folds` in `data.split`"
                    raise NncliError("a stage cannot add members", split.span("folds"), help=advice)
                fold = shared.fold if split.member_folds else split.fold
                seed = shared.seed if split.seed is None else split.seed
                options = options.with_rules(self.data.rules).with_split(fold=fold, seed=seed)
                options = options.model_copy(update={"fields": self.data.fields})
                return options.in_time() if self.data.reads_time else options
        return None


def read_recipe(source: Path | Item, report: Report, overrides: Overrides = NO_OVERRIDES) -> Recipe:
    """Read a file or a tree, and merge the files of `--with` and then `--set` over it.

    Errors go to `report`. NncliError is raised only when they leave nothing to check.
    """
    loader = RecipeLoader(report)
    if isinstance(source, Item):
        return _merge_and_check(loader.load_tree(source), loader, report, overrides)
    return _merge_and_check(loader.load_file(source, str(source)), loader, report, overrides)


def recipe_from_text(
    text: str, file: str, folder: Path, report: Report, overrides: Overrides = NO_OVERRIDES
) -> Recipe:
    """Do as `read_recipe`, for text that messages call `file` and whose paths start at `folder`."""
    loader = RecipeLoader(report)
    return _merge_and_check(loader.load_text(text, file, folder), loader, report, overrides)


def _merge_and_check(
    own: list[Item], loader: RecipeLoader, report: Report, overrides: Overrides
) -> Recipe:
    """Merge the recipe's `own` mappings and its overrides. Check its vars, header and `data`."""
    merged = (each for path in overrides.withs for each in loader.load_argument(path))
    tree = reduce(merge, [*own, *merged])
    declared = _keys_under(tree, "vars")
    for argument in overrides.sets:
        if override := read_override(argument, tree, report):
            tree = reduce(merge, loader.load_tree(override), tree)
    tree = reduce(merge, overrides.trees, tree)
    _check_set_vars(tree, declared, report)
    # A missing section is reported in the recipe's own file, and not in an included one.
    tree = replace(tree, span=own[-1].span)
    names = _read_vars(tree, report)

    header = {}
    for key in Header.model_fields:  # one by one, so that an error in one keeps the others
        alone = replace(tree, value={key: tree.value[key]} if key in tree.value else {})
        header[key] = getattr(check(Header, alone, names, report) or Header(), key)
        if header["version"] > VERSION:
            report.error(
                f"the recipe is version {header['version']}, and this nncli reads up to {VERSION}",
                tree.value["version"].span,
                help="upgrade nncli",
            )
            raise NncliError.of(report.diagnostics)

    known = [*Header.model_fields, "include", "vars", "data", *SECTIONS]
    given = tree.without(*(key for key in known if not tree.given(key)))
    with report.catching():
        check_keys(given, known, _REQUIRED, "the recipe")
    section = tree.given("data")
    data = check(DataOptions, section, names, report) if section else None
    return Recipe(tree.span.file, tree, names, data=data, **header)


def _read_vars(tree: Item, report: Report) -> Names:
    if not (section := tree.given("vars")):
        return Names()
    values = check(dict[str, Raw], section, Names(), report) or {}
    for name, item in values.items():
        if not name.isidentifier():
            report.error(
                f"`{name}` can't be the name of a var",
                item.key_span,
                help="use letters, digits and `_`, and don't start with a digit",
            )
    return Names().with_values(values)


def without_pretrained_option(plain: Any, key: str) -> Any:
    """Return a part of a recipe, as plain data, without one option of its `pretrained` nodes."""
    if isinstance(plain, list):
        return [without_pretrained_option(each, key) for each in plain]
    if not isinstance(plain, dict):
        return plain
    dropped = key if plain.get("type") == "pretrained" else None
    return {k: without_pretrained_option(x, key) for k, x in plain.items() if k != dropped}


def _keys_under(tree: Item, key: str) -> list[str]:
    item = tree.get(key)
    return list(item.value) if item and isinstance(item.value, dict) else []


def _check_set_vars(tree: Item, declared: list[str], report: Report) -> None:
    """Report a var that only `--set` names. It would change nothing, so it is a typing error."""
    added = [name for name in _keys_under(tree, "vars") if name not in declared]
    if not added:
        return
    items = tree.without("families").walk()  # a family's `$names` are not vars
    texts = (item.value.replace("$$", "") for item in items if isinstance(item.value, str))
    used = [name for text in texts for name in re.findall(r"\$\{?\s*(\w+)", text)]
    for name in added:
        if name not in used:
            report.error(
                f"the recipe neither defines nor uses a var `{name}`",
                tree.value["vars"].value[name].key_span,
                help=suggest(name, dict.fromkeys(declared + used)),
            )
