"""This module defines the layers that only change a spatial shape: pooling, upsampling, patches."""

import math

from nncli import plugin as nn
from nncli.layers.shapes import Spacing, check_fit, per_axis, spatial_sizes
from nncli.plugin import NncliError, Scope, Shape, ShapeError, Value, layer, layer_ops, ops, show


class _Pooling(nn.Layer):
    """A `_Pooling` layer reduces each window of its input to one value for each channel."""

    size: nn.OneOrMany[nn.Count] = (2,)
    """The window's size: one number, or one for each spatial axis, as are the next two."""
    stride: nn.OneOrMany[Spacing] | None = None
    """How far apart the windows start. Default: `size`."""
    padding: nn.OneOrMany[nn.Natural] = (0,)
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
class GlobalPool(nn.Layer):
    """The mean over all axes but the last."""

    def build(self, scope: Scope, x: Value) -> Value:
        if not x.shape:
            raise ShapeError(f"the shape {show(x.shape)} has no channels", help="remove this layer")
        return ops.mean(x, range(len(x.shape) - 1))


@layer("upsample")
class Upsample(nn.Layer):
    """Repeats each element along the spatial axes, as `torch.nn.Upsample` in its nearest mode."""

    size: nn.OneOrMany[nn.Count] = (2,)
    """The factor: one number, or one for each spatial axis."""

    def build(self, scope: Scope, x: Value) -> Value:
        sizes, channels = spatial_sizes(x), x.shape[-1]
        pairs = list(zip(sizes, per_axis(self, "size", sizes), strict=True))
        x = ops.reshape(x, [*(each for size in sizes for each in (size, 1)), channels])
        x = ops.broadcast(x, (*(each for pair in pairs for each in pair), channels))
        return ops.reshape(x, [*map(math.prod, pairs), channels])


@layer("flatten")
class Flatten(nn.Layer):
    """A row as a vector, channels first, so that the next layer's PyTorch weights fit."""

    def build(self, scope: Scope, x: Value) -> Value:
        order = [-1, *range(len(x.shape) - 1)] if x.shape else []
        return ops.reshape(ops.transpose(x, order), [-1])

    def invert(self, module: nn.ModuleNode, y: Value) -> Value:
        assert module.ends
        shape = module.ends.input.shape
        order = [*range(1, len(shape)), 0] if shape else []
        return ops.transpose(ops.reshape(y, shape[-1:] + shape[:-1]), order)


@layer("patches")
class Patches(nn.Layer):
    """Cuts `[H, W, C]` into `[fields, size * size * C]`, or `[L, C]` into `[fields, size * C]`.

    Fields and their pixels are row-major, with channels innermost.
    """

    size: nn.OneOrMany[nn.Count]
    """A field's size: one number, or one for each spatial axis, as is `stride`."""
    stride: nn.OneOrMany[nn.Count] | None = None
    """How far apart the fields start. Default: `size`."""
    crop: nn.Bool = False
    """Whether to drop the pixels beyond the last field. Otherwise they are an error."""

    def build(self, scope: Scope, x: Value) -> Value:
        sizes, (window, stride) = spatial_sizes(x), self._window(x)
        left = [(n - size) % step for n, size, step in zip(sizes, window, stride, strict=True)]
        if any(each > 0 for each in left) and not self.crop:
            raise NncliError(
                f"`{scope.path}` leaves {show(left)} pixels of {show(sizes)} over",
                self.span("stride" if self.stride else "size"),
                help="choose a `size` and `stride` that fit, or drop them with `crop: true`",
            )
        for axis, (size, step) in enumerate(zip(window, stride, strict=True)):
            x = ops.windows(x, 2 * axis, size, step)
        fields = math.prod(x.shape[:-1:2])
        return ops.reshape(ops.transpose(x, _fields_first(len(sizes))), (fields, -1))

    def invert(self, module: nn.ModuleNode, y: Value) -> Value:
        """Return the image in which each pixel is the mean of the fields that hold it, or 0."""
        assert module.ends
        *sizes, channels = module.ends.input.shape
        window, stride = self._window(module.ends.input)
        grid = [(n - size) // step + 1 for n, size, step in zip(sizes, window, stride, strict=True)]
        order = _fields_first(len(sizes))

        def added(fields: Value) -> Value:
            total = ops.transpose(fields, [order.index(axis) for axis in range(len(order))])
            for axis in range(-1, -1 - len(sizes), -1):
                total = layer_ops.overlap_add(total, axis - 1, stride[axis], sizes[axis])
            return total

        counts = added(ops.broadcast(ops.constant(1.0), (*grid, *window, 1)))
        return added(ops.reshape(ops.real(y), (*grid, *window, channels))) / ops.maximum(counts, 1)

    def _window(self, x: Value) -> tuple[Shape, Shape]:
        """Return a field's size and the stride, with one number for each spatial axis."""
        sizes = spatial_sizes(x)
        window = per_axis(self, "size", sizes)
        stride = per_axis(self, "stride" if self.stride else "size", sizes)
        if any(extent > size for extent, size in zip(window, sizes, strict=True)):
            message = f"a field of {show(window)} does not fit in {show(sizes)}"
            raise ShapeError(message, help="lower `size`; channels are the last axis")
        return window, stride


def _fields_first(rank: int) -> Shape:
    """Return the transposition of `[down, height, across, width, C]` that puts fields first."""
    return (*range(0, 2 * rank, 2), *range(1, 2 * rank, 2), 2 * rank)
