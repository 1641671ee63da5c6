"""This module defines a family of pretrained models: its nodes, and its map from config.json."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import Field

from nncli.diagnostics import NncliError, Report, suggest
from nncli.locations import shipped
from nncli.model.core.reading import checked, entries_of
from nncli.model.pretrained.pooling import PoolingMode
from nncli.recipe.includes import SHIPPED, RecipeLoader
from nncli.recipe.options import Count, OneOrMany, Options, Raw, Text
from nncli.recipe.substitution import VERBATIM
from nncli.recipe.tree import Item
from nncli.wording import quoted

_MERGED = ("config", "rename", "blocks")
"""The keys under which a family keeps the entries of the one that it extends."""


class ConfigEntry(Options):
    """A value from config.json."""

    shorthand = "default"

    default: Raw | None = None
    """The value where config.json has none. It may use the `$names` of other entries."""
    from_: OneOrMany[Text] | None = Field(None, alias="from")
    """The keys to try, in order, with dots for nesting. Default: the entry's own name."""
    choices: Raw | None = None
    """A list of the supported values, or a mapping from each to what its `$name` then is."""

    def places(self, name: str) -> tuple[str, ...]:
        return (name,) if self.from_ is None else self.from_


class ClassifierHead(Options):
    """The class of `transformers` that applies one linear map to the family's own `.pooled`."""

    task: Text
    """The end of the class's name, after `For`."""
    name: Text = "classifier"
    """The path of the linear map."""
    vectors: Count = 1
    """How many vectors of that size it joins. `.pooled` is the first."""


class Family(Options):
    """A kind of pretrained model, named by the `model_type` of its config.json."""

    extends: Text | None = None
    """The family to start from. `config`, `rename` and `blocks` keep its other entries."""
    config: dict[str, ConfigEntry] = {}  # noqa: RUF012 (pydantic copies it)
    """The values that the family reads as `$name`."""
    dropouts: OneOrMany[Text] = ()
    """The entries of `config` that the layer's `dropout` replaces."""
    vocabulary: Raw | None = None
    """For texts, the number of token ids."""
    max_length: dict[str, Raw] = {}  # noqa: RUF012
    """For texts, each limit on the number of tokens, by the key of config.json that sets it."""
    channels: Raw | None = None
    """For pictures, the number of channels."""
    prefixes: OneOrMany[Text] = ()
    """What the tensors' names in the files may start with."""
    rename: dict[Text, Text] = {}  # noqa: RUF012
    """Parts of the tensors' names in the files, and the nodes' words for them."""
    transposed: OneOrMany[Text] = ()
    """Globs of the tensors whose transposes the files hold."""
    blocks: Raw | None = None
    """Named blocks, as in a recipe. They see the entries of `config`."""
    body: Raw | None = None
    """Nodes, as in `model`, whose paths are those of the tensors."""
    states: Text | None = None
    """The node of the last hidden states. Default: the last."""
    logits: Text | None = None
    """For a language model, the node of the logits."""
    pooling: PoolingMode = "first"
    """How `.pooled` is made, unless a sentence model has its own way."""
    classifier: ClassifierHead | None = None
    """The class that `export --hf` writes for a linear head."""
    modules: dict[Text, OneOrMany[Text]] = {}  # noqa: RUF012
    """Parts of the nodes' paths, and what `transformers` calls them in memory, for adapters."""

    def arguments(self, config: Mapping[str, Any], source: object) -> dict[str, Any]:
        """Return the value of each `$name`, and refuse a `config` that is not supported."""
        arguments = {}
        for name, entry in self.config.items():
            key = next((key for key in entry.places(name) if key in config), None)
            arguments[name] = config[key] if key else entry.default
            if entry.choices is None:
                continue
            value, choices = Item.of(arguments[name]), entry.choices.value
            if not isinstance(choices, dict):
                listed = choices if isinstance(choices, list) else [entry.choices]
                choices = {each.spelling: each for each in listed}
            if value.spelling not in choices:
                raise NncliError(
                    f"`{key or name}` is {value.describe()} in the config.json of `{source}`, "
                    "which is not supported",
                    help=f"its family takes {quoted(choices)}",
                )
            arguments[name] = choices[value.spelling]
        return arguments

    def module_names(self, path: str) -> list[str]:
        """Return the modules of `transformers` that a node is. Several divide its units evenly."""
        names = [f".{path}."]
        for old, news in self.modules.items():
            if f".{old}." in names[0]:
                names = [name.replace(f".{old}.", f".{new}.") for name in names for new in news]
        return [name[1:-1] for name in names]

    def config_keys(self) -> Iterator[str]:
        """Yield the keys of config.json that the family reads."""
        for name, entry in self.config.items():
            yield from entry.places(name)


def read_family(item: Item) -> Family:
    """Check a family's options. Its `$names` are those of its `config`, and never vars."""
    family: Family = checked(Family, item, VERBATIM)
    if family.body is None or (family.vocabulary is None) == (family.channels is None):
        advice = "give it `body`, and either `vocabulary` for texts or `channels` for pictures"
        raise NncliError("this family is incomplete", item.name_span, help=advice)
    return family


def own_families(section: Item | None) -> dict[str, Item]:
    """Return the entries of a recipe's `families`."""
    return entries_of(section, VERBATIM, "families")


def find_family(name: str, own: Mapping[str, Item]) -> Item:
    """Return the recipe's `own` family or else the shipped one, merged over any that it extends."""
    if name not in own and name not in _shipped_names():
        advice = suggest(name, [*own, *_shipped_names()])
        raise NncliError(
            f"there is no family of pretrained models `{name}`",
            help=f"{advice}; a recipe can add one under `families`",
        )
    item = own.get(name) or _shipped_family(name)
    if (parent := checked(Family, item, VERBATIM).extends) is None:
        return item
    base = find_family(parent, {key: each for key, each in own.items() if key != name})
    entries = base.value | item.without("extends").value
    for key in _MERGED:
        if (under := base.given(key)) and (over := item.given(key)):
            merged = entries_of(under, VERBATIM, key) | entries_of(over, VERBATIM, key)
            entries[key] = replace(over, value=merged)
    return replace(item, value=entries)


@cache
def _shipped_names() -> list[str]:
    return sorted(path.stem for path in (shipped("configs") / "families").glob("*.yaml"))


@cache
def _shipped_family(name: str) -> Item:
    path = shipped("configs") / "families" / f"{name}.yaml"
    (tree,) = RecipeLoader(Report()).load_file(path, f"{SHIPPED}families/{name}")
    return tree.nearest(["families", name])
