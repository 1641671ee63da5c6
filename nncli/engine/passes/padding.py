"""This analysis finds the nodes that need to run at only some positions, and which those are.

Two facts let a node skip a position: its result is zero there (`zeros.py`), or nothing reads it
there, which is found from the outputs backwards. The graph has its gradients by now, so the first
serves mostly the backward pass, and the second the forward pass. A node without a rule reads all
of its operands, so padding that may reach a result is always computed.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

from nncli.engine.passes.chunking import CHUNK_TOKENS, MIN_WIDTH
from nncli.engine.passes.masks import Positions, Region
from nncli.engine.passes.zeros import ZeroAnalysis
from nncli.ir.attention import AttentionGradient, DotProductAttention
from nncli.ir.graph import Graph, Node, Value, inputs_of, toposort
from nncli.ir.positions import ATTENTION_AXIS, PositionAxis, along_operand, along_result, long_axes
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.elementwise import Mask, Where
from nncli.ir.primitives.indexing import CheckIndex, Gather, ScatterAdd
from nncli.ir.primitives.reductions import CumSum, Sum

MIN_SAVING = 1 << 15
"""The fewest elements' worth of work in a batch that repays finding its tokens."""
_MULTIPLIES_PER_ELEMENT = 16  # these take as long as moving one element


class PackedNode(NamedTuple):
    """A `PackedNode` says where a node runs: on a region of each operand, or else on all of it."""

    axis: int | None
    """The axis of positions in the results, unless the node sums over it."""
    positions: Positions
    operands: tuple[Region | None, ...]

    @classmethod
    def of(cls, along: PositionAxis, positions: Positions) -> PackedNode:
        regions = (Region(axis, positions) if axis else None for axis in along.operands)
        return cls(along.result, positions, tuple(regions))


