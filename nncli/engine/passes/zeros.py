"""This analysis finds, from the inputs forwards, the region outside which each value is zero.

It starts at the masks. Like a sparse matrix, it takes zero times anything to be zero, so NaN or
infinity in the padding does not spread.
"""

from __future__ import annotations

import functools
from collections.abc import Collection

from nncli.engine.passes.masks import MaskGroups, Positions, Region, is_mask
from nncli.ir import ops
from nncli.ir.attention import AttentionGradient, DotProductAttention
from nncli.ir.control_flow.loop import Loop
from nncli.ir.graph import Graph, Node, Primitive, Value
from nncli.ir.positions import ATTENTION_AXIS, along_operand, long_axes
from nncli.ir.primitives import elementwise as each
from nncli.ir.primitives.constant import Constant, number_in
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.reductions import CumSum, Reduction
from nncli.ir.primitives.transcendental import Erf, Sin, Sqrt, Tanh
from nncli.ir.primitives.views import Concat, Pad, View
from nncli.ir.types import Type

_ZERO_IF_ANY_IS = each.Multiply | each.Mask | each.LogicalAnd | Contract
_ZERO_IF_ALL_ARE = (
    *(each.Add, each.Subtract, each.Maximum, each.Less, each.LogicalOr, each.Copy, each.Relu),
    *(each.Abs, Erf, Sin, Sqrt, Tanh, View, Concat, Reduction, CumSum),
)


