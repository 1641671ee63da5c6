"""This module defines 2-D convolution and its two adjoints. The gradients of each are the others.

An image is `[H, W, C]`, filters are `[F, height, width, C / groups]`, and the features that they
give are `[H', W', F]`. The NumPy rules are matrix products on unfolded windows (im2col), which are
not kept for the backward pass.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nncli.ir.graph import Primitive, Value
from nncli.ir.primitives.contract import sums_rows
from nncli.ir.types import Array, Shape, Type

_CHUNK_ELEMENTS = 1 << 18
_MIN_WINDOWS = 768  # with fewer, BLAS spends its time on packing the filters
_MIN_WINDOWS_PER_FILTER = 2  # likewise, when each line is a product of its own
_SHORT_RUN = 8  # contiguous elements


class Taps(NamedTuple):
    """`Taps` lists the filter positions, along one axis, that touch the pixels of one phase."""

    positions: range
    """Their indices in the filter."""
    start: int
    """The index of the feature that the last tap brings to the first pixel, possibly out of range.
    """
    spacing: int
    """The distance between the features that the taps bring to one pixel."""


@dataclass(frozen=True)
class Geometry:
    """A `Geometry` has the shapes and options that a convolution and its adjoints share.

    Fingerprints hash its `repr`, so the class and its fields must keep their names.
    """

    image: Shape
    filters: Shape
    features: Shape
    stride: Shape
    dilation: Shape
    before: Shape
    """The zero padding above and to the left.

    The other two sides get as much as the windows need.
    """

    @property
    def groups(self) -> int:
        return self.image[2] // self.filters[3]

    def phases(self) -> Iterator[tuple[Shape, list[Taps]]]:
        """Yield each phase of the stride, with its taps down and across, or with none.

        A phase is the set of pixels whose coordinates agree modulo the stride. They touch the same
        taps, so within a phase a transposed convolution is a plain one.
        """
        for phase in itertools.product(*map(range, map(min, self.stride, self.image))):
            down, across = self._taps(0, phase[0]), self._taps(1, phase[1])
            yield phase, [down, across] if down and across else []

    def _taps(self, axis: int, phase: int) -> Taps | None:
        stride, dilation, pixel = self.stride[axis], self.dilation[axis], phase + self.before[axis]
        hits = [n for n in range(self.filters[1 + axis]) if (pixel - n * dilation) % stride == 0]
        if not hits:
            return None
        divisor = math.gcd(stride, dilation)
        positions = range(hits[0], hits[-1] + 1, stride // divisor)
        return Taps(positions, (pixel - hits[-1] * dilation) // stride, dilation // divisor)


class Im2col:
    """An `Im2col` unfolds a convolution's windows into matrices for BLAS.

    It handles a few rows at a time, so that the matrices stay in the cache. They are stacked as
    `[lines, groups, windows, ...]`, where `lines` is 1 or the height of the features.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry, self._groups = geometry, geometry.groups
        (lines, across, count), (_, height, width, channels) = geometry.features, geometry.filters
        self._has_short_runs = width * channels < _SHORT_RUN
        # Lines of windows can share one copy of the pixels in which they overlap, but then each
        # line is a product of its own, which reads all the filters.
        overlap = geometry.dilation[0] == 1 and geometry.stride[0] < height
        strips = geometry.image[0] * across * width * geometry.image[2]
        windows = across * max(1, _CHUNK_ELEMENTS // strips)
        pays_off = windows >= _MIN_WINDOWS_PER_FILTER * count // self._groups
        self._lines = lines if overlap and pays_off and not self._has_short_runs else 1
        unfolded = lines * across * height * width * geometry.image[2]
        elements = strips if self._lines > 1 else unfolded
        self._chunk = max(_CHUNK_ELEMENTS // elements, -(-_MIN_WINDOWS // (lines * across)))

    def chunks(self, rows: int, one_by_one: bool) -> Iterator[slice]:
        """Yield the slices of rows to unfold together."""
        size = 1 if one_by_one else self._chunk
        return (slice(start, min(start + size, rows)) for start in range(0, rows, size))

    def columns(self, images: Array) -> Array:
        """Return the windows as `[lines, groups, windows, elements of a window]`."""
        windows = self._windows(images)
        elements = math.prod(windows.shape[4:])
        if self._lines > 1:
            return self._columns_by_line(windows)
        if not self._has_short_runs:
            return windows.reshape(1, -1, self._groups, elements).swapaxes(1, 2)
        # With few channels, copying along the image is far faster than along a window.
        across = windows.transpose(3, 4, 5, 6, 0, 1, 2)
        return across.reshape(1, self._groups, elements, -1).swapaxes(2, 3)

    def _windows(self, images: Array) -> Array:
        """View the padded images as `[rows, H', W', groups, height, width, C / groups]`."""
        g = self._geometry
        (top, left), (height, width, channels) = g.before, g.image
        reach = [
            (g.features[at] - 1) * g.stride[at] + (g.filters[1 + at] - 1) * g.dilation[at] + 1
            for at in (0, 1)
        ]
        sides = max(reach[0], top + height), max(reach[1], left + width)
        if sides != (height, width):
            padded = np.zeros((len(images), *sides, channels), images.dtype)
            padded[:, top : top + height, left : left + width] = images
            images = padded
        row, down, across, element = images.strides
        strides = (
            *(row, down * g.stride[0], across * g.stride[1], element * g.filters[3]),
            *(down * g.dilation[0], across * g.dilation[1], element),
        )
        return as_strided(images, (len(images), *g.features[:2], g.groups, *g.filters[1:]), strides)

    def _columns_by_line(self, windows: Array) -> Array:
        """Copy each column of windows once, as a strip in which every window is contiguous."""
        rows, lines, across, groups, height, width, channels = windows.shape
        step = self._geometry.stride[0]
        tall = (rows, across, groups, (lines - 1) * step + height, width, channels)
        strips = as_strided(windows, tall, (windows.strides[0], *windows.strides[2:])).copy()
        _, window, group, pixel, _, element = strips.strides
        shape = lines, groups, rows * across, height * width * channels
        return np.ndarray(shape, strips.dtype, strips, 0, (pixel * step, group, window, element))

    def by_line(self, features: Array) -> Array:
        """Return a view of the features as `[lines, ..., F]`, in the order of `columns`."""
        return features.swapaxes(0, 1) if self._lines > 1 else features[None]

    def as_operand(self, by_line: Array) -> Array:
        """Reshape the result of `by_line` to `[lines, groups, windows, F / groups]`."""
        shape = self._lines, -1, self._groups, by_line.shape[-1] // self._groups
        return by_line.reshape(shape).swapaxes(1, 2)


def _rows(array: Array, chunk: slice) -> Array:
    """Return a chunk of rows. An unbatched array is broadcast to all of them."""
    if len(array) > 1:
        return array[chunk]
    return np.broadcast_to(array, (chunk.stop - chunk.start, *array.shape[1:]))


class Conv(Primitive, name="convolve"):
    """A `Conv` convolves an image with filters, and gives features."""

    geometry: Geometry

    def infer(self, image: Type, filters: Type) -> Type:
        return Type(self.geometry.features, image.dtype, image.batched or filters.batched)

    def compute(self, out: Array, image: Array, filters: Array) -> None:
        im2col, groups = Im2col(self.geometry), self.geometry.groups
        matrices = filters.reshape(len(filters), groups, -1, math.prod(filters.shape[2:]))
        matrices = np.ascontiguousarray(matrices.swapaxes(2, 3))
        for chunk in im2col.chunks(len(out), one_by_one=len(filters) > 1):
            lines = im2col.by_line(out[chunk])
            result = lines if lines.flags.c_contiguous else np.empty(lines.shape, out.dtype)
            columns = im2col.columns(_rows(image, chunk))
            np.matmul(columns, _rows(matrices, chunk)[0], im2col.as_operand(result))
            lines[...] = result

    def gradient(self, dy: Value, y: Value, image: Value, filters: Value) -> tuple[Value, Value]:
        d_filters = ConvFilterGrad(self.geometry, sums_rows(dy, filters))(image, dy)
        return ConvTranspose(self.geometry)(dy, filters), d_filters


class ConvTranspose(Primitive, name="spread"):
    """A `ConvTranspose` maps features and filters to an image. It is `Conv`'s image gradient."""

    geometry: Geometry

    def infer(self, features: Type, filters: Type) -> Type:
        return Type(self.geometry.image, features.dtype, features.batched or filters.batched)

    def compute(self, out: Array, features: Array, filters: Array) -> None:
        groups, (count, *window) = self.geometry.groups, self.geometry.filters
        taps = filters.reshape(len(filters), groups, count // groups, *window)
        down, across = self.geometry.stride
        for (top, left), phase_taps in self.geometry.phases():
            pixels = out[:, top::down, left::across]
            sizes = zip(phase_taps, features.shape[1:], strict=False)
            if not phase_taps or any(x.start >= size for x, size in sizes):
                pixels.fill(0)
                continue
            (lines, first_line, _), (columns, first_column, _) = phase_taps
            given = features[:, max(first_line, 0) :, max(first_column, 0) :]
            flipped = taps[:, :, :, lines[::-1]][:, :, :, :, columns[::-1]].swapaxes(2, 5)
            flipped = flipped.reshape(len(taps), -1, *flipped.shape[3:])
            spacing = tuple(x.spacing for x in phase_taps)
            before = tuple(max(-x.start, 0) for x in phase_taps)
            shapes = given.shape[1:], flipped.shape[1:], pixels.shape[1:]
            Conv(Geometry(*shapes, (1, 1), spacing, before)).compute(pixels, given, flipped)

    def gradient(self, dy: Value, y: Value, features: Value, filters: Value) -> tuple[Value, Value]:
        d_filters = ConvFilterGrad(self.geometry, sums_rows(dy, filters))(dy, features)
        return Conv(self.geometry)(dy, filters), d_filters


class ConvFilterGrad(Primitive, name="correlate"):
    """A `ConvFilterGrad` maps an image and features to filters. It is `Conv`'s filter gradient."""

    geometry: Geometry
    rows: bool
    """Whether the rows are summed over."""

    def infer(self, image: Type, features: Type) -> Type:
        batched = (image.batched or features.batched) and not self.rows
        return Type(self.geometry.filters, image.dtype, batched)

    def compute(self, out: Array, image: Array, features: Array) -> None:
        im2col, groups = Im2col(self.geometry), self.geometry.groups
        totals = out.reshape(len(out), groups, out.shape[1] // groups, math.prod(out.shape[2:]))
        totals.fill(0)
        rows = len(features) if len(image) == 1 else len(image)
        for chunk in im2col.chunks(rows, one_by_one=not self.rows):
            given = im2col.as_operand(im2col.by_line(_rows(features, chunk)))
            lines = given.swapaxes(2, 3) @ im2col.columns(_rows(image, chunk))
            totals[0 if self.rows else chunk.start] += lines.sum(0) if len(lines) > 1 else lines[0]

    def gradient(self, dy: Value, y: Value, image: Value, features: Value) -> tuple[Value, Value]:
        return ConvTranspose(self.geometry)(features, dy), Conv(self.geometry)(image, dy)
