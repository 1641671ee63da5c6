"""This module defines the graph: `Primitive`, `Node`, `Value` and `Graph`.

It also has the traversal (`toposort`) and the rewriting (`rewrite`) that all transforms use. Nodes
are immutable, so a transform builds new ones.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, is_dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, ClassVar, TypeAlias, dataclass_transform

from nncli.ir.types import ORIGIN, Array, Origin, Shape, Type, using

Operand: TypeAlias = "Value | float"


@dataclass_transform(frozen_default=True)
class Primitive:
    """A `Primitive` is an operation with its options. Calling it adds a node to the graph.

    Each subclass becomes a frozen dataclass of its options, so equal operations compare equal. Most
    have one result and define `infer`, `compute` and `gradient`. One with several results overrides
    `infer_all`, `compute_all` and `backward` instead.
    """

    # These methods are only annotated, as each primitive has its own number of operands.
    infer: Callable[..., Type]
    """(*operand types) -> the result's type."""
    compute: Callable[..., Any]
    """(out, *operands): fill `out`. Every array has a leading row axis, of 1 if unbatched."""
    gradient: Callable[..., Sequence[Value | None]]
    """(dy, y, *operands) -> each operand's cotangent, before unbroadcasting."""

    name: ClassVar[str]
    """Fingerprints hash this name, so it must never change."""

    def __init_subclass__(cls, name: str, eq: bool = True, frozen: bool = True) -> None:
        cls.name = name
        if cls.__annotations__ or not is_dataclass(cls):  # otherwise it inherits all that it needs
            dataclass(eq=eq, frozen=frozen)(cls)

    def __call__(self, *inputs: Value) -> Value:
        return Node(self, inputs).outputs[0]

    def infer_all(self, *types: Type) -> Sequence[Type]:
        """Return the type of each result."""
        return (self.infer(*types),)

    def specialized(self, *types: Type) -> Primitive:
        """Return the operation for operands of these types. Only control flow overrides this."""
        return self

    def compute_all(self, outs: Sequence[Array], inputs: Sequence[Array], rows: int) -> None:
        """Fill `outs`, which start as zeros, with the results."""
        self.compute(outs[0], *inputs)

    def backward(
        self, node: Node, cotangents: Sequence[Value | None], wanted: Sequence[bool]
    ) -> Sequence[Value | None]:
        """Return each operand's cotangent, given the results'. Only the `wanted` ones are used."""
        return self.gradient(cotangents[0], node.outputs[0], *node.inputs)


class Node:
    """A `Node` is one application of a primitive to its operands."""

    _serials = itertools.count()

    def __init__(
        self, op: Primitive, inputs: Iterable[Value], results: Sequence[Type] | None = None
    ) -> None:
        """`results` has the types that `op` is known to give for these operands."""
        self.op, self.inputs = op, tuple(inputs)
        if results is None:
            types = [value.type for value in self.inputs]
            self.op = op.specialized(*types)
            results = self.op.infer_all(*types)
        self.outputs = tuple([Value(self, type) for type in results])
        self.origin: Origin = ORIGIN.get()
        self.serial = next(self._serials)  # creation order is a topological order
        if hook := ON_NODE.get():
            hook(self)


ON_NODE: ContextVar[Callable[[Node], None] | None] = ContextVar("on_node", default=None)
"""A hook that is called with each new node. The hook may raise to stop the build."""


