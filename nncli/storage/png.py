"""This module encodes a picture as PNG, so that writing one needs no imaging library."""

import struct
import zlib

import numpy as np

from nncli.ir.types import Array

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}  # by the number of channels: grey, RGB and RGBA
_INDEXED = 3


def png_bytes(pixels: Array, palette: bytes = b"") -> bytes:
    """Encode uint8 or uint16 `pixels` of shape [height, width] or [height, width, 1, 3 or 4].

    With a `palette` of three bytes a colour, they are uint8 indices into that.
    """
    height, width, channels = np.atleast_3d(pixels).shape
    depth, colour_type = pixels.itemsize, _INDEXED if palette else _COLOUR_TYPES[channels]
    header = struct.pack(">IIBBBBB", width, height, 8 * depth, colour_type, 0, 0, 0)
    lines = pixels.astype(f">u{depth}", "C", "safe").reshape(height, -1).view(np.uint8)
    unfiltered = np.pad(lines, ((0, 0), (1, 0)))  # each line starts with its filter, here none
    chunks = {b"IHDR": header} | ({b"PLTE": palette} if palette else {})
    chunks |= {b"IDAT": zlib.compress(unfiltered.tobytes()), b"IEND": b""}
    return _SIGNATURE + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks.items()
    )
