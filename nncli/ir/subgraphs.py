"""This module has what loops and cases share: their base class, closures and dead-code removal.

Such a primitive returns *every* value of its body as a result. Its gradient then reads the
residuals that it needs as ordinary values, so it can be differentiated again. `prune` later removes
the results that nothing reads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from nncli.ir.graph import Graph, Input, Node, Primitive, Value, rewrite
from nncli.ir.primitives.composite import expand_composite
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.elementwise import Alias
from nncli.ir.types import ORIGIN, Type, using


class Pruned(NamedTuple):
    """A `Pruned` is an operation without its unused parts, and the indices of those that remain."""

    op: Primitive
    inputs: Sequence[int]
    outputs: Sequence[int]


class Control(Primitive, name="control"):
    """A `Control` primitive runs the subgraph `body`.

    Its first operand is a mask of the steps or rows to run. The others go to the body.
    """

    body: Graph

    def body_types(self, operands: Sequence[Type]) -> Sequence[Type]:
        """Return the types of the body's inputs, given those of the operands after the first."""
        return operands

    def pruned(self, used: Sequence[bool]) -> Pruned:
        """Return the operation with only the `used` results, and the operands that they need."""
        raise NotImplementedError

    def _pruned_body(
        self, outputs: Sequence[Value], kept: Sequence[int] = ()
    ) -> tuple[Graph, list[int]]:
        """Return the part of the body that computes `outputs`, and the indices of its inputs.

        The inputs at the indices in `kept` remain even if nothing reads them.
        """
        body = prune(Graph(self.body.inputs, tuple(outputs)))
        read = {*body.outputs, *(value for node in body.nodes for value in node.inputs)}
        inputs = [i for i, value in enumerate(body.inputs) if value in read or i in kept]
        return Graph(tuple(body.inputs[i] for i in inputs), body.outputs), inputs

    def specialized(self, *types: Type) -> Self:
        """Rebuild the body if an operand's type has changed, such as by becoming batched."""
        wanted = list(self.body_types(types[1:]))
        if wanted == [value.type for value in self.body.inputs]:
            return self
        inputs = tuple(map(argument, wanted))
        return replace(self, body=Graph(inputs, self.body.inlined(inputs)))


def argument(type: Type) -> Value:
    """Return a new input for a body."""
    return Input("argument", type)()


def created_after(first: Value) -> Callable[[Node], bool]:
    """Return a test of whether a node is newer than `first`, which marks the start of a body."""
    return lambda node: node.serial > first.node.serial


def captured_by(
    outputs: Sequence[Value], own: Sequence[Value], is_inside: Callable[[Node], bool]
) -> list[Value]:
    """Return the outer values that a body reads, besides its `own` arguments and constants."""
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
    """Copy the nodes between `inputs` and `outputs` into a graph with new arguments."""
    arguments = tuple(argument(value.type) for value in inputs)
    given = dict(zip(inputs, arguments, strict=True))
    return Graph(arguments, rewrite(outputs, given, drop_alias))


def drop_alias(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    """Copy a node into a body, which has no aliases or composites. This is a `rewrite` rule."""
    return inputs if isinstance(node.op, Alias) else expand_composite(node, inputs)


def prune(graph: Graph) -> Graph:
    """Remove the unused results of loops and cases, and all that only those results need."""
    if not any(isinstance(node.op, Control) for node in graph.nodes):
        return graph
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        used = [value in needed for value in node.outputs]
        if any(used):
            whole = Pruned(node.op, range(len(node.inputs)), range(len(used)))
            left = node.op.pruned(used) if isinstance(node.op, Control) else whole
            needed.update(node.inputs[index] for index in left.inputs)
            kept.append((node, left))
    new = {value: value for value in graph.inputs}
    for node, (op, inputs, outputs) in reversed(kept):
        with using(ORIGIN, node.origin):
            results = Node(op, [new[node.inputs[index]] for index in inputs]).outputs
        new.update(zip((node.outputs[index] for index in outputs), results, strict=True))
    return Graph(graph.inputs, tuple(new[value] for value in graph.outputs))
