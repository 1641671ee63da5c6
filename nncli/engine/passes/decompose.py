"""This pass rewrites the primitives that have no kernel in terms of those that do.

Convolutions become contractions of strided windows, unless Winograd's method suits them. `ArgMax`
becomes two maxima, and attention takes the form that its kernels have.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nncli.engine.attention import as_ragged
from nncli.engine.winograd import suits_winograd
from nncli.ir import ops
from nncli.ir.attention import AttentionGradient, DotProductAttention
from nncli.ir.control_flow.loop import Loop
from nncli.ir.graph import Node, Value, copy_node
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.convolution import Conv, ConvFilterGrad, ConvTranspose, Geometry
from nncli.ir.primitives.reductions import ArgMax, Max
from nncli.ir.primitives.views import Pad, Slice
from nncli.ir.primitives.windows import OverlapAdd, Windows
from nncli.ir.types import Shape

# g: group, y x: window, i j: position in a window, c: channel in a group, f: filter in a group
_WINDOWS, _FILTERS, _FEATURES = "yixjgc", "gfijc", "yxgf"


class _Slide(NamedTuple):
    """A `_Slide` has the windows along one axis, each of `taps` elements `spacing` apart."""

    start: int
    windows: int
    stride: int
    taps: int
    spacing: int


def decompose(capacity: int, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    """Rewrite one node, for batches of up to `capacity` rows. This is a rule for `rewrite`."""
    match op := node.op:
        case _ if suits_winograd(node, capacity):
            return copy_node(node, inputs)
        case Loop():
            body = op.body.rewritten(partial(decompose, capacity))
            return Node(replace(op, body=body), inputs).outputs
        case DotProductAttention() | AttentionGradient():
            return as_ragged(op, inputs)
        case Conv(geometry):
            image, filters = _windows(inputs[0], geometry), _grouped(inputs[1], 0, geometry)
            result = _product(Contract(_WINDOWS, _FILTERS, _FEATURES), image, filters, geometry)
        case ConvFilterGrad(geometry, rows):
            image, features = _windows(inputs[0], geometry), _grouped(inputs[1], 2, geometry)
            result = _product(
                Contract(_WINDOWS, _FEATURES, _FILTERS, rows), image, features, geometry
            )
        case ConvTranspose(geometry):
            result = _conv_transpose(inputs[0], _grouped(inputs[1], 0, geometry), geometry)
        case OverlapAdd(windows, size) if windows.size == windows.stride:  # none overlap
            covered = node.outputs[0].type.resized(windows.axis, windows.count * windows.size)
            result = slice_or_pad(ops.reshape(inputs[0], covered.shape), windows.axis, 0, size)
        case ArgMax(axis):
            result = _argmax(inputs[0], axis)
        case _:
            return copy_node(node, inputs)
    return [ops.reshape(result, node.outputs[0].shape)]


def _grouped(x: Value, axis: int, geometry: Geometry) -> Value:
    """Split a channel axis in two: the groups, and the channels of each."""
    groups, shape = geometry.groups, x.shape
    return ops.reshape(x, (*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :]))


def _product(op: Contract, a: Value, b: Value, geometry: Geometry) -> Value:
    """Contract without channel axes of length 1, as a kernel would store both forms of an image."""
    groups, (filters, *_, channels) = geometry.groups, geometry.filters
    unused = "g" if groups == 1 else "c" * (channels == 1) + "f" * (filters == groups)
    a, b = (
        ops.squeeze(x, [own.index(label) for label in unused if label in own])
        for x, own in ((a, op.left), (b, op.right))
    )
    left, right, result = (
        "".join(x for x in own if x not in unused) for own in (op.left, op.right, op.result)
    )
    return Contract(left, right, result, op.rows)(a, b)


def slice_or_pad(x: Value, axis: int, start: int, length: int) -> Value:
    """Return `length` elements from `start` along an axis, with zeros outside `x`."""
    size = x.shape[axis]
    first, end = max(start, 0), min(start + length, size)
    if first >= end:
        return ops.full(x.type.resized(axis, length), 0)
    if end - first < size:
        x = Slice(axis, first, end - first)(x)
    return x if end - first == length else Pad(Slice(axis, first - start, end - first), length)(x)


def _slide(x: Value, slides: Sequence[_Slide]) -> Value:
    """View `[H, W, C]` as windows, `[y, i, x, j, C]`, padding it as necessary."""
    reaches = [(taps - 1) * spacing + 1 for *_, taps, spacing in slides]
    for axis, (start, count, stride, _, _) in zip((-3, -2), slides, strict=True):
        x = slice_or_pad(x, axis, start, (count - 1) * stride + reaches[axis + 3])
    for axis, (_, count, stride, taps, spacing) in zip((-3, -2), slides, strict=True):
        x = Slice(axis, 0, taps, spacing)(Windows(axis, count, reaches[axis + 3], stride)(x))
    return x


def _windows(image: Value, geometry: Geometry) -> Value:
    """Return a convolution's windows as a strided view of the padded image."""
    g = geometry
    slides = [
        _Slide(-g.before[i], g.features[i], g.stride[i], g.filters[1 + i], g.dilation[i])
        for i in (0, 1)
    ]
    return _grouped(_slide(image, slides), 4, geometry)


def _conv_transpose(features: Value, filters: Value, geometry: Geometry) -> Value:
    """Compute a transposed convolution as one plain convolution for each phase, interleaved."""
    counts = [-(-geometry.image[axis] // geometry.stride[axis]) for axis in (0, 1)]
    parts = []
    across = min(geometry.stride[1], geometry.image[1])
    for _, phase_taps in geometry.phases():
        taps, slides = filters, []
        for i, (positions, start, spacing) in enumerate(phase_taps):
            taps = Slice(i - 3, positions.start, len(positions), positions.step)(taps)
            slides.append(_Slide(start, counts[i], 1, len(positions), spacing))
        if phase_taps:
            windows = _grouped(ops.flip(_slide(features, slides), [-4, -2]), 4, geometry)
            parts.append(_product(Contract("yixjgf", _FILTERS, "yxgc"), windows, taps, geometry))
        else:
            parts.append(ops.full(features.type.reshaped((*counts, geometry.image[2])), 0))
    return interleaved(parts, counts, across, geometry.image)


def interleaved(parts: Sequence[Value], counts: Sequence[int], across: int, size: Shape) -> Value:
    """Join the phases of a stride, `across` in each line, into an image of this `size`."""
    parts = [ops.reshape(part, (*counts, -1)) for part in parts]
    lines = [ops.stack(parts[i : i + across], 2) for i in range(0, len(parts), across)]
    image = ops.reshape(ops.stack(lines, 1), (counts[0] * len(lines), counts[1] * across, -1))
    return slice_or_pad(slice_or_pad(image, -3, 0, size[0]), -2, 0, size[1])


def _argmax(x: Value, axis: int) -> Value:
    """Return the index of the first maximum. NaN counts as the greatest, as it does in NumPy."""
    size = x.shape[axis]
    wins = ops.logical_or(ops.equal(x, Max((axis,))(x)), ops.logical_not(ops.equal(x, x)))
    precedence = ops.constant(np.arange(size, 0, -1).reshape(-1, *[1] * (-1 - axis)))
    return size - Max((axis,))(ops.mask(wins, precedence))
