"""This module defines rotary positions, which `attention` applies to its queries and keys."""

import numpy as np

from nncli import plugin as nn
from nncli.plugin import NncliError, Value, ops


class Rotary(nn.Options):
    """Rotary positions. Entry i of a head turns with entry i + half, as in Llama."""

    shorthand = "base"

    base: nn.Positive = 10000
    """Pair i of n turns by `base ** (-i / n)` radians a position."""
    factor: nn.Positive = 1
    """How many times more slowly the pairs turn, to reach longer texts."""
    ramp: tuple[nn.Positive, nn.Positive] | None = None
    """The wavelengths at which `factor` starts to apply, and applies in full, as in Llama 3."""

    def rotated(self, x: Value) -> Value:
        """Turn each head of `[T, heads, D]` by its position."""
        steps, heads, width = x.shape
        if isinstance(width, nn.Unknown):
            return x
        if width % 2:
            message = f"rotary positions need heads of an even size, but these have {width}"
            raise NncliError(message, self.span(), help="change `heads` or the channels")
        angles = np.arange(steps).reshape(-1, 1, 1, 1) * self._frequencies(width // 2)
        cos, sin = ops.constant(np.cos(angles)), ops.constant(np.sin(angles) * [[-1], [1]])
        halves = ops.reshape(x, [steps, heads, 2, width // 2])
        return ops.reshape(halves * cos + ops.flip(halves, [-2]) * sin, x.shape)

    def _frequencies(self, pairs: int) -> nn.Array:
        plain = self.base ** (-np.arange(pairs) / pairs)
        kept = np.zeros(pairs)
        if self.ramp:
            kept = np.interp(plain / (2 * np.pi), [1 / max(self.ramp), 1 / min(self.ramp)], [0, 1])
        scaled: nn.Array = plain * (kept + (1 - kept) / self.factor)
        return scaled
