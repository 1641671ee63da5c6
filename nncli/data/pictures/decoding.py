"""Decoding and resizing one picture. Only this module needs Pillow."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from io import BytesIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from nncli.data.chunks import Array
from nncli.data.pictures.files import SUFFIXES, PictureFile
from nncli.data.pictures.pixels import Size, as_bytes, white_level, with_channels

_QUARTER_TURNS = (5, 6, 7, 8)  # of the EXIF orientations


def upright_size(file: PictureFile) -> Size:
    with _open(file) as image:
        is_turned = image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        # Pillow's TIFF reader has turned the size already.
        return image.size if is_turned and image.format != "TIFF" else image.size[::-1]


def is_grey(file: PictureFile) -> bool:
    with _open(file) as image:
        return _is_grey(image)


def decoded(file: PictureFile, size: Size, channels: int) -> Array:
    with _open(file) as image:
        # A JPEG can skip detail as it decodes. Twice the size leaves the filter enough to work on.
        image.draft(None, (2 * max(size),) * 2)
        ImageOps.exif_transpose(image, in_place=True)
        pixels = _covering(_in_eight_bits(image), size)
    return as_bytes(with_channels(pixels, channels, 255), 255)


def resized(pixels: Array, size: Size) -> Array:
    """Of uint8 `[H, W, C]`."""
    return _covering(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), size)


@cache
def _formats() -> list[str]:
    """Not all that Pillow knows: it runs another program for EPS."""
    known = Image.registered_extensions()
    return list(dict.fromkeys(known[suffix] for suffix in SUFFIXES if suffix in known))


@contextmanager
def _open(file: PictureFile) -> Iterator[Image.Image]:
    # Given a path, Pillow maps an uncompressed TIFF, and scrambles it if it is turned.
    with BytesIO(file) if isinstance(file, bytes) else file.open("rb") as stream:
        try:
            yield Image.open(stream, formats=_formats())
        except UnidentifiedImageError:
            raise ValueError("it is in no known picture format") from None


def _is_grey(image: Image.Image) -> bool:
    if image.mode == "P":
        colours = np.reshape(image.getpalette() or [], (-1, 3))
        return bool((colours == colours[:, :1]).all())
    return Image.getmodebase(image.mode) == "L"


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """As grey, RGB or RGBA."""
    if image.mode.startswith(("I", "F")):  # `convert` would clip these, not scale them
        pixels = np.asarray(image)
        is_16_bit = image.mode == "I" and pixels.min() >= 0 and pixels.max() < 2**16
        white = 2**16 - 1 if is_16_bit else white_level(pixels.dtype, [pixels])
        if white is None:
            raise ValueError(f"its values run from {pixels.min():g} to {pixels.max():g}")
        return Image.fromarray(as_bytes(pixels, white))
    if image.has_transparency_data:
        return image.convert("RGBA")
    return image.convert("L" if _is_grey(image) else "RGB")


def _covering(image: Image.Image, size: Size) -> Array:
    """Resized to cover `size`, then cut to it about the centre, on whole pixels."""
    height, width = size
    scale = max(height / image.height, width / image.width)

    def middle(wanted: int, whole: int) -> tuple[float, float]:
        scaled = math.floor(whole * scale + 0.5)
        start = (scaled - wanted) // 2
        return start * whole / scaled, (start + wanted) * whole / scaled

    (top, bottom), (left, right) = middle(height, image.height), middle(width, image.width)
    image = image.resize((width, height), Image.Resampling.BILINEAR, (left, top, right, bottom))
    return np.asarray(image).reshape(height, width, -1)
