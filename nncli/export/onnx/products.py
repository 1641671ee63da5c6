"""ONNX rules for matrix products and convolutions.

A convolution that ONNX's own operators cannot express becomes a gather and a matrix product.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nncli.export.onnx.writer import OnnxValue, Writer
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.convolution import Conv, ConvFilterGrad, ConvTranspose, Geometry
from nncli.ir.primitives.indexing import Gather, ScatterAdd
from nncli.ir.types import Shape, Type

_CHANNELS_FIRST, _CHANNELS_LAST = (2, 0, 1), (1, 2, 0)


def contract(write: Writer, op: Contract, a: OnnxValue, b: OnnxValue) -> OnnxValue | str:
    """Write an einsum as transposes, reshapes and `MatMul`, which runtimes make fast."""
    left, right = op.left, op.right
    if b.batched and not a.batched:
        a, b, left, right = b, a, right, left
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    batch = [label for label in op.result if label in left and label in right]
    rows = [label for label in left if label not in right]
    columns = [label for label in right if label not in left]
    inner = [label for label in left if label not in op.result]

    def shape(groups: Sequence[Sequence[str]]) -> Shape:
        return tuple(math.prod(sizes[label] for label in group) for group in groups)

    def grouped(x: OnnxValue, labels: str, *groups: Sequence[str]) -> OnnxValue:
        """Transpose and reshape `x` so that each group of labels becomes one axis."""
        order = [labels.index(label) for group in groups for label in group]
        return write.reshaped(write.transposed(x, order), shape(groups))

    if batch or b.batched:
        matrices = grouped(a, left, *batch, rows, inner), grouped(b, right, *batch, inner, columns)
        product, found = write("MatMul", *matrices), shape([*batch, rows, columns])
    else:
        weight = write.without_row_axis(grouped(b, right, inner, columns))
        product = write("MatMul", grouped(a, left, *rows, inner), weight)
        found = shape([*rows, columns])
    labels = [*batch, *rows, *columns]
    result = write.reshaped(OnnxValue(product, Type(found, a.dtype, a.batched)), shape(labels))
    result = write.transposed(result, [labels.index(label) for label in op.result])
    return write("ReduceSum", result, [0]) if op.rows else result


def conv(write: Writer, op: Conv, image: OnnxValue, filters: OnnxValue) -> OnnxValue:
    geometry = op.geometry

    def by_matmul(image: Value, filters: Value) -> Value:
        pair = _windows(geometry, image), _by_group(geometry, filters)
        return ops.reshape(Contract("wtgc", "gftc", "wgf")(*pair), geometry.features)

    if not _is_native(filters):
        return write.lower(by_matmul, image, filters)
    sides = zip(geometry.image, geometry.before, _reach(geometry), strict=False)
    spare = [size + before - reach for size, before, reach in sides]
    found = [
        count + max(left, 0) // stride
        for count, left, stride in zip(geometry.features, spare, geometry.stride, strict=False)
    ]
    after = [max(-left, 0) for left in spare]
    return _native(write, "Conv", geometry, image, filters, after, found, geometry.features)


def conv_transpose(
    write: Writer, op: ConvTranspose, features: OnnxValue, filters: OnnxValue
) -> OnnxValue:
    geometry = op.geometry
    height, width, channels = geometry.image

    def by_matmul(features: Value, filters: Value) -> Value:
        pair = _by_window(geometry, features), _by_group(geometry, filters)
        parts = Contract("wgf", "gftc", "wtgc")(*pair)
        sums = ScatterAdd(height * width + 1, rows=False)(parts, _pixels(geometry))
        return ops.reshape(ops.slice_axis(sums, 0, slice(-1)), (height, width, channels))

    sides = [
        reach - before for reach, before in zip(_reach(geometry), geometry.before, strict=True)
    ]
    if not _is_native(filters) or min(sides) < 1:
        return write.lower(by_matmul, features, filters)
    after = [max(side - size, 0) for side, size in zip(sides, (height, width), strict=True)]
    found = list(map(min, sides, (height, width)))
    return _native(
        write, "ConvTranspose", geometry, features, filters, after, found, geometry.image
    )


def conv_filter_grad(
    write: Writer, op: ConvFilterGrad, image: OnnxValue, features: OnnxValue
) -> OnnxValue:
    geometry = op.geometry

    def by_matmul(image: Value, features: Value) -> Value:
        pair = _windows(geometry, image), _by_window(geometry, features)
        return ops.reshape(Contract("wtgc", "wgf", "gftc", op.rows)(*pair), geometry.filters)

    return write.lower(by_matmul, image, features)


def _is_native(filters: OnnxValue) -> bool:
    """Return whether ONNX's operators apply: they need float32, and one set of filters."""
    return filters.dtype == "float32" and not filters.batched


