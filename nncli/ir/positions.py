"""This module finds the axes along which a node acts position by position.

Along such an axis, each position of the result reads only the same position of the operands. So
the node can be run on any choice of positions: without the padding, or on only the newest tokens.
Axes are counted from the end, and those of length 1 are never listed.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from nncli.ir.attention import DotProductAttention
from nncli.ir.graph import Node, Primitive, Value, toposort
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.elementwise import Elementwise
from nncli.ir.primitives.indexing import CheckIndex, Gather, ScatterAdd
from nncli.ir.primitives.reductions import ArgMax, CumSum, Reduction, Sum
from nncli.ir.primitives.views import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from nncli.ir.types import Shape

ATTENTION_AXIS = -3
"""The axis of positions in attention's queries, keys, values and result."""


class PositionAxis(NamedTuple):
    """A `PositionAxis` says where an axis of positions lies in a node's result and operands."""

    result: int | None
    """None means that the node adds up what it computes at each position."""
    operands: tuple[int | None, ...]
    """None means that every position reads the whole operand."""


def long_axes(shape: Shape) -> list[int]:
    """Return the axes that are longer than 1."""
    return [axis for axis in range(-len(shape), 0) if shape[axis] > 1]


def independent_axes(node: Node) -> Sequence[PositionAxis]:
    """Return each axis along which the node's positions do not affect each other."""
    return _independent_axes(node.op, node.outputs[0].shape, *(x.shape for x in node.inputs))


@functools.lru_cache(1024)  # the layers of a deep model ask the same
def _independent_axes(op: Primitive, shape: Shape, *shapes: Shape) -> Sequence[PositionAxis]:
    axes, rank = long_axes(shape), len(shape)

    def all_but(*mixed: int) -> list[PositionAxis]:
        return [PositionAxis(axis, (axis,) * len(shapes)) for axis in axes if axis not in mixed]

    match op:
        case Elementwise() | Broadcast() | CheckIndex():
            own = list(map(long_axes, shapes))
            return [
                PositionAxis(axis, tuple(axis if axis in x else None for x in own)) for axis in axes
            ]
        case Reshape():  # an axis survives if it has as many elements before it
            old = {(math.prod(shapes[0][:x]), shapes[0][x]): x for x in long_axes(shapes[0])}
            new = {(math.prod(shape[:x]), shape[x]): x for x in axes}
            return [PositionAxis(axis, (old[key],)) for key, axis in new.items() if key in old]
        case Transpose(order):
            return [PositionAxis(axis, (order[axis] - rank,)) for axis in axes]
        case Slice() | Concat() | CumSum() | ArgMax():
            return all_but(op.axis)
        case Pad():
            return all_but(op.region.axis)
        case Sum():
            return [PositionAxis(None if x in op.axes else x, (x,)) for x in long_axes(shapes[0])]
        case Reduction():
            return all_but()
        case Contract():
            sizes = dict(zip(op.left + op.right, shapes[0] + shapes[1], strict=True))
            return [
                PositionAxis(
                    _axis_of(label, op.result),
                    (_axis_of(label, op.left), _axis_of(label, op.right)),
                )
                for label, size in sizes.items()
                if size > 1
            ]
        case Gather():
            return [PositionAxis(x - len(shapes[0]) + 1, (None, x)) for x in long_axes(shapes[1])]
        case ScatterAdd():
            return [PositionAxis(None, (x - rank + 1, x)) for x in long_axes(shapes[1])]
    return []


def _axis_of(label: str, labels: str) -> int | None:
    return labels.index(label) - len(labels) if label in labels else None


def along_result(node: Node, axis: int) -> PositionAxis | None:
    """Return how the node acts along an axis of its result, or None if it mixes the positions."""
    return next((x for x in independent_axes(node) if x.result == axis), None)


def along_operand(node: Node, index: int, axis: int) -> PositionAxis | None:
    """Return how the node acts along an axis of an operand, or None if it mixes the positions."""
    return next((x for x in independent_axes(node) if x.operands[index] == axis), None)


def with_positions(op: Primitive, axis: int, count: int) -> Primitive:
    """Return the operation for `count` positions along an independent `axis` of its result."""
    if not isinstance(op, Reshape | Broadcast):
        return op  # it takes its sizes from its operands
    shape = list(op.shape)
    shape[axis] = count
    return replace(op, shape=tuple(shape))


def position_axes(outputs: Mapping[Value, int]) -> dict[Value, int]:
    """Follow an axis of positions from some values back to all those that they are computed from.

    Return the axis in each value that has it. The search passes through attention, and stops at
    the other nodes that mix positions, and at those that are read along two axes.
    """
    axes, wanted = dict(outputs), {value: {axis} for value, axis in outputs.items()}
    for node in reversed(toposort(outputs)):
        if len(own := wanted.get(node.outputs[0], set())) != 1:
            continue
        (axis,) = own
        along = along_result(node, axis)
        if isinstance(node.op, DotProductAttention) and axis == ATTENTION_AXIS:
            along = PositionAxis(axis, (axis,) * 3 + (None,) * len(node.inputs[3:]))
        for operand, found in zip(node.inputs, along.operands if along else (), strict=False):
            if found is not None:
                axes[operand] = found
                wanted.setdefault(operand, set()).add(found)
    return axes
