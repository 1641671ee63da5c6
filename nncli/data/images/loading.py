"""Work on all the pictures of a column, once, on every core."""

from __future__ import annotations

import math
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

import numpy as np

from nncli import locations
from nncli.data.images.pixels import Pixels, Size, as_bytes, as_floats
from nncli.data.images.scale import Levels, PixelScale, ScaleError
from nncli.diagnostics import NncliError, missing_extra
from nncli.sources.chunks import Array
from nncli.sources.columns.image_column import ImageColumn, ImageFile

T = TypeVar("T")

MOST_BYTES_IN_MEMORY = 1 << 30
"""Larger sets go into a mapped file, which the system keeps in memory only while there is room."""


def common_size(column: ImageColumn, rows: Array) -> Size:
    _need_pillow("reading picture files")
    from nncli.data.images.decoding import upright_size

    sizes = _each_file(upright_size, column, _distinct_files(column, rows))
    (first, size), *others = sizes.items()

    def described(row: int) -> str:
        name, place = column.cell(row, 0), column.origin.describe(row)
        height, width = sizes[row]
        return f"{place if name in place else f'{name} ({place})'} is [{height}, {width}]"

    for row, other in others:
        if other != size:
            raise NncliError(
                f"the pictures differ in size: {described(first)}, but {described(row)}",
                help="set `size`, as in `size: 64`, to resize and crop them all",
            )
    return size


def common_channels(column: ImageColumn, rows: Array) -> int:
    _need_pillow("reading picture files")
    from nncli.data.images.decoding import is_grey

    return 1 if all(_each_file(is_grey, column, _distinct_files(column, rows)).values()) else 3


def common_scale(column: ImageColumn, rows: Array) -> PixelScale:
    _need_pillow("reading picture files")
    from nncli.data.images.decoding import extent

    return PixelScale.fit(_each_file(extent, column, _distinct_files(column, rows)).values())


def decode_files(
    column: ImageColumn, rows: Array, size: Size, channels: int, scale: PixelScale
) -> Pixels:
    """A file that several rows name is decoded and kept once."""
    _need_pillow("reading picture files")
    from nncli.data.images.decoding import decoded

    files = _distinct_files(column, rows)
    slot_of = {file: slot for slot, file in enumerate(files)}
    store = _store((len(files), *size, channels), scale)

    def decode(file: ImageFile) -> None:
        store[slot_of[file]] = decoded(file, size, channels, scale)

    _each_file(decode, column, files)
    slots = np.zeros(rows.max() + 1, np.int64)
    slots[rows] = [slot_of[column.file(row)] for row in rows.tolist()]
    return _stored(store, channels, slots)


def resize_pixels(
    pictures: Array, rows: Array, levels: Levels, size: Size, channels: int, scale: PixelScale
) -> Pixels:
    _need_pillow("resizing pictures")
    from nncli.data.images.decoding import resized

    store = _store((len(pictures), *size, pictures.shape[-1]), scale)

    def resize(some: Array) -> None:
        for row in some:
            own = pictures[row]
            own = as_floats(own, levels) if scale.levels else as_bytes(own, levels[1])
            store[row] = resized(own, size)

    _on_threads(resize, np.array_split(rows, 64))
    return _stored(store, channels)


def _stored(store: Array, channels: int, slots: Array | None = None) -> Pixels:
    return Pixels(store, Levels(0, 255 if store.dtype == np.uint8 else 1), channels, slots)


def _need_pillow(feature: str) -> None:
    if find_spec("PIL") is None:
        raise missing_extra(feature, "images")


def _distinct_files(column: ImageColumn, rows: Array) -> dict[ImageFile, int]:
    """Each with the first row that has it."""
    files: dict[ImageFile, int] = {}
    for row in rows.tolist():
        files.setdefault(column.file(row), row)
    return files


def _each_file(
    function: Callable[[ImageFile], T], column: ImageColumn, files: dict[ImageFile, int]
) -> dict[int, T]:
    """The results by row."""

    def checked(file: ImageFile) -> T:
        try:
            return function(file)
        except Exception as error:  # Pillow's readers raise all sorts on a damaged file
            raise _unreadable(column, files[file], error) from error

    return dict(zip(files.values(), _on_threads(checked, files), strict=True))


def _unreadable(column: ImageColumn, row: int, error: Exception) -> NncliError:
    file = column.file(row)
    what = file if isinstance(file, Path) else f"in column `{column.name}`"
    if isinstance(error, ScaleError):
        problem, advice = error.args
        return NncliError(
            f"{column.origin.describe(row)}: the picture {what} {problem}", help=advice
        )
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    advice = "replace it with a whole JPEG or PNG, or remove it"
    if isinstance(error, FileNotFoundError):
        advice = "an `image` column holds pixels, or paths that start from its table's folder"
    message = f"{column.origin.describe(row)}: cannot read the picture {what}: {cause}"
    return NncliError(message, help=advice)


def _on_threads(function: Callable[..., T], items: Iterable[object]) -> list[T]:
    """Pillow lets go of the interpreter while it works. Its warnings are about metadata."""
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, items))


def _store(shape: tuple[int, ...], scale: PixelScale) -> Array:
    dtype = np.dtype(np.float32 if scale.levels else np.uint8)
    if (size := math.prod(shape) * dtype.itemsize) <= MOST_BYTES_IN_MEMORY:
        return np.zeros(shape, dtype)
    folder = locations.cache("pictures")  # the system's temporary folder is often memory itself
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(folder).free < size:  # a map that runs out of disk kills the process
            raise OSError("the disk has too little room")
        with tempfile.TemporaryFile(dir=folder) as file:
            return np.memmap(file, dtype, "w+", shape=shape)
    except OSError as error:
        raise NncliError(
            f"cannot keep {size / 1e9:,.1f} GB of decoded pictures in {folder}: "
            f"{error.strerror or error}",
            help="lower `size`, or set NNCLI_CACHE to a folder with room",
        ) from error
