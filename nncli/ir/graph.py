"""Values, the nodes that make them, and graphs of nodes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from nncli.ir.types import ORIGIN, Array, Origin, Shape, Type, using

Operand: TypeAlias = "Value | float"


class Primitive:
    """An operation. Instances are frozen dataclasses, so equal operations compare equal.

    Most have one result and define `infer`, `compute` and `gradient`. One with several results
    overrides `infer_all`, `compute_all` and `backward` instead.
    """

    if TYPE_CHECKING:  # each primitive has its own number of operands
        infer: Callable[..., Type]
        """(*operand types) -> the result's type."""
        compute: Callable[..., Any]
        """(out, *operands): fill `out`. Every array has a leading row axis, of 1 if unbatched."""
        gradient: Callable[..., Sequence[Value | None]]
        """(dy, y, *operands) -> each operand's cotangent, before unbroadcasting."""

    name: ClassVar[str]
    """Fingerprints hash this name, so it must never change."""

    def __init_subclass__(cls, name: str) -> None:
        cls.name = name

    def __call__(self, *inputs: Value) -> Value:
        return Node(self, inputs).outputs[0]

    def infer_all(self, *types: Type) -> Sequence[Type]:
        return (self.infer(*types),)

    def fitted(self, *types: Type) -> Primitive:
        """The operation for operands of just these types. Only one that holds a graph differs."""
        return self

    def compute_all(self, outs: Sequence[Array], inputs: Sequence[Array], rows: int) -> None:
        """`outs` start as zeros."""
        self.compute(outs[0], *inputs)

    def backward(
        self, node: Node, cotangents: Sequence[Value | None], wanted: Sequence[bool]
    ) -> Sequence[Value | None]:
        return self.gradient(cotangents[0], node.outputs[0], *node.inputs)


class Node:
    """One application of a primitive."""

    _serials = itertools.count()

    def __init__(self, op: Primitive, inputs: Iterable[Value]) -> None:
        self.inputs = tuple(inputs)
        types = [value.type for value in self.inputs]
        self.op = op.fitted(*types)
        self.outputs = tuple(Value(self, type) for type in self.op.infer_all(*types))
        self.origin: Origin = ORIGIN.get()
        self.serial = next(self._serials)  # creation order is a good order to run in
        if watch := ON_NODE.get():
            watch(self)


ON_NODE: ContextVar[Callable[[Node], None] | None] = ContextVar("on_node", default=None)
"""It sees each new node, and may refuse it."""


def _operator(name: str, *, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        from nncli.ir import ops  # which is built on this module

        result: Value = getattr(ops, name)(*((other, self) if reflected else (self, other)))
        return result

    return apply


class Value:
    """One result of a node. Values compare by identity; `ops.equal` compares their entries."""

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


@dataclass(frozen=True, eq=False)
class Input(Primitive, name="input"):
    """A value that the caller gives: a field, a tensor, or a subgraph's argument."""

    label: str
    type: Type

    def infer(self) -> Type:
        return self.type


def toposort(outputs: Iterable[Value], boundary: Iterable[Value] = ()) -> list[Node]:
    """The nodes that `outputs` need, in running order, looking no further than `boundary`."""
    stops = set(boundary)
    found: set[Node] = set()
    pending = list(outputs)
    while pending:
        value = pending.pop()
        if value not in stops and value.node not in found:
            found.add(value.node)
            pending.extend(value.node.inputs)
    return sorted(found, key=lambda node: node.serial)


def inputs_of(outputs: Iterable[Value]) -> tuple[Value, ...]:
    return tuple(node.outputs[0] for node in toposort(outputs) if isinstance(node.op, Input))


Rule = Callable[[Node, Sequence[Value]], Sequence[Value]]


def copy_node(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    return Node(node.op, inputs).outputs


def rewrite(
    outputs: Sequence[Value], replacements: Mapping[Value, Value], rule: Rule = copy_node
) -> tuple[Value, ...]:
    """Build `outputs` again, node by node. `rule` gets each old node with its new operands."""
    new = dict(replacements)
    for node in toposort(outputs, replacements):
        if not isinstance(node.op, Input):
            with using(ORIGIN, node.origin):
                results = rule(node, [new.get(value, value) for value in node.inputs])
            for old, result in zip(node.outputs, results, strict=True):
                new.setdefault(old, result)
    return tuple(new.get(value, value) for value in outputs)


def substitutions(
    outputs: Sequence[Value], replacements: Mapping[Value, Value]
) -> dict[Value, Value]:
    """This adds a copy of each value that depends on a replaced one. Other nodes are kept."""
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
    """A closed function. What no output needs is not part of it."""

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @classmethod
    def of(cls, outputs: Iterable[Value]) -> Graph:
        results = tuple(outputs)
        return cls(inputs_of(results), results)

    @cached_property
    def nodes(self) -> list[Node]:
        return toposort(self.outputs, self.inputs)

    def rewritten(self, rule: Rule) -> Graph:
        return Graph(self.inputs, rewrite(self.outputs, {x: x for x in self.inputs}, rule))

    def inlined(self, arguments: Sequence[Value]) -> tuple[Value, ...]:
        return rewrite(self.outputs, dict(zip(self.inputs, arguments, strict=True)))
