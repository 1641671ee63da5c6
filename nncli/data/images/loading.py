"""This module inspects, decodes or resizes all the images of a column, once, on a thread pool."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from nncli.data.images import pixels
from nncli.data.images.pixels import Levels, Pixels, PixelScale, ScaleError, Size
from nncli.data.images.preprocessor import Preprocessor, StandardisedPixels
from nncli.diagnostics import NncliError, missing_extra
from nncli.resources import usable_cores
from nncli.sources.chunks import Array
from nncli.sources.columns.image_column import ImageColumn, ImageFile
from nncli.sources.large.maps import mapped_zeros

T = TypeVar("T")
Shape = tuple[int, int, int]

MOST_BYTES_IN_MEMORY = 1 << 30
"""Larger sets go into a mapped file, which the system keeps in memory only while there is room."""


def common_size(column: ImageColumn, rows: Array) -> Size:
    """Return the size of the images in `rows`, or raise an error that names two that differ."""
    sizes: dict[int, Size] = _map_files(pillow_decoding().upright_size, column, rows)
    (first, size), *others = sizes.items()

    def describe(row: int) -> str:
        name, location = column.cell(row, 0), column.origin.describe(row)
        height, width = sizes[row]
        return f"{location if name in location else f'{name} ({location})'} is [{height}, {width}]"

    for row, other in others:
        if other != size:
            raise NncliError(
                f"the images differ in size: {describe(first)}, but {describe(row)}",
                help="set `size`, as in `size: 64`, to resize and crop them all",
            )
    return size


def own_sizes(column: ImageColumn, rows: Array) -> dict[int, Size]:
    """Return the size of the image in each of `rows`."""
    firsts = _map_files(pillow_decoding().upright_size, column, rows)
    by_file = {column.file(row): size for row, size in firsts.items()}
    return {row: by_file[column.file(row)] for row in rows.tolist()}


def common_channels(column: ImageColumn, rows: Array) -> int:
    """Return 1 if every image in `rows` is stored as grey, and else 3."""
    return 1 if all(_map_files(pillow_decoding().is_grey, column, rows).values()) else 3


def common_scale(column: ImageColumn, rows: Array) -> PixelScale:
    """Fit the values of black and white to the images in `rows`."""
    return PixelScale.fit(_map_files(pillow_decoding().pixel_range, column, rows).values())


def decode_files(
    column: ImageColumn,
    rows: Array,
    shape: Shape,
    scale: PixelScale,
    preprocessor: Preprocessor | None,
    stretches: bool,
) -> Pixels:
    """Decode the images in `rows` into one array. A file that several rows name is stored once."""
    decoding, size, channels = pillow_decoding(), shape[:2], shape[2]
    slot_of: dict[ImageFile, int] = {}
    slots = np.zeros(rows.max() + 1, np.int64)
    slots[rows] = [slot_of.setdefault(column.file(row), len(slot_of)) for row in rows.tolist()]
    store = _allocate((len(slot_of), *shape), PixelScale() if preprocessor else scale)

    def decode_into_store(file: ImageFile) -> None:
        if preprocessor:
            store[slot_of[file]] = decoding.preprocess(
                decoding.as_stored(file, scale), preprocessor
            )
        else:
            store[slot_of[file]] = decoding.decode(file, size, channels, scale, stretches)

    _map_files(decode_into_store, column, rows)
    if preprocessor:
        return StandardisedPixels(store, Levels(0, 255), 3, slots, preprocessor=preprocessor)
    return _as_pixels(store, channels, slots)


def preprocessed(images: Pixels, rows: Array, preprocessor: Preprocessor) -> Pixels:
    """Resize and crop the given rows of an array of images, as a pretrained model does."""
    preprocess = pillow_decoding("resizing images").preprocess
    store = _allocate((len(images.values), *preprocessor.size, 3), PixelScale())

    def preprocess_rows(some: Array) -> None:
        for row in some:
            store[row] = preprocess(
                pixels.as_floats(images.values[row], images.levels), preprocessor
            )

    on_threads(preprocess_rows, np.array_split(rows, 64))
    return StandardisedPixels(store, Levels(0, 255), 3, preprocessor=preprocessor)


def resized(images: Pixels, rows: Array, size: Size, scale: PixelScale, stretches: bool) -> Pixels:
    """Resize the given rows of an array of images into a new one."""
    resize, values, levels = pillow_decoding("resizing images").resize, images.values, images.levels
    store = _allocate((len(values), *size, values.shape[-1]), scale)

    def resize_rows(some: Array) -> None:
        for row in some:
            if scale.levels:
                store[row] = resize(pixels.as_floats(values[row], levels), size, stretches)
            else:
                store[row] = resize(pixels.as_bytes(values[row], levels.white), size, stretches)

    on_threads(resize_rows, np.array_split(rows, 64))
    return _as_pixels(store, images.channels)


def _as_pixels(store: Array, channels: int, slots: Array | None = None) -> Pixels:
    return Pixels(store, Levels(0, 255 if store.dtype == np.uint8 else 1), channels, slots)


def pillow_decoding(feature: str = "reading image files") -> ModuleType:
    """Import the module that needs Pillow, or raise an error that names the extra to install."""
    if find_spec("PIL") is None:
        raise missing_extra(feature, "images")
    from nncli.data.images import decoding

    return decoding


def _map_files(
    function: Callable[[ImageFile], T], column: ImageColumn, rows: Array
) -> dict[int, T]:
    """Call `function` on each distinct file in `rows`. Return the results by the files' rows."""
    files: dict[ImageFile, int] = {}  # each has the first row that names it
    for row in rows.tolist():
        files.setdefault(column.file(row), row)

    def checked(file: ImageFile) -> T:
        with naming_row(column, files[file]):
            return function(file)

    return dict(zip(files.values(), on_threads(checked, files), strict=True))


@contextmanager
def naming_row(column: ImageColumn, row: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Pillow's readers raise all sorts on a damaged file
        raise _unreadable(column, row, error) from error


def _unreadable(column: ImageColumn, row: int, error: Exception) -> NncliError:
    """Turn an exception from reading a row's image into an error that names the row and file."""
    file, location = column.file(row), column.origin.describe(row)
    what = file if isinstance(file, Path) else f"in column `{column.name}`"
    if isinstance(error, ScaleError):
        problem, help = error.args
        return NncliError(f"{location}: the image {what} {problem}", help=help)
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    help = "replace it with an undamaged JPEG or PNG, or remove it"
    if isinstance(error, FileNotFoundError):
        help = "a column of images holds pixels, or paths that start from its table's folder"
    return NncliError(f"{location}: cannot read the image {what}: {cause}", help=help)


def on_threads(function: Callable[..., T], items: Iterable[object]) -> list[T]:
    """Map on a thread pool, as Pillow releases the GIL. Hide its warnings about metadata."""
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(usable_cores()) as pool:
        return list(pool.map(function, items))


def _allocate(shape: tuple[int, ...], scale: PixelScale) -> Array:
    return allocate(shape, np.float32 if scale.levels else np.uint8)


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Allocate the array for a set of images: in memory, or in a temporary file if it is large."""
    dtype = np.dtype(dtype)
    if math.prod(shape) * dtype.itemsize <= MOST_BYTES_IN_MEMORY:
        return np.zeros(shape, dtype)
    advice = "lower `size`, or set NNCLI_CACHE to a folder with room"
    return mapped_zeros(shape, dtype, "decoded images", advice)
