"""Blocks group nodes: inline with `type: block`, or under a name in the `blocks` section."""

from __future__ import annotations

from typing import Self

from pydantic import ConfigDict, model_validator

from nncli.diagnostics import Note, Report
from nncli.ir.graph import Value
from nncli.model.containers.inverse import back_through
from nncli.model.core.scope import Inputs, Scope
from nncli.model.layer_types.base import Layer
from nncli.model.layer_types.registry import layer
from nncli.model.modules import ModuleNode
from nncli.recipe.options import OneOrMany, OptionError, Options, Raw, Text, check_keys
from nncli.recipe.tree import Item

_NODE_KEYS = ("type", "from", "repeat")


class _BlockLayer(Layer):
    """A block of either kind is inverted node by node."""

    def invert(self, module: ModuleNode, y: Value) -> Value | None:
        return back_through(module, module.ends, y) if module.ends else None


@layer("block")
class Block(_BlockLayer):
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


class BlockInstance(_BlockLayer):
    """A `BlockInstance` is a node whose `type` names a block. Its other keys are arguments."""

    model_config = ConfigDict(extra="allow")

    _name: str
    _definition: BlockDefinition

    def define(self, name: str, definition: BlockDefinition, item: Item) -> None:
        """Attach the block's definition, and check the node's arguments against it."""
        self._name, self._definition = name, definition
        report = Report()
        required = {
            argument: f"add `{argument}`: the block gives it no default"
            for argument, default in definition.args.items()
            if default.value is None
        }
        check_keys(item, [*definition.args, *_NODE_KEYS], required, f"`{name}`", report)
        report.raise_errors()

    def accepts(self) -> tuple[int, ...]:
        return (len(self._definition.inputs),)

    def apply(self, scope: Scope, inputs: Inputs) -> Value:
        args = self._definition.args
        given = {name: scope.names.bind(item) for name, item in (self.model_extra or {}).items()}
        defaults = [
            f"`{name}` defaults to {args[name].describe()}" for name in args if name not in given
        ]
        note = Note(self.span("type"), "; ".join([f"in `{scope.path}`", *defaults]))
        return scope.build_block(self._name, args | given, inputs, note)
