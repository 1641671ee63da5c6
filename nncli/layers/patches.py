"""The `patches` layer cuts an image or a sequence into receptive fields."""

import math
from typing import NamedTuple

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


class _AxisWindows(NamedTuple):
    """A `_AxisWindows` describes the windows along one spatial axis."""

    axis: int
    number: int
    size: int
    stride: int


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
        sizes, windows = spatial_sizes(x), self._windows(x)
        left = [n - (w.number - 1) * w.stride - w.size for n, w in zip(sizes, windows, strict=True)]
        if any(each > 0 for each in left) and not self.crop:
            raise NncliError(
                f"`{scope.path}` leaves {show(left)} pixels of {show(sizes)} over",
                self.span("stride" if self.stride else "size"),
                help="choose a `size` and `stride` that fit, or drop them with `crop: true`",
            )
        for window in windows:
            x = ops.windows(x, window.axis, window.size, window.stride)
        fields = math.prod(window.number for window in windows)
        return ops.reshape(ops.transpose(x, _fields_first(len(sizes))), (fields, -1))

    def invert(self, module: ModuleNode, y: Value) -> Value:
        """Return the image in which each pixel is the mean of the fields that hold it, or 0."""
        assert module.ends
        image = module.ends.input
        windows, order = self._windows(image), _fields_first(len(image.shape) - 1)
        cut = (*(each.number for each in windows), *(each.size for each in windows))

        def added(fields: Value) -> Value:
            total = ops.transpose(fields, [order.index(axis) for axis in range(len(order))])
            for window in reversed(windows):
                total = layer_ops.overlap_add(
                    total, window.axis, window.stride, image.shape[window.axis]
                )
            return total

        counts = added(ops.broadcast(ops.constant(1.0), (*cut, 1)))
        return added(ops.reshape(ops.real(y), (*cut, image.shape[-1]))) / ops.maximum(counts, 1)

    def _windows(self, x: Value) -> list[_AxisWindows]:
        sizes = spatial_sizes(x)
        window = per_axis(self, "size", sizes)
        stride = per_axis(self, "stride" if self.stride else "size", sizes)
        if any(extent > size for extent, size in zip(window, sizes, strict=True)):
            message = f"a field of {show(window)} does not fit in {show(sizes)}"
            raise ShapeError(message, help="lower `size`; channels are the last axis")
        return [
            _AxisWindows(axis - len(x.shape), (n - size) // step + 1, size, step)
            for axis, (n, size, step) in enumerate(zip(sizes, window, stride, strict=True))
        ]


def _fields_first(rank: int) -> Shape:
    """Return the transposition of `[down, height, across, width, C]` that puts fields first."""
    return (*range(0, 2 * rank, 2), *range(1, 2 * rank, 2), 2 * rank)
