"""Arrays of pixels: their shape, their range and their channels."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from nncli.data.chunks import Array
from nncli.data.column import Column
from nncli.data.pieces import Piece
from nncli.diagnostics import NncliError

Size = tuple[int, int]
"""Height and width."""

_LUMA = np.array([0.299, 0.587, 0.114])  # ITU-R BT.601
_ROUNDING = 1e-6


class Pixels(Piece):
    """Pictures `[N, H, W, C]` in their stored type, which become 0..1 only in a batch."""

    def __init__(
        self, values: Array, white: int, channels: int, slots: Array | None = None
    ) -> None:
        """`slots` gives each row's picture, where that is not the row's own number."""
        super().__init__(values)
        self.width = math.prod(values.shape[1:3]) * channels
        self._white = white
        self._channels = channels
        self._slots = slots

    def fill(self, rows: Array, out: Array) -> None:
        self._encode(self.values[rows if self._slots is None else self._slots[rows]], out)

    def _encode(self, batch: Array, out: Array) -> None:
        batch = with_channels(batch, self._channels, self._white)
        np.divide(batch.reshape(out.shape), self._white, out=out, dtype=out.dtype)


def stored_shape(column: Column, size: Size | None, channels: int | None) -> tuple[int, int, int]:
    """How a row of pixels is laid out. `size` and `channels` explain a flat one."""
    match column.row_shape:
        case (height, width):
            return height, width, 1
        case (height, width, 1 | 3 | 4 as depth):
            return height, width, depth
        # Four channels must be asked for: a grey picture of twice the size has as many entries.
        case (entries,) if size and entries / math.prod(size) in (1, 3, channels):
            return *size, entries // math.prod(size)
        case (_,):
            advice = "set `size` and `channels` to the shape that the pixels are stored in"
        case _:
            advice = "store each picture as [H, W], or as [H, W, C] with 1, 3 or 4 channels last"
    raise NncliError(
        f"cannot read column `{column.name}` as pictures: "
        f"its rows have the shape {list(column.row_shape)}",
        help=advice,
    )


def white_level(dtype: np.dtype[np.generic], parts: Iterable[Array]) -> int | None:
    """The value of full brightness; None if the pixels fit no convention.

    `parts` are looked at only where the type does not tell.
    """
    if dtype.kind == "b":
        return 1
    if dtype.kind == "u" and dtype.itemsize <= 2:
        return int(256**dtype.itemsize - 1)
    are_shares, are_bytes = dtype.kind == "f", True
    for part in parts:
        are_shares = are_shares and not is_no_share(part).any()
        are_bytes = are_bytes and not is_no_byte(part).any()
    return 1 if are_shares else 255 if are_bytes else None


def is_no_share(values: Array) -> Array:
    return ~((values >= -_ROUNDING) & (values <= 1 + _ROUNDING))


def is_no_byte(values: Array) -> Array:
    return np.asarray((values < 0) | (values > 255) | (values != np.round(values)))


def with_channels(pixels: Array, channels: int, white: int) -> Array:
    """Grey, RGB or RGBA from any of them, in the same units. What is transparent becomes white."""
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


def as_bytes(pixels: Array, white: int) -> Array:
    if pixels.dtype == np.uint8:
        return pixels
    return np.asarray(np.rint(pixels * np.float32(255 / white)), np.uint8)
