"""This module finds the layer that a node's `type` names: a registered type or a named block."""

from __future__ import annotations

from dataclasses import replace

from pydantic import Field

from nncli.diagnostics import AlreadyReported, NncliError, Report, suggest
from nncli.model.containers.block import BlockDefinition, BlockInstance
from nncli.model.containers.loop import LoopOptions
from nncli.model.core.budget import MAX_DEPTH
from nncli.model.core.reading import checked, entries_of, section_entries
from nncli.model.core.scope import Scope
from nncli.model.expressions.functions import ACTIVATIONS
from nncli.model.layer_types.base import Layer
from nncli.model.layer_types.plugins import HOW_TO_LOAD, load_installed
from nncli.model.layer_types.registry import layer_types
from nncli.recipe.options import Raw, Text, check
from nncli.recipe.substitution import Names
from nncli.recipe.tree import Item


class Use(LoopOptions):
    """An earlier layer or container, applied again with the same parameters."""

    use: Text
    """Its path."""
    from_: Raw | None = Field(None, alias="from")
    """Its input: an expression, or a list for several. Default: the node above."""


class Catalogue:
    """A `Catalogue` holds a recipe's named blocks, and makes the layer that a `type` asks for."""

    def __init__(self, blocks: Item | None, names: Names, report: Report) -> None:
        self.names = names
        self.blocks: dict[str, BlockDefinition | None] = {}
        """The named blocks. One whose definition has an error is None."""
        self.used_blocks: set[str] = set()
        self.unknown_types: set[str] = set()
        self._min_layers: dict[str, int] = {}
        for name, item in section_entries(blocks, names, "blocks", report).items():
            if name in layer_types():
                advice = "give the block another name"
                report.error(f"`{name}` is a built-in layer", item.key_span, help=advice)
            self.blocks[name] = check(BlockDefinition, item, names, report)

    def layer(self, scope: Scope, item: Item) -> Layer:
        """Return the layer or block instance of a node, with its options checked."""
        if (named := item.get("type")) is None:
            for key, entry in item.value.items():
                if (advice := suggest(key, ["type", "use"])).endswith("?"):
                    raise NncliError(f"unknown key `{key}`", entry.key_span, help=advice)
            raise NncliError(
                f"`{scope.path}` needs a `type`", help="`nncli layers` lists the types"
            )
        name = scope.module.type = checked(Text, named, scope.names)
        if name not in layer_types() and name not in self.blocks:
            load_installed()
        if name in layer_types():
            layer: Layer = checked(layer_types()[name], item.without("type"), scope.names)
            return layer
        if name not in self.blocks:
            self.unknown_types.add(name)
            raise NncliError(f"unknown layer type `{name}`", named.span, help=self._advice(name))
        if (definition := self.blocks[name]) is None:
            raise AlreadyReported()
        self.used_blocks.add(name)
        item = replace(item, value=entries_of(item, scope.names, name))  # `null` keeps a default
        instance: BlockInstance = checked(BlockInstance, item, scope.names)
        instance.define(name, definition, item)
        return instance

    def min_layers(self, name: str, depth: int = 0) -> int:
        """Count a block's layers from its text, as blocks that double take too long to build."""
        if name not in self._min_layers:
            self._min_layers[name] = 0  # for a block that contains itself
            block = self.blocks.get(name)
            if block and depth < MAX_DEPTH and isinstance(block.body.value, dict):
                for node in block.body.value.values():
                    if (kind := node.get("type")) and isinstance(kind.value, str):
                        self._min_layers[name] += 1 + self.min_layers(kind.value, depth + 1)
        return self._min_layers[name]

    def _advice(self, name: str) -> str:
        if name in ACTIVATIONS:
            return f"`{name}` is a function: write `activation: {name}` or `{name}(NODE)`"
        advice = suggest(name, [*self.blocks, *layer_types()])
        return advice if advice.endswith("?") else f"`nncli layers` lists the types; {HOW_TO_LOAD}"
