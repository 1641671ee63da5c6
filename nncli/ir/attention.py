"""This module defines scaled dot-product attention and its gradient as composite primitives.

Queries are `[T, H, D]`, keys `[S, G, D]` and values `[S, G, E]`. Each run of `H / G` heads shares
its keys. Up to two integer scalars follow them, the *bounds*: `lengths`, the number of keys that
are real, and then `offset`, the position among the keys of the first query.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from nncli.ir import ops
from nncli.ir.autodiff import vjp
from nncli.ir.graph import Graph, Node, Value
from nncli.ir.primitives.composite import Composite
from nncli.ir.subgraphs import argument
from nncli.ir.types import Type


def plain_attention(
    queries: Value,
    keys: Value,
    values: Value,
    lengths: Value | None = None,
    offset: Value | None = None,
    *,
    causal: bool,
    mask: Value | None = None,
    dropout: Callable[[Value], Value] | None = None,
) -> Value:
    """Return attention by its formula, which holds the score of every query for every key."""
    (steps, heads, width), (size, groups, _) = queries.shape, keys.shape
    grouped = ops.transpose(ops.reshape(queries, [steps, groups, -1, width]), [1, 2, 0, 3])
    keys, values = (ops.expand_dims(ops.transpose(x, [1, 0, 2]), 1) for x in (keys, values))
    scores = ops.matmul(grouped, ops.transpose(keys, [0, 1, 3, 2])) * width**-0.5
    positions, conditions = ops.arange(size), [mask] if mask else []
    if causal:
        own = ops.expand_dims(ops.arange(steps), -1)
        conditions.append(positions <= (own + offset if offset else own))
    if lengths:
        conditions.append(positions < lengths)
    visible = functools.reduce(ops.logical_and, conditions or [ops.constant(True)])
    weights = _softmax_among(scores, visible)
    mixed = ops.matmul(dropout(weights) if dropout else weights, values)
    return ops.reshape(ops.transpose(mixed, [2, 0, 1, 3]), [steps, heads, -1])


def _softmax_among(scores: Value, visible: Value) -> Value:
    """Return the softmax over the visible scores: zeros, not NaN, where none is visible."""
    scores = ops.where(visible, scores, -math.inf)
    peak = ops.stop_gradient(ops.reduce_max(scores, -1, keepdims=True))
    powers = ops.exp(scores - ops.mask(peak > -math.inf, peak))
    total = ops.reduce_sum(powers, -1, keepdims=True)
    return powers * (1 / ops.where(ops.equal(total, 0), 1, total))


class DotProductAttention(Composite, name="attention"):
    """A `DotProductAttention` maps queries, keys, values and bounds to `[T, H, E]`."""

    causal: bool
    """Whether a query sees only the keys up to its own position."""

    def infer(self, queries: Type, keys: Type, values: Type, *bounds: Type) -> Type:
        batched = any(x.batched for x in (queries, keys, values, *bounds))
        return Type((*queries.shape[:2], values.shape[2]), queries.dtype, batched)

    def definition(self, *operands: Value) -> Sequence[Value]:
        return [plain_attention(*operands, causal=self.causal)]

    def gradient(self, dy: Value, y: Value, *operands: Value) -> Sequence[Value | None]:
        parts = Node(AttentionGradient(self.causal), (dy, *operands)).outputs
        return [*parts, *[None] * len(operands[3:])]


class AttentionGradient(Composite, name="attentiongradient"):
    """An `AttentionGradient` gives each row's cotangents of the queries, keys and values.

    Its operands are the cotangent of a `DotProductAttention`, and then that node's own.
    """

    causal: bool

    def infer_all(self, *types: Type) -> Sequence[Type]:
        batched = any(x.batched for x in types)
        return [Type(x.shape, x.dtype, batched) for x in types[1:4]]

    def definition(self, *operands: Value) -> Sequence[Value]:
        batched = any(x.type.batched for x in operands)
        given = [*(ops.broadcast(x, x.shape, batched) for x in operands[:4]), *operands[4:]]
        # On new arguments, each gradient is that of one operand, even if they are the same value.
        dy, *arguments = (argument(x.type) for x in given)
        found = vjp([(plain_attention(*arguments, causal=self.causal), dy)], arguments[:3])
        return Graph((dy, *arguments), tuple(found.values())).inlined(given)

    def backward(
        self, node: Node, cotangents: Sequence[Value | None], wanted: Sequence[bool]
    ) -> Sequence[Value | None]:
        """Differentiate the definition."""
        graph = self.defined(*(x.type for x in node.inputs))
        given = {y: dy for y, dy in zip(graph.outputs, cotangents, strict=True) if dy}
        seeds = [argument(dy.type) for dy in given.values()]
        found = vjp(list(zip(given, seeds, strict=True)), graph.inputs[:4])
        adjoint = Graph((*graph.inputs, *seeds), tuple(found.values()))
        parts = dict(zip(found, adjoint.inlined([*node.inputs, *given.values()]), strict=True))
        return list(map(parts.get, graph.inputs))
