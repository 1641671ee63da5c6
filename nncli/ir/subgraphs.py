"""What the primitives that hold a graph share: closing one, and dropping what nobody reads.

Such a primitive gives *every* value of its body as a result. Its gradient then reads what it needs
as ordinary values, so it has a gradient too, and `prune` leaves only those that were read.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from nncli.ir.graph import Graph, Input, Node, Primitive, Value, copy_node, rewrite
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.elementwise import Alias
from nncli.ir.types import ORIGIN, Type, using


class Pruned(NamedTuple):
    op: Primitive
    inputs: Sequence[int]
    outputs: Sequence[int]
    """The places that remain, among the former operands and results."""


@dataclass(frozen=True)
class Control(Primitive, name="control"):
    """Its first operand steers it. The others are those of `body`."""

    body: Graph

    def body_types(self, operands: Sequence[Type]) -> Sequence[Type]:
        raise NotImplementedError

    def pruned(self, used: Sequence[bool]) -> Pruned:
        raise NotImplementedError

    def fitted(self, *types: Type) -> Self:
        """A tensor that has been given a copy for each row is batched in the body too."""
        wanted = list(self.body_types(types[1:]))
        if wanted == [value.type for value in self.body.inputs]:
            return self
        inputs = tuple(map(argument, wanted))
        return replace(self, body=Graph(inputs, self.body.inlined(inputs)))


def argument(type: Type) -> Value:
    return Input("argument", type)()


def created_after(first: Value) -> Callable[[Node], bool]:
    return lambda node: node.serial > first.node.serial


def captured_by(
    outputs: Sequence[Value], own: Sequence[Value], is_inside: Callable[[Node], bool]
) -> list[Value]:
    """The outer values that a body reads. Constants are copied into it instead."""
    seen, found, pending = set(own), [], list(reversed(outputs))
    while pending:
        if (value := pending.pop()) not in seen and not isinstance(value.op, Constant):
            seen.add(value)
            if is_inside(value.node) and not isinstance(value.op, Input):
                pending += reversed(value.node.inputs)
            else:
                found.append(value)
    return found


def closed(inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
    """A copy of what lies between these values, with arguments of its own."""
    arguments = tuple(argument(value.type) for value in inputs)
    given = dict(zip(inputs, arguments, strict=True))
    return Graph(arguments, rewrite(outputs, given, drop_alias))


def drop_alias(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    return inputs if isinstance(node.op, Alias) else copy_node(node, inputs)


def inner_values(body: Graph) -> list[Value]:
    return [y for node in body.nodes if not isinstance(node.op, Constant) for y in node.outputs]


def inputs_read(body: Graph) -> set[Value]:
    return {*body.outputs, *(value for node in body.nodes for value in node.inputs)}


def prune(graph: Graph) -> Graph:
    if not any(isinstance(node.op, Control) for node in graph.nodes):
        return graph
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        used = [value in needed for value in node.outputs]
        if any(used):
            whole = Pruned(node.op, range(len(node.inputs)), range(len(used)))
            left = node.op.pruned(used) if isinstance(node.op, Control) else whole
            needed.update(node.inputs[place] for place in left.inputs)
            kept.append((node, left))
    new = {value: value for value in graph.inputs}
    for node, (op, inputs, outputs) in reversed(kept):
        with using(ORIGIN, node.origin):
            results = Node(op, [new[node.inputs[place]] for place in inputs]).outputs
        new.update(zip((node.outputs[place] for place in outputs), results, strict=True))
    return Graph(graph.inputs, tuple(new[value] for value in graph.outputs))
