"""The least and the greatest value that each entry of a column had in training."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nncli.sources.chunks import Array, chunks

FAR = 2
"""A value is far outside a range when it lies beyond it by this many times its width."""
_MOST_ENTRIES = 10_000  # a wider row without constants gets one range, to keep the model small


@dataclass(frozen=True)
class Range:
    """A lone pair serves every entry."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    has_blanks: bool

    @classmethod
    def fit(cls, values: Array, rows: Array, shape: tuple[int, ...]) -> Range:
        """An entry that is always blank counts as a constant 0.

        If a row's `shape` has several axes, each channel of the last has one range: layers share
        their weights among the places of a picture or a sequence.
        """
        low, high = np.full((2, math.prod(values.shape[1:])), np.nan)
        has_blanks = False
        for chunk in chunks(values, rows):
            low, high = np.fmin(low, np.fmin.reduce(chunk)), np.fmax(high, np.fmax.reduce(chunk))
            has_blanks = has_blanks or bool(chunk.dtype.kind == "f" and np.isnan(chunk).any())
        if len(shape) > 1:
            low, high = (
                np.tile(pick.reduce(ends.reshape(-1, shape[-1])), math.prod(shape[:-1]))
                for pick, ends in ((np.fmin, low), (np.fmax, high))
            )
        if len(low) > _MOST_ENTRIES and (low < high).all():
            low, high = np.fmin.reduce(low, keepdims=True), np.fmax.reduce(high, keepdims=True)
        return cls._of(np.nan_to_num(low), np.nan_to_num(high), has_blanks)

    @classmethod
    def _of(cls, low: Array, high: Array, has_blanks: bool) -> Range:
        with np.errstate(all="ignore"):  # an infinity is reported when the rows are encoded
            high = np.where(varies(low, high), high, low)
        return cls(tuple(low.tolist()), tuple(high.tolist()), has_blanks)

    def widened(self, values: Array, rows: Array) -> Range:
        """The result also holds the rows of further training."""
        low, high = np.array(self.low), np.array(self.high)
        for chunk in chunks(values, rows):
            entries = chunk.reshape(-1, len(low))
            low = np.fmin(low, np.fmin.reduce(entries))
            high = np.fmax(high, np.fmax.reduce(entries))
        return self._of(low, high, self.has_blanks)

    def fits(self, width: int) -> bool:
        return len(self.low) in (1, width)

    @cached_property
    def constants(self) -> tuple[float | None, ...]:
        """Each entry has its one value, or None if it varied. It is empty if all varied."""
        found = tuple(a if a == b else None for a, b in zip(self.low, self.high, strict=True))
        return found if any(each is not None for each in found) else ()

    def is_far(self, batch: Array) -> Array:
        low, high = self._bounds
        return np.asarray(
            (high > low) & (np.maximum(low - batch, batch - high) > FAR * (high - low))
        )

    def leaves_constant(self, batch: Array) -> Array:
        low, high = self._bounds
        return np.asarray((high == low) & ~np.isnan(batch) & ~np.isclose(batch, low, 1e-6, 0))

    @cached_property
    def _bounds(self) -> Array:
        return np.array([self.low, self.high])

    def state(self) -> dict[str, Any]:
        return {"low": list(self.low), "high": list(self.high), "has_blanks": self.has_blanks}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Range:
        low, high = (tuple(map(float, state[key])) for key in ("low", "high"))
        if not low or len(low) != len(high):
            raise ValueError("the ends of a range differ in length")
        return cls(low, high, bool(state["has_blanks"]))


def varies(low: Array, high: Array) -> Array:
    """The deviation of equal values is seldom exactly 0, so this compares the extremes."""
    return np.asarray(high - low > 4 * np.spacing(np.abs(high)))
