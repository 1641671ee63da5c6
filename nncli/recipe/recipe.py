"""A whole recipe: its files and overrides merged, and checked as far as it can be without data."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Literal

from nncli.diagnostics import NncliError, Report, Span, suggest
from nncli.recipe.data_options import DataOptions
from nncli.recipe.includes import RecipeLoader
from nncli.recipe.options import Count, Natural, Options, Raw, check, check_keys
from nncli.recipe.overrides import read_override
from nncli.recipe.substitution import Names
from nncli.recipe.tree import Item, merge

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
    """Decides the initial weights, the splits, the order of rows and every random draw."""
    dtype: DType = "float32"
    """The precision of weights and arithmetic."""
    engine: EngineName = "auto"
    """How the graph runs. `reference` goes op by op, with no optimisation."""


@dataclass(frozen=True)
class Recipe:
    path: str
    """Its name in messages."""
    tree: Item
    """Everything merged, without `include`."""
    names: Names
    version: int
    seed: int
    dtype: DType
    engine: EngineName
    data: DataOptions | None
    """None if the section has errors."""

    def section(self, key: str) -> Item | None:
        """A section that is yet to be checked, as written; None if it is absent or empty."""
        item = self.tree.get(key)
        return None if item is None or item.value is None else item

    def with_data_rules(self, rules: int) -> Recipe:
        return replace(self, data=self.data and self.data.with_rules(rules))

    @property
    def field_names(self) -> list[str]:
        """Known even if `data` has errors, so that the model can still be checked."""
        if self.data is not None:
            return list(self.data.fields)
        fields = (self.section("data") or Item({})).get("fields")
        return list(fields.value) if fields and isinstance(fields.value, dict) else []


def read_recipe(
    path: Path, report: Report, *, sets: Sequence[str] = (), withs: Sequence[Path] = ()
) -> Recipe:
    """Read a file, then lay `withs` and then `sets` over it.

    Faults go to `report`. NncliError is raised only when they leave nothing to check.
    """
    layers = RecipeLoader(report)
    return _overridden(layers.of_file(path, str(path)), layers, report, sets, withs)


def recipe_from_text(
    text: str,
    file: str,
    folder: Path,
    report: Report,
    *,
    sets: Sequence[str] = (),
    withs: Sequence[Path] = (),
) -> Recipe:
    """Like `read_recipe`, for text that is called `file` and whose paths start at `folder`."""
    layers = RecipeLoader(report)
    return _overridden(layers.of_text(text, file, folder), layers, report, sets, withs)


def _overridden(
    own: list[Item],
    layers: RecipeLoader,
    report: Report,
    sets: Sequence[str],
    withs: Sequence[Path],
) -> Recipe:
    tree = reduce(merge, [*own, *(layer for w in withs for layer in layers.of_argument(w))])
    declared = _var_names(tree)
    for argument in sets:
        if override := read_override(argument, tree, report):
            tree = reduce(merge, layers.of_tree(override), tree)
    _check_set_vars(tree, declared, report)
    return _checked(tree, own[-1].span, report)


def _checked(tree: Item, start: Span, report: Report) -> Recipe:
    tree = replace(tree, span=start)  # a missing section is the recipe's fault, not an include's
    names = _read_vars(tree, report)

    header = {}
    for key in Header.model_fields:  # one by one, so that a bad one leaves the others standing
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
    given = tree.without(*(key for key in known if key in tree.value and not _has(tree, key)))
    check_keys(given, known, _REQUIRED, "the recipe", report)
    data = check(DataOptions, tree.value["data"], names, report) if _has(tree, "data") else None
    return Recipe(start.file, tree, names, data=data, **header)


def _has(tree: Item, key: str) -> bool:
    return key in tree.value and tree.value[key].value is not None


def _read_vars(tree: Item, report: Report) -> Names:
    if not _has(tree, "vars"):
        return Names()
    values = check(dict[str, Raw], tree.value["vars"], Names(), report) or {}
    for name, item in values.items():
        if not name.isidentifier():
            report.error(
                f"`{name}` can't be the name of a var",
                item.key_span,
                help="use letters, digits and `_`, and don't start with a digit",
            )
    return Names().with_values(values)


def _var_names(tree: Item) -> list[str]:
    item = tree.get("vars")
    return list(item.value) if item and isinstance(item.value, dict) else []


def _check_set_vars(tree: Item, declared: list[str], report: Report) -> None:
    """A var that only `--set` knows of is a typing slip, and would change nothing."""
    added = [name for name in _var_names(tree) if name not in declared]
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
