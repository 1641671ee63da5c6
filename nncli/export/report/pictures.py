"""This module lays out pictures in a grid, as PNG images embedded in the page."""

from base64 import b64encode
from collections.abc import Sequence
from itertools import zip_longest
from xml.etree.ElementTree import Element

from nncli.export.report.markup import shortened, tag
from nncli.ir.types import Array
from nncli.storage.png import png_bytes

_MAX_CAPTION = 40  # characters


def picture_grid(
    rows: Sequence[Sequence[Array]], captions: Sequence[Sequence[str]] = (), size: int = 96
) -> Element:
    """Build a grid of uint8 pictures, each [height, width] or [height, width, 1 or 3].

    `captions[i][j]` goes under `rows[i][j]`, and may be left out. A picture's longer side is shown
    at about `size` pixels. All its pixels are embedded, so shrink a large one first.
    """
    lines = (
        tag("tr", *(_cell(x, caption, size) for x, caption in zip_longest(row, texts)))
        for row, texts in zip_longest(rows, captions, fillvalue=())
    )
    return tag("div", tag("table", *lines, class_="pictures"), class_="wide")


def _cell(pixels: Array, caption: str | None, size: int) -> Element:
    height, width = pixels.shape[:2]
    side = max(height, width)
    zoom = size // side or size / side  # a whole factor keeps the pixels equally large
    source = f"data:image/png;base64,{b64encode(png_bytes(pixels)).decode()}"
    image = tag("img", src=source, width=max(1, round(width * zoom)), alt=caption or "")
    return tag("td", image, tag("div", shortened(caption, _MAX_CAPTION)) if caption else None)
