"""This module defines the layers that augment data in training, and are the identity outside it."""

import math
from collections.abc import Callable
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from nncli import plugin as nn
from nncli.layers.shapes import per_axis, spatial_sizes
from nncli.layers.stochastic import Probability
from nncli.plugin import (
    ModuleNode,
    NncliError,
    Scope,
    Shape,
    ShapeError,
    Value,
    composites,
    layer,
    layer_ops,
    noise,
    ops,
    show,
)

_LUMA = 0.2989, 0.587, 0.114


class _Augmentation(nn.Layer):
    """An `_Augmentation` draws once for its input and for the fields that belong with it."""

    with_: nn.OneOrMany[nn.Text] = Field((), alias="with")
    """Fields that get the same change, such as a picture's mask. The loss sees them changed."""

    def companions(self, scope: Scope, x: Value, sizes: Shape = ()) -> layer_ops.Companions:
        """Return the fields of `with`, whose shapes must start with `sizes`."""
        found = layer_ops.Companions.of(scope, x, self.with_, self.span("with"))
        if sizes and "with_" not in self.model_fields_set:
            found.refuse_left_masks(x, self.key_span())
        for module in (each for field in found.fields for each in field.walk()):
            if module.value and module.value.shape[: len(sizes)] != sizes:
                raise NncliError(
                    f"`{module.path}` is {show(module.value.shape)}, "
                    f"which does not start with the input's {show(sizes)}",
                    self.span("with"),
                    help="a field moves with the input only if it has a value at each position",
                )
        return found

    def moved(self, scope: Scope, x: Value, sizes: Shape, move: Callable[[Value], Value]) -> Value:
        """In training, apply `move` to the first axes of the input and of its companions."""
        companions = self.companions(scope, x, sizes)
        if not scope.training:
            return x
        companions.change(lambda each, _: move(each))
        return move(x)


@layer("random_flip")
class RandomFlip(_Augmentation):
    """Reverses an axis of some rows in training."""

    axis: nn.Int = -2
    """The default is an image's width: it is mirrored left to right."""
    rate: Probability = 0.5
    """The chance that a row is reversed."""

    def build(self, scope: Scope, x: Value) -> Value:
        axis = ops.negative_axis(self.axis, x.shape) + len(x.shape)
        flips = noise.uniform(scope.fresh_key(), ()) < self.rate
        sizes = x.shape[: axis + 1]
        return self.moved(scope, x, sizes, lambda y: ops.where(flips, ops.flip(y, [axis]), y))


@layer("random_crop")
class RandomCrop(_Augmentation):
    """Shifts each row at random in training: it is padded with zeros and cropped to its size."""

    padding: nn.OneOrMany[nn.Natural] = (4,)
    """The largest shift: one number, or one for each spatial axis."""

    def build(self, scope: Scope, x: Value) -> Value:
        sizes = spatial_sizes(x)
        widths = {axis: n for axis, n in enumerate(per_axis(self, "padding", sizes)) if n}
        starts = {
            axis: ops.cast(noise.uniform(scope.fresh_key(), ()) * (2 * width + 1), "int64")
            for axis, width in widths.items()
        }

        def shifted(y: Value) -> Value:
            for axis, width in widths.items():
                y = _take(ops.pad(y, axis, width), axis, starts[axis] + ops.arange(sizes[axis]))
            return y

        return self.moved(scope, x, sizes, shifted)


