"""This pass recomputes cheap values in the backward pass, which is faster than storing them."""

from __future__ import annotations

from collections.abc import Mapping

from nncli.engine.passes.fusion import is_fusible
from nncli.ir.graph import Graph, Node, Value
from nncli.ir.primitives import elementwise as cheap
from nncli.ir.types import ORIGIN, using

_CHEAP: set[type] = {cheap.Add, cheap.Subtract, cheap.Multiply, cheap.Relu, cheap.Mask}
_CHEAP |= {cheap.Where, cheap.Less, cheap.LessEqual, cheap.Equal, cheap.LogicalNot, cheap.Cast}
_MAX_NODES = 8


def rematerialize(graph: Graph) -> Graph:
    """Give backward nodes their own copies of cheap forward nodes.

    A value is only recomputed from values that are stored anyway, or that are smaller than it.
    """
    kept, stored = set(graph.inputs), set(graph.outputs)
    for node in graph.nodes:
        if node.origin.backward:
            kept.update(node.inputs)
        if not is_fusible(node):
            stored.update(node.inputs)

    costs: dict[Value, int] = {}  # the nodes that it takes to recompute each value that can be
    for node in graph.nodes:
        value = node.outputs[0]
        if type(node.op) in _CHEAP and not node.origin.backward and value not in stored:
            large = [x for x in node.inputs if _is_as_large(x, value)]
            cost = 1 + sum(costs.get(x, 0) for x in large)
            if large and cost <= _MAX_NODES and all(x in kept or x in costs for x in large):
                costs[value] = cost

    # A kernel that reads a norm's input can recompute the `relu` after it, and read one array less.
    activations = {x for x in stored if isinstance(x.op, cheap.Relu) and _is_affine(x, costs)}
    new = {value: value for value in graph.inputs}
    copies: dict[tuple[Value, str], Value] = {}

    def rebuilt(value: Value, reader: Node) -> Value:
        key = (value, reader.origin.path)
        is_masking = value in activations and value in reader.inputs and is_fusible(reader)
        if value not in costs and not is_masking:
            return new[value]
        if key not in copies:
            operands = [
                rebuilt(x, reader) if _is_as_large(x, value) else new[x] for x in value.node.inputs
            ]
            copies[key] = value.op(*operands)
        return copies[key]

    for node in graph.nodes:
        with using(ORIGIN, node.origin):
            operands = [rebuilt(x, node) if node.origin.backward else new[x] for x in node.inputs]
            new.update(zip(node.outputs, Node(node.op, operands).outputs, strict=True))
    return Graph(graph.inputs, tuple(new[value] for value in graph.outputs))


def _is_affine(activation: Value, costs: Mapping[Value, int]) -> bool:
    """Return whether an activation's operand can be recomputed, and from just one large value."""
    (x,) = large = list(activation.node.inputs)
    while len(large) == 1 and large[0] in costs:
        large = [each for each in large[0].node.inputs if _is_as_large(each, x)]
    return x in costs and len(large) == 1


def _is_as_large(operand: Value, result: Value) -> bool:
    return (operand.type.size, operand.type.batched) == (result.type.size, result.type.batched)
