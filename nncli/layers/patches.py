"""The `patches` layer cuts an image or a sequence into receptive fields."""

import math

from nncli.layers.shapes import per_axis, spatial_sizes
from nncli.plugin import (
    Bool,
    Count,
    Layer,
    ModuleNode,
    NncliError,
    OneOrMany,
    Scope,
    Shape,
    ShapeError,
    Value,
    layer,
    layer_ops,
    ops,
    show,
)


@layer("patches")
class Patches(Layer):
    """Cuts `[H, W, C]` into `[fields, size * size * C]`, or `[L, C]` into `[fields, size * C]`.

    Fields and their pixels are row-major, with channels innermost.
    """

    size: OneOrMany[Count]
    """A field's size: one number, or one for each spatial axis, as is `stride`."""
    stride: OneOrMany[Count] | None = None
    """How far apart the fields start. Default: `size`."""
    crop: Bool = False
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

    def invert(self, module: ModuleNode, y: Value) -> Value:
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
