"""Convolution and its two adjoints. Each one's gradients are the other two.

An image is `[H, W, C]`, filters are `[F, height, width, C / groups]`, and their features are
`[rows of windows, columns of windows, F]`. The work is matrix products on a few rows at a time:
their windows stay in the cache, and none are kept for the backward pass.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nncli.ir.graph import Primitive, Value
from nncli.ir.types import Array, Shape, Type

_CHUNK_ENTRIES = 1 << 18
_LEAST_WINDOWS = 768  # in fewer, BLAS spends its time on packing the filters


@dataclass(frozen=True)
class Geometry:
    image: Shape
    filters: Shape
    features: Shape
    stride: Shape
    dilation: Shape
    before: Shape
    """Zeros above and to the left. There are as many below and to the right as the windows need."""

    @property
    def groups(self) -> int:
        return self.image[2] // self.filters[3]

    def chunks(self, rows: int, one_by_one: bool) -> Iterator[slice]:
        windows = self.features[0] * self.features[1]
        entries = windows * self.filters[1] * self.filters[2] * self.image[2]
        size = 1 if one_by_one else max(_CHUNK_ENTRIES // entries, -(-_LEAST_WINDOWS // windows))
        return (slice(start, min(start + size, rows)) for start in range(0, rows, size))

    def canvas(self, rows: int, dtype: np.dtype) -> tuple[Array, Array]:
        """Two views of one padded array of zeros: the images, and their windows.

        The windows are `[rows, H', W', groups, height, width, C / groups]`.
        """
        (top, left), (height, width, channels) = self.before, self.image
        reach = [
            (self.features[axis] - 1) * self.stride[axis]
            + (self.filters[1 + axis] - 1) * self.dilation[axis]
            + 1
            for axis in (0, 1)
        ]
        sides = max(reach[0], top + height), max(reach[1], left + width)
        padded = np.zeros((rows, *sides, channels), dtype)
        row, down, across, entry = padded.strides
        shape = (rows, *self.features[:2], self.groups, *self.filters[1:])
        strides = (
            *(row, down * self.stride[0], across * self.stride[1], entry * self.filters[3]),
            *(down * self.dilation[0], across * self.dilation[1], entry),
        )
        windows: Array = np.ndarray(shape, dtype, padded, 0, strides)
        return padded[:, top : top + height, left : left + width], windows

    def columns(self, images: Array) -> Array:
        """`[groups, all windows, entries of a window]`."""
        inside, windows = self.canvas(len(images), images.dtype)
        inside[...] = images
        if self.filters[2] * self.filters[3] >= 8:
            return self.by_group(windows, math.prod(self.filters[1:]))
        # With few channels, copying along the image is far faster than along a window.
        across = windows.transpose(3, 4, 5, 6, 0, 1, 2)
        return across.reshape(self.groups, math.prod(self.filters[1:]), -1).swapaxes(1, 2)

    def by_group(self, array: Array, width: int | None = None) -> Array:
        """`[..., groups * width]` as `[groups, all the rest, width]`."""
        return array.reshape(-1, self.groups, width or self.filters[0] // self.groups).swapaxes(
            0, 1
        )


def _rows(array: Array, chunk: slice) -> Array:
    """An unbatched array stands for every row."""
    if len(array) > 1:
        return array[chunk]
    return np.broadcast_to(array, (chunk.stop - chunk.start, *array.shape[1:]))


def _sums_rows(dy: Value, operand: Value) -> bool:
    return dy.type.batched and not operand.type.batched


@dataclass(frozen=True)
class Convolve(Primitive):
    """(image, filters) to features."""

    geometry: Geometry

    def infer(self, image: Type, filters: Type) -> Type:
        return Type(self.geometry.features, image.dtype, image.batched or filters.batched)

    def compute(self, out: Array, image: Array, filters: Array) -> None:
        geometry = self.geometry
        matrices = filters.reshape(len(filters), geometry.groups, -1, math.prod(filters.shape[2:]))
        for chunk in geometry.chunks(len(out), one_by_one=len(filters) > 1):
            matrix = _rows(matrices, chunk)[0].swapaxes(1, 2)
            np.matmul(geometry.columns(_rows(image, chunk)), matrix, geometry.by_group(out[chunk]))

    def gradient(self, dy: Value, y: Value, image: Value, filters: Value) -> tuple[Value, Value]:
        by_filters = Correlate(self.geometry, _sums_rows(dy, filters))(image, dy)
        return Spread(self.geometry)(dy, filters), by_filters


@dataclass(frozen=True)
class Spread(Primitive):
    """(features, filters) to an image: the transposed convolution."""

    geometry: Geometry

    def infer(self, features: Type, filters: Type) -> Type:
        return Type(self.geometry.image, features.dtype, features.batched or filters.batched)

    def compute(self, out: Array, features: Array, filters: Array) -> None:
        geometry = self.geometry
        _, height, width, channels = geometry.filters
        taps = filters.reshape(len(filters), geometry.groups, -1, height, width, channels)
        taps = np.ascontiguousarray(taps.transpose(0, 3, 4, 1, 2, 5))
        for chunk in geometry.chunks(len(out), one_by_one=len(filters) > 1):
            inside, windows = geometry.canvas(chunk.stop - chunk.start, out.dtype)
            given, matrices = geometry.by_group(_rows(features, chunk)), _rows(taps, chunk)[0]
            part = np.empty((*windows.shape[:4], channels), out.dtype)
            for down, across in np.ndindex(height, width):
                np.matmul(given, matrices[down, across], geometry.by_group(part, channels))
                place = windows[..., down, across, :]
                np.add(place, part, out=place)
            out[chunk] = inside

    def gradient(self, dy: Value, y: Value, features: Value, filters: Value) -> tuple[Value, Value]:
        by_filters = Correlate(self.geometry, _sums_rows(dy, filters))(dy, features)
        return Convolve(self.geometry)(dy, filters), by_filters


@dataclass(frozen=True)
class Correlate(Primitive):
    """(image, features) to filters."""

    geometry: Geometry
    rows: bool
    """Whether the rows are summed over."""

    def infer(self, image: Type, features: Type) -> Type:
        batched = (image.batched or features.batched) and not self.rows
        return Type(self.geometry.filters, image.dtype, batched)

    def compute(self, out: Array, image: Array, features: Array) -> None:
        geometry = self.geometry
        totals = out.reshape(len(out), geometry.groups, -1, math.prod(out.shape[2:]))
        totals.fill(0)
        rows = len(features) if len(image) == 1 else len(image)
        for chunk in geometry.chunks(rows, one_by_one=not self.rows):
            given = geometry.by_group(_rows(features, chunk)).swapaxes(1, 2)
            totals[0 if self.rows else chunk.start] += given @ geometry.columns(_rows(image, chunk))

    def gradient(self, dy: Value, y: Value, image: Value, features: Value) -> tuple[Value, Value]:
        return Spread(self.geometry)(features, dy), Convolve(self.geometry)(image, dy)
