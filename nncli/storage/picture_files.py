"""This module defines the cell of a predicted mask, and names and writes PNG files."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from nncli.diagnostics import NncliError
from nncli.ir.types import Array
from nncli.sources import large
from nncli.sources.progress import advance
from nncli.storage.png import png_bytes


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
    return re.sub(r'[/\\:*?"<>|\x00-\x1f]|\.$', "_", name)


def named_paths(name: str, column: Array) -> Array:
    """Return a path for each `Picture` of the column `name`, from the name of its input."""
    names = _names([(each.source, each.row) for each in one_by_one(column)])
    return np.array([f"{_safe(name)}/{own}.png" for own in names], object)


def numbered_paths(folder: str, count: int) -> Array:
    """Return the paths `000000.png` and so on, within `folder` unless that is empty."""
    prefix = f"{_safe(folder)}/" if folder else ""
    return large.rowwise(partial(_numbered, prefix), large.arange(count))


def _numbered(prefix: str, rows: Array) -> Array:
    return np.array([f"{prefix}{row:06}.png" for row in rows.tolist()], object)


def one_by_one(column: Array) -> Iterator[Picture]:
    """Yield a column's pictures. A large column computes each as it is read."""
    return map(column.__getitem__, range(len(column)))


def encoded(picture: Array) -> bytes | None:
    """Return the PNG file of pixels, ids or probabilities. Ids beyond 0..65535 give None."""
    pixels = np.asarray(picture)
    if pixels.dtype.kind == "f":
        pixels = np.rint(pixels * 255).astype(np.uint8)
    if pixels.dtype not in (np.uint8, np.uint16):
        return None
    return png_bytes(pixels, picture.palette if isinstance(picture, Picture) else b"")


def save_pictures(name: str, pictures: Iterable[Array], paths: Array, folder: Path) -> None:
    """Write the pictures of the column `name` to their `paths` under `folder`."""
    files = (folder / path for block in large.blocks(paths) for path in block)
    for row, (picture, path) in enumerate(zip(pictures, files, strict=True)):
        if (content := encoded(picture)) is None:
            message = f"a PNG file cannot hold the ids of `{name}`, which are not within 0..65535"
            raise NncliError(message, help="write them to an .npz file")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)
        advance(row / len(paths))
