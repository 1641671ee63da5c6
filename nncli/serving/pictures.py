"""This module bounds a request's pixels by its pictures' headers, and writes predicted masks."""

import base64
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from nncli.data.images.loading import pillow_decoding
from nncli.diagnostics import NncliError
from nncli.serving.cells import RequestCells
from nncli.serving.inputs import RequestColumn
from nncli.serving.limits import Refusal
from nncli.storage.picture_files import Picture, encoded


def check_pixels(cells: RequestCells, columns: Sequence[RequestColumn], megapixels: int) -> None:
    """Refuse pictures that are too large together, either as they are or resized for the model."""
    total = 0.0
    for column in (each for each in columns if each.kind == "picture"):
        for row, cell in enumerate(cells.lists[column.name]):
            where = f"row {row} of the request: the picture in column `{column.name}`"
            short, long = sorted(_size(cell, where) if isinstance(cell, bytes) else _sides(cell))
            total += max(short * long, max(column.size) ** 2 * long / max(short, 1))
            if total > megapixels * 1e6:
                message = f"{where} brings the pixels to over the limit of {megapixels:,} million"
                raise Refusal(413, message, "send smaller or fewer pictures")


def _size(content: bytes, where: str) -> tuple[int, int]:
    decoding = pillow_decoding()
    from PIL.Image import DecompressionBombError

    try:
        with warnings.catch_warnings(action="ignore"):
            short, long = decoding.pixel_sides(content)
            return short, long
    except DecompressionBombError:
        return 1 << 31, 1 << 31
    except Exception as error:  # Pillow's readers raise all sorts on a damaged file
        advice = "send the bytes of a file such as a JPEG or a PNG; the server reads no path or URL"
        raise NncliError(f"{where} cannot be read: {error}", help=advice) from None


def _sides(pixels: Any) -> list[int]:
    """Return the two longest axes of nested lists. A flat one has the model's own size."""
    sizes = []
    while isinstance(pixels, list) and pixels:
        sizes.append(len(pixels))
        pixels = pixels[0]
    return sorted(sizes)[-2:] if len(sizes) > 1 else [1, 1]


def as_png(picture: Picture) -> Any:
    """Return in base64 the file that `predict` writes, or lists of ids that no PNG can hold."""
    content = encoded(picture)
    return base64.b64encode(content).decode() if content else np.asarray(picture).tolist()
