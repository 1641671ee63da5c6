"""This module writes into a recipe all that building its `pretrained` nodes needs.

Each node's `source` is pinned to a commit or an absolute path, the node gets a `config`, and its
family is copied into `families`. A saved run therefore opens without the source, whatever becomes
of the shipped families.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from nncli.diagnostics import NncliError, Report
from nncli.model.core.reading import checked
from nncli.model.pretrained.family import find_family, own_families, read_family
from nncli.model.pretrained.pooling import sentence_settings
from nncli.recipe.options import ModelSource
from nncli.recipe.recipe import Recipe
from nncli.recipe.substitution import VERBATIM, Names
from nncli.recipe.tree import Item
from nncli.sources.hub import CONFIG_FILE, Repository

_NEVER_SUPPORTED = {"quantization_config": "is quantised", "auto_map": "needs code of its own"}


def pinned_recipe(recipe: Recipe, report: Report, *, with_files: bool, resumes: bool) -> Recipe:
    """Return the recipe with its `pretrained` nodes pinned. Errors go into `report`.

    Without `with_files`, or if the run `resumes`, a node keeps the `config` that it has. A node
    that stays without one is not built, and nor is what depends on it.
    """
    families: dict[str, Item] = {}

    def pin(node: Item, arguments: Collection[str]) -> Item:
        entries: dict[str, Any] = {"config": {}}
        with report.catching((node.get("source") or node).span):
            own = own_families(recipe.section("families"))
            kept = node.nearest(["config", "family"]).value if node.get("config") else None
            if isinstance(kept, str) and (resumes or not with_files):
                families[kept], entries = find_family(kept, own), {}
            if source := node.given("source"):
                repository = _repository(source, recipe.names, arguments)
                if not entries:  # its base may have moved
                    entries = {"source": str(repository.source)}
                elif with_files:
                    entries = _pinned_entries(repository, node, own, families)
        written = VERBATIM.bind(Item.of(entries, (node.get("source") or node).span)).value
        return replace(node, value=node.value | written)

    tree = _with_nodes(recipe.tree, recipe.names, pin)
    if families:
        section = Item(families, recipe.tree.span)
        tree = replace(tree, value=tree.value | {"families": section})
    return replace(recipe, tree=tree)


def _with_nodes(tree: Item, names: Names, pin: Callable[[Item, Collection[str]], Item]) -> Item:
    """Replace the `pretrained` nodes in `model` and `blocks`. All else stays as it is written."""

    def resolved(item: Item, arguments: Collection[str]) -> Item:
        if (reference := names.lone_reference(item)) and reference.name not in arguments:
            with Report().catching():  # building reports it
                return names.resolve(item)
        return item

    def visit(arguments: Collection[str], written: Item) -> Item:
        if (item := resolved(written, arguments)).is_scalar:
            return written
        if (kind := item.get("type")) and resolved(kind, arguments).value == "pretrained":
            return pin(item, arguments)
        if (own := item.get("args")) and isinstance(own.value, dict) and item.get("body"):
            arguments = own.value
        visited = replace(item, value=item.map(partial(visit, arguments)))
        return written if visited == item else visited

    sections = {key: visit((), item) for key in ("blocks", "model") if (item := tree.get(key))}
    return replace(tree, value=tree.value | sections)


def _repository(source: Item, names: Names, arguments: Collection[str]) -> Repository:
    if any(reference.name in arguments for reference in names.references(source)):
        message = "the `source` of a pretrained model cannot come from a block's argument"
        raise NncliError(message, help="write it out, or use one of the recipe's `vars`")
    return Repository(checked(ModelSource, source, names))


def _pinned_entries(
    repository: Repository, node: Item, own: dict[str, Item], families: dict[str, Item]
) -> dict[str, Any]:
    """Return a node's new `source` and `config`, and add its family to `families`."""
    pinned, source = repository.pinned(), repository.source
    config = pinned.json(CONFIG_FILE)
    if not isinstance(config, dict) or not isinstance(name := config.get("model_type"), str):
        advice = "give a model that was saved by `transformers`"
        raise NncliError(f"the config.json of `{source}` has no `model_type`", help=advice)
    item, given = find_family(name, own), dict(_flattened(config))
    for key, problem in _NEVER_SUPPORTED.items():
        if config.get(key):
            message = f"`{source}` {problem}, by the `{key}` of its config.json"
            raise NncliError(message, help="use the plain model that it was made from")
    family = read_family(item)
    values = {key: given[key] for key in family.config_keys() if key in given}
    family.arguments(values, source)
    sentence = sentence_settings(pinned) if family.vocabulary and not node.given("pooling") else {}
    families[name] = item
    return {"source": str(pinned.source), "config": {"family": name, "values": values, **sentence}}


def _flattened(data: dict[str, Any] | list[Any], start: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every value that is not null, at any depth, with its keys joined by dots."""
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        if value is not None:
            yield f"{start}{key}", value
        if isinstance(value, dict | list):
            yield from _flattened(value, f"{start}{key}.")
