"""This module defines attention as engines run it: row by row, on the keys that a query sees.

Beside its result, the forward pass keeps two *statistics* for each query and head, from which the
backward pass recomputes the softmax: the greatest score, and 1 over the sum of the powers.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from nncli.ir import ops
from nncli.ir.attention import AttentionGradient, DotProductAttention
from nncli.ir.graph import Node, Primitive, Value
from nncli.ir.types import Array, Type

T = TypeVar("T")


class Bounds(NamedTuple, Generic[T]):
    """`Bounds` has the integers that say which queries and keys a row has, and what they see."""

    lengths: T
    offset: T
    first_query: T
    queries: T
    first_key: T
    keys: T


class RaggedAttention(Primitive, name="raggedattention"):
    """A `RaggedAttention` maps queries, keys, values and `Bounds` to the result and statistics."""

    causal: bool
    is_packed: bool

    def infer_all(self, *types: Type) -> Sequence[Type]:
        queries, _, values, *_ = types
        return [queries.resized(-1, values.shape[-1]), queries.resized(-1, 2)]

    def compute(
        self, y: Array, statistics: Array, q: Array, k: Array, v: Array, *rest: Array
    ) -> None:
        for row in _rows(self, y, k, rest):
            scores = row.scores(q, k)
            peak = scores.max(-1, keepdims=True, initial=np.finfo(y.dtype).min)
            powers = np.exp(scores - peak)
            inverse = 1 / np.maximum(powers.sum(-1, keepdims=True), 1)  # the peak's power is 1
            row.queries(y)[...] = powers @ row.keys(v) * inverse
            row.queries(statistics)[...] = np.concatenate([peak, inverse], -1)


class RaggedAttentionGradient(Primitive, name="raggedattentiongradient"):
    """A `RaggedAttentionGradient` gives the cotangents of the queries, keys and values.

    Its operands are the cotangent and the results of a `RaggedAttention`, and then that node's own.
    """

    causal: bool
    is_packed: bool

    def infer_all(self, *types: Type) -> Sequence[Type]:
        return types[3:6]

    def compute(self, dq: Array, dk: Array, dv: Array, *operands: Array) -> None:
        dy, y, statistics, q, k, v, *bounds = operands
        for row in _rows(self, y, k, bounds):
            peak, inverse = np.split(row.queries(statistics), 2, -1)
            weights, given = np.exp(row.scores(q, k) - peak) * inverse, row.queries(dy)
            mean = (given * row.queries(y)).sum(-1, keepdims=True)
            dscores = weights * (given @ row.keys(v).mT - mean) * q.shape[-1] ** -0.5
            row.queries(dq)[...] = dscores @ row.keys(k)
            row.keys(dk)[...] = (dscores.mT @ row.queries(q)).sum(1, keepdims=True)
            row.keys(dv)[...] = (weights.mT @ given).sum(1, keepdims=True)


class _Row(NamedTuple):
    """A `_Row` views one row of each array as `[groups, heads of a group, positions, width]`."""

    start: int | None
    """The row's index, or None if the arrays are packed."""
    groups: int
    causal: bool
    bounds: Bounds[int]

    def queries(self, x: Array) -> Array:
        return self._heads(x, self.bounds.first_query, self.bounds.queries)

    def keys(self, x: Array) -> Array:
        return self._heads(x, self.bounds.first_key, self.bounds.keys)

    def scores(self, q: Array, k: Array) -> Array:
        lengths, offset, _, queries, _, keys = self.bounds
        ends = np.minimum(
            lengths, np.arange(queries)[:, None] + offset + 1 if self.causal else keys
        )
        scores = self.queries(q) @ self.keys(k).mT * q.shape[-1] ** -0.5
        return np.where(np.arange(keys) < ends, scores, -np.inf)

    def _heads(self, x: Array, first: int, count: int) -> Array:
        positions, (heads, width) = x[:, 0] if self.start is None else x[self.start], x.shape[-2:]
        own = positions[first : first + count]
        return own.reshape(count, self.groups, heads // self.groups, width).transpose(1, 2, 0, 3)


def _rows(
    op: RaggedAttention | RaggedAttentionGradient, y: Array, k: Array, bounds: Sequence[Array]
) -> Iterator[_Row]:
    rows = len(Bounds(*bounds).queries if op.is_packed else y)
    columns = [np.broadcast_to(x, rows).tolist() for x in bounds]
    for row, own in enumerate(zip(*columns, strict=True)):
        yield _Row(None if op.is_packed else row, k.shape[-2], op.causal, Bounds(*own))


def as_ragged(
    op: DotProductAttention | AttentionGradient,
    operands: Sequence[Value],
    spans: Sequence[Value] = (),
) -> Sequence[Value]:
    """Return the results of `op` by ragged attention. Packed operands need the last four bounds.

    A gradient repeats the forward node, which `canonicalize` then merges with the first.
    """
    batched, arrays = any(x.type.batched for x in operands), 3 + isinstance(op, AttentionGradient)
    *dy, q, k, v = (ops.broadcast(x, x.shape, batched) for x in operands[:arrays])
    spans = spans or [ops.constant(n) for n in (0, q.shape[0], 0, k.shape[0])]
    defaults = [spans[-1], ops.constant(0)][len(operands) - arrays :]
    given = [q, k, v, *operands[arrays:], *defaults, *spans]
    is_packed = q.type.packing is not None
    results = Node(RaggedAttention(op.causal, is_packed), given).outputs
    if not dy:
        return results[:1]
    return Node(RaggedAttentionGradient(op.causal, is_packed), (*dy, *results, *given)).outputs
