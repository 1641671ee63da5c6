"""This module vectorises a graph, as `jax.vmap` does.

The graph is written for one slice, and the result computes all slices along a new first axis.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from nncli.ir import ops
from nncli.ir.control_flow.loop import Loop
from nncli.ir.control_flow.when import When
from nncli.ir.graph import Graph, Input, Node, Value
from nncli.ir.primitives.composite import Composite
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.convolution import Conv, ConvFilterGrad, ConvTranspose
from nncli.ir.primitives.elementwise import Elementwise
from nncli.ir.primitives.indexing import CheckIndex, Gather, ScatterAdd
from nncli.ir.primitives.reductions import AcrossShards, ArgMax, CumSum, Reduction, Sum
from nncli.ir.primitives.sorting import ArgSort
from nncli.ir.primitives.views import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from nncli.ir.primitives.windows import OverlapAdd, Windows
from nncli.ir.subgraphs import argument, closed
from nncli.ir.types import ORIGIN, Type, using

# These count their axes from the end, if they have any, so a new first axis changes nothing.
_ALONG_AXES = Slice | Pad | Windows | OverlapAdd | Reduction | ArgMax | ArgSort | CumSum
_RANK_AGNOSTIC = _ALONG_AXES | CheckIndex | AcrossShards


@dataclass
class Vmap:
    """A `Vmap` maps values of one slice to values of all `count` slices, on demand.

    A mapped value that varies between slices has one more axis, in front. Any other keeps its
    shape.
    """

    count: int
    new: dict[Value, Value]
    """The values mapped so far. At first these are the inputs that vary."""
    is_inside: Callable[[Node], bool]
    """A test of whether a node belongs to the function being mapped."""
    pooled: bool
    """Whether a sum over the rows also sums over the slices, as if they were more rows."""

    def __getitem__(self, value: Value) -> Value:
        """Return the mapped value with the new axis, broadcasting it if it does not vary."""
        return self._stacked(value, self.mapped(value))

    def mapped(self, value: Value) -> Value:
        """Return the mapped value, which has the new axis only if it varies."""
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
        return new if is_mapped(old, new) else Broadcast((self.count, *new.shape), False)(new)

    def _map(self, node: Node, operands: list[Value]) -> Sequence[Value]:
        """Return the mapped results of one node, given its mapped operands."""
        op, varies = node.op, list(map(is_mapped, node.inputs, operands))
        if self.pooled and isinstance(op, Sum) and op.rows:
            x = self._stacked(node.inputs[0], operands[0])
            return [ops.squeeze(Sum((-len(x.shape), *op.axes), rows=True)(x), [0])]
        if not any(varies):
            return node.outputs if tuple(operands) == node.inputs else Node(op, operands).outputs
        if isinstance(op, Composite):
            body = op.defined(*(x.type for x in node.inputs))
            given = dict(zip(body.inputs, operands, strict=True))
            return list(map(Vmap(self.count, given, lambda _: True, False).mapped, body.outputs))
        if isinstance(op, Loop):
            return self._loop(node, op, operands, varies)
        if isinstance(op, When) and not varies[0]:
            inputs, inner = self._inner(op.body, [x.type for x in operands[1:]])
            body = closed(inputs, list(map(inner.mapped, op.body.outputs)))
            whole = When.with_residuals(body, op.packed_inputs, op.packed_outputs)
            return Node(whole, operands).outputs[: len(node.outputs)]
        if result := self._vectorized(node, operands, varies):
            return [result]
        return self._as_loop(node, operands, varies)

    def _vectorized(self, node: Node, operands: list[Value], varies: list[bool]) -> Value | None:
        """Apply the node's batching rule, including those that broadcast some operands first."""
        op, count, shape = node.op, self.count, node.outputs[0].shape
        stacked = map(self._stacked, node.inputs, operands)  # lazy, so it adds no unused nodes
        match op:
            case Concat():
                return op(*stacked)
            case Gather() if varies[0]:
                table, index = stacked
                joined = ops.reshape(table, (count * table.shape[1], *table.shape[2:]))
                return op(joined, self._flat_index(index, table.shape[1]))
            case ScatterAdd(size):
                updates, index = stacked
                joined = replace(op, size=count * size)(updates, self._flat_index(index, size))
                return ops.reshape(joined, (count, *shape))
            case Conv() | ConvTranspose() | ConvFilterGrad():
                return self._grouped_conv(op, *stacked)
        return vectorize_node(node, operands, count)

    def _flat_index(self, index: Value, size: int) -> Value:
        """Offset each slice's indices, so that they index all the slices' tables end to end."""
        starts = ops.arange(self.count) * size
        return index + ops.reshape(starts, (self.count, *(1,) * (len(index.shape) - 1)))

    def _grouped_conv(self, op: Conv | ConvTranspose | ConvFilterGrad, *operands: Value) -> Value:
        """Run all slices as one grouped convolution, with a group of channels for each slice."""
        count, old = self.count, op.geometry
        geometry = replace(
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
        """Return new arguments of these types for a body, and a `Vmap` of the body on them."""
        inputs = list(map(argument, types))
        new = dict(zip(body.inputs, inputs, strict=True))
        return inputs, Vmap(self.count, new, lambda _: True, self.pooled)

    def _loop(
        self, node: Node, loop: Loop, operands: list[Value], varies: list[bool]
    ) -> Sequence[Value]:
        """Map a loop. It runs while any slice is active, and its body masks those that ended."""
        active, *given = operands
        for i, (old, new) in enumerate(zip(node.inputs[1:], given, strict=True)):
            if i < loop.carries:
                given[i] = self._stacked(old, new)
            elif loop.is_sequence(i) and varies[i + 1]:
                given[i] = _swap_first_axes(new)
        inputs, inner = self._inner(loop.body, loop.body_types([x.type for x in given]))
        nexts = [inner[y] for y in loop.body.outputs[: loop.carries]]
        stacked = list(map(inner.mapped, loop.stacked))
        condition = [_any_slice(y, inner.mapped(y)) for y in loop.condition]
        whole = replace(loop, body=closed(inputs, [*nexts, *stacked, *condition])).with_residuals()
        results = Node(whole, [_any_slice(node.inputs[0], active), *given]).outputs
        stacks = [
            _swap_first_axes(stack) if is_mapped(old, new) else stack
            for old, new, stack in zip(loop.stacked, stacked, results[loop.carries :], strict=False)
        ]
        return [*results[: loop.carries], *stacks, results[-1]]

    def _as_loop(self, node: Node, operands: list[Value], varies: list[bool]) -> Sequence[Value]:
        """Run the node in a loop over the slices, as a case needs if its mask varies by slice."""
        inner = [argument(x.type) for x in node.inputs]
        order = sorted(range(len(inner)), key=lambda i: not varies[i])
        body = Graph(tuple(inner[i] for i in order), Node(node.op, inner).outputs)
        loop = Loop(body, carries=0, sequences=sum(varies), reverse=False).with_residuals()
        every = ops.full(Type((self.count,), "bool"), True)
        return Node(loop, [every, *(operands[i] for i in order)]).outputs[: len(node.outputs)]


def vectorize_node(node: Node, operands: Sequence[Value], count: int) -> Value | None:
    """Compute a node for `count` slices in one operation, or return None if that takes more.

    At least one operand must have the new axis. Loop hoisting uses these rules too.
    """
    op, shape = node.op, node.outputs[0].shape
    varies = list(map(is_mapped, node.inputs, operands))

    def aligned(x: Value, does_vary: bool) -> Value:
        gap = (1,) * (len(shape) + 1 - len(x.shape))
        return ops.reshape(x, (count, *gap, *x.shape[1:])) if does_vary else x

    match op:
        case Elementwise():
            return op(*map(aligned, operands, varies))
        case Broadcast():
            return Broadcast((count, *shape), op.batched)(aligned(operands[0], True))
        case Reshape():
            return Reshape((count, *shape))(*operands)
        case Transpose(order):
            return Transpose((0, *(axis + 1 for axis in order)))(*operands)
        case Contract():
            return op.stacked(*varies)(*operands)
        case Gather() if not varies[0]:
            return op(*operands)
    return op(*operands) if isinstance(op, _RANK_AGNOSTIC) else None


def is_mapped(old: Value, new: Value) -> bool:
    """Return whether `new`, which stands for `old`, has the new axis."""
    return len(new.shape) > len(old.shape)


def _swap_first_axes(x: Value) -> Value:
    return ops.transpose(x, [1, 0, *range(2, len(x.shape))])


def _any_slice(old: Value, new: Value) -> Value:
    """Return where a mapped condition holds in any slice."""
    return ops.reduce_max(ops.real(new), 0) > 0 if is_mapped(old, new) else new


def stacks_of(values: Mapping[Value, Sequence[Value]]) -> dict[Value, Value]:
    """Stack the slices of each value that differs between them, as entries for `Vmap.new`."""
    return {
        first: ops.stack(each)
        for first, each in values.items()
        if any(other is not first for other in each)
    }
