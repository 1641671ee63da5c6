"""This module defines the `interpolate` layer, which resamples a picture to another size."""

from typing import Literal

import numpy as np

from nncli import plugin as nn
from nncli.layers.shapes import per_axis
from nncli.plugin import Array, Scope, ShapeError, Value, layer, layer_ops, ops, show

_A = -0.75  # the slope of PyTorch's cubic kernel at 1; Pillow's is -0.5


@layer("interpolate")
class Interpolate(nn.Layer):
    """Resizes `[H, W, C]`, as `torch.nn.functional.interpolate` does without antialiasing."""

    size: nn.OneOrMany[nn.Count]
    """The result's size: one number, or the height and the width."""
    mode: Literal["bicubic", "bilinear"] = "bicubic"
    """Whether a pixel is made from the 16 nearest, or the 4."""

    def build(self, scope: Scope, x: Value) -> Value:
        if len(x.shape) != 3:
            message = f"the input must be [H, W, C], but is {show(x.shape)}"
            raise ShapeError(message, help="channels come last; `reshape` it")
        old, new = x.shape[:2], per_axis(self, "size", x.shape[:2])
        if any(isinstance(size, nn.Unknown) for size in (*old, *new)):
            return ops.broadcast(ops.mean(x, [0, 1]), (*new, x.shape[2]))
        if old == new:
            return ops.real(x)
        down, across = (ops.constant(_weights(*x, self.mode)) for x in zip(old, new, strict=True))
        rows = layer_ops.einsum("ih,hwc->iwc", down, ops.real(x))
        return layer_ops.einsum("jw,iwc->ijc", across, rows)


def _weights(old: int, new: int, mode: str) -> Array:
    """Return the `[new, old]` matrix that resamples one axis. The ends are repeated outwards."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d = np.abs(taps - centres)
    cubic = np.where(d <= 1, ((_A + 2) * d - _A - 3) * d**2 + 1, _A * (((d - 5) * d + 8) * d - 4))
    shares = cubic if mode == "bicubic" else np.maximum(1 - d, 0)
    weights = np.zeros((new, old))
    np.add.at(weights, (np.arange(new)[:, None], taps.clip(0, old - 1)), shares)
    return weights
