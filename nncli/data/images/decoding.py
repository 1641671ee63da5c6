"""This module decodes and resizes a single image. No other reads one with Pillow."""

import math
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from io import BytesIO
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from nncli.data.images import pixels
from nncli.data.images.pixels import PixelRange, PixelScale, Size, as_bytes, with_channels
from nncli.data.images.preprocessor import Preprocessor
from nncli.sources.chunks import Array
from nncli.sources.columns.image_column import SUFFIXES, ImageFile

_QUARTER_TURNS = (5, 6, 7, 8)  # of the EXIF orientations
_SIXTEEN_BIT_COLOUR = re.compile(r"(RGB[AX]?|LA);16([BLN])")


def pixel_sides(file: ImageFile) -> Size:
    """Return the shorter and the longer side, from the header. A PNG's EXIF may need its pixels."""
    with _open(file) as image:
        return min(image.size), max(image.size)


def upright_size(file: ImageFile) -> Size:
    """Return an image's height and width after its EXIF orientation is applied."""
    with _open(file) as image:
        is_turned = image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        # Pillow's TIFF reader has turned the size already.
        return image.size if is_turned and image.format != "TIFF" else image.size[::-1]


def is_grey(file: ImageFile) -> bool:
    with _open(file) as image:
        return _is_grey(image)


def pixel_range(file: ImageFile) -> PixelRange:
    with _open(file) as image:
        return _range_of(_deep_pixels(image, file))


def decode(file: ImageFile, size: Size, channels: int, scale: PixelScale, stretches: bool) -> Array:
    """Decode to upright `[*size, channels]`: float32 in 0..1 if `scale` has levels, else uint8."""
    with _open(file) as image:
        if scale.kinds:
            deep = _deep_pixels(image, file)
            levels = scale.levels_of(_range_of(deep))
            if deep is not None:
                floats = with_channels(pixels.as_floats(deep, levels), channels, 1)
                floats = resize(floats, size, stretches)
                return floats if scale.levels else as_bytes(floats, 1)
        # A JPEG can skip detail as it decodes. Twice the size leaves the filter enough to work on.
        image.draft(None, (2 * max(size),) * 2)
        ImageOps.exif_transpose(image, in_place=True)
        values = _resize_and_crop(_to_8_bits(image), size, stretches)
    values = as_bytes(with_channels(values, channels, 255), 255)
    return values / np.float32(255) if scale.levels else values


def as_stored(file: ImageFile, scale: PixelScale) -> Array:
    """Decode to upright `[H, W, C]` at full size: uint8, or float32 in 0..1 if it has more bits."""
    with _open(file) as image:
        deep = _deep_pixels(image, file)
        levels = scale.levels_of(_range_of(deep))
        if deep is not None:
            return pixels.as_floats(deep, levels)
        ImageOps.exif_transpose(image, in_place=True)
        return np.atleast_3d(np.asarray(_to_8_bits(image)))


def mask_pixels(file: ImageFile, allows_loss: bool) -> tuple[Array, Array | None]:
    """Return a mask's upright `[H, W, C]` pixels as they are stored, and any `[256, 3]` palette."""
    with _open(file) as image:
        if image.format in ("JPEG", "MPO") and not allows_loss:
            advice = "save masks as PNG, or set `threshold: 128` for two classes"
            raise pixels.ScaleError("is a JPEG, which does not keep ids or colours exactly", advice)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in ("1", "P"):
            colours = (image.mode == "P" and image.getpalette()) or [0, 0, 0, 255, 255, 255]
            palette = np.array([*colours, *[0] * (768 - len(colours))], np.uint8).reshape(256, 3)
            return np.atleast_3d(np.asarray(image).astype(np.uint8)), palette
        is_plain = len(image.getbands()) == 1 or image.mode == "RGB"
        return np.atleast_3d(np.asarray(image if is_plain else image.convert("RGBA"))), None


def preprocess(values: Array, preprocessor: Preprocessor) -> Array:
    """Resize and crop `[H, W, C]` pixels to RGB bytes, in the steps that `transformers` takes."""
    values = values if values.dtype == np.uint8 else as_bytes(values.clip(0, 1), 1)
    image = Image.fromarray(as_bytes(with_channels(values, 3, 255), 255))
    (height, width), size = preprocessor.resized(image.height, image.width), preprocessor.size
    top, left = (height - size[0]) // 2, (width - size[1]) // 2
    image = image.resize((width, height), preprocessor.resample)
    return np.asarray(image)[top : top + size[0], left : left + size[1]]


def resize(values: Array, size: Size, stretches: bool) -> Array:
    """Resize and crop `[H, W, C]` pixels of uint8 or float32."""
    if values.dtype == np.float32:  # Pillow has no such mode with several channels
        planes = map(Image.fromarray, np.moveaxis(values, -1, 0))
        return np.concatenate([_resize_and_crop(each, size, stretches) for each in planes], -1)
    image = Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
    return _resize_and_crop(image, size, stretches)