class PaddingAnalysis:
    """A `PaddingAnalysis` chooses the `packed` nodes of a graph, for `capacity` rows."""

    def __init__(self, graph: Graph, vectors: Collection[Value], capacity: int) -> None:
        """Analyse a graph with these `data_vectors`."""
        self.packed: dict[Node, PackedNode] = {}
        self.fixed = set(toposort(vectors))
        """The nodes that the masks come from. They stay as they are."""
        self._capacity, self._zeros = capacity, ZeroAnalysis(graph, vectors)
        self._read: dict[Value, Region | None] = {}
        """The region that later nodes read of each value. None means all of it."""
        self._graph, self._padded = graph, set(self.fixed)
        self._find_fixed_point()
        # Only tokens can go in chunks, so very wide values are packed even without padding.
        if wide := {x for x in graph.computed_values() if self._needs_chunks(x)}:
            self._zeros.chunkable, self._padded = wide, set(self.fixed)
            self._find_fixed_point()

    def _find_fixed_point(self) -> None:
        """Repeat the analysis until no more masks join, and all that is packed repays it."""
        while True:
            changes = self._zeros.groups.changes
            self._zeros.find()
            self.packed, self._read = {}, dict.fromkeys(self._graph.outputs)
            for node in reversed(self._graph.nodes):
                self._visit(node)
            if changes == self._zeros.groups.changes:
                unprofitable = [x for x in self._connected() if not self._is_profitable(x)]
                if not unprofitable:
                    return
                self._padded.update(*unprofitable)

    def _needs_chunks(self, x: Value) -> bool:
        """Return whether a value that is still padded has many positions, which are very wide."""
        if not x.type.batched or self._is_packed(x) or len(long_axes(x.shape)) != 2:
            return False
        width = x.shape[-1]
        return width >= MIN_WIDTH and x.type.size // width * self._capacity > CHUNK_TOKENS

    def _visit(self, node: Node) -> None:
        """Decide where a node runs, and note what it then reads."""
        read = self._read.get(node.outputs[0]) if node.outputs[0].type.batched else None
        if node not in self._padded and (packed := self._choose(node, read)):
            self.packed[node], regions = packed, packed.operands
        else:
            regions = self._read_when_padded(node, read)
        for x, region in zip(node.inputs, regions, strict=True):
            earlier = self._read.get(x, region)
            is_packable = len(x.node.outputs) == 1 and x.node not in self.fixed
            if is_packable and earlier and region and earlier.axis == region.axis:
                both = self._zeros.groups.union(earlier.positions, region.positions, joins=True)
                self._read[x] = Region(region.axis, both)
            else:
                self._read[x] = None

    def _read_when_padded(self, node: Node, read: Region | None) -> tuple[Region | None, ...]:
        """Return what matters of a padded node's operands. The rest may spoil unread positions."""
        op, regions = node.op, (None,) * len(node.inputs)
        if read and isinstance(op, CumSum) and op.axis == read.axis:
            return (Region(read.axis, self._zeros.groups.union(read.positions, is_prefix=True)),)
        if read and not isinstance(op, CheckIndex) and (along := along_result(node, read.axis)):
            return PackedNode.of(along, read.positions).operands
        if isinstance(op, Where | Mask) and (chosen := self._zeros.regions.get(node.inputs[0])):
            has_axis = chosen.axis in long_axes(node.inputs[1].shape)
            return None, chosen if has_axis else None, *regions[2:]
        return regions

    def _choose(self, node: Node, read: Region | None) -> PackedNode | None:
        """Return the positions that are enough for a node, if it can run on them alone."""
        if isinstance(node.op, DotProductAttention | AttentionGradient):
            return self._attention(node, read)
        for along, positions in self._options(node, read):
            if _runs_by_token(node, along):
                return PackedNode.of(along, positions)
        return None

    def _options(self, node: Node, read: Region | None) -> Iterator[tuple[PositionAxis, Positions]]:
        """Yield the sound ways to run a node on some positions, from the most promising."""
        y, zeros = node.outputs[0], self._zeros.regions
        if isinstance(node.op, Sum | Contract | ScatterAdd):  # terms of 0 add nothing
            factors = node.inputs if isinstance(node.op, Contract) else node.inputs[:1]
            if known := {x: zeros[x] for x in factors if x in zeros}:
                x = self._zeros.narrowest(known)
                along = along_operand(node, factors.index(x), known[x].axis)
                if along and not (along.result and y.type.batched):
                    yield along, known[x].positions
        regions = [read, own := zeros.get(y)]
        if read and own:
            is_narrower = own.axis == read.axis and read.positions.covers(own.positions)
            regions = [own, read] if is_narrower or own.axis < read.axis else regions
        for region in filter(None, regions):
            if along := along_result(node, region.axis):
                yield along, region.positions

    def _attention(self, node: Node, read: Region | None) -> PackedNode | None:
        is_gradient = isinstance(node.op, AttentionGradient)
        region = self._zeros.regions.get(node.inputs[0]) if is_gradient else read
        if not (found := self._zeros.attended(node, region)):
            return None
        queries, keys = (Region(ATTENTION_AXIS, positions) for positions in found)
        arrays = (*[queries] * is_gradient, queries, keys, keys)
        bounds = (None,) * (len(node.inputs) - len(arrays))
        return PackedNode(ATTENTION_AXIS, found[0], (*arrays, *bounds))

    def _is_packed(self, value: Value) -> bool:
        packed = self.packed.get(value.node)
        return bool(packed and packed.axis and value.type.batched)

    def _connected(self) -> Iterator[set[Node]]:
        """Yield each set of packed nodes that pass values to one another, or pack the same."""
        neighbours: dict[Node, list[Node]] = {node: [] for node in self.packed}
        first_readers: dict[Value, Node] = {}
        for node, packed in self.packed.items():
            for x, region in zip(node.inputs, packed.operands, strict=True):
                if self._is_packed(x) or (region and x.node not in self.fixed):
                    other = x.node if self._is_packed(x) else first_readers.setdefault(x, node)
                    neighbours[node].append(other)
                    neighbours[other].append(node)
        while neighbours:
            found, pending = set(), [next(iter(neighbours))]
            for node in pending:
                found.add(node)
                pending += neighbours.pop(node, ())
            yield found

    def _is_profitable(self, nodes: set[Node]) -> bool:
        """Return whether nodes may have padding, and do more work than packing for them takes."""
        work = sum(map(_work, nodes))
        if work * self._capacity < MIN_SAVING:
            return False
        outside = {x for node in self._graph.nodes if node not in self.packed for x in node.inputs}
        outside.update(self._graph.outputs)
        moved = {y for y in outside if y.node in nodes and self._is_packed(y)}
        for node in nodes:
            pairs = zip(node.inputs, self.packed[node].operands, strict=True)
            moved.update(x for x, region in pairs if region and not self._is_packed(x))
        masks = {mask for node in nodes for mask in self.packed[node].positions.masks}
        wide = {x for x in self._zeros.chunkable if x.node in nodes}
        has_padding = bool(inputs_of(masks))  # a constant mask is only there for chunking
        if not (has_padding or (wide and wide.isdisjoint(moved))):
            return False
        return (work - sum(x.type.size for x in moved)) * self._capacity >= MIN_SAVING


def _runs_by_token(node: Node, along: PositionAxis) -> bool:
    """Return whether a node can run token by token, with no more elements than it has now."""
    y, pairs = node.outputs[0], list(zip(node.inputs, along.operands, strict=True))
    if not (y.type.batched or isinstance(node.op, Sum | Contract | ScatterAdd)):
        return False
    if isinstance(node.op, Contract) and any(axis and not x.type.batched for x, axis in pairs):
        return False  # the axis is one of a weight's
    sizes = [x.type.size // x.shape[axis] for x, axis in [*pairs, (y, along.result)] if axis]
    repeated = [x for x, axis in [*pairs, (y, along.result)] if x.type.batched and not axis]
    return all(x.type.size <= max(sizes) for x in repeated)


def _work(node: Node) -> int:
    """Estimate a node's work for one row, in elements moved. Elementwise nodes fuse for free."""
    sizes = [x.type.size for x in (*node.inputs, node.outputs[0])]
    match node.op:
        case Contract():
            return math.isqrt(math.prod(sizes)) // _MULTIPLIES_PER_ELEMENT
        case DotProductAttention() | AttentionGradient():
            return 2 * sizes[0] * node.inputs[2].shape[0] // _MULTIPLIES_PER_ELEMENT
        case Gather():
            return sizes[-1]
        case ScatterAdd():
            return sizes[0]
    return 0
