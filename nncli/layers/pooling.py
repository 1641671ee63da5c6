"""Layers that change a row's spatial size, and have no tensors."""

import math

from nncli.layers.shapes import Spacing, check_fit, per_axis, spatial_sizes
from nncli.plugin import (
    Count,
    Layer,
    ModuleNode,
    Natural,
    NncliError,
    OneOrMany,
    Scope,
    ShapeError,
    Value,
    layer,
    layer_ops,
    ops,
    show,
)


class _Pooling(Layer):
    """A `_Pooling` layer reduces each window of its input to one value for each channel."""

    size: OneOrMany[Count] = (2,)
    """The window's size: one number, or one for each spatial axis, as are the next two."""
    stride: OneOrMany[Spacing] | None = None
    """How far apart the windows start. Default: `size`."""
    padding: OneOrMany[Natural] = (0,)
    """Elements added at each end of an axis."""

    def windows(self, x: Value, fill: float) -> tuple[Value, tuple[int, ...]]:
        """Pad `x` with `fill`. Return it as `[H', size, W', size, C]`, and the `size` axes."""
        sizes = spatial_sizes(x)
        window, padding = per_axis(self, "size", sizes), per_axis(self, "padding", sizes)
        stride = per_axis(self, "stride" if self.stride else "size", sizes)
        if any(2 * more > size for more, size in zip(padding, window, strict=True)):
            message = "`padding` is more than half of `size`, so a window could hold nothing"
            raise NncliError(message, self.span("padding"), help="lower it")
        check_fit(window, tuple(n + 2 * more for n, more in zip(sizes, padding, strict=True)))
        x = ops.real(x)
        for axis, width in enumerate(padding):
            x = ops.pad(x, axis, width, fill)
        for axis, (size, step) in enumerate(zip(window, stride, strict=True)):
            x = ops.windows(x, 2 * axis, size, step)
        return x, tuple(range(-2 * len(sizes), 0, 2))


@layer("max_pool")
class MaxPool(_Pooling):
    """The largest element of each window, as `torch.nn.MaxPool1d` or `MaxPool2d`."""

    def build(self, scope: Scope, x: Value) -> Value:
        return layer_ops.first_max(*self.windows(x, -math.inf))


@layer("avg_pool")
class AvgPool(_Pooling):
    """The mean of each window, padding included, as `torch.nn.AvgPool1d` or `AvgPool2d`."""

    def build(self, scope: Scope, x: Value) -> Value:
        return ops.mean(*self.windows(x, 0))


@layer("global_pool")
class GlobalPool(Layer):
    """The mean over all axes but the last."""

    def build(self, scope: Scope, x: Value) -> Value:
        if not x.shape:
            raise ShapeError(f"the shape {show(x.shape)} has no channels", help="remove this layer")
        return ops.mean(x, range(len(x.shape) - 1))


@layer("upsample")
class Upsample(Layer):
    """Repeats each element along the spatial axes, as `torch.nn.Upsample` in its nearest mode."""

    size: OneOrMany[Count] = (2,)
    """The factor: one number, or one for each spatial axis."""

    def build(self, scope: Scope, x: Value) -> Value:
        sizes, channels = spatial_sizes(x), x.shape[-1]
        pairs = list(zip(sizes, per_axis(self, "size", sizes), strict=True))
        x = ops.reshape(x, [*(each for size in sizes for each in (size, 1)), channels])
        x = ops.broadcast(x, (*(each for pair in pairs for each in pair), channels))
        return ops.reshape(x, [*map(math.prod, pairs), channels])


@layer("flatten")
class Flatten(Layer):
    """A row as a vector, channels first, so that the next layer's PyTorch weights fit."""

    def build(self, scope: Scope, x: Value) -> Value:
        order = [-1, *range(len(x.shape) - 1)] if x.shape else []
        return ops.reshape(ops.transpose(x, order), [-1])

    def invert(self, module: ModuleNode, y: Value) -> Value:
        assert module.ends
        shape = module.ends.input.shape
        order = [*range(1, len(shape)), 0] if shape else []
        return ops.transpose(ops.reshape(y, shape[-1:] + shape[:-1]), order)
