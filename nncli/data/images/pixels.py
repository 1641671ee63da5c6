"""This module converts arrays of pixels between shapes, ranges and channels, with NumPy alone.

Images of over 8 bits a channel often use a small part of their type's range. So one `PixelScale`,
with the values of black and white, is fitted to the training images and applied to all later ones.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nncli.data.transforms import ColumnTransform
from nncli.diagnostics import NncliError
from nncli.sources.chunks import Array, rows_where
from nncli.sources.columns.column import Column

Size = tuple[int, int]
"""Height and width."""

_LUMA = np.array([0.299, 0.587, 0.114])  # ITU-R BT.601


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
    """A `ScaleError` says that an image is unusable. Its arguments are problem and help."""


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

        Pixels of another kind than in training get their usual range, if training used its own
        and they are not dark in it.
        """
        if self.levels and not self._is_foreign(seen, self.levels[1]):
            return Levels(*self.levels, self.has_hot_pixels)
        is_comparable = seen.kind in self.kinds or self.levels in (None, *_USUAL_LEVELS)
        if (white := seen.usual_white) and is_comparable and not 0 < seen.high < white / DARK:
            return Levels(0, white)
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


@dataclass(eq=False)
class Pixels(ColumnTransform):
    """`Pixels` keeps `[N, H, W, C]` images in their stored type, and scales each batch to 0..1."""

    levels: Levels
    channels: int
    slots: Array | None = None
    """The index in `values` of each row's image, if that is not the row number."""

    @cached_property
    def width(self) -> int:
        return math.prod(self.values.shape[1:3]) * self.channels

    def fill(self, rows: Array, out: Array) -> None:
        self._encode(self.values[self._images(rows)], out)

    def far_rows(self, rows: Array) -> Array:
        """Return the rows with a pixel that is outside 0..1 by more than 1."""
        black, white, _ = self.levels
        low, high = np.float64(black - (white - black)), np.float64(white + (white - black))
        is_far = rows_where(self.values, self._images(rows), lambda x: (x < low) | (x > high))
        return np.asarray(rows[is_far])

    def _images(self, rows: Array) -> Array:
        return rows if self.slots is None else self.slots[rows]

    def _encode(self, batch: Array, out: Array) -> None:
        """Scale a batch of stored images to 0..1, and write it to `out` in the right channels."""
        black, white, has_hot_pixels = self.levels
        has_own_opacity = batch.shape[-1] == 4 and is_16_bit(batch.dtype) and white < 65535
        if black or has_hot_pixels or has_own_opacity:
            batch, white = as_floats(batch, self.levels), 1
        batch = with_channels(batch, self.channels, white)
        np.divide(batch.reshape(out.shape), white, out=out, dtype=out.dtype)


def stored_shape(column: Column, size: Size | None, channels: int | None) -> tuple[int, int, int]:
    """Return the `[H, W, C]` of a row of pixels. `size` and `channels` explain a flat row."""
    match column.row_shape:
        case (height, width):
            return height, width, 1
        case (height, width, 1 | 3 | 4 as depth):
            return height, width, depth
        # Four channels must be asked for: a grey image of twice the size has as many elements.
        case (elements,) if size and elements / math.prod(size) in (1, 3, channels):
            return *size, elements // math.prod(size)
        case (_,):
            help = "set `size` and `channels` to the shape that the pixels are stored in"
        case _:
            help = "store each image as [H, W], or as [H, W, C] with 1, 3 or 4 channels last"
    raise NncliError(
        f"cannot read column `{column.name}` as images: "
        f"its rows have the shape {list(column.row_shape)}",
        help=help,
    )


def white_level(dtype: np.dtype[np.generic], parts: Iterable[Array]) -> int | None:
    """Return the value of full brightness, or None if the pixels fit no convention.

    `parts` are the pixels in chunks. They are read only if `dtype` does not settle it.
    """
    if dtype.kind == "b":
        return 1
    if dtype.kind == "u" and dtype.itemsize <= 2:
        return int(256**dtype.itemsize - 1)
    are_unit_floats, are_bytes = dtype.kind == "f", True
    for part in parts:
        are_unit_floats = are_unit_floats and not is_not_unit_float(part).any()
        are_bytes = are_bytes and not is_not_byte(part).any()
    return 1 if are_unit_floats else 255 if are_bytes else None


def is_not_unit_float(values: Array) -> Array:
    """Flag the values that are NaN or outside 0..1."""
    return ~((values >= -ROUNDING) & (values <= 1 + ROUNDING))


def is_not_byte(values: Array) -> Array:
    """Flag the values that are not integers from 0 to 255."""
    return np.asarray((values < 0) | (values > 255) | (values != np.round(values)))


def with_channels(pixels: Array, channels: int, white: float) -> Array:
    """Convert between grey, RGB and RGBA, keeping the range. Transparent pixels become white."""
    if pixels.shape[-1] == channels:
        return pixels
    if pixels.shape[-1] == 4:
        opacity = pixels[..., 3:] / white
        pixels = pixels[..., :3] * opacity + white * (1 - opacity)
    if channels == 1:
        return np.asarray(pixels @ _LUMA[:, None])
    coloured = np.full((*pixels.shape[:-1], channels), white, pixels.dtype)
    coloured[..., :3] = pixels
    return coloured


def as_floats(pixels: Array, levels: Levels) -> Array:
    """Scale to float32, with black at 0 and white at 1. Opacity goes by the range of its type."""
    black, white, has_hot_pixels = levels
    floats = ((pixels.astype(np.float64) - black) / (white - black)).astype(np.float32)
    if has_hot_pixels:
        floats = np.minimum(floats, 1) + np.log(np.maximum(floats, 1))
    if pixels.shape[-1] == 4 and is_16_bit(pixels.dtype):
        floats[..., 3] = pixels[..., 3] / 65535
    return floats


def as_bytes(pixels: Array, white: float) -> Array:
    """Scale to uint8, with `white` at 255."""
    if pixels.dtype == np.uint8:
        return pixels
    return np.asarray(np.rint(pixels * np.float32(255 / white)), np.uint8)
