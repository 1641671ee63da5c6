"""This module reads a whole recipe, merges its overrides, and checks its header and `data`.

The other sections stay as `Item`s, which the packages that use them check.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Literal

from nncli.diagnostics import NncliError, Report, suggest
from nncli.recipe.data_options import DataOptions
from nncli.recipe.includes import RecipeLoader
from nncli.recipe.merging import merge
from nncli.recipe.options import Count, Natural, Options, Raw, check, check_keys
from nncli.recipe.overrides import NO_OVERRIDES, Overrides, read_override
from nncli.recipe.substitution import Names
from nncli.recipe.tree import Item

VERSION = 1
SECTIONS = ("blocks", "model", "outputs", "loss", "metrics", "load", "train", "parallel")
_REQUIRED = {
    "data": "add `data`, with the `train` source and the `fields`",
    "model": "add `model`, a mapping of name to node",
}

DType = Literal["float32", "float64"]
EngineName = Literal["auto", "numpy", "fused", "reference"]
ORDERED = {"fields", "model", "body", "cases", "stages", "grad_scale", "lr_scale", "decay_scale"}
"""The keys of mappings whose order has a meaning."""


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
    data: DataOptions | None
    """The checked `data` section, or None if it has errors."""

    def section(self, key: str) -> Item | None:
        """Return an unchecked section as written, or None if it is absent or empty."""
        return self.tree.given(key)

    def with_data_rules(self, rules: int) -> Recipe:
        """Return the recipe under a saved run's rules. `data_options.RULES` describes them."""
        return replace(self, data=self.data and self.data.with_rules(rules))

    @property
    def field_names(self) -> list[str]:
        """The fields' names, known even if `data` has errors, so that the model can be checked."""
        if self.data is not None:
            return list(self.data.fields)
        return _keys_under(self.section("data") or Item({}), "fields")


def read_recipe(path: Path, report: Report, overrides: Overrides = NO_OVERRIDES) -> Recipe:
    """Read a file, and merge the files of `--with` and then the values of `--set` over it.

    Errors go to `report`. NncliError is raised only when they leave nothing to check.
    """
    loader = RecipeLoader(report)
    return _merge_and_check(loader.load_file(path, str(path)), loader, report, overrides)


def recipe_from_text(
    text: str, file: str, folder: Path, report: Report, overrides: Overrides = NO_OVERRIDES
) -> Recipe:
    """Do as `read_recipe`, for text that messages call `file` and whose paths start at `folder`."""
    loader = RecipeLoader(report)
    return _merge_and_check(loader.load_text(text, file, folder), loader, report, overrides)


def _merge_and_check(
    own: list[Item], loader: RecipeLoader, report: Report, overrides: Overrides
) -> Recipe:
    """Merge the recipe's `own` mappings and its overrides, and check the result."""
    merged = (each for path in overrides.withs for each in loader.load_argument(path))
    tree = reduce(merge, [*own, *merged])
    declared = _keys_under(tree, "vars")
    for argument in overrides.sets:
        if override := read_override(argument, tree, report):
            tree = reduce(merge, loader.load_tree(override), tree)
    _check_set_vars(tree, declared, report)
    # A missing section is reported in the recipe's own file, and not in an included one.
    return _check_recipe(replace(tree, span=own[-1].span), report)


def _check_recipe(tree: Item, report: Report) -> Recipe:
    """Check the vars, the header, the top-level keys and `data`."""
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
    check_keys(given, known, _REQUIRED, "the recipe", report)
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


def _keys_under(tree: Item, key: str) -> list[str]:
    item = tree.get(key)
    return list(item.value) if item and isinstance(item.value, dict) else []


def _check_set_vars(tree: Item, declared: list[str], report: Report) -> None:
    """Report a var that only `--set` names. It would change nothing, so it is a typing error."""
    added = [name for name in _keys_under(tree, "vars") if name not in declared]
    if not added:
        return
    texts = (item.value.replace("$$", "") for item in tree.walk() if isinstance(item.value, str))
    used = [name for text in texts for name in re.findall(r"\$\{?\s*(\w+)", text)]
    for name in added:
        if name not in used:
            report.error(
                f"the recipe neither defines nor uses a var `{name}`",
                tree.value["vars"].value[name].key_span,
                help=suggest(name, dict.fromkeys(declared + used)),
            )
