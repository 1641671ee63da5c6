"""This module defines activations, normalisers and losses in terms of `ops`.

The formulas are PyTorch's. Losses are not reduced: they give one value for each element or label.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from nncli.ir import ops
from nncli.ir.attention import DotProductAttention, plain_attention
from nncli.ir.graph import Value
from nncli.ir.ops import Axes
from nncli.ir.types import ShapeError, show


def square(x: Value) -> Value:
    return x * x


def leaky_relu(x: Value, negative_slope: float = 0.01) -> Value:
    return ops.where(x > 0, x, x * negative_slope)


def elu(x: Value, alpha: float = 1.0) -> Value:
    positive = x > 0
    # The mask keeps exp finite on the side that is not taken, and so its gradient.
    return ops.where(positive, x, (ops.exp(ops.mask(ops.logical_not(positive), x)) - 1) * alpha)


def silu(x: Value) -> Value:
    return x * ops.sigmoid(x)


def gelu(x: Value) -> Value:
    return x * 0.5 * (1 + ops.erf(x * math.sqrt(0.5)))


def gelu_tanh(x: Value) -> Value:
    near = ops.mask(ops.absolute(x) < 100, x)  # tanh is flat beyond, and the square may overflow
    return x * 0.5 * (1 + ops.tanh(x * (1 + 0.044715 * near * near) * math.sqrt(2 / math.pi)))


def clip(x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    x = x if min is None else ops.where(x < min, min, x)
    return x if max is None else ops.where(x > max, max, x)


def reduce_min(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return -ops.reduce_max(-x, axis, keepdims)


def norm(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """Return the Euclidean norm, rescaling very large and very small values to avoid overflow."""
    peak = _peak(ops.absolute(x), axis)
    is_tiny = ops.logical_and(peak > 0, peak < 1e-15)  # its square would leave float32's range
    is_huge = ops.logical_and(peak > 1e15, peak < math.inf)
    scale = ops.where(ops.logical_or(is_tiny, is_huge), peak, 1)
    squares = ops.reduce_sum(square(x / scale), axis, keepdims=True)
    # At the origin the gradient is 0, not NaN.
    result = scale * ops.sqrt(ops.mask(ops.logical_not(ops.equal(squares, 0)), squares))
    return result if keepdims else ops.squeeze(result, ops.axes_of(x, axis))


def _peak(x: Value, axis: Axes) -> Value:
    """Return the maximum, to subtract before `exp`. It cancels out, so it needs no gradient."""
    return ops.stop_gradient(ops.reduce_max(ops.real(x), axis, keepdims=True))


def logsumexp(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    peak = _peak(x, axis)
    peak = ops.mask(ops.absolute(peak) < math.inf, peak)  # inf - inf would be NaN
    result = peak + ops.log(ops.reduce_sum(ops.exp(x - peak), axis, keepdims=True))
    return result if keepdims else ops.squeeze(result, ops.axes_of(x, axis))


def softmax(x: Value, axis: Axes = -1) -> Value:
    powers = ops.exp(x - _peak(x, axis))
    return powers * (1 / ops.reduce_sum(powers, axis, keepdims=True))


def log_softmax(x: Value, axis: Axes = -1) -> Value:
    shifted = x - _peak(x, axis)
    return shifted - ops.log(ops.reduce_sum(ops.exp(shifted), axis, keepdims=True))


def cross_entropy(logits: Value, index: Value, smoothing: float = 0) -> Value:
    """Return the cross-entropy of class indices under logits, with optional label smoothing."""
    if not logits.shape or logits.shape[:-1] != index.shape:
        raise ShapeError(
            f"logits {show(logits.shape)} do not fit class indices {show(index.shape)}",
            help="logits have the indices' shape and one more axis, of classes",
        )
    if smoothing < 0 or smoothing > 1:
        raise ShapeError(f"`smoothing` is {smoothing}", help="give a fraction from 0 to 1")
    shifted = logits - _peak(logits, -1)
    score = ops.reduce_sum(ops.mask(ops.matches(index, logits.shape[-1]), shifted), -1)
    if smoothing:
        score = score * (1 - smoothing) + ops.mean(shifted, -1) * smoothing
    return ops.log(ops.reduce_sum(ops.exp(shifted), -1)) - score


def paired(prediction: Value, target: Value) -> tuple[Value, Value]:
    """Return both values as floats of one shape, dropping a last axis of length 1 if necessary.

    Broadcasting is refused, because a mean would then hide a wrong shape.
    """
    if prediction.shape == target.shape:
        return ops.real(prediction), ops.real(target)
    for shape, longer in ((target.shape, prediction.shape), (prediction.shape, target.shape)):
        if longer == (*shape, 1):
            return ops.reshape(ops.real(prediction), shape), ops.reshape(ops.real(target), shape)
    raise ShapeError(
        f"a prediction of shape {show(prediction.shape)} "
        f"does not fit a target of shape {show(target.shape)}",
        help="make the shapes equal: a loss does not broadcast",
    )


def binary_cross_entropy(logit: Value, y: Value) -> Value:
    logit, y = paired(logit, y)
    return ops.softplus(logit) - logit * y


def mse(prediction: Value, target: Value) -> Value:
    return square(ops.subtract(*paired(prediction, target)))


def mae(prediction: Value, target: Value) -> Value:
    return ops.absolute(ops.subtract(*paired(prediction, target)))


def huber(prediction: Value, target: Value, delta: float = 1.0) -> Value:
    error = ops.subtract(*paired(prediction, target))
    size = ops.absolute(error)
    return ops.where(size < delta, square(error) * 0.5, (size - delta / 2) * delta)


def attention(
    queries: Value,
    keys: Value,
    values: Value,
    *,
    causal: bool = False,
    lengths: Value | None = None,
    mask: Value | None = None,
    offset: Value | None = None,
    dropout: Callable[[Value], Value] | None = None,
) -> Value:
    """Return scaled dot-product attention from `[T, H, D]` queries to `[S, G, D]` keys and values.

    Each run of `H / G` heads shares its keys. A query sees the first `lengths` keys, where `mask`
    is true, and with `causal` only up to its own position, which counts from `offset`. One that
    sees no key gives zeros. `dropout` is applied to the weights.
    """
    shapes = queries.shape, keys.shape, values.shape
    (_, heads, width), (size, groups, key_width), _ = shapes
    if width != key_width or heads % groups != 0 or values.shape[:-1] != (size, groups):
        raise ShapeError(
            "queries {}, keys {} and values {} do not fit".format(*map(show, shapes)),
            help="they are [T, H, D], [S, G, D] and [S, G, E], where G divides H",
        )
    arrays = ops.unify(queries, keys, values, least="float")
    bounds = [lengths or ops.constant(size), offset] if offset else [lengths] if lengths else []
    if mask or dropout or any(x.shape or x.type.dtype != "int64" for x in bounds):
        return plain_attention(*arrays, *bounds, causal=causal, mask=mask, dropout=dropout)
    return DotProductAttention(causal)(*arrays, *bounds)
