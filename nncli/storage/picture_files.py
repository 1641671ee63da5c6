"""This module defines the cell of a predicted mask, and writes such cells as PNG files."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from nncli.diagnostics import NncliError, missing_extra
from nncli.ir.types import Array
from nncli.sources.progress import advance


class Picture(np.ndarray[Any, Any]):
    """A `Picture` holds ids or probabilities as `[H, W]`, or colours as `[H, W, 3]`."""

    source = ""
    """The file of the input that it was predicted for, if that has one."""
    row = 0
    """That input's index in the data."""
    palette: bytes = b""
    """The colour of each id, in three bytes."""


def holds_pictures(column: Array) -> bool:
    return column.dtype == object and len(column) > 0 and isinstance(column[0], Picture)


def _names(inputs: Sequence[tuple[str, int]]) -> list[str]:
    """Name results after the files of their inputs, from the folder that all those share.

    A row without a file gets its number, and so does a name that is taken.
    """
    parts = [PurePosixPath(path.replace("\\", "/")).parts for path, _ in inputs]
    levels = zip(*(own[:-1] for own in parts if own), strict=False)
    shared = len([*takewhile(lambda folders: len(set(folders)) == 1, levels)])
    names: dict[str, str] = {}
    for (_, row), own in zip(inputs, parts, strict=True):
        inner = [_safe(part) for part in own[shared:] if part not in ("/", "..")]
        name = "/".join([*inner[:-1], PurePosixPath(inner[-1]).stem]) if inner else str(row)
        while name.casefold() in names:  # some file systems ignore case
            name += f"-{row}"
        names[name.casefold()] = name
    return list(names.values())


def _safe(name: str) -> str:
    """Replace the characters that would lead out of a folder, or that Windows refuses."""
    return "".join("_" if x in '/\\:*?"<>|' or x < " " else x for x in name)


def save_pictures(column: Array, name: str, folder: Path) -> Array:
    """Write a column's pictures under `folder`, and return their paths from there."""
    try:
        from PIL import Image
    except ImportError:
        raise missing_extra("writing pictures", "images") from None
    rows = range(len(column))  # a large column computes each picture as it is read
    names = _names([(each.source, each.row) for each in map(column.__getitem__, rows)])
    paths = [f"{_safe(name)}/{own}.png" for own in names]
    for row in rows:
        pixels = np.asarray(picture := column[row])
        if pixels.dtype.kind == "f":
            pixels = np.rint(pixels * 255).astype(np.uint8)
        if pixels.dtype not in (np.uint8, np.uint16):
            message = f"a PNG file cannot hold the ids of `{name}`, which are not within 0..65535"
            raise NncliError(message, help="write them to an .npz file")
        image = Image.fromarray(pixels)
        if picture.palette:
            image.putpalette(picture.palette)
        (path := folder / paths[row]).parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            image.save(file, "PNG")
        advance(row / len(column))
    return np.array(paths, object)
