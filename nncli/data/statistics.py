"""This module computes statistics of each element of a column over the training rows.

A `Scaling` has an offset and a scale. A `ValueRange` has the minimum and the maximum, which a model
saves in order to ignore inputs that were constant, and to warn when it extrapolates.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from nncli.sources import large
from nncli.sources.chunks import Array, chunks, flat_rows

FAR = 2
"""A value is far outside a range when it lies beyond it by this many times its width."""
_MAX_ELEMENTS = 10_000  # a wider row without constants gets one range, to keep the model small
_MIN_SAMPLE, _MAX_SAMPLE, _MAX_SAMPLE_ELEMENTS = 1000, 100_000, 1 << 24  # for quantiles
_CAPPING_ROUNDS = 4
_MARGIN = 0.1  # of a range's width
SQUASH = 3
"""Robust scaling ends with `x / sqrt(1 + (x / SQUASH)**2)`, which stays within this bound."""


@dataclass(frozen=True)
class Scaling:
    """The model sees `(value - offset) / scale`. A single pair applies to every element."""

    offset: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)

    @classmethod
    def fit(cls, values: Array, rows: Array, method: Literal["standard", "minmax"]) -> Scaling:
        """Fit `rows`, skipping NaN. A constant is shifted to 0 and not scaled."""
        low, high, _ = extremes(values, rows)
        with np.errstate(all="ignore"):  # an infinity is reported when the rows are encoded
            if method == "standard":
                offset, scale = _mean_and_deviation(values, rows)
            else:
                offset, scale = low, high - low
            is_scaled = varies(low, high) & (scale > 0)
        offset = np.where(is_scaled, offset, np.nan_to_num(low))
        scale = np.where(is_scaled, scale, 1.0)
        return cls(tuple(map(float, offset)), tuple(map(float, scale)))

    @classmethod
    def fit_robust(cls, values: Array, rows: Array) -> Scaling:
        """Fit the median and the interquartile range, which is 1.35 for a standard normal.

        An element whose quartiles are equal is scaled by its standard deviation.
        """
        standard, offsets, scales = cls.fit(values, rows, "standard"), [], []
        for filled, offset, scale in zip(
            _sorted(values, rows), standard.offset, standard.scale, strict=True
        ):
            low, median, high = (
                np.quantile(filled, [0.25, 0.5, 0.75]) if len(filled) else [offset] * 3
            )
            offsets.append(float(median))
            scales.append(
                float(high - low) / 1.35 if varies(np.array(low), np.array(high)) else scale
            )
        return cls(tuple(offsets), tuple(scales))

    def limits(self, values: Array, rows: Array) -> tuple[tuple[float, float], ...]:
        """Return each element's scaled range over `rows`, a little wider, for robust scaling."""
        spread = Scaling.fit(values, rows, "minmax")
        ends = np.add(spread.offset, np.multiply.outer([-_MARGIN, 1 + _MARGIN], spread.scale))
        low, high = np.clip((ends - self.offset) / self.scale, -1e8, 1e8).tolist()  # to be squared
        return tuple(zip(low, high, strict=True))

    def sliced(self, start: int, stop: int) -> Scaling:
        """Return the scaling of the elements from `start` to `stop`."""
        if len(self.offset) == 1:
            return self
        return Scaling(self.offset[start:stop], self.scale[start:stop])

    def fits(self, width: int) -> bool:
        """Return whether it can scale a row of `width` elements."""
        return len(self.offset) == len(self.scale) and len(self.offset) in (1, width)

    def arrays(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Return the offset and the scale as arrays that broadcast to a row of `shape`."""
        shape = shape if len(self.offset) > 1 else ()
        return np.array(self.offset).reshape(shape), np.array(self.scale).reshape(shape)


def bin_edges(values: Array, rows: Array, bins: int) -> tuple[tuple[float, ...], ...]:
    """Return the rising edges of up to `bins` quantile bins for each element.

    A frequent value counts as one bin at most, so a column that is mostly 0 has bins for the rest.
    An element with fewer than three values has no edges, as a line already fits it.
    """
    found = []
    for filled in _sorted(values, rows):
        edges, counts = np.unique(filled, return_counts=True)
        if len(edges) > bins + 1:
            weights = counts.astype(float)
            for _ in range(_CAPPING_ROUNDS):
                weights = np.minimum(counts, weights.sum() / bins)
            middles = np.cumsum(weights) - weights / 2
            wanted = np.linspace(middles[0], middles[-1], bins + 1)
            edges = edges[
                np.unique(np.interp(wanted, middles, np.arange(len(edges))).round().astype(int))
            ]
        found.append(
            tuple(edges.tolist()) if len(counts) > 2 and varies(edges[0], edges[-1]) else ()
        )
    return tuple(found)


def _sorted(values: Array, rows: Array) -> Iterator[Array]:
    """Yield each element's finite values in order, from evenly spaced rows if there are many."""
    width = math.prod(values.shape[1:])
    most = max(_MIN_SAMPLE, min(_MAX_SAMPLE, _MAX_SAMPLE_ELEMENTS // width))
    sample = flat_rows(values, large.loaded(rows, slice(0, None, -(-len(rows) // most)))).astype(
        np.float64
    )
    for element in np.sort(sample.T, axis=1):
        yield element[np.isfinite(element)]


@large.cached
def extremes(values: Array, rows: Array) -> tuple[Array, Array, bool]:
    """Return each element's lowest and highest value in `rows`, and whether any is blank."""
    low, high = np.full((2, math.prod(values.shape[1:])), np.nan)
    has_blanks = False
    for chunk in chunks(values, rows):
        low, high = np.fmin(low, np.fmin.reduce(chunk)), np.fmax(high, np.fmax.reduce(chunk))
        has_blanks = has_blanks or bool(chunk.dtype.kind == "f" and np.isnan(chunk).any())
    return low, high, has_blanks


@large.cached
def _mean_and_deviation(values: Array, rows: Array) -> tuple[Array, Array]:
    count, mean, squares = np.zeros((3, math.prod(values.shape[1:])))
    for chunk in chunks(values, rows):
        count, mean, squares = _add_moments(count, mean, squares, chunk)
    return mean, np.sqrt(squares / count)


def _add_moments(
    count: Array, mean: Array, squares: Array, chunk: Array
) -> tuple[Array, Array, Array]:
    """Add `chunk` to a count, a mean and a sum of squared deviations, by Chan's formula."""
    values = chunk.astype(np.float64)
    blank = np.isnan(values)
    values[blank] = 0
    added = len(values) - blank.sum(axis=0)
    chunk_mean = values.sum(axis=0) / np.maximum(added, 1)
    values -= chunk_mean
    values[blank] = 0
    total = count + added
    shift, fraction = chunk_mean - mean, added / np.maximum(total, 1)
    chunk_squares = np.einsum("ij,ij->j", values, values)
    return total, mean + shift * fraction, squares + chunk_squares + shift**2 * count * fraction


@dataclass(frozen=True)
class ValueRange:
    """A `ValueRange` has a `low` and a `high` for each element, or one pair for all of them."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    has_blanks: bool

    def __post_init__(self) -> None:
        if not self.low or len(self.low) != len(self.high):
            raise ValueError("the ends of a range differ in length")

    @classmethod
    def fit(cls, values: Array, rows: Array, shape: tuple[int, ...]) -> ValueRange:
        """Find the range of `rows`. An element that is always blank counts as a constant 0.

        If a row's `shape` has several axes, each channel of the last has one range, because layers
        share their weights among the positions of an image or a sequence.
        """
        low, high, has_blanks = extremes(values, rows)
        if len(shape) > 1:
            positions = math.prod(shape[:-1])
            low = np.tile(np.fmin.reduce(low.reshape(positions, -1)), positions)
            high = np.tile(np.fmax.reduce(high.reshape(positions, -1)), positions)
        if len(low) > _MAX_ELEMENTS and (low < high).all():
            low, high = np.fmin.reduce(low, keepdims=True), np.fmax.reduce(high, keepdims=True)
        return cls._from_arrays(np.nan_to_num(low), np.nan_to_num(high), has_blanks)

    @classmethod
    def _from_arrays(cls, low: Array, high: Array, has_blanks: bool) -> ValueRange:
        with np.errstate(all="ignore"):  # an infinity is reported when the rows are encoded
            high = np.where(varies(low, high), high, low)
        return cls(tuple(low.tolist()), tuple(high.tolist()), has_blanks)

    def widened(self, values: Array, rows: Array) -> ValueRange:
        """Return a range that also covers `rows`."""
        low, high, _ = extremes(values, rows)
        low = np.fmin.reduce(np.vstack([self.low, low.reshape(-1, len(self.low))]))
        high = np.fmax.reduce(np.vstack([self.high, high.reshape(-1, len(self.high))]))
        return self._from_arrays(low, high, self.has_blanks)

    def fits(self, width: int) -> bool:
        """Return whether it can describe a row of `width` elements."""
        return len(self.low) in (1, width)

    @cached_property
    def constants(self) -> tuple[float | None, ...]:
        """Each element's only value, or None if it varied. The tuple is empty if all varied."""
        values = tuple(a if a == b else None for a, b in zip(self.low, self.high, strict=True))
        return values if any(value is not None for value in values) else ()

    def is_far(self, batch: Array) -> Array:
        """Flag the values that lie far outside the range of an element that varied."""
        low, high = self._bounds
        distance = np.maximum(low - batch, batch - high)
        return np.asarray((high > low) & (distance > FAR * (high - low)))

    def differs_from_constant(self, batch: Array) -> Array:
        """Flag the values that differ from the only value of a constant element."""
        low, high = self._bounds
        return np.asarray((high == low) & ~np.isnan(batch) & ~np.isclose(batch, low, 1e-6, 0))

    @cached_property
    def _bounds(self) -> Array:
        return np.array([self.low, self.high])


def varies(low: Array, high: Array) -> Array:
    """Flag the elements whose extremes differ by more than rounding."""
    return np.asarray(high - low > 4 * np.spacing(np.abs(high)))
