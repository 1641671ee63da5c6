"""A convolution's windows as matrices for BLAS, a few rows at a time, to stay in the cache.

Products are stacks, `[lines, groups, windows, ...]`, where `lines` is 1 or the lines of windows.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nncli.ir.primitives.geometry import Geometry
from nncli.ir.types import Array

_CHUNK_ENTRIES = 1 << 18
_LEAST_WINDOWS = 768  # in fewer, BLAS spends its time on packing the filters
_WINDOWS_A_FILTER = 2  # the same, for a line
_SHORT_RUN = 8  # entries


class Unfolding:
    def __init__(self, geometry: Geometry) -> None:
        self._geometry, self._groups = geometry, geometry.groups
        (lines, across, count), (_, height, width, channels) = geometry.features, geometry.filters
        self._has_short_runs = width * channels < _SHORT_RUN
        # Lines of windows can share one copy of the pixels in which they overlap, but then each
        # line is a product of its own, which reads all the filters.
        overlap = geometry.dilation[0] == 1 and geometry.stride[0] < height
        strips = geometry.image[0] * across * width * geometry.image[2]
        windows = across * max(1, _CHUNK_ENTRIES // strips)
        is_worth = windows >= _WINDOWS_A_FILTER * count // self._groups
        self._lines = lines if overlap and is_worth and not self._has_short_runs else 1
        entries = strips if self._lines > 1 else lines * across * height * width * geometry.image[2]
        self._chunk = max(_CHUNK_ENTRIES // entries, -(-_LEAST_WINDOWS // (lines * across)))

    def chunks(self, rows: int, one_by_one: bool) -> Iterator[slice]:
        size = 1 if one_by_one else self._chunk
        return (slice(start, min(start + size, rows)) for start in range(0, rows, size))

    def columns(self, images: Array) -> Array:
        """`[lines, groups, windows, entries of a window]`."""
        windows = self._windows(images)
        entries = math.prod(windows.shape[4:])
        if self._lines > 1:
            return self._columns_by_line(windows)
        if not self._has_short_runs:
            return windows.reshape(1, -1, self._groups, entries).swapaxes(1, 2)
        # With few channels, copying along the image is far faster than along a window.
        across = windows.transpose(3, 4, 5, 6, 0, 1, 2)
        return across.reshape(1, self._groups, entries, -1).swapaxes(2, 3)

    def _windows(self, images: Array) -> Array:
        """A view of the padded images, `[rows, H', W', groups, height, width, C / groups]`."""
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
        row, down, across, entry = images.strides
        strides = (
            *(row, down * g.stride[0], across * g.stride[1], entry * g.filters[3]),
            *(down * g.dilation[0], across * g.dilation[1], entry),
        )
        return as_strided(images, (len(images), *g.features[:2], g.groups, *g.filters[1:]), strides)

    def _columns_by_line(self, windows: Array) -> Array:
        """Each column of windows is copied once, as a strip in which every window is one run."""
        rows, lines, across, groups, height, width, channels = windows.shape
        step = self._geometry.stride[0]
        tall = (rows, across, groups, (lines - 1) * step + height, width, channels)
        strips = as_strided(windows, tall, (windows.strides[0], *windows.strides[2:])).copy()
        _, window, group, pixel, _, entry = strips.strides
        shape = lines, groups, rows * across, height * width * channels
        return np.ndarray(shape, strips.dtype, strips, 0, (pixel * step, group, window, entry))

    def by_line(self, features: Array) -> Array:
        """A view, `[lines, ..., F]`, with the windows in the order of the `columns`."""
        return features.swapaxes(0, 1) if self._lines > 1 else features[None]

    def as_factor(self, by_line: Array) -> Array:
        """`[lines, groups, windows, F / groups]`."""
        shape = self._lines, -1, self._groups, by_line.shape[-1] // self._groups
        return by_line.reshape(shape).swapaxes(1, 2)
