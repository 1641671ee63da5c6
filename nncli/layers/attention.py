"""This module defines the `attention` layer: multi-head attention with PyTorch's tensors."""

from functools import partial

from nncli import plugin as nn
from nncli.layers.rotary import Rotary
from nncli.layers.stochastic import Probability
from nncli.plugin import (
    NncliError,
    Scope,
    ShapeError,
    Value,
    composites,
    layer,
    layer_ops,
    ops,
    show,
)


@layer("attention")
class Attention(nn.RaggedLayer):
    """Attention on `[T, C]`, as `torch.nn.MultiheadAttention`.

    With `from: [queries, memory]` it is cross-attention. A query that may see no key, as in an
    empty text, attends to nothing and gives the output's bias.

    With `from: [queries, keys, values]` it has no tensors, and only mixes the values. Keys with
    fewer channels than the queries have fewer heads, each of which serves a run of the queries'.
    """

    heads: nn.Count = 1
    """How many heads share the channels."""
    causal: nn.Bool = False
    """Whether a position sees only itself and those before it."""
    lengths: nn.Expr | None = None
    """How many positions of the memory are real, such as `text.length`. The rest are hidden."""
    mask: nn.Expr | None = None
    """Which keys each query may see: booleans that broadcast to `[queries, keys]`."""
    rotary: Rotary | None = None
    """Rotary positions: their base, or `{base, factor, ramp}` to scale them."""
    dropout: Probability = 0
    """The chance that a weight is zeroed in training. Above 0, a step stores all the scores."""
    init: nn.Init | None = None
    """How the weights start. Default: PyTorch's."""

    input_counts = (1, 2, 3)

    def build(self, scope: Scope, x: Value, *others: Value) -> Value:
        for each in (x, *others):
            if len(each.shape) != 2:
                raise ShapeError(
                    f"`attention` needs a sequence [T, C], but got {show(each.shape)}",
                    help="pass indices through an `embedding`, or `reshape` the input",
                )
        width = x.shape[1]
        if width % self.heads != 0:
            message = f"`heads` must divide the {width} channels"
            raise NncliError(message, self.span("heads"), help="choose a divisor")
        if len(others) == 2:
            return self._mixed(scope, *self._split(x, *others))

        mixed = self._mixed(scope, *self._projected(scope, x, others[0] if others else x))
        init = nn.by_fan_in(width) if self.init is None else self.init
        weight = scope.param("out_proj.weight", (width, width), init)
        return ops.linear(mixed, weight, scope.param("out_proj.bias", (width,), 0))

    def _mixed(self, scope: Scope, queries: Value, keys: Value, values: Value) -> Value:
        """Attend with operands that are split into heads, and join the heads again."""
        (steps, heads, width), size = queries.shape, keys.shape[0]
        lengths, mask = self.row_lengths(scope, size), None
        if lengths and ops.number_in(lengths) == size:
            lengths = None
        if self.mask:
            mask = ops.truth(scope.evaluate(self.mask))
            sizes = zip(reversed(mask.shape), (size, steps), strict=False)
            if len(mask.shape) > 2 or any(own not in (1, wanted) for own, wanted in sizes):
                message = f"`mask` is {show(mask.shape)}, which does not fit {show((steps, size))}"
                raise NncliError(message, self.span("mask"), help="give it a row for each query")
        if self.rotary:
            queries, keys = self.rotary.rotated(queries), self.rotary.rotated(keys)
        drops = scope.training and self.dropout
        dropout = partial(layer_ops.dropout, scope, rate=self.dropout) if drops else None
        mixed = composites.attention(
            queries, keys, values, causal=self.causal, lengths=lengths, mask=mask, dropout=dropout
        )
        return ops.reshape(mixed, [steps, heads * width])

    def _split(self, queries: Value, keys: Value, values: Value) -> list[Value]:
        """Return operands that are projected already as `[T, heads, D]`."""
        width = queries.shape[1] // self.heads
        if keys.shape != values.shape:
            message = f"the keys are {show(keys.shape)}, but the values are {show(values.shape)}"
            raise ShapeError(message, help="give them one shape")
        if keys.shape[1] % width != 0 or queries.shape[1] % keys.shape[1] != 0:
            raise ShapeError(
                f"keys of {keys.shape[1]} channels do not fit {self.heads} heads of {width}",
                help="give them heads of that size, in a number that divides `heads`",
            )
        return [
            ops.reshape(ops.real(x), [x.shape[0], x.shape[1] // width, width])
            for x in (queries, keys, values)
        ]

    def _projected(self, scope: Scope, x: Value, memory: Value) -> list[Value]:
        """Return the queries, keys and values, each `[T, heads, C / heads]`."""
        width, sources = x.shape[1], (x, memory, memory)
        init = nn.XavierUniform() if self.init is None else self.init

        def thirds(tensor: Value) -> list[Value]:
            return [ops.slice_axis(tensor, 0, slice(n * width, (n + 1) * width)) for n in range(3)]

        if memory.shape[1] == width:
            weights = thirds(scope.param("in_proj_weight", (3 * width, width), init))
        else:
            weights = [
                scope.param(f"{letter}_proj_weight", (width, source.shape[1]), init)
                for letter, source in zip("qkv", sources, strict=True)
            ]
        biases = thirds(scope.param("in_proj_bias", (3 * width,), 0))
        return [
            ops.reshape(y, [y.shape[0], self.heads, -1])
            for y in map(ops.linear, sources, weights, biases)
        ]
