"""The minimum and maximum of each element of a column over the training rows.

A model saves them in order to ignore inputs that were constant, and to warn when it extrapolates.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nncli.sources.chunks import Array, chunks

FAR = 2
"""A value is far outside a range when it lies beyond it by this many times its width."""
_MAX_ELEMENTS = 10_000  # a wider row without constants gets one range, to keep the model small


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
        low, high = np.full((2, math.prod(values.shape[1:])), np.nan)
        has_blanks = False
        for chunk in chunks(values, rows):
            low, high = _extend(low, high, chunk)
            has_blanks = has_blanks or bool(chunk.dtype.kind == "f" and np.isnan(chunk).any())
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
        low, high = self._bounds
        for chunk in chunks(values, rows):
            low, high = _extend(low, high, chunk.reshape(-1, len(low)))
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


def _extend(low: Array, high: Array, chunk: Array) -> tuple[Array, Array]:
    return np.fmin(low, np.fmin.reduce(chunk)), np.fmax(high, np.fmax.reduce(chunk))


def varies(low: Array, high: Array) -> Array:
    """Flag the elements whose extremes differ by more than rounding."""
    return np.asarray(high - low > 4 * np.spacing(np.abs(high)))
