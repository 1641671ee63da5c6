"""Which layer a node stands for, from its `type` or `use`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pydantic import Field

from nncli.diagnostics import AlreadyReported, NncliError, suggest
from nncli.model.containers.block import BlockInstance
from nncli.model.containers.loop import LoopOptions
from nncli.model.core.scope import Scope
from nncli.model.expressions.functions import ACTIVATIONS
from nncli.model.layer_types.plugins import HOW_TO_LOAD, load_installed
from nncli.model.layer_types.registry import Layer, layer_types
from nncli.recipe.options import Raw, Text
from nncli.recipe.substitution import Names
from nncli.recipe.tree import Item


@dataclass(frozen=True)
class Definition:
    """A layer with the scope that it was written in, which is all that `use` needs."""

    layer: Layer
    scope: Scope
    repeats: int | None


class Use(LoopOptions):
    """An earlier layer or container, applied again with the same parameters."""

    use: Text
    """Its path."""
    from_: Raw | None = Field(None, alias="from")
    """Its input: an expression, or a list for several. Default: the node above."""


def entries_of(item: Item | None, names: Names, what: str) -> dict[str, Item]:
    if item is None or (item := names.resolve(item)).value is None:
        return {}
    if not isinstance(item.value, dict):
        message = f"`{what}` must be a mapping, not {item.describe()}"
        raise NncliError(message, item.span, help="write `name: ...`, one to a line")
    return {key: each for key, each in item.value.items() if each.value is not None}


def used_definition(scope: Scope, item: Item) -> Definition:
    """For a node with `use`."""
    builder = scope.builder
    changes = item.without(*(key for key in item.value if key not in LoopOptions.model_fields))
    options = builder.checked(Use, item.without(*changes.value), scope.names)
    target = scope.visible.find(options.use, options.span("use"))
    if target.value is None:
        raise AlreadyReported()
    if target.definition is None:
        raise NncliError(
            f"`{options.use}` is no layer or container, so there is nothing to `use`",
            options.span("use"),
            help="to read its value, name it in an expression",
        )
    scope.module.type, scope.module.uses = target.type, target.definition.scope.owner
    if not changes.value:
        return target.definition
    return replace(target.definition, layer=target.definition.layer.reused(changes, scope))


def named_layer(scope: Scope, item: Item) -> Layer:
    """For a node with `type`: a layer or a block, with its options checked."""
    builder = scope.builder
    if (named := item.get("type")) is None:
        odd = [key for key in item.value if suggest(key, ["type", "use"]).endswith("?")]
        raise NncliError(
            f"unknown key `{odd[0]}`" if odd else f"`{scope.module.path}` needs a `type`",
            item.value[odd[0]].key_span if odd else None,
            help=suggest(odd[0], ["type", "use"]) if odd else "`nncli layers` lists the types",
        )
    name = scope.module.type = builder.checked(Text, named, scope.names)
    if name not in layer_types() and name not in builder.blocks:
        load_installed()
    if name in layer_types():
        layer: Layer = builder.checked(layer_types()[name], item.without("type"), scope.names)
        return layer
    if name not in builder.blocks:
        builder.unknown_types.add(name)
        advice = suggest(name, [*builder.blocks, *layer_types()])
        if not advice.endswith("?"):
            advice = f"`nncli layers` lists the types; {HOW_TO_LOAD}"
        if name in ACTIVATIONS:
            advice = f"`{name}` is a function: write `activation: {name}` or `{name}(NODE)`"
        raise NncliError(f"unknown layer type `{name}`", named.span, help=advice)
    if (definition := builder.blocks[name]) is None:
        raise AlreadyReported()
    builder.used_blocks.add(name)
    item = replace(item, value=entries_of(item, scope.names, name))  # `null` keeps a default
    instance: BlockInstance = builder.checked(BlockInstance, item, scope.names)
    instance.define(name, definition, item)
    return instance
