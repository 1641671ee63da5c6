"""This module defines 2-D convolution and its two adjoints.

The gradients of each are the other two. Their NumPy rules are matrix products on unfolded windows
(im2col), which are not kept for the backward pass.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from nncli.ir.graph import Primitive, Value
from nncli.ir.primitives.contract import sums_rows
from nncli.ir.primitives.geometry import Geometry
from nncli.ir.primitives.im2col import Im2col
from nncli.ir.types import Array, Type


def _rows(array: Array, chunk: slice) -> Array:
    """Return a chunk of rows. An unbatched array is broadcast to all of them."""
    if len(array) > 1:
        return array[chunk]
    return np.broadcast_to(array, (chunk.stop - chunk.start, *array.shape[1:]))


@dataclass(frozen=True)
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


@dataclass(frozen=True)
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


@dataclass(frozen=True)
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
