"""This module defines the `dense`, `embedding`, `piecewise_linear` and `param` layers."""

from __future__ import annotations

import numpy as np

from nncli import plugin as nn
from nncli.layers.shapes import vector
from nncli.plugin import NncliError, Scope, ShapeError, Value, layer, layer_ops, ops, show


@layer("dense")
class Dense(nn.ActivatedLayer):
    """An affine map of the last axis, as `torch.nn.Linear`."""

    units: nn.Count
    """Elements in the result's last axis."""
    bias: nn.Bool = True
    """Whether to add a learned offset."""
    init: nn.Init | None = None
    """How the weight starts. Default: uniform within 1 / sqrt(inputs)."""
    weight: nn.Expr | None = None
    """Another node's tensor to use as the weight, such as an `embedding`'s table."""

    def build(self, scope: Scope, x: Value) -> Value:
        if not x.shape:
            raise ShapeError(
                "`dense` needs a vector, but got the scalar shape []",
                help="give a number field `shape: [1]`, and a category an `embedding` or `one_hot`",
            )
        default = nn.by_fan_in(x.shape[-1])
        init = default if self.init is None else self.init
        shape = (self.units, x.shape[-1])
        weight = scope.evaluate(self.weight) if self.weight else scope.param("weight", shape, init)
        if weight.shape != shape:
            message = f"`weight` is {show(weight.shape)}, but this layer needs {show(shape)}"
            raise NncliError(message, self.span("weight"), help="it is [units, inputs]")
        bias = scope.param("bias", (self.units,), default) if self.bias else None
        y = ops.linear(x, weight, bias)
        return layer_ops.with_adapter(scope, x, y, is_tied=self.weight is not None)


@layer("embedding")
class Embedding(nn.Layer):
    """A learned vector for each index, as `torch.nn.Embedding`."""

    units: nn.Count
    """Elements in each vector."""
    count: nn.Count | None = None
    """How many vectors. Default: the classes of the field that the indices come from."""
    init: nn.Init | None = None
    """How the table starts. Default: standard normal."""

    def build(self, scope: Scope, index: Value) -> Value:
        shared = scope.shared_shape("weight")  # a `use` may get any indices
        count = shared[0] if shared else self.count or index.type.classes
        if count is None:
            raise NncliError(
                "`embedding` cannot tell how many vectors it needs",
                help="give it a `category` or `tokens` field, or set `count`",
            )
        if count < (index.type.classes or 0):
            raise NncliError(
                f"`count` is {count}, but the indices have {index.type.classes} classes",
                self.span("count"),
                help="raise it, or remove it",
            )
        init = nn.Normal() if self.init is None else self.init
        return layer_ops.embed(scope, scope.param("weight", (count, self.units), init), index)


@layer("piecewise_linear")
class PiecewiseLinear(nn.Layer):
    """A learned piecewise-linear function of each number in 0..1, such as `FIELD.quantiles`.

    It maps `[..., N]` to `[..., N, units]`. Beyond 0 and 1 it is constant.
    """

    units: nn.Count
    """Elements in each number's vector."""
    bins: nn.Count = 32
    """The pieces, which are equally wide."""
    init: nn.Init = 0
    """How the weight, which is each piece's rise, starts."""

    def build(self, scope: Scope, x: Value) -> Value:
        weight = scope.param("weight", (vector(x).shape[-1], self.units, self.bins), self.init)
        starts = np.arange(self.bins, dtype=float)
        through = ops.expand_dims(vector(x), -1) * self.bins - ops.constant(starts)
        # Less its mean over 0..1, a piece does not shift the result, so training is better behaved.
        codes = ops.minimum(ops.relu(through), 1) - ops.constant(1 - (starts + 0.5) / self.bins)
        return ops.reduce_sum(ops.expand_dims(codes, -2) * weight, -1)


@layer("param")
class Param(nn.Layer):
    """A learned tensor, named by the node's path. It takes no input."""

    shape: nn.OneOrMany[nn.Count] = ()
    """Default: a scalar."""
    init: nn.Init = 0
    """How it starts."""

    input_counts = (0,)

    def build(self, scope: Scope) -> Value:
        return scope.param("", self.shape, self.init)
