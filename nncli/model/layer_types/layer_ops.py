"""This module has the operations that only layers need. `nncli.plugin` offers it as `layer_ops`."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from nncli.ir import noise, ops
from nncli.ir.graph import Value
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.convolution import Conv, ConvTranspose, Geometry
from nncli.ir.primitives.elementwise import StopTrainingGradient
from nncli.ir.primitives.reductions import AcrossShards, FirstMax, Sum
from nncli.ir.primitives.windows import OverlapAdd, Windows
from nncli.ir.types import Shape
from nncli.model.augmented import Companions as Companions
from nncli.model.augmented import previous_row as previous_row
from nncli.model.core.scope import Scope
from nncli.model.expressions.unseen_labels import with_averages
from nncli.model.feeds import FeedKind, fed_inputs
from nncli.model.initialisers import by_fan_in
from nncli.model.lora import LORA_A, LORA_B
from nncli.recipe.field_spec import StandardisedImageSpec


def convolve(
    x: Value,
    filters: Value,
    result: Shape,
    stride: Shape,
    dilation: Shape,
    before: Shape,
    *,
    transposed: bool = False,
) -> Value:
    """Convolve `[H, W, C]` with `[F, height, width, C / groups]` to a value of shape `result`.

    `before` is the padding above and to the left. With `transposed`, apply the adjoint.
    """
    image, features = (result, x.shape) if transposed else (x.shape, result)
    geometry = Geometry(image, filters.shape, features, stride, dilation, before)
    return (ConvTranspose if transposed else Conv)(geometry)(x, filters)


def first_max(x: Value, axes: tuple[int, ...]) -> Value:
    """Return the maximum over negative `axes`. Among ties, the first gets the whole gradient."""
    return ops.squeeze(FirstMax(axes)(x), axes)


def overlap_add(x: Value, axis: int, stride: int, length: int) -> Value:
    """Apply the adjoint of `ops.windows`: add windows up into a negative `axis` of `length`."""
    return OverlapAdd(Windows(axis, x.shape[axis - 1], x.shape[axis], stride), length)(x)


def einsum(subscripts: str, a: Value, b: Value) -> Value:
    """Contract two values as `np.einsum` does, with subscripts such as `"ij,jk->ik"`."""
    left, right, result = subscripts.replace("->", ",").split(",")
    return Contract(left, right, result)(a, b)


def batch_count(x: Value) -> Value:
    """Return how many values each channel of `x` has in the whole batch, on all shards."""
    return AcrossShards(in_layer=True)(ops.shard_total(ops.constant(math.prod(x.shape[:-1]))))


def batch_sum(x: Value) -> Value:
    """Return the sum of each channel of `x` over the whole batch, on all shards."""
    total = Sum(tuple(range(-len(x.shape), -1)), rows=True)(x)
    return AcrossShards(in_layer=True)(ops.reshape(total, x.shape[-1:]))


def embed(scope: Scope, table: Value, index: Value) -> Value:
    """Look up rows of `table`. A class that no training row has gets the average of the others."""

    def mix(shares: Value) -> Value:
        return StopTrainingGradient()(ops.matmul(shares, table))

    if scope.pretrained:  # every row of its table has been trained
        return ops.lookup(table, index)
    return with_averages(scope, index, ops.lookup(table, index), table.shape[0], mix)


def dropout(scope: Scope, x: Value, rate: float) -> Value:
    """In training, zero elements at random and scale up the rest."""
    if not scope.training or rate == 0:
        return x
    kept = noise.uniform(scope.fresh_key(), x.shape) >= rate
    return ops.mask(kept, x * (1 / (1 - rate) if rate < 1 else 0.0))


def pixel_scale(scope: Scope, x: Value) -> tuple[Value, Value]:
    """Return the mean and deviation by which the field behind `x` has standardised its pixels."""
    specs = (scope.state.specs.get(name) for name in fed_inputs([x], FeedKind.FIELD))
    spec = next((each for each in specs if isinstance(each, StandardisedImageSpec)), None)
    mean, deviation = (spec.mean, spec.deviation) if spec else (0, 1)
    return ops.constant(np.array(mean, float)), ops.constant(np.array(deviation, float))


def with_adapter(scope: Scope, x: Value, y: Value, *, is_tied: bool) -> Value:
    """Return `y`, a linear map of `x`, plus the node's adapter if the recipe's `lora` gives one."""
    lora = scope.state.lora
    if not (lora and lora.includes(scope.owner, scope.family, is_tied=is_tied)):
        return y
    options, new = lora.options, replace(scope, pretrained=None)
    a = new.param(LORA_A, (options.rank, x.shape[-1]), by_fan_in(x.shape[-1]))
    b = new.param(LORA_B, (y.shape[-1], options.rank), 0)
    return y + ops.linear(ops.linear(dropout(scope, x, options.dropout), a) * options.scale, b)