def _operator(name: str, *, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    """Return a `Value` method that calls the function `name` of `ops`."""

    def apply(self: Value, other: Operand) -> Value:
        from nncli.ir import ops  # imported late, as `ops` imports this module

        result: Value = getattr(ops, name)(*((other, self) if reflected else (self, other)))
        return result

    return apply


class Value:
    """A `Value` is one result of a node: a symbolic array for one row.

    Values compare by identity. `ops.equal` compares their elements.
    """

    __slots__ = ("node", "type")

    def __init__(self, node: Node, type: Type) -> None:
        self.node = node
        self.type = type

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def op(self) -> Primitive:
        return self.node.op

    def __neg__(self) -> Value:
        return self * -1

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __pow__ = _operator("power")
    __lt__, __gt__ = _operator("less"), _operator("less", reflected=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", reflected=True)


class Input(Primitive, name="input", eq=False):
    """An `Input` is a value that the caller supplies: a field, a tensor or a body's argument."""

    label: str
    type: Type

    def infer(self) -> Type:
        return self.type


def toposort(outputs: Iterable[Value], boundary: Iterable[Value] = ()) -> list[Node]:
    """Return the nodes that `outputs` depend on, in execution order, stopping at `boundary`."""
    stops = set(boundary)
    found: set[Node] = set()
    pending = list(outputs)
    while pending:
        value = pending.pop()
        if value not in stops and value.node not in found:
            found.add(value.node)
            pending.extend(value.node.inputs)
    return sorted(found, key=attrgetter("serial"))


def inputs_of(outputs: Iterable[Value]) -> tuple[Value, ...]:
    """Return the `Input` values that `outputs` depend on."""
    return tuple(node.outputs[0] for node in toposort(outputs) if isinstance(node.op, Input))


Rule = Callable[[Node, Sequence[Value]], Sequence[Value]]
"""A rewrite rule. Given an old node and its new operands, the rule returns the new results."""


def copy_node(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    """Apply the node's operation to new operands. This is the rule that changes nothing."""
    for old, new in zip(node.inputs, inputs, strict=True):
        if new.type is not old.type:  # equal types may differ in `classes`
            return Node(node.op, inputs).outputs
    return Node(node.op, inputs, [value.type for value in node.outputs]).outputs


def rewrite(
    outputs: Sequence[Value], replacements: Mapping[Value, Value], rule: Rule = copy_node
) -> tuple[Value, ...]:
    """Rebuild `outputs` node by node with `rule`, starting from the `replacements`."""
    new = dict(replacements)
    with using(ORIGIN, ORIGIN.get()):  # once, as a block for each node would be slow
        for node in toposort(outputs, replacements):
            if not isinstance(node.op, Input):
                ORIGIN.set(node.origin)
                results = rule(node, [new.get(value, value) for value in node.inputs])
                for old, result in zip(node.outputs, results, strict=True):
                    new.setdefault(old, result)
    return tuple(new.get(value, value) for value in outputs)


def substitutions(
    outputs: Sequence[Value], replacements: Mapping[Value, Value]
) -> dict[Value, Value]:
    """Return `replacements`, extended by a copy of each value that depends on a replaced one.

    Unlike `rewrite`, this function leaves all other nodes as they are.
    """
    new = dict(replacements)
    for node in toposort(outputs, replacements):
        if any(value in new for value in node.inputs):
            with using(ORIGIN, node.origin):
                results = copy_node(node, [new.get(value, value) for value in node.inputs])
            for old, result in zip(node.outputs, results, strict=True):
                new.setdefault(old, result)
    return new


@dataclass(frozen=True, eq=False)
class Graph:
    """A `Graph` is a closed function from inputs to outputs, with only the nodes that they need."""

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @classmethod
    def of(cls, outputs: Iterable[Value]) -> Graph:
        """Return the graph of `outputs`, with all the inputs that they depend on."""
        results = tuple(outputs)
        return cls(inputs_of(results), results)

    @cached_property
    def nodes(self) -> list[Node]:
        return toposort(self.outputs, self.inputs)

    def computed_values(self) -> list[Value]:
        """Return the results of all the nodes, except constants."""
        return [value for node in self.nodes if node.inputs for value in node.outputs]

    def rewritten(self, rule: Rule) -> Graph:
        """Return the graph with `rule` applied to each node."""
        return Graph(self.inputs, rewrite(self.outputs, {x: x for x in self.inputs}, rule))

    def inlined(self, arguments: Sequence[Value]) -> tuple[Value, ...]:
        """Copy the graph's nodes onto `arguments`, and return the new outputs."""
        return rewrite(self.outputs, dict(zip(self.inputs, arguments, strict=True)))