def _native(
    write: Writer,
    kind: str,
    geometry: Geometry,
    x: OnnxValue,
    filters: OnnxValue,
    after: Sequence[int],
    found: Sequence[int],
    wanted: Shape,
) -> OnnxValue:
    """Write the ONNX operator `kind`, channels first.

    With the trailing padding `after` its height and width are `found`. They are then cropped or
    padded to `wanted`.
    """
    result = write(
        kind,
        write.transposed(x, _CHANNELS_FIRST),
        write.without_row_axis(write.transposed(filters, (0, 3, 1, 2))),
        kernel_shape=geometry.filters[1:3],
        strides=geometry.stride,
        dilations=geometry.dilation,
        group=geometry.groups,
        pads=[*geometry.before, *after],
    )
    missing = [size - side for size, side in zip(wanted, found, strict=False)]
    if any(missing):
        result = write("Pad", result, [0] * 6 + missing)
    type = Type((wanted[2], *wanted[:2]), x.dtype, x.batched)
    return write.transposed(OnnxValue(result, type), _CHANNELS_LAST)


def _reach(geometry: Geometry) -> list[int]:
    """Return the height and width that the windows cover together."""
    axes = geometry.features, geometry.stride, geometry.filters[1:], geometry.dilation
    return [
        (n - 1) * stride + (size - 1) * gap + 1 for n, stride, size, gap in zip(*axes, strict=False)
    ]


def _pixels(geometry: Geometry) -> Value:
    """Return each tap's pixel index as `[windows, taps]`. Padding is one past the last pixel."""
    height, width, _ = geometry.image
    top, left, down, across = np.indices(geometry.features[:2] + geometry.filters[1:3])
    y = top * geometry.stride[0] + down * geometry.dilation[0] - geometry.before[0]
    x = left * geometry.stride[1] + across * geometry.dilation[1] - geometry.before[1]
    is_inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    numbers = np.where(is_inside, y * width + x, height * width)
    return ops.constant(numbers.reshape(math.prod(geometry.features[:2]), -1))


def _windows(geometry: Geometry, image: Value) -> Value:
    """Gather an image's patches, as `[windows, taps, groups, channels of a group]`."""
    pixels = ops.reshape(image, (-1, geometry.groups, geometry.filters[3]))
    zero = ops.constant(np.zeros((1, *pixels.shape[1:])), image.type.dtype)
    return Gather()(ops.concat([pixels, zero], 0), _pixels(geometry))


def _by_group(geometry: Geometry, filters: Value) -> Value:
    """Reshape filters to `[groups, filters of a group, taps, channels of a group]`."""
    count, _, _, channels = geometry.filters
    return ops.reshape(filters, (geometry.groups, count // geometry.groups, -1, channels))


def _by_window(geometry: Geometry, features: Value) -> Value:
    """Reshape a convolution's output to `[windows, groups, filters of a group]`."""
    return ops.reshape(features, (-1, geometry.groups, geometry.filters[0] // geometry.groups))