@layer("random_resized_crop")
class RandomResizedCrop(_Augmentation):
    """Enlarges a random part of `[H, W, C]` to the whole size in training.

    Numbers are interpolated bilinearly. Class ids and fields with blanks take the nearest pixel.
    """

    scale: nn.OneOrMany[Annotated[float, nn.Number(above=0, at_most=1)]] = (0.08, 1.0)
    """The least and the greatest share of the area."""
    ratio: nn.OneOrMany[nn.Positive] = (0.75, 4 / 3)
    """The least and the greatest factor on the width over the height."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, ends in ("scale", self.scale), ("ratio", self.ratio):
            if len(ends) != 2 or ends[0] > ends[1]:
                raise nn.OptionError(f"`{key}` is not a range", key, "write `[least, greatest]`")
        return self

    def build(self, scope: Scope, x: Value) -> Value:
        sizes = _picture(x)[:2]
        companions = self.companions(scope, x, sizes)
        if not scope.training:
            return x
        area = _between(scope, *self.scale)
        ratio = ops.exp(_between(scope, *map(math.log, self.ratio)))
        centres = []
        for size, square in zip(sizes, (area / ratio, area * ratio), strict=True):
            share = ops.minimum(ops.sqrt(square), 1)
            start = _between(scope, 0, 1) * size * (1 - share)
            centres.append(start + (ops.arange(size) + 0.5) * share - 0.5)

        def resized(y: Value, field: ModuleNode | None = None) -> Value:
            blends = y.type.is_float and not (field and "known" in field.members)
            for axis, at in enumerate(centres):
                y = _sampled(y, axis, at, blends)
            return y

        companions.change(resized)
        return resized(x)


@layer("color_jitter")
class ColorJitter(_Augmentation):
    """Changes a picture's brightness, contrast, saturation and hue in training, in that order.

    Pixels are in 0..1, or as the field's `preprocessor` gives them. Class ids stay as they are.
    """

    brightness: nn.NonNegative = 0
    """How far from 1 the factor on the pixels may be."""
    contrast: nn.NonNegative = 0
    """The same for their distance from the picture's mean grey."""
    saturation: nn.NonNegative = 0
    """The same for their distance from their own grey."""
    hue: Annotated[float, nn.Number(at_least=0, at_most=0.5)] = 0
    """The largest turn of the colour wheel, as a share of the whole."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.model_fields_set & {"brightness", "contrast", "saturation", "hue"}:
            raise nn.OptionError("this changes nothing", "brightness", "add `brightness: 0.2`, say")
        return self

    def build(self, scope: Scope, x: Value) -> Value:
        companions = self.companions(scope, x)
        widths = self.brightness, self.contrast, self.saturation
        factors = [_between(scope, max(0, 1 - width), 1 + width) for width in widths]
        turn = _between(scope, -self.hue, self.hue)

        def jittered(y: Value) -> Value:
            if _picture(y)[2] not in (1, 3):
                message = f"a picture has 1 or 3 channels, but this is {show(y.shape)}"
                raise ShapeError(message, help="give the field `channels: 3`")
            mean, deviation = layer_ops.pixel_scale(scope, y)
            return (self._jittered(y * deviation + mean, factors, turn) - mean) / deviation

        result = jittered(x)
        if not scope.training:
            return x
        companions.change(lambda y, _: jittered(y) if y.type.is_float else y)
        return result

    def _jittered(self, x: Value, factors: list[Value], turn: Value) -> Value:
        low, high = ops.minimum(x, 0), ops.maximum(x, 1)  # a deep image may be brighter than 1
        has_colour = not ops.is_one(x.shape[2])

        def grey() -> Value:
            return ops.reduce_sum(x * ops.constant(np.array(_LUMA)), -1, True) if has_colour else x

        def blended(factor: Value, other: Value) -> Value:
            return composites.clip(x * factor + other * (1 - factor), low, high)

        x = blended(factors[0], ops.constant(0.0)) if self.brightness else x
        x = blended(factors[1], ops.mean(grey())) if self.contrast else x
        x = blended(factors[2], grey()) if self.saturation and has_colour else x
        return _turned(x, turn) if self.hue and has_colour else x


@layer("mixup")
class Mixup(_Augmentation):
    """Blends each row with the one before it in the batch, in training.

    The loss is blended alike from its values with either row's fields of `with`.
    """

    with_: nn.OneOrMany[nn.Text] = Field(alias="with")
    """The targets, or `[]` for none."""
    alpha: nn.Positive = 0.2
    """A row's shares follow the distribution Beta(alpha, alpha). It keeps the larger one."""

    def build(self, scope: Scope, x: Value) -> Value:
        scope.refuse_enclosed("`mixup`")
        if not x.type.is_float:
            raise ShapeError("class ids cannot be blended", help="put it after the `embedding`")
        companions = self.companions(scope, x)
        if not scope.training:
            return x
        # The polar method for a symmetric beta distribution, which never rejects a draw.
        radial = _between(scope, 0, 1) ** (1 / self.alpha)
        spread = (1 - radial) * ops.cos(_between(scope, 0, 2 * math.pi)) ** 2
        share = 0.5 + 0.5 * ops.sqrt(spread / (radial + spread))
        companions.mix(share)
        (other,) = layer_ops.previous_row(scope, [x])
        return x * share + other * (1 - share)


def _between(scope: Scope, low: float, high: float) -> Value:
    return low + (high - low) * noise.uniform(scope.fresh_key(), ())


def _picture(x: Value) -> Shape:
    if len(x.shape) != 3:
        message = f"the input must be [H, W, C], but is {show(x.shape)}"
        raise ShapeError(message, help="channels come last; `reshape` it")
    return x.shape


def _take(x: Value, axis: int, positions: Value) -> Value:
    return ops.subscript(x, [*[slice(None)] * axis, positions])


def _sampled(x: Value, axis: int, at: Value, blends: bool) -> Value:
    """Read an axis at real positions, from the nearest element or else from the two around each."""
    last = x.shape[axis] - 1
    at = ops.minimum(ops.maximum(at, 0), last)
    if not blends:
        return _take(x, axis, ops.cast(at + 0.5, "int64"))
    below = ops.cast(at, "int64")
    share = ops.reshape(at - below, (*at.shape, *[1] * (len(x.shape) - axis - 1)))
    return (
        _take(x, axis, below) * (1 - share) + _take(x, axis, ops.minimum(below + 1, last)) * share
    )


def _turned(x: Value, turn: Value) -> Value:
    """Turn each pixel's hue, and keep its greatest and its least channel."""
    red, green, blue = (ops.slice_axis(x, -1, slice(n, n + 1)) for n in range(3))
    top = ops.reduce_max(x, -1, True)
    chroma = top - composites.reduce_min(x, -1, True)
    others = ops.where(ops.equal(green, top), blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = ops.where(ops.equal(red, top), green - blue, others) / ops.where(chroma > 0, chroma, 1)
    sixths = hue + 6 * turn + ops.constant(np.array([5.0, 3, 1]))
    sixths = sixths - 6 * ops.floor(sixths / 6)
    return top - chroma * ops.relu(ops.minimum(ops.minimum(sixths, 4 - sixths), 1))
