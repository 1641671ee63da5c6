"""This module defines the layers that add noise in training, and are the identity outside it."""

from typing import Annotated

from nncli.layers.shapes import per_axis, spatial_sizes
from nncli.plugin import (
    Int,
    Layer,
    Natural,
    Number,
    OneOrMany,
    Scope,
    Value,
    layer,
    layer_ops,
    noise,
    ops,
)

Probability = Annotated[float, Number(at_least=0, at_most=1)]


@layer("dropout")
class Dropout(Layer):
    """Zeroes elements at random in training and scales up the rest, as `torch.nn.Dropout`."""

    rate: Probability = 0.5
    """The chance that an element is zeroed."""

    def build(self, scope: Scope, x: Value) -> Value:
        return layer_ops.dropout(scope, x, self.rate)


@layer("random_flip")
class RandomFlip(Layer):
    """Reverses an axis of some rows in training."""

    axis: Int = -2
    """The default is an image's width: it is mirrored left to right."""
    rate: Probability = 0.5
    """The chance that a row is reversed."""

    def build(self, scope: Scope, x: Value) -> Value:
        flipped = ops.flip(x, [self.axis])
        if not scope.training:
            return x
        return ops.where(noise.uniform(scope.fresh_key(), ()) < self.rate, flipped, x)


@layer("random_crop")
class RandomCrop(Layer):
    """Shifts each row at random in training: it is padded with zeros and cropped to its size."""

    padding: OneOrMany[Natural] = (4,)
    """The largest shift: one number, or one for each spatial axis."""

    def build(self, scope: Scope, x: Value) -> Value:
        sizes = spatial_sizes(x)
        for axis, width in enumerate(per_axis(self, "padding", sizes)):
            if scope.training and width:
                start = ops.cast(noise.uniform(scope.fresh_key(), ()) * (2 * width + 1), "int64")
                positions = start + ops.arange(sizes[axis])
                x = ops.subscript(ops.pad(x, axis, width), [*[slice(None)] * axis, positions])
        return x
