"""This module defines `conv` and `conv_transpose`, on `[L, C]` and `[H, W, C]` inputs."""

import math
from typing import Literal

from nncli import plugin as nn
from nncli.layers.shapes import Spacing, check_fit, per_axis, spatial_sizes
from nncli.plugin import NncliError, Scope, Shape, ShapeError, Value, layer, layer_ops, ops, show


class _Convolution(nn.ActivatedLayer):
    """A `_Convolution` holds the options and tensors that both directions share."""

    filters: nn.Count
    """Channels of the result."""
    kernel: nn.OneOrMany[nn.Count]
    """The window's size: one number, or one for each spatial axis, as are the next three."""
    stride: nn.OneOrMany[Spacing] = (1,)
    """How far apart the windows start."""
    padding: Literal["same"] | nn.OneOrMany[nn.Natural] = (0,)
    """Zeros at each end of an axis, or `same`, with which only `stride` changes the size."""
    dilation: nn.OneOrMany[Spacing] = (1,)
    """How far apart a window's elements are."""
    groups: nn.Count = 1
    """Channels are convolved in this many separate groups."""
    bias: nn.Bool = True
    """Whether to add a learned offset."""
    init: nn.Init | None = None
    """How the weight starts. Default: uniform within 1 / sqrt(fan in)."""

    def extent(self, sizes: Shape) -> Shape:
        """Return the size that the dilated kernel covers along each spatial axis."""
        pairs = zip(per_axis(self, "kernel", sizes), per_axis(self, "dilation", sizes), strict=True)
        return tuple((kernel - 1) * dilation + 1 for kernel, dilation in pairs)

    def convolve(
        self, scope: Scope, x: Value, result: Shape, before: Shape, *, transposed: bool = False
    ) -> Value:
        """Declare the tensors and apply them. `result` is the output's spatial shape."""
        sizes, channels = x.shape[:-1], x.shape[-1]
        if channels % self.groups != 0 or self.filters % self.groups != 0:
            raise NncliError(
                f"`groups` must divide the {channels!r} channels and {self.filters!r} filters",
                self.span("groups"),
                help="choose a common divisor of the two",
            )
        outputs, inputs = (channels, self.filters) if transposed else (self.filters, channels)
        shape = (outputs, inputs // self.groups, *per_axis(self, "kernel", sizes))
        default = nn.by_fan_in(math.prod(shape[1:]))
        weight = scope.param("weight", shape, default if self.init is None else self.init)

        line = (1,) * (2 - len(sizes))  # a sequence is an image of one line
        filters = ops.transpose(ops.reshape(weight, (*shape[:2], *line, *shape[2:])), [0, 2, 3, 1])
        stride, dilation = (line + per_axis(self, key, sizes) for key in ("stride", "dilation"))
        before, result = (0,) * len(line) + before, (*result, self.filters)
        image = ops.reshape(ops.real(x), line + x.shape)
        y = layer_ops.convolve(
            image, filters, line + result, stride, dilation, before, transposed=transposed
        )
        y = ops.reshape(y, result)
        return y + scope.param("bias", (self.filters,), default) if self.bias else y


@layer("conv")
class ConvLayer(_Convolution):
    """A convolution: `torch.nn.Conv1d` on `[L, C]`, or `Conv2d` on `[H, W, C]`."""

    def build(self, scope: Scope, x: Value) -> Value:
        sizes = spatial_sizes(x)
        extent, stride = self.extent(sizes), per_axis(self, "stride", sizes)
        if self.padding == "same":
            added = [each - 1 for each in extent]
        else:
            added = [2 * each for each in per_axis(self, "padding", sizes)]
        padded = tuple(size + more for size, more in zip(sizes, added, strict=True))
        check_fit(extent, padded)
        counts = [(n - r) // s + 1 for n, r, s in zip(padded, extent, stride, strict=True)]
        before = tuple(each // 2 for each in added)
        return self.convolve(scope, x, tuple(counts), before)


@layer("conv_transpose")
class ConvTransposeLayer(_Convolution):
    """A transposed convolution, as `torch.nn.ConvTranspose1d` or `ConvTranspose2d`."""

    output_padding: nn.OneOrMany[nn.Natural] = (0,)
    """Further elements at the end of each axis of the result."""

    def build(self, scope: Scope, x: Value) -> Value:
        sizes = spatial_sizes(x)
        extent, stride = self.extent(sizes), per_axis(self, "stride", sizes)
        if self.padding == "same":
            if any(self.output_padding):
                message = "`same` fixes the size, so it takes no `output_padding`"
                raise NncliError(message, self.span("output_padding"), help="remove it")
            before = tuple(max(0, r - s + 1) // 2 for r, s in zip(extent, stride, strict=True))
            result = [size * step for size, step in zip(sizes, stride, strict=True)]
        else:
            before, extra = (per_axis(self, key, sizes) for key in ("padding", "output_padding"))
            axes = zip(sizes, stride, extent, before, extra, strict=True)
            result = [(size - 1) * s + r - 2 * cut + more for size, s, r, cut, more in axes]
        if any(size < 1 for size in result):
            raise ShapeError(f"`padding` leaves nothing of {show(x.shape)}", help="lower it")
        return self.convolve(scope, x, tuple(result), before, transposed=True)
