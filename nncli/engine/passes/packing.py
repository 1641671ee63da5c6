"""This pass packs a batch's real tokens together, wherever `padding.py` shows that to be enough.

The graph's inputs and outputs keep their shapes. Only the values between them are packed.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from nncli.engine.attention import as_ragged
from nncli.engine.packed import Locate, Pack, Unpack
from nncli.engine.passes.chunking import in_chunks
from nncli.engine.passes.masks import Positions, Region, data_vectors, is_mask, picks_as_masks
from nncli.engine.passes.padding import PackedNode, PaddingAnalysis
from nncli.ir import ops
from nncli.ir.attention import AttentionGradient, DotProductAttention
from nncli.ir.graph import Graph, Node, Value, copy_node
from nncli.ir.positions import with_positions
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.reductions import Sum
from nncli.ir.primitives.views import Broadcast
from nncli.ir.types import ORIGIN, Packing, using


def pack_tokens(graph: Graph, capacity: int) -> Graph:
    """Return the graph without the work for its padding, or else the same graph.

    It must have been simplified. Its batches have up to `capacity` rows.
    """
    vectors, masked = data_vectors(graph), graph
    sizes = {x.type.size for x in vectors if is_mask(x)}
    sizes |= {x.outputs[0].shape[0] for x in graph.nodes if isinstance(x.op, DotProductAttention)}
    if sizes := sizes - {1}:
        masked = picks_as_masks(graph, vectors, sizes)
    analysis = PaddingAnalysis(masked, data_vectors(masked), capacity)
    if not analysis.packed:
        return graph
    packer = _Packer()
    for node in masked.nodes:
        with using(ORIGIN, node.origin):
            if node in analysis.packed:
                packer.pack(node, analysis.packed[node])
            elif node not in analysis.fixed:
                packer.copy(node)
    return in_chunks(Graph(graph.inputs, tuple(map(packer.padded, masked.outputs))), capacity)


class _Located(NamedTuple):
    """`_Located` has the results of a `Locate`, and the mask that it was given."""

    rows: Value
    positions: Value
    tokens: Value
    mask: Value

    def span(self) -> tuple[Value, Value]:
        """Return each row's first token and their number, given that the positions are a prefix."""
        return ops.subscript(self.tokens, [0]), ops.reduce_sum(self.mask)


class _Packer:
    """A `_Packer` rebuilds a graph node by node, and converts values between forms on demand."""

    def __init__(self) -> None:
        self._padded: dict[Value, Value] = {}
        self._packed: dict[Value, tuple[Value, Region]] = {}
        self._located: dict[Positions, _Located] = {}
        self._operand = functools.cache(self._converted)

    def padded(self, old: Value) -> Value:
        """Return a value in its own shape, with zeros at the positions that were not computed."""
        if old in self._packed and old not in self._padded:
            x, (axis, positions) = self._packed[old]
            with using(ORIGIN, old.node.origin):
                self._padded[old] = Unpack(axis, old.shape[axis], True)(
                    x, *self._locate(positions)[:2]
                )
        return self._padded.get(old, old)

    def copy(self, node: Node) -> None:
        results = copy_node(node, list(map(self.padded, node.inputs)))
        self._padded.update(zip(node.outputs, results, strict=True))

    def pack(self, node: Node, packed: PackedNode) -> None:
        """Add a node that runs on the tokens at some positions."""
        op, y, (axis, positions, regions) = node.op, node.outputs[0], packed
        if isinstance(op, DotProductAttention | AttentionGradient):
            self._pack_attention(node, op, regions)
            return
        located = self._locate(positions)
        operands = [
            self._operand(x, region and region.axis, positions)
            for x, region in zip(node.inputs, regions, strict=True)
        ]
        if isinstance(op, Broadcast):
            op = replace(op, batched=located.rows.type.batched)
        if axis and y.type.batched:
            self._packed[y] = with_positions(op, axis, 1)(*operands), Region(axis, positions)
        elif axis:  # it sums over the rows, which may differ in position
            assert isinstance(op, Sum | Contract)
            terms = replace(op, rows=False)(*operands)
            self._padded[y] = Unpack(axis, y.shape[axis], False)(terms, *located[:2])
        elif y.type.batched:  # it sums over each row's positions
            self._padded[y] = Unpack(None, 1, True)(op(*operands), *located[:2])
        else:
            self._padded[y] = op(*operands)

    def _pack_attention(
        self,
        node: Node,
        op: DotProductAttention | AttentionGradient,
        regions: Sequence[Region | None],
    ) -> None:
        pairs = zip(node.inputs, regions, strict=True)
        operands = [self._operand(x, *region) if region else self.padded(x) for x, region in pairs]
        *_, queries, keys, _ = filter(None, regions)
        spans = [x for side in (queries, keys) for x in self._locate(side.positions).span()]
        results = zip(as_ragged(op, operands, spans), (queries, keys, keys), strict=False)
        self._packed.update(zip(node.outputs, results, strict=True))

    def _converted(self, old: Value, axis: int | None, positions: Positions) -> Value:
        """Return an operand for the tokens at these positions, along its `axis` if it has one."""
        wanted = self._locate(positions)
        if old not in self._packed or self._packed[old][1].axis != axis:
            x = self.padded(old)
            return Pack(axis)(x, *wanted[:2]) if axis or x.type.batched else x
        x, own = self._packed[old]
        if own.positions == positions:
            return x
        tokens = ops.reshape(Pack(-1)(self._locate(own.positions).tokens, *wanted[:2]), ())
        return ops.mask(tokens >= 0, Pack(None)(x, ops.maximum(tokens, 0), wanted.positions))

    def _locate(self, positions: Positions) -> _Located:
        if positions not in self._located:
            masks = sorted(positions.masks, key=lambda x: x.node.serial)
            mask = functools.reduce(
                ops.logical_or, (ops.truth(ops.reshape(x, [-1])) for x in masks)
            )
            (size,) = mask.shape
            if positions.is_prefix:
                mask = ops.arange(size) < ops.reduce_max(ops.mask(mask, ops.arange(size) + 1))
            mask = ops.for_each_row(mask)
            rows, at, tokens = Node(Locate(Packing(len(self._located), size)), [mask]).outputs
            self._located[positions] = _Located(rows, at, tokens, mask)
        return self._located[positions]
