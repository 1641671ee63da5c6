"""The end of a `tokens` target: its first `<pad>`, or the length of the input that it tags."""

from __future__ import annotations

import numpy as np

from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.recipe.field_spec import FieldSpec
from nncli.recipe.tokens_spec import TokensSpec

_IMPOSSIBLE = -1e9  # as a logit; -inf would look like a failure


def with_end(spec: FieldSpec, known: Value) -> Value:
    """Return the mask of positions to score: the tokens, and the first `<pad>` if it is learned."""
    if not (isinstance(spec, TokensSpec) and spec.learns_end):
        return known
    first = ops.slice_axis(known, -1, slice(1))
    has_padded_rows = spec.window_shape and spec.padded_axis == 0
    if not (spec.skips_blanks or has_padded_rows):
        first = ops.full(first.type, 1)
    return ops.slice_axis(ops.concat([first, known]), -1, slice(-1))


def ended_by_itself(logits: Value) -> Value:
    """Make `<pad>` certain at every position after the first where it is the likeliest."""
    is_pad = ops.real(ops.equal(ops.argmax(logits, -1), 0))
    return _padded(logits, ops.cumsum(is_pad, -1) > is_pad)


def ended_at(logits: Value, length: Value) -> Value:
    """Rule `<pad>` out at the first `length` positions, and make it certain at the others."""
    positions, classes = logits.shape[-2:]
    tags = ops.where(ops.equal(ops.arange(classes), 0), _IMPOSSIBLE, logits)
    return _padded(tags, ops.arange(positions) >= length)


def _padded(logits: Value, is_over: Value) -> Value:
    """Return the logits, with `<pad>` certain at the positions where `is_over` is true."""
    only_pad = ops.constant(np.where(np.arange(logits.shape[-1]) == 0, 0, _IMPOSSIBLE))
    return ops.where(ops.expand_dims(is_over, -1), only_pad, logits)
