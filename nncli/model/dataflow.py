"""This module finds what depends on a value in a graph, and which elements a view selects."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from nncli.ir.graph import Node, Value
from nncli.ir.primitives.elementwise import Alias, unaliased
from nncli.ir.primitives.views import View
from nncli.ir.types import Array


def dependents(sources: Iterable[Value], nodes: Iterable[Node]) -> set[Value]:
    """Return `sources` and the values that `nodes`, in running order, compute from them."""
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def operands(result: Value, nodes: Iterable[Node]) -> set[Value]:
    """Return `result` and every value that one of its `nodes` reads."""
    return {result, *(x for node in nodes for x in node.inputs)}


def computed_from(result: Value, nodes: Iterable[Node]) -> set[Value]:
    """Return the `operands` that are computed with, and not merely sliced or renamed."""
    return operands(result, (node for node in nodes if not isinstance(node.op, View | Alias)))


def view_base(x: Value) -> Value:
    """Return the value that `x` is a slice, reshaping or alias of, or else `x` itself."""
    while isinstance(x.op, View | Alias):
        x = x.node.inputs[0]
    return x


def flat_indices(x: Value) -> Array:
    """Return the flat index in `view_base(x)` of each element of `x`."""
    if isinstance((x := unaliased(x)).op, View):
        return x.op.view(flat_indices(x.node.inputs[0]))
    return np.arange(x.type.size).reshape(1, *x.shape)
