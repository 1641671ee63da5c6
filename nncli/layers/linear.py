"""The `dense`, `embedding` and `param` layers."""

from __future__ import annotations

from nncli.plugin import (
    ActivatedLayer,
    Bool,
    Count,
    Init,
    Layer,
    NncliError,
    Normal,
    OneOrMany,
    Scope,
    ShapeError,
    Value,
    by_fan_in,
    layer,
    layer_ops,
    ops,
)


@layer("dense")
class Dense(ActivatedLayer):
    """An affine map of the last axis, as `torch.nn.Linear`."""

    units: Count
    """Elements in the result's last axis."""
    bias: Bool = True
    """Whether to add a learned offset."""
    init: Init | None = None
    """How the weight starts. Default: uniform within 1 / sqrt(inputs)."""

    def build(self, scope: Scope, x: Value) -> Value:
        if not x.shape:
            raise ShapeError(
                "`dense` needs a vector, but got the scalar shape []",
                help="give a number field `shape: [1]`, and a category an `embedding` or `one_hot`",
            )
        default = by_fan_in(x.shape[-1])
        init = default if self.init is None else self.init
        weight = scope.param("weight", (self.units, x.shape[-1]), init)
        bias = scope.param("bias", (self.units,), default) if self.bias else None
        return ops.linear(x, weight, bias)


@layer("embedding")
class Embedding(Layer):
    """A learned vector for each index, as `torch.nn.Embedding`."""

    units: Count
    """Elements in each vector."""
    count: Count | None = None
    """How many vectors. Default: the classes of the field that the indices come from."""
    init: Init | None = None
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
        init = Normal() if self.init is None else self.init
        return layer_ops.embed(scope, scope.param("weight", (count, self.units), init), index)


@layer("param")
class Param(Layer):
    """A learned tensor, named by the node's path. It takes no input."""

    shape: OneOrMany[Count] = ()
    """Default: a scalar."""
    init: Init = 0
    """How it starts."""

    input_counts = (0,)

    def build(self, scope: Scope) -> Value:
        return scope.param("", self.shape, self.init)
