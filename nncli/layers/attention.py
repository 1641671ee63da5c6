"""This module defines the `attention` layer: multi-head attention with PyTorch's tensors."""

from nncli import plugin as nn
from nncli.plugin import NncliError, Scope, ShapeError, Value, composites, layer, ops, show


@layer("attention")
class Attention(nn.RaggedLayer):
    """Attention on `[T, C]`, as `torch.nn.MultiheadAttention`.

    With `from: [queries, memory]` it is cross-attention. A query that may see no key, as in an
    empty text, attends to nothing and gives the output's bias.
    """

    heads: nn.Count = 1
    """How many heads share the channels."""
    causal: nn.Bool = False
    """Whether a position sees only itself and those before it."""
    lengths: nn.Expr | None = None
    """How many positions of the memory are real, such as `text.length`. The rest are hidden."""
    init: nn.Init | None = None
    """How the weights start. Default: PyTorch's."""

    input_counts = (1, 2)

    def build(self, scope: Scope, x: Value, memory: Value | None = None) -> Value:
        memory = memory or x
        for each in (x, memory):
            if len(each.shape) != 2:
                raise ShapeError(
                    f"`attention` needs a sequence [T, C], but got {show(each.shape)}",
                    help="pass indices through an `embedding`, or `reshape` the input",
                )
        width = x.shape[1]
        if width % self.heads != 0:
            message = f"`heads` must divide the {width} channels"
            raise NncliError(message, self.span("heads"), help="choose a divisor")

        lengths = self.row_lengths(scope, memory.shape[0])
        queries, keys, values = self._projected(scope, x, memory)
        mixed = composites.attention(queries, keys, values, causal=self.causal, lengths=lengths)
        mixed = ops.reshape(mixed, x.shape)
        init = nn.by_fan_in(width) if self.init is None else self.init
        weight = scope.param("out_proj.weight", (width, width), init)
        return ops.linear(mixed, weight, scope.param("out_proj.bias", (width,), 0))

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
