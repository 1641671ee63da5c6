"""This module reads segmentation masks, from files or arrays, and finds what their pixels hold."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import NamedTuple, TypeVar

import numpy as np

from nncli.data.images import loading, pixels
from nncli.data.images.pixels import Size
from nncli.sources import large
from nncli.sources.chunks import Array
from nncli.sources.columns.column import Column
from nncli.sources.columns.image_column import ImageColumn

T = TypeVar("T")

WHITE = 255
_CHANNEL_FACTORS = np.array([1 << 16, 1 << 8, 1], np.int32)


class PixelValue(NamedTuple):
    """A `PixelValue` is an id in a grey mask, a colour in an RGB one, and both with a palette."""

    id: float | None
    colour: str | None


class StoredMask(NamedTuple):
    """A `StoredMask` is one mask at its own size."""

    codes: Array
    """A number for each pixel, as `[H, W]`."""
    distinct: Array
    """The distinct codes, sorted."""
    values: list[PixelValue]
    """What each of `distinct` stands for."""


def grey(level: float | None) -> str | None:
    """Return the colour that an id has in an 8-bit grey picture."""
    return "#" + f"{level:02x}" * 3 if isinstance(level, int) and 0 <= level <= WHITE else None


def map_masks(
    function: Callable[[int, StoredMask], T],
    column: Column,
    rows: Array,
    size: Size | None,
    threshold: float | None,
) -> list[T]:
    """Call `function` with each of `rows` that is not blank, and its mask.

    `size` explains flat arrays. With a `threshold`, every mask has the ids 0 and 255.
    """
    if (files := ImageColumn.of(column)) is None:
        shape, arrays = pixels.stored_shape(column, size, None), column.values("number", rows)
        return [
            function(row, _stored(large.loaded(arrays, slice(row, row + 1)), shape, threshold))
            for row in rows.tolist()
        ]
    decode = loading.pillow_decoding().mask_pixels

    def of_file(row: int) -> T:
        with loading.naming_row(files, row):
            found, palette = decode(files.file(row), allows_loss=threshold is not None)
        if palette is not None and threshold is not None:
            found, palette = palette[found[..., 0]], None
        return function(row, _stored(found, found.shape, threshold, palette))

    return loading.on_threads(of_file, rows[~files.missing()[rows]].tolist())


def _stored(
    array: Array, shape: tuple[int, ...], threshold: float | None, palette: Array | None = None
) -> StoredMask:
    array = array.reshape(shape)
    if shape[2] == 4:  # what is transparent is black
        array = array[..., :3] * (array[..., 3:] > 0)
    if threshold is not None:
        array = (array.max(-1, keepdims=True) >= threshold) * np.uint8(WHITE)
    # Channels that are no bytes, such as a class's probabilities, show as ids that fit no class.
    is_coloured = (array[..., 1:] != array[..., :1]).any()
    if is_coloured and (array.dtype == np.uint8 or not pixels.is_not_byte(array).any()):
        distinct = np.unique(codes := array.astype(np.int32) @ _CHANNEL_FACTORS)
        return StoredMask(codes, distinct, [PixelValue(None, f"#{x:06x}") for x in distinct])
    distinct = np.unique(codes := np.full(shape[:2], np.nan) if is_coloured else array[..., 0])
    ids = [int(x) if float(x).is_integer() else x for x in distinct.tolist()]
    colours = [None if palette is None else f"#{palette[x].tobytes().hex()}" for x in ids]
    return StoredMask(codes, distinct, list(map(PixelValue, ids, colours)))


def common_palette(values: Collection[PixelValue]) -> dict[int, str] | None:
    """Return the colours that palettes give to ids, or None if only colours tell the classes.

    That is so for RGB masks, and where an optimiser has given each file a palette of its own.
    """
    coloured = [each for each in values if each.colour]
    palette = {int(each.id): each.colour for each in coloured if each.id is not None if each.colour}
    greys = {each.id for each in values if not each.colour} - palette.keys()
    is_respelt = any(grey(level) in palette.values() for level in greys)  # as 1 and 255 for white
    return None if is_respelt or len(palette) < len(coloured) else palette


def nearest(array: Array, size: Size) -> Array:
    """Stretch the first two axes to `size`. Each new pixel takes the one under its centre."""
    for axis, new in enumerate(size):
        array = array.take((2 * np.arange(new) + 1) * array.shape[axis] // (2 * new), axis)
    return array
