"""This module unfolds a convolution's windows into matrices for BLAS (im2col).

It handles a few rows at a time, so that the matrices stay in the cache. They are stacked as
`[lines, groups, windows, ...]`, where `lines` is 1 or the height of the features.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nncli.ir.primitives.geometry import Geometry
from nncli.ir.types import Array

_CHUNK_ELEMENTS = 1 << 18
_MIN_WINDOWS = 768  # with fewer, BLAS spends its time on packing the filters
_MIN_WINDOWS_PER_FILTER = 2  # likewise, when each line is a product of its own
_SHORT_RUN = 8  # contiguous elements


class Im2col:
    """An `Im2col` chooses the chunk size and matrix layout for one geometry, and unfolds images."""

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