class ZeroAnalysis:
    """A `ZeroAnalysis` maps values to regions. A value without one may be anything anywhere."""

    def __init__(self, graph: Graph, vectors: Collection[Value]) -> None:
        """Prepare for a graph with these `data_vectors`."""
        self.groups = MaskGroups()
        self.regions: dict[Value, Region] = {}
        self.chunkable: Collection[Value] = ()
        """The matrices that get a region even without a mask: all of their first axis."""
        self._always = functools.cache(lambda size: ops.full(Type((size,), "bool"), True))
        self._applied = functools.cache(Primitive.__call__)
        self._graph, self._vectors = graph, vectors
        self._below = functools.cache(lambda lengths, size: ops.arange(size) < lengths)

    def find(self) -> None:
        """Find all the regions, with the masks as they are grouped by now."""
        self.regions = {}
        for x in filter(is_mask, self._graph.inputs):
            self._seed(x)
        for node in self._graph.nodes:
            y = node.outputs[0]
            if isinstance(node.op, AttentionGradient):
                self._through_attention(node)
            elif isinstance(node.op, Loop):
                self._through_loop(node, node.op)
            elif y.type.batched and (region := self._through(node)):
                self.regions[y] = region
            elif is_mask(y):
                self._seed(y)
            elif y in self.chunkable:
                axis = long_axes(y.shape)[0]
                self.regions[y] = Region(axis, self._positions(self._always(y.shape[axis])))

    def attended(self, node: Node, region: Region | None) -> tuple[Positions, Positions] | None:
        """Return the queries and keys that suffice for a region of attention's result or cotangent.

        `node` is the attention or its gradient. None means that all may be necessary.
        """
        assert isinstance(node.op, DotProductAttention | AttentionGradient)
        queries, keys, _, *bounds = node.inputs[isinstance(node.op, AttentionGradient) :]
        if not region or region.axis != ATTENTION_AXIS:
            return None
        needed = self.groups.union(region.positions, is_prefix=True)
        if node.op.causal and len(bounds) < 2 and queries.shape[0] == keys.shape[0]:
            return needed, needed
        if bounds and bounds[0] in self._vectors and keys.shape[0] > 1:
            real = Positions(frozenset([self._below(bounds[0], keys.shape[0])]))
            return needed, self.groups.union(real, is_prefix=True)
        return None

    def narrowest(self, regions: dict[Value, Region]) -> Value:
        """Of factors that each make a product zero, return the one likely to do so most often."""

        def preference(x: Value) -> tuple[int, bool, bool]:
            axis, positions = regions[x]
            return -axis, positions.is_prefix, x.node.origin.backward and x.type.is_float

        return max(regions, key=preference)

    def _positions(self, mask: Value) -> Positions:
        return self.groups.union(Positions(frozenset([mask])))

    def _seed(self, mask: Value) -> None:
        if mask in self._vectors:
            (axis,) = long_axes(mask.shape)
            self.regions[mask] = Region(axis, self._positions(mask))

    def _through(self, node: Node) -> Region | None:
        """Return the region of a node's result, given those of its operands."""
        carried = {}
        for index, x in enumerate(node.inputs):
            region = self.regions.get(x)
            if region and (along := along_operand(node, index, region.axis)) and along.result:
                carried[x] = Region(along.result, region.positions)
        return self._combined(node, carried)

    def _combined(self, node: Node, carried: dict[Value, Region]) -> Region | None:
        """Return the region of a node's result, given where in it those of some operands lie."""
        op, operands = node.op, node.inputs
        if not carried:
            return None
        if isinstance(op, each.Divide):  # 0 / 0 is not 0
            return None if operands[1] in carried else carried[operands[0]]
        if isinstance(op, _ZERO_IF_ANY_IS) or (op == each.Where() and number_in(operands[2]) == 0):
            y = node.outputs[0]
            if len(set(carried.values())) > 1 and y in self._vectors and long_axes(y.shape):
                self._seed(y)  # as a mask of its own, it is narrower than either
                return self.regions[y]
            return carried[self.narrowest(carried)]
        if isinstance(op, each.Where):
            operands = operands[1:]
        elif not (isinstance(op, _ZERO_IF_ALL_ARE) or (isinstance(op, Pad) and op.fill == 0)):
            return None
        terms = [x for x in operands if number_in(x) != 0]
        if any(x not in carried for x in terms) or len({carried[x].axis for x in terms}) != 1:
            return None
        positions = self.groups.union(*(carried[x].positions for x in terms))
        return Region(carried[terms[0]].axis, positions)

    def _through_attention(self, node: Node) -> None:
        if found := self.attended(node, self.regions.get(node.inputs[0])):
            for y, positions in zip(node.outputs, (*found, found[1]), strict=True):
                self.regions[y] = Region(ATTENTION_AXIS, positions)

    def _through_loop(self, node: Node, loop: Loop) -> None:
        """Find the rows and steps at which a loop stacks zeros, as it does once a row has ended.

        In the body a region is a set of steps, in place of positions along an axis.
        """
        inner: dict[Value, Region] = {}
        over_steps: dict[Value, Value] = {}  # the body's scalars that the data alone decides
        for index in range(loop.carries, len(loop.body.inputs)):
            x, given = loop.body.inputs[index], node.inputs[1 + index]
            region = self.regions.get(given)
            if region and loop.is_sequence(index) and region.axis == -len(given.shape):
                inner[x] = Region(0, region.positions)
            if given in self._vectors and not x.shape:
                over_steps[x] = given
        for step in loop.body.nodes:
            y, carried = step.outputs[0], {x: inner[x] for x in step.inputs if x in inner}
            is_scalar = isinstance(step.op, each.Elementwise | Constant) and not y.shape
            if is_scalar and all(x in over_steps for x in step.inputs):
                over_steps[y] = self._applied(step.op, *(over_steps[x] for x in step.inputs))
            if y in over_steps and is_mask(over_steps[y]):
                inner[y] = Region(0, self._positions(over_steps[y]))
            elif y.type.batched and (region := self._combined(step, carried)):
                inner[y] = region
        for y, stack in zip(loop.stacked, node.outputs[loop.carries :], strict=False):
            if y in inner and stack.shape[0] > 1:
                self.regions[stack] = Region(-len(stack.shape), inner[y].positions)
