"""Blocks group nodes: inline with `type: block`, or under a name in the `blocks` section.

A named block is a layer type of one recipe, so the `Catalogue` of them resolves every `type`.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import replace
from typing import Self

from pydantic import ConfigDict, model_validator

from nncli.diagnostics import AlreadyReported, NncliError, Note, Report, did_you_mean
from nncli.ir.graph import Value
from nncli.model.containers.inverse import back_through
from nncli.model.core.budget import MAX_DEPTH
from nncli.model.core.reading import checked, entries_of, section_entries
from nncli.model.core.scope import Inputs, Scope
from nncli.model.expressions.functions import ACTIVATIONS
from nncli.model.layer_types.base import Layer, layer, layer_types
from nncli.model.layer_types.plugins import HOW_TO_LOAD, load_installed
from nncli.model.modules import ModuleNode
from nncli.recipe.options import OneOrMany, OptionError, Options, Raw, Text, check, check_keys
from nncli.recipe.substitution import Names
from nncli.recipe.tree import Item

_NODE_KEYS = ("type", "from", "repeat")


class BlockLayer(Layer):
    """A block of any kind is inverted node by node."""

    def invert(self, module: ModuleNode, y: Value) -> Value | None:
        return back_through(module, module.ends, y) if module.ends else None


@layer("block")
class Block(BlockLayer):
    """Nodes grouped under one name. They see the names around them, and `input`."""

    body: Raw
    """Nodes, as in `model`. The last one is the block's value."""

    def apply(self, scope: Scope, inputs: Inputs) -> Value:
        return scope.body(self.body, {"input": inputs[0]})


class BlockDefinition(Options):
    """A block with a name, which nodes give as their `type`. It sees only its inputs."""

    args: dict[str, Raw] = {}  # noqa: RUF012 (pydantic copies it)
    """Its arguments, read as `$name`, with their defaults."""
    inputs: OneOrMany[Text] = ("input",)
    """The names of its inputs, in the order of `from`."""
    body: Raw
    """Nodes, as in `model`. The last one is the block's value."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in self.args.keys() & _NODE_KEYS:
            message = f"`{name}` cannot name an argument: every node has that key"
            raise OptionError(message, ("args", name), "rename it")
        if len(set(self.inputs)) < len(self.inputs):
            raise OptionError("`inputs` has a name twice", "inputs", "give each its own")
        return self


class BlockInstance(BlockLayer):
    """A `BlockInstance` is a node whose `type` names a block. Its other keys are arguments."""

    model_config = ConfigDict(extra="allow")

    _name: str
    _definition: BlockDefinition
    _catalogue: Catalogue

    def define(self, name: str, definition: BlockDefinition, catalogue: Catalogue) -> Self:
        """Attach the block's definition, and check the node's arguments against it."""
        self._name, self._definition, self._catalogue = name, definition, catalogue
        required = {
            argument: f"add `{argument}`: the block gives it no default"
            for argument, default in definition.args.items()
            if default.value is None
        }
        check_keys(self._item, [*definition.args, *_NODE_KEYS], required, f"`{name}`")
        return self

    def accepts(self) -> tuple[int, ...]:
        return (len(self._definition.inputs),)

    def apply(self, scope: Scope, inputs: Inputs) -> Value:
        name, block = self._name, self._definition
        if name in scope.blocks:
            cycle = " -> ".join((*scope.blocks[scope.blocks.index(name) :], name))
            message = f"the block `{name}` contains itself: {cycle}"
            advice = "to apply a block several times, use `repeat`"
            raise NncliError(message, self.span("type"), help=advice)
        scope.state.budget.expect(self._catalogue.min_layers(name))
        given = {key: scope.names.bind(item) for key, item in (self.model_extra or {}).items()}
        defaults = {key: item for key, item in block.args.items() if key not in given}
        remarks = (f"`{key}` defaults to {item.describe()}" for key, item in defaults.items())
        note = Note(self.span("type"), "; ".join([f"in `{scope.path}`", *remarks]))
        names = self._catalogue.names.with_values(block.args | given)
        *_, built_ins = scope.visible.levels()
        inner = replace(scope, visible=built_ins, names=names, notes=(note,))
        inner = replace(inner, blocks=(*scope.blocks, name))
        return inner.body(block.body, dict(zip(block.inputs, inputs, strict=True)))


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
            self.blocks[name] = check(BlockDefinition, item, names, report)

    def layer(self, scope: Scope, item: Item) -> Layer:
        """Return the layer or block instance of a node, with its options checked."""
        if (named := item.get("type")) is None:
            for key, entry in item.value.items():
                if advice := did_you_mean(key, ["type", "use"]):
                    raise NncliError(f"unknown key `{key}`", entry.key_span, help=advice)
            raise NncliError(
                f"`{scope.path}` needs a `type`", help="`nncli layers` lists the types"
            )
        name = scope.module.type = checked(Text, named, scope.names)
        if name not in layer_types() and name not in self.blocks:
            load_installed()
        # A block comes first, so that a new built-in layer cannot break a saved recipe.
        if name in layer_types() and name not in self.blocks:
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
        return instance.define(name, definition, self)

    def min_layers(self, name: str, depth: int = 0) -> int:
        """Count a block's layers from its text, as blocks that double take too long to build."""
        if name not in self._min_layers:
            self._min_layers[name] = 0  # for a block that contains itself
            block = self.blocks.get(name)
            if block and depth < MAX_DEPTH:
                counts = self.layer_counts(block.body, ChainMap(), depth + 1)
                self._min_layers[name] = sum(count for _, count in counts)
        return self._min_layers[name]

    def layer_counts(
        self, nodes: Item | None, visible: ChainMap[str, int], depth: int = 0
    ) -> Iterator[tuple[Item, int]]:
        """Yield each node of a body with the fewest layers that its text shows it to have.

        `visible` has those counts by path, for `use`, and gains the nodes of this body.
        """
        entries = nodes.value if nodes else None
        if isinstance(entries, list):
            entries = {str(number): node for number, node in enumerate(entries)}
        for name, node in entries.items() if isinstance(entries, dict) else ():
            kind, used, repeat = (x and x.value for x in map(node.get, ("type", "use", "repeat")))
            count = visible.get(used, 0) if isinstance(used, str) else 0
            if isinstance(kind, str) and kind in self.blocks:
                count = 1 + self.min_layers(kind, depth)
            elif isinstance(kind, str):
                inner, body = visible.new_child(), node.get("body") or node.get("nodes")
                count = 1 + sum(own for _, own in self.layer_counts(body, inner, depth + 1))
                visible.update({f"{name}.{path}": own for path, own in inner.maps[0].items()})
            visible[name] = count = count * (max(repeat, 0) if isinstance(repeat, int) else 1)
            yield node, count

    def _advice(self, name: str) -> str:
        if name in ACTIVATIONS:
            return f"`{name}` is a function: write `activation: {name}` or `{name}(NODE)`"
        advice = did_you_mean(name, [*self.blocks, *layer_types()])
        start = f"{advice} If not," if advice else "`nncli layers` lists the types;"
        return f"{start} {HOW_TO_LOAD}"