@cache
def _formats() -> list[str]:
    """List the formats to accept. These are not all of Pillow's, which runs Ghostscript for EPS."""
    known = Image.registered_extensions()
    return list(dict.fromkeys(known[suffix] for suffix in SUFFIXES if suffix in known))


@contextmanager
def _open(file: ImageFile) -> Iterator[Image.Image]:
    """Open an image lazily, from its path or its bytes."""
    # Given a path, Pillow maps an uncompressed TIFF, and scrambles it if it is turned.
    with BytesIO(file) if isinstance(file, bytes) else file.open("rb") as stream:
        try:
            yield Image.open(stream, formats=_formats())
        except UnidentifiedImageError:
            raise ValueError("it is in no known image format") from None


def _is_grey(image: Image.Image) -> bool:
    if image.mode == "P":
        colours = np.reshape(image.getpalette() or [], (-1, 3))
        return bool((colours == colours[:, :1]).all())
    return Image.getmodebase(image.mode) == "L"


def _range_of(deep: Array | None) -> PixelRange:
    return pixels.EIGHT_BITS if deep is None else PixelRange.of(deep.dtype, [deep[..., :3]])


def _deep_pixels(image: Any, file: ImageFile) -> Array | None:
    """Return the upright `[H, W, C]` pixels of an image of over 8 bits a channel, or else None."""
    if image.mode.startswith(("I", "F")):
        is_unsigned = _raw_mode(image).startswith("I;32") and not _raw_mode(image).endswith("S")
        values = np.asarray(ImageOps.exif_transpose(image))[..., None]
        if image.format == "PPM" and image.mode == "I":  # Pillow has scaled it to 16 bits
            return values.astype(np.uint16)
        return values.view(np.uint32) if is_unsigned else values
    if image.format == "PPM" and image.tile[0][::3] == ("ppm", ("RGB", 65535)):
        image.fp.seek(image.tile[0].offset)
        samples = np.frombuffer(image.fp.read(), ">u2", 3 * image.height * image.width)
        return samples.reshape(image.height, image.width, 3)
    if not (found := _SIXTEEN_BIT_COLOUR.fullmatch(_raw_mode(image))):
        return None
    # Pillow keeps one byte of each such sample. The opposite byte order gives the other.
    bands, order = found[1], found[2].replace("N", sys.byteorder[0].upper())
    if bands == "LA":
        return _decode_as(file, "RGBA").view(">u2")[..., [0, 0, 0, 1]]
    high, low = (_decode_as(file, f"{bands};16{x}") for x in (order, "BL".replace(order, "")))
    return np.asarray(high.astype(np.uint16) << 8 | low)


def _raw_mode(image: Any) -> str:
    """Return Pillow's name for the layout of the samples in the file, such as `RGB;16B`."""
    arguments = image.tile[0].args if image.tile else ""
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _decode_as(file: ImageFile, raw_mode: str) -> Array:
    """Decode a file as if its samples had the layout `raw_mode`."""
    image: Any
    with _open(file) as image:
        for index, tile in enumerate(image.tile):
            arguments = raw_mode if isinstance(tile.args, str) else (raw_mode, *tile.args[1:])
            image.tile[index] = tile._replace(args=arguments)
        return np.asarray(ImageOps.exif_transpose(image))


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Convert to 8-bit grey, RGB or RGBA."""
    if image.mode.startswith(("I", "F")):  # `convert` would clip these, not scale them
        values = np.asarray(image)
        is_16_bit = image.mode == "I" and values.min() >= 0 and values.max() < 2**16
        white = 2**16 - 1 if is_16_bit else pixels.white_level(values.dtype, [values])
        if white is None:
            raise ValueError(f"its values run from {values.min():g} to {values.max():g}")
        return Image.fromarray(as_bytes(values, white))
    if image.has_transparency_data:
        return image.convert("RGBA")
    return image.convert("L" if _is_grey(image) else "RGB")


def _resize_and_crop(image: Image.Image, size: Size, stretches: bool) -> Array:
    """Resize to cover `size`, and crop the centre, on whole pixels. `stretches` keeps all."""
    height, width = size
    scale = max(height / image.height, width / image.width)

    def middle(wanted: int, length: int) -> tuple[float, float]:
        scaled = wanted if stretches else math.floor(length * scale + 0.5)
        start = (scaled - wanted) // 2
        return start * length / scaled, (start + wanted) * length / scaled

    (top, bottom), (left, right) = middle(height, image.height), middle(width, image.width)
    image = image.resize((width, height), Image.Resampling.BILINEAR, (left, top, right, bottom))
    return np.asarray(image).reshape(height, width, -1)
