"""This module describes sets of positions by masks, and finds the masks of a graph.

A *mask* is a vector that the data alone decides, such as `text > 0`. It stands for the positions
of each row at which it is not zero.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import NamedTuple

from nncli.ir import ops
from nncli.ir.graph import Graph, Node, Value, copy_node, rewrite, toposort
from nncli.ir.positions import long_axes
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.elementwise import Elementwise
from nncli.ir.primitives.indexing import CheckIndex, Gather, ScatterAdd
from nncli.ir.primitives.random import DrawUniform
from nncli.ir.primitives.reductions import ArgMax, CumSum, Reduction, Sum
from nncli.ir.primitives.views import Concat, Pad, Slice, View

_LIGHT = Constant | Elementwise | View | Reduction | ArgMax | CumSum | CheckIndex | Concat | Pad


class Positions(NamedTuple):
    """`Positions` are those at which any of the `masks` is not zero."""

    masks: frozenset[Value]
    is_prefix: bool = False
    """Whether they also include all the positions before such a one."""

    def covers(self, other: Positions) -> bool:
        """Return whether these are sure to include the others."""
        return self.masks >= other.masks and self.is_prefix >= other.is_prefix


class Region(NamedTuple):
    """A `Region` of a value is its part at some positions along one axis."""

    axis: int
    positions: Positions


class MaskGroups:
    """`MaskGroups` remembers which masks were needed together, and from then on joins them always.

    Computing more positions than necessary is safe. This way neighbouring nodes get equal ones, and
    so do the forward and backward passes, which spares the copies between them.
    """

    def __init__(self) -> None:
        self.changes = 0
        self._groups: dict[tuple[Value, bool], frozenset[Value]] = {}

    def union(self, *parts: Positions, is_prefix: bool = False, joins: bool = False) -> Positions:
        """Return positions that cover all the parts. Prefixes, or `joins`, make them one group."""
        is_prefix = is_prefix or any(part.is_prefix for part in parts)
        groups = {self._groups.get((x, is_prefix), frozenset([x])) for p in parts for x in p.masks}
        masks = frozenset[Value]().union(*groups)
        if len(groups) > 1 and (joins or is_prefix):
            self._groups |= {(x, is_prefix): masks for x in masks}
            self.changes += 1
        return Positions(masks, is_prefix)


def data_vectors(graph: Graph) -> set[Value]:
    """Return the scalars and vectors that follow from the data by light, repeatable operations."""
    found = {x for x in graph.inputs if x.type.batched}
    for node in graph.nodes:
        is_lookup = isinstance(node.op, Gather) and not node.outputs[0].type.is_float
        is_light = isinstance(node.op, _LIGHT) and not isinstance(node.op, DrawUniform)
        if (is_light or is_lookup) and found.issuperset(node.inputs):
            found.update(node.outputs)
    return {x for x in found if len(long_axes(x.shape)) <= 1}


def is_mask(value: Value) -> bool:
    """Return whether one of the `data_vectors` has a truth value for each position of each row."""
    return value.type.dtype == "bool" and bool(value.type.batched and long_axes(value.shape))


def picks_as_masks(graph: Graph, vectors: Collection[Value], sizes: Collection[int]) -> Graph:
    """Write taking one position from an axis of one of the `sizes`, or its gradient, by a mask.

    So a model's first or last token needs no rules of its own.
    """
    fixed = {y: y for node in toposort(vectors) for y in node.outputs}

    @functools.cache
    def one_hot(index: Value | int, size: int) -> Value:
        return ops.for_each_row(ops.equal(ops.arange(size), index))

    def only_at(index: Value | int, size: int, axis: int, x: Value) -> Value:
        return ops.mask(ops.reshape(one_hot(index, size), (size, *[1] * (-1 - axis))), x)

    def rule(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        y = node.outputs[0]
        if not (inputs and inputs[0].type.batched and y.type.batched and y.type.is_float):
            return copy_node(node, inputs)
        x, index = inputs[0], inputs[-1]
        is_scalar = not index.shape and index in fixed
        match node.op:
            case Slice(axis, start, 1) if x.shape[axis] in sizes:
                return [Sum((axis,))(only_at(start, x.shape[axis], axis, x))]
            case Pad(Slice(axis, start, 1), size, 0) if size in sizes:
                return [only_at(start, size, axis, x)]
            case Gather() if is_scalar and x.shape[0] in sizes:
                return [ops.reduce_sum(only_at(index, x.shape[0], -len(x.shape), x), 0)]
            case ScatterAdd(size) if is_scalar and size in sizes:
                return [only_at(index, size, -len(y.shape), x)]
        return copy_node(node, inputs)

    return Graph(graph.inputs, rewrite(graph.outputs, fixed, rule))
