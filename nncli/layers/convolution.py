"""Convolutions on `[L, C]` and `[H, W, C]`."""

import math
from typing import Literal

from nncli.diagnostics import NncliError
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.primitives.convolution import Conv, ConvTranspose
from nncli.ir.primitives.geometry import Geometry
from nncli.ir.types import Shape, ShapeError, show
from nncli.layers.spatial import Spacing, check_fit, per_axis, spatial_sizes
from nncli.model.core.scope import Scope
from nncli.model.initialisers import Init, by_fan_in
from nncli.model.layer_types.registry import ActivatedLayer, layer
from nncli.recipe.options import Bool, Count, Natural, OneOrMany


class _Convolution(ActivatedLayer):
    filters: Count
    """Channels of the result."""
    kernel: OneOrMany[Count]
    """The window's size: one number, or one for each spatial axis, as are the next three."""
    stride: OneOrMany[Spacing] = (1,)
    """How far apart the windows start."""
    padding: Literal["same"] | OneOrMany[Natural] = (0,)
    """Zeros at each end of an axis, or `same`, with which only `stride` changes the size."""
    dilation: OneOrMany[Spacing] = (1,)
    """How far apart a window's entries are."""
    groups: Count = 1
    """Channels are convolved in this many separate groups."""
    bias: Bool = True
    """Whether to add a learned offset."""
    init: Init | None = None
    """How the weight starts. Default: uniform within 1 / sqrt(fan in)."""

    def reach(self, sizes: Shape) -> Shape:
        pairs = zip(per_axis(self, "kernel", sizes), per_axis(self, "dilation", sizes), strict=True)
        return tuple((kernel - 1) * dilation + 1 for kernel, dilation in pairs)

    def convolve(
        self,
        scope: Scope,
        x: Value,
        op: type[Conv | ConvTranspose],
        sides: tuple[Shape, Shape],
        before: Shape,
    ) -> Value:
        """`sides` are the shapes of the plain convolution's input and result."""
        sizes, (image, features) = x.shape[:-1], sides
        if x.shape[-1] % self.groups != 0 or self.filters % self.groups != 0:
            raise NncliError(
                f"`groups` must divide the {x.shape[-1]!r} channels and {self.filters!r} filters",
                self.span("groups"),
                help="choose a common divisor of the two",
            )
        shape = (features[-1], image[-1] // self.groups, *per_axis(self, "kernel", sizes))
        default = by_fan_in(math.prod(shape[1:]))
        weight = scope.param("weight", shape, default if self.init is None else self.init)

        line = (1,) * (2 - len(sizes))  # a sequence is a picture of one line
        filters = ops.transpose(ops.reshape(weight, (*shape[:2], *line, *shape[2:])), [0, 2, 3, 1])
        stride, dilation = (line + per_axis(self, key, sizes) for key in ("stride", "dilation"))
        before = (0,) * len(line) + before
        geometry = Geometry(line + image, filters.shape, line + features, stride, dilation, before)
        y = op(geometry)(ops.reshape(ops.real(x), line + x.shape), filters)
        y = ops.reshape(y, y.shape[len(line) :])
        return y + scope.param("bias", (self.filters,), default) if self.bias else y


@layer("conv")
class ConvLayer(_Convolution):
    """A convolution: `torch.nn.Conv1d` on `[L, C]`, or `Conv2d` on `[H, W, C]`."""

    def build(self, scope: Scope, x: Value) -> Value:
        sizes = spatial_sizes(x)
        reach, stride = self.reach(sizes), per_axis(self, "stride", sizes)
        if self.padding == "same":
            added = [each - 1 for each in reach]
        else:
            added = [2 * each for each in per_axis(self, "padding", sizes)]
        padded = tuple(size + more for size, more in zip(sizes, added, strict=True))
        check_fit(reach, padded)
        counts = [(n - r) // s + 1 for n, r, s in zip(padded, reach, stride, strict=True)]
        before = tuple(each // 2 for each in added)
        return self.convolve(scope, x, Conv, (x.shape, (*counts, self.filters)), before)


@layer("conv_transpose")
class ConvTransposeLayer(_Convolution):
    """A transposed convolution, as `torch.nn.ConvTranspose1d` or `ConvTranspose2d`."""

    output_padding: OneOrMany[Natural] = (0,)
    """Further entries at the end of each axis of the result."""

    def build(self, scope: Scope, x: Value) -> Value:
        sizes = spatial_sizes(x)
        reach, stride = self.reach(sizes), per_axis(self, "stride", sizes)
        if self.padding == "same":
            if any(self.output_padding):
                message = "`same` settles the size, so it takes no `output_padding`"
                raise NncliError(message, self.span("output_padding"), help="remove it")
            before = tuple(max(0, r - s + 1) // 2 for r, s in zip(reach, stride, strict=True))
            result = [size * step for size, step in zip(sizes, stride, strict=True)]
        else:
            before, extra = (per_axis(self, key, sizes) for key in ("padding", "output_padding"))
            axes = zip(sizes, stride, reach, before, extra, strict=True)
            result = [(size - 1) * s + r - 2 * cut + more for size, s, r, cut, more in axes]
        if any(size < 1 for size in result):
            raise ShapeError(f"`padding` leaves nothing of {show(x.shape)}", help="lower it")
        return self.convolve(scope, x, ConvTranspose, ((*result, self.filters), x.shape), before)
