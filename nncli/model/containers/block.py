"""Nodes that hold other nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

from pydantic import ConfigDict, model_validator

from nncli.diagnostics import NncliError, Note, Report, Span
from nncli.ir.graph import Value
from nncli.model.containers.inverse import back_through
from nncli.model.core.budget import DEEPEST
from nncli.model.core.scope import Scope
from nncli.model.layer_types.registry import Layer, layer
from nncli.model.modules import ModuleNode
from nncli.recipe.options import OneOrMany, OptionError, Options, Raw, Text, check_keys
from nncli.recipe.tree import Item

_NODE_KEYS = ("type", "from", "repeat")


class _Group(Layer):
    def invert(self, part: ModuleNode, y: Value) -> Value | None:
        return part.ends and back_through(part, part.ends, y)


@layer("block")
class Block(_Group):
    """Nodes grouped under one name. They see the names around them, and `input`."""

    body: Raw
    """Nodes, as in `model`. The last one is the block's value."""

    def apply(self, scope: Scope, inputs: Sequence[Value | None]) -> Value:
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


class BlockInstance(_Group):
    """A node whose `type` is a named block. Its further keys are the block's arguments."""

    model_config = ConfigDict(extra="allow")

    _name: str
    _definition: BlockDefinition

    def define(self, name: str, definition: BlockDefinition, item: Item) -> None:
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

    def apply(self, scope: Scope, inputs: Sequence[Value | None]) -> Value:
        builder, definition = scope.builder, self._definition
        if self._name in scope.blocks:
            circle = " -> ".join((*scope.blocks[scope.blocks.index(self._name) :], self._name))
            raise NncliError(
                f"the block `{self._name}` contains itself: {circle}",
                self.span("type"),
                help="to apply a block several times, use `repeat`",
            )
        builder.budget.expect(_least_layers(self._name, builder.blocks, builder.block_layers))
        given = {name: scope.names.bind(item) for name, item in (self.model_extra or {}).items()}
        inner = replace(
            scope,
            visible=builder.built_ins,
            names=builder.names.with_values(definition.args | given),
            blocks=(*scope.blocks, self._name),
        )
        with builder.noting(self._note(scope.module.path, self.span("type"))):
            return inner.body(definition.body, dict(zip(definition.inputs, inputs, strict=True)))

    def _note(self, path: str, span: Span) -> Note:
        defaults = [
            f"; `{name}` defaults to {default.describe()}"
            for name, default in self._definition.args.items()
            if name not in (self.model_extra or {})
        ]
        return Note(span, f"in `{path}`{''.join(defaults)}")


def _least_layers(
    name: str, blocks: Mapping[str, BlockDefinition | None], known: dict[str, int], depth: int = 0
) -> int:
    """Counted from the text, as blocks that double at each line would take long to build."""
    if name not in known:
        known[name] = 0  # for a block that contains itself
        block = blocks.get(name)
        nodes = block.body.value if block and depth < DEEPEST else None
        for node in nodes.values() if isinstance(nodes, dict) else ():
            if (kind := node.get("type")) and isinstance(kind.value, str):
                known[name] += 1 + _least_layers(kind.value, blocks, known, depth + 1)
    return known[name]
