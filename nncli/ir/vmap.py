"""A graph written for one slice, made to compute all slices at once along a new first axis."""

from __future__ import annotations

import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from nncli.ir import ops
from nncli.ir.control_flow.loop import Loop
from nncli.ir.control_flow.when import When
from nncli.ir.graph import Graph, Input, Node, Value
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.convolution import Conv, ConvFilterGrad, ConvTranspose
from nncli.ir.primitives.elementwise import Elementwise
from nncli.ir.primitives.geometry import Geometry
from nncli.ir.primitives.indexing import CheckIndex, Gather, ScatterAdd
from nncli.ir.primitives.reductions import AcrossShards, ArgMax, CumSum, Reduction, Sum
from nncli.ir.primitives.views import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from nncli.ir.primitives.windows import OverlapAdd, Windows
from nncli.ir.subgraphs import argument, closed
from nncli.ir.types import ORIGIN, Type, using

_COUNTING_FROM_THE_END = (
    *(Slice, Pad, Windows, OverlapAdd),
    *(Reduction, ArgMax, CumSum, CheckIndex, AcrossShards),
)


@dataclass
class Vmap:
    """`new` maps values of the one slice to those of all. One that varies has one more axis."""

    count: int
    new: dict[Value, Value]
    is_inside: Callable[[Node], bool]
    pooled: bool
    """Whether a sum over the rows takes in all slices, as though they were further rows."""

    def __getitem__(self, value: Value) -> Value:
        """With the new axis, whether or not it varies."""
        return self._stacked(value, self.mapped(value))

    def mapped(self, value: Value) -> Value:
        found, pending = set(), [value]
        while pending:
            node = (each := pending.pop()).node
            is_open = each not in self.new and not isinstance(node.op, Input)
            if is_open and node not in found and self.is_inside(node):
                found.add(node)
                pending += node.inputs
        for node in sorted(found, key=lambda node: node.serial):
            with using(ORIGIN, node.origin):
                results = self._map(node, [self.new.get(x, x) for x in node.inputs])
            self.new.update(zip(node.outputs, results, strict=True))
        return self.new.get(value, value)

    def _stacked(self, old: Value, new: Value) -> Value:
        return new if _varies(old, new) else Broadcast((self.count, *new.shape), False)(new)

    def _map(self, node: Node, operands: list[Value]) -> Sequence[Value]:
        op, varies = node.op, list(map(_varies, node.inputs, operands))
        if self.pooled and isinstance(op, Sum) and op.rows:
            x = self._stacked(node.inputs[0], operands[0])
            return [ops.squeeze(Sum((-len(x.shape), *op.axes), rows=True)(x), [0])]
        if not any(varies):
            return node.outputs if tuple(operands) == node.inputs else Node(op, operands).outputs
        if isinstance(op, Loop):
            return self._loop(node, op, operands, varies)
        if isinstance(op, When) and not varies[0]:
            body = self._body(op.body, [x.type for x in operands[1:]])
            whole = When.exposing(body, op.packed_inputs, op.packed_outputs)
            return Node(whole, operands).outputs[: len(node.outputs)]
        if result := self._at_once(node, operands, varies):
            return [result]
        return self._one_by_one(node, operands, varies)

    def _at_once(self, node: Node, operands: list[Value], varies: list[bool]) -> Value | None:
        op, count, shape = node.op, self.count, node.outputs[0].shape

        def aligned(x: Value, does_vary: bool) -> Value:
            gap = (1,) * (len(shape) + 1 - len(x.shape))
            return ops.reshape(x, (count, *gap, *x.shape[1:])) if does_vary else x

        def stacked() -> list[Value]:
            return list(map(self._stacked, node.inputs, operands))

        match op:
            case Elementwise():
                return op(*map(aligned, operands, varies))
            case Broadcast():
                return Broadcast((count, *shape), op.batched)(aligned(operands[0], True))
            case Reshape():
                return Reshape((count, *shape))(*operands)
            case Transpose(order):
                return Transpose((0, *(axis + 1 for axis in order)))(*operands)
            case Concat():
                return op(*stacked())
            case Contract(left, right, result):
                label = next(x for x in string.ascii_uppercase if x not in left + right)
                left, right = label * varies[0] + left, label * varies[1] + right
                return Contract(left, right, label + result, op.rows)(*operands)
            case Gather() if not varies[0]:
                return op(*operands)
            case Gather():
                table, index = stacked()
                joined = ops.reshape(table, (count * table.shape[1], *table.shape[2:]))
                return op(joined, self._into_joined(index, table.shape[1]))
            case ScatterAdd(size):
                updates, index = stacked()
                joined = replace(op, size=count * size)(updates, self._into_joined(index, size))
                return ops.reshape(joined, (count, *shape))
            case Conv() | ConvTranspose() | ConvFilterGrad():
                return self._as_groups(op, *stacked())
        return op(*operands) if isinstance(op, _COUNTING_FROM_THE_END) else None

    def _into_joined(self, index: Value, size: int) -> Value:
        """Each slice's indices into its own table, as indices into all tables end to end."""
        starts = ops.arange(self.count) * size
        return index + ops.reshape(starts, (self.count, *(1,) * (len(index.shape) - 1)))

    def _as_groups(self, op: Conv | ConvTranspose | ConvFilterGrad, *operands: Value) -> Value:
        """One convolution, in which each slice is a group of channels."""
        count, old = self.count, op.geometry
        geometry: Geometry = replace(
            old,
            image=(*old.image[:2], count * old.image[2]),
            filters=(count * old.filters[0], *old.filters[1:]),
            features=(*old.features[:2], count * old.features[2]),
        )

        def joined(x: Value) -> Value:
            if len(x.shape) == 5:
                return ops.reshape(x, geometry.filters)
            return ops.reshape(ops.transpose(x, [1, 2, 0, 3]), (*x.shape[1:3], -1))

        y = replace(op, geometry=geometry)(*map(joined, operands))
        if isinstance(op, ConvFilterGrad):
            return ops.reshape(y, (count, *old.filters))
        return ops.transpose(ops.reshape(y, (*y.shape[:2], count, -1)), [2, 0, 1, 3])

    def _inner(self, body: Graph, types: Sequence[Type]) -> tuple[list[Value], Vmap]:
        inputs = list(map(argument, types))
        new = dict(zip(body.inputs, inputs, strict=True))
        return inputs, Vmap(self.count, new, lambda _: True, self.pooled)

    def _body(self, body: Graph, types: Sequence[Type]) -> Graph:
        inputs, inner = self._inner(body, types)
        return closed(inputs, list(map(inner.mapped, body.outputs)))

    def _loop(
        self, node: Node, loop: Loop, operands: list[Value], varies: list[bool]
    ) -> Sequence[Value]:
        """Like rows, slices step together while any goes on, and the body masks those that end."""
        active, *given = operands
        for place, (old, new) in enumerate(zip(node.inputs[1:], given, strict=True)):
            if place < loop.carries:
                given[place] = self._stacked(old, new)
            elif loop.is_sequence(place) and varies[place + 1]:
                given[place] = _swapped(new)
        inputs, inner = self._inner(loop.body, loop.body_types([x.type for x in given]))
        nexts = [inner[y] for y in loop.body.outputs[: loop.carries]]
        stacked = list(map(inner.mapped, loop.stacked))
        go_on = [_in_any(y, inner.mapped(y)) for y in loop.body.outputs[-1:] if loop.ends_early]
        whole = replace(loop, body=closed(inputs, [*nexts, *stacked, *go_on])).exposed()
        results = Node(whole, [_in_any(node.inputs[0], active), *given]).outputs
        stacks = [
            _swapped(stack) if _varies(old, new) else stack
            for old, new, stack in zip(loop.stacked, stacked, results[loop.carries :], strict=False)
        ]
        return [*results[: loop.carries], *stacks, results[-1]]

    def _one_by_one(self, node: Node, operands: list[Value], varies: list[bool]) -> Sequence[Value]:
        """A loop over the slices: for a case that slices choose apart, it is the exact way."""
        inner = [argument(x.type) for x in node.inputs]
        order = sorted(range(len(inner)), key=lambda place: not varies[place])
        body = Graph(tuple(inner[at] for at in order), Node(node.op, inner).outputs)
        loop = Loop(body, carries=0, sequences=sum(varies), reverse=False).exposed()
        every = ops.full(Type((self.count,), "bool"), True)
        return Node(loop, [every, *(operands[at] for at in order)]).outputs[: len(node.outputs)]


def _varies(old: Value, new: Value) -> bool:
    return len(new.shape) > len(old.shape)


def _swapped(x: Value) -> Value:
    return ops.transpose(x, [1, 0, *range(2, len(x.shape))])


def _in_any(old: Value, new: Value) -> Value:
    return ops.reduce_max(ops.real(new), 0) > 0 if _varies(old, new) else new


def stacks_of(values: Mapping[Value, Sequence[Value]]) -> dict[Value, Value]:
    """For `Vmap.new`: each value that differs from slice to slice, as one stack."""
    return {
        first: ops.stack(each)
        for first, each in values.items()
        if any(other is not first for other in each)
    }
