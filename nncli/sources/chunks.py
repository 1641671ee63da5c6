"""This module scans arrays a chunk of rows at a time, so that a memory map is never held whole."""

import math
import mmap
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
ElementTest = Callable[[Array], Array]
"""A function that returns a boolean for each element of an array."""

CHUNK_ELEMENTS = 1 << 20
_LARGE_MAP_BYTES = 1 << 26
_READ_AROUND_BYTES = 1 << 21  # reading one page may map its neighbours too


def slices(rows: int, width: int) -> Iterator[slice]:
    """Cut `rows` rows of `width` elements into slices of about `CHUNK_ELEMENTS` elements."""
    step = max(1, CHUNK_ELEMENTS // max(1, width))
    return (slice(start, start + step) for start in range(0, rows, step))


def flat_rows(values: Array, rows: Array) -> Array:
    """Copy the given rows into a matrix, with each row flattened."""
    # `take` would first copy the whole of an array that is not in C order.
    copy = values[rows].reshape(len(rows), math.prod(values.shape[1:]))
    if values.nbytes > _LARGE_MAP_BYTES and len(rows) > 1 and (rows[1:] >= rows[:-1]).all():
        _release_pages(values[rows[0] : rows[-1] + 1])
    return copy


def _release_pages(view: Array) -> None:
    """Drop the pages behind a view of a memory map from this process. The OS still caches them.

    A writable map keeps its pages, as those of a private one may hold the only copy of its edits.
    """
    if not hasattr(mmap, "MADV_DONTNEED"):  # on Windows
        return
    owner: Any = view
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap) and memoryview(owner).readonly and view.flags.c_contiguous:
        end = view.ctypes.data + view.nbytes - np.frombuffer(owner, np.uint8).ctypes.data
        start = max(end - view.nbytes - _READ_AROUND_BYTES, 0) // mmap.PAGESIZE * mmap.PAGESIZE
        owner.madvise(mmap.MADV_DONTNEED, start, end - start)


def chunks(values: Array, rows: Array) -> Iterator[Array]:
    """Yield the given rows in order, as matrices of about `CHUNK_ELEMENTS` elements."""
    for part in slices(len(rows), math.prod(values.shape[1:])):
        yield flat_rows(values, rows[part])


def rows_where(values: Array, rows: Array, test: ElementTest) -> Array:
    """Return, for each of `rows`, whether any of its elements passes `test`."""
    found = [test(chunk).any(axis=1) for chunk in chunks(values, rows)]
    return np.concatenate([np.zeros(0, bool), *found])
