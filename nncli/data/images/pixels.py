"""This module converts arrays of pixels between shapes, ranges and channels, with NumPy alone."""

import math
from collections.abc import Iterable

import numpy as np

from nncli.data.images.scale import ROUNDING, Levels, is_16_bit
from nncli.data.transforms import ColumnTransform
from nncli.diagnostics import NncliError
from nncli.sources.chunks import Array, rows_where
from nncli.sources.columns.column import Column

Size = tuple[int, int]
"""Height and width."""

_LUMA = np.array([0.299, 0.587, 0.114])  # ITU-R BT.601


class Pixels(ColumnTransform):
    """`Pixels` keeps `[N, H, W, C]` images in their stored type, and scales each batch to 0..1."""

    def __init__(
        self, values: Array, levels: Levels, channels: int, slots: Array | None = None
    ) -> None:
        """`slots` has the index in `values` of each row's image, if that is not the row number."""
        super().__init__(values)
        self.width = math.prod(values.shape[1:3]) * channels
        self._levels = levels
        self._channels = channels
        self._slots = slots

    def fill(self, rows: Array, out: Array) -> None:
        self._encode(self.values[self._images(rows)], out)

    def far_rows(self, rows: Array) -> Array:
        """Return the rows with a pixel that is outside 0..1 by more than 1."""
        black, white, _ = self._levels
        low, high = np.float64(black - (white - black)), np.float64(white + (white - black))
        is_far = rows_where(self.values, self._images(rows), lambda x: (x < low) | (x > high))
        return np.asarray(rows[is_far])

    def _images(self, rows: Array) -> Array:
        return rows if self._slots is None else self._slots[rows]

    def _encode(self, batch: Array, out: Array) -> None:
        """Scale a batch of stored images to 0..1, and write it to `out` in the right channels."""
        black, white, has_hot_pixels = self._levels
        has_own_opacity = batch.shape[-1] == 4 and is_16_bit(batch.dtype) and white < 65535
        if black or has_hot_pixels or has_own_opacity:
            batch, white = as_floats(batch, self._levels), 1
        batch = with_channels(batch, self._channels, white)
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
