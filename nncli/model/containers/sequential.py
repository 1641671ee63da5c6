"""This module defines `sequential`, a block whose nodes are numbered in order."""

from __future__ import annotations

from dataclasses import replace

from nncli.ir.graph import Value
from nncli.model.containers.block import BlockLayer
from nncli.model.core.reading import checked
from nncli.model.core.scope import Inputs, Scope
from nncli.model.layer_types.base import layer
from nncli.recipe.options import Natural, Raw
from nncli.recipe.tree import Item


@layer("sequential")
class Sequential(BlockLayer):
    """A block whose nodes are named 0, 1 and so on, as in `torch.nn.Sequential`."""

    nodes: tuple[Raw, ...]
    """A list of nodes. One with `repeat` takes that many numbers, which may be none."""

    def apply(self, scope: Scope, inputs: Inputs) -> Value:
        nodes: list[Item] = []
        for node in map(scope.names.resolve, self.nodes):
            node, count = replace(node, key_span=node.span), 1
            if repeat := node.given("repeat"):
                node, count = node.without("repeat"), checked(Natural, repeat, scope.names)
            scope.state.budget.expect(len(nodes) + count)
            nodes += [node] * count
        body = Item({str(number): node for number, node in enumerate(nodes)}, self.span("nodes"))
        return scope.body(body, {"input": inputs[0]})
