"""Cheap values that the backward pass makes again, as that is quicker than storing and loading."""

from __future__ import annotations

from collections.abc import Sequence

from nncli.engine.passes.fusion import is_fusible
from nncli.ir.graph import Graph, Node, Value
from nncli.ir.primitives import elementwise as cheap
from nncli.ir.types import ORIGIN, using

_CHEAP = (cheap.Add, cheap.Subtract, cheap.Multiply, cheap.Relu, cheap.Mask, cheap.Where)
_CHEAP += (cheap.Less, cheap.LessEqual, cheap.Equal, cheap.LogicalNot, cheap.Cast)  # type: ignore[assignment]
_MOST_NODES = 8


def recompute_for_backward(graph: Graph) -> Graph:
    """Only what follows from values that are kept in any case, or from smaller ones."""
    kept, stored = set(graph.inputs), set(graph.outputs)
    for node in graph.nodes:
        if node.origin.backward:
            kept.update(node.inputs)
        if not is_fusible(node):
            stored.update(node.inputs)

    costs: dict[Value, int] = {}  # of the values that can be made again
    for node in graph.nodes:
        value = node.outputs[0]
        if isinstance(node.op, _CHEAP) and not node.origin.backward and value not in stored:
            large = [x for x in node.inputs if _is_as_large(x, value)]
            cost = 1 + sum(costs.get(x, 0) for x in large)
            if large and cost <= _MOST_NODES and all(x in kept or x in costs for x in large):
                costs[value] = cost

    new = {value: value for value in graph.inputs}
    again: dict[tuple[Value, str], Value] = {}

    def remade(value: Value, reader: Node) -> Value:
        key = (value, reader.origin.path)
        if value not in costs:
            return new[value]
        if key not in again:
            operands = [
                remade(x, reader) if _is_as_large(x, value) else new[x] for x in value.node.inputs
            ]
            again[key] = value.op(*operands)
        return again[key]

    for node in graph.nodes:
        with using(ORIGIN, node.origin):
            operands: Sequence[Value] = [
                remade(x, node) if node.origin.backward else new[x] for x in node.inputs
            ]
            new.update(zip(node.outputs, Node(node.op, operands).outputs, strict=True))
    return Graph(graph.inputs, tuple(new[value] for value in graph.outputs))


def _is_as_large(operand: Value, result: Value) -> bool:
    return (operand.type.size, operand.type.batched) == (result.type.size, result.type.batched)
