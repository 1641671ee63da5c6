"""This module picks the values of black and white for images of over 8 bits a channel.

Such images often use a small part of their type's range. So one scale is fitted to the training
images, saved in the model, and applied to all later images.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nncli.sources.chunks import Array


class Levels(NamedTuple):
    """`Levels` holds the pixel values that become 0 and 1."""

    black: float
    white: float
    has_hot_pixels: bool = False
    """Whether training had a few pixels far above white. Those grow only logarithmically."""


BYTES, COUNTS, FRACTIONS = "8-bit", "counts", "fractions"
"""The kinds of pixel: 8-bit, deeper integers, and floats that are not all integers."""
ROUNDING = 1e-6
_USUAL_LEVELS = ((0, 1), (0, 255), (0, 65535))
DARK = 16
"""An image is dark if it is this many times dimmer than white, as 12-bit counts are in 16 bits."""
_NO_DATA = 1e30  # rasters mark missing pixels with huge values


class ScaleError(ValueError):
    """A `ScaleError` says that an image cannot be scaled. Its arguments are problem and help."""


class PixelRange(NamedTuple):
    """A `PixelRange` summarises the values in an image, or in an array of images."""

    kind: str
    low: float
    high: float
    """The greatest value, hot pixels aside."""
    usual_white: int | None
    """The white of their type, or else the first of 1, 255 and 65535 that suits their values."""
    peak: float
    """The greatest value of all."""

    @classmethod
    def of(cls, dtype: np.dtype[Any], parts: Iterable[Array]) -> PixelRange:
        """Measure pixels that are given in chunks."""
        if dtype.kind == "b" or dtype == np.uint8:
            return EIGHT_BITS
        low, high, peak, are_integers = 0.0, 0.0, 0.0, True
        for part in parts:
            own = float(part.min()), float(part.max())
            if not all(abs(each) < _NO_DATA for each in own):
                raise ScaleError("has a pixel with no finite value", "fill in such pixels")
            low, peak = min(low, own[0]), max(peak, own[1])
            high = max(high, _without_hot_pixels(part, own[1]))
            if are_integers and dtype.kind == "f":
                are_integers = bool((part == part.round()).all())
        white = None
        if dtype.kind == "f" and low >= -ROUNDING and peak <= 1 + ROUNDING:
            white = 1
        elif are_integers and low >= 0 and peak <= 65535:
            white = 255 if peak <= 255 and not is_16_bit(dtype) else 65535
        return cls(COUNTS if are_integers else FRACTIONS, low, high, white, peak)

    @property
    def is_dark(self) -> bool:
        return self.usual_white is not None and 0 < self.high < self.usual_white / DARK


EIGHT_BITS = PixelRange(BYTES, 0, 255, 255, 255)


@dataclass(frozen=True)
class PixelScale:
    """A `PixelScale` is the fitted scale. Saved models hold its attributes under these names."""

    levels: tuple[float, float] | None = None
    """Black and white for all pixels of over 8 bits. If None, each type has its usual range."""
    kinds: tuple[str, ...] = field(default=(), compare=False)
    """The kinds of pixel in the training images. Older models have none, and check nothing."""
    has_hot_pixels: bool = False
    """Whether the training images had a few pixels far above white."""

    def __post_init__(self) -> None:
        if self.levels and not 0 < self.levels[1] - self.levels[0] < math.inf:
            raise ValueError(f"{list(self.levels)} is not a range")

    @classmethod
    def fit(cls, ranges: Collection[PixelRange]) -> PixelScale:
        """Pick the usual white, or if the images are dark or exceed it, round up their maximum."""
        kinds = tuple(sorted({each.kind for each in ranges}))
        if not (deep := [each for each in ranges if each.kind != BYTES]):
            return cls(None, kinds)
        are_integers = FRACTIONS not in kinds
        low, high = min(each.low for each in deep), max(each.high for each in deep)
        if are_integers and BYTES in kinds:  # equal counts stay equally bright
            high = max(high, 255)
        whites = [each.usual_white or math.inf for each in deep]
        if high <= max(whites) <= DARK * high and (are_integers or max(whites) == 1):
            return cls((0, max(whites)), kinds)
        white = 2 ** max(int(high), 1).bit_length() - 1 if are_integers else _power_of_two(high)
        has_hot_pixels = max(each.peak for each in deep) > white
        return cls((-_power_of_two(-low), white), kinds, has_hot_pixels)

    def levels_of(self, seen: PixelRange) -> Levels:
        """Return the levels for new pixels, or raise `ScaleError`.

        Pixels of another kind than in training get their usual range, if training used its own.
        """
        if self.levels and not self._is_foreign(seen, self.levels[1]):
            return Levels(*self.levels, self.has_hot_pixels)
        is_comparable = seen.kind in self.kinds or self.levels in (None, *_USUAL_LEVELS)
        if seen.usual_white and is_comparable and not seen.is_dark:
            return Levels(0, seen.usual_white)
        own = "8-bit pixels" if seen.kind == BYTES else f"values up to {seen.high:g}"
        trained = "values from {:g} to {:g}".format(*self.levels) if self.levels else "8 bits"
        raise ScaleError(
            f"has {own}, but the training images were scaled for {trained}",
            "save it in the type and range of the training images",
        )

    def _is_foreign(self, seen: PixelRange, white: float) -> bool:
        """Return whether pixels are of a kind that the fitted levels do not suit."""
        if seen.kind == FRACTIONS:
            return seen.usual_white == 1 and FRACTIONS not in self.kinds
        return seen.kind == BYTES or (white <= 1 < seen.high and COUNTS not in self.kinds)


def is_16_bit(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "u" and dtype.itemsize == 2


def _without_hot_pixels(pixels: Array, peak: float) -> float:
    """Return the greatest value, apart from a few pixels 16 times as bright as any other."""
    is_bright = pixels > peak / DARK
    if peak <= 0 or np.count_nonzero(is_bright) > max(1, pixels.size / 100):
        return peak
    others = pixels[~is_bright]
    high = float(others.max(initial=0))
    return _without_hot_pixels(others, high) if 0 < DARK * high < pixels[is_bright].min() else peak


def _power_of_two(value: float) -> float:
    """Round up to a power of two, so that the scale seldom depends on the split."""
    return float(2.0 ** math.ceil(math.log2(value))) if value > 0 else 0
