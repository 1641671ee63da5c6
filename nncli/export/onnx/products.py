"""This module translates matrix products and convolutions to ONNX.

A convolution that ONNX's own operators cannot express becomes a gather and a matrix product.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from nncli.export.onnx.writer import OnnxValue, Writer, lowering, rule
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.convolution import Conv, ConvFilterGrad, ConvTranspose, Geometry
from nncli.ir.primitives.indexing import Gather, ScatterAdd
from nncli.ir.types import Shape, Type

_CHANNELS_FIRST, _CHANNELS_LAST = (2, 0, 1), (1, 2, 0)


@rule(Contract)
def contract(write: Writer, op: Contract, a: OnnxValue, b: OnnxValue) -> OnnxValue | str:
    """Write an einsum as transposes, reshapes and `MatMul`, which runtimes make fast."""
    left, right = op.left, op.right
    if b.type.batched and not a.type.batched:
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

    if batch or b.type.batched:
        matrices = grouped(a, left, *batch, rows, inner), grouped(b, right, *batch, inner, columns)
        product, found = write("MatMul", *matrices), shape([*batch, rows, columns])
    else:
        weight = write.shared(write.without_row_axis(grouped(b, right, inner, columns)))
        product = write("MatMul", grouped(a, left, *rows, inner), weight)
        found = shape([*rows, columns])
    labels = [*batch, *rows, *columns]
    result = write.reshaped(
        OnnxValue(product, Type(found, a.type.dtype, a.type.batched)), shape(labels)
    )
    result = write.transposed(result, [labels.index(label) for label in op.result])
    return write("ReduceSum", result, [0]) if op.rows else result


@rule(Conv, ConvTranspose)
def conv(write: Writer, op: Conv | ConvTranspose, x: OnnxValue, filters: OnnxValue) -> OnnxValue:
    """Write ONNX's own operator, which needs channels first, float32 and one set of filters."""
    geometry, is_transposed = op.geometry, isinstance(op, ConvTranspose)
    spans = (np.array(geometry.filters[1:3]) - 1) * geometry.dilation + 1
    # The height and width that the windows cover, from the image's first pixel on.
    reach = (np.array(geometry.features[:2]) - 1) * geometry.stride + spans - geometry.before
    if (
        filters.type.dtype != "float32"
        or filters.type.batched
        or (is_transposed and reach.min() < 1)
    ):
        by_matmul = _conv_transpose_by_matmul if is_transposed else _conv_by_matmul
        return write.lower(partial(by_matmul, geometry), x, filters)

    result = write(
        "ConvTranspose" if is_transposed else "Conv",
        write.transposed(x, _CHANNELS_FIRST),
        write.without_row_axis(write.transposed(filters, (0, 3, 1, 2))),
        kernel_shape=geometry.filters[1:3],
        strides=geometry.stride,
        dilations=geometry.dilation,
        group=geometry.groups,
        pads=[*geometry.before, *np.maximum(reach - geometry.image[:2], 0).tolist()],
    )
    # Pixels that no window reaches are missing from a transposed result, and give `Conv` more
    # windows than it should have. A negative padding crops.
    unreached = np.maximum(geometry.image[:2] - reach, 0)
    missing = unreached if is_transposed else -(unreached // geometry.stride)
    if missing.any():
        result = write("Pad", result, [0] * 6 + missing.tolist())
    height, width, channels = geometry.image if is_transposed else geometry.features
    type = Type((channels, height, width), x.type.dtype, x.type.batched)
    return write.transposed(OnnxValue(result, type), _CHANNELS_LAST)


def _conv_by_matmul(geometry: Geometry, image: Value, filters: Value) -> Value:
    pair = _windows(geometry, image), _by_group(geometry, filters)
    return ops.reshape(Contract("wtgc", "gftc", "wgf")(*pair), geometry.features)


def _conv_transpose_by_matmul(geometry: Geometry, features: Value, filters: Value) -> Value:
    height, width, _ = geometry.image
    pair = _by_window(geometry, features), _by_group(geometry, filters)
    parts = Contract("wgf", "gftc", "wtgc")(*pair)
    sums = ScatterAdd(height * width + 1, rows=False)(parts, _pixels(geometry))
    return ops.reshape(ops.slice_axis(sums, 0, slice(-1)), geometry.image)


@lowering(ConvFilterGrad)
def conv_filter_grad(op: ConvFilterGrad, image: Value, features: Value) -> Value:
    pair = _windows(op.geometry, image), _by_window(op.geometry, features)
    return ops.reshape(Contract("wtgc", "wgf", "gftc", op.rows)(*pair), op.geometry.filters)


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
