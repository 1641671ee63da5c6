"""Passes over arrays a chunk at a time, so that a memory map is never held whole."""

import math
import mmap
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
ElementTest = Callable[[Array], Array]

CHUNK_ELEMENTS = 1 << 20
_LARGE_MAP = 1 << 26  # bytes
_READ_AROUND = 1 << 21  # reading one page may map its neighbours too


def slices(rows: int, width: int) -> Iterator[slice]:
    step = max(1, CHUNK_ELEMENTS // max(1, width))
    return (slice(start, start + step) for start in range(0, rows, step))


def flat_rows(values: Array, rows: Array) -> Array:
    """A copy of the chosen rows, as a matrix."""
    # `take` would first copy the whole of an array that is not in C order.
    copy = values[rows].reshape(len(rows), math.prod(values.shape[1:]))
    if values.nbytes > _LARGE_MAP and len(rows) > 1 and (rows[1:] >= rows[:-1]).all():
        _unmap(values[rows[0] : rows[-1] + 1])
    return copy


def _unmap(passed: Array) -> None:
    """Pages that a scan has passed stay in the system's cache, but leave this process.

    A writable map keeps them, as those of a private one may hold the only copy of its edits.
    """
    owner: Any = passed
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap) and memoryview(owner).readonly and passed.flags.c_contiguous:
        end = passed.ctypes.data + passed.nbytes - np.frombuffer(owner, np.uint8).ctypes.data
        start = max(end - passed.nbytes - _READ_AROUND, 0) // mmap.PAGESIZE * mmap.PAGESIZE
        owner.madvise(mmap.MADV_DONTNEED, start, end - start)


def chunks(values: Array, rows: Array) -> Iterator[Array]:
    for part in slices(len(rows), math.prod(values.shape[1:])):
        yield flat_rows(values, rows[part])


def rows_where(values: Array, rows: Array, test: ElementTest) -> Array:
    """For each of `rows`, whether any of its entries passes `test`."""
    found = [test(chunk).any(axis=1) for chunk in chunks(values, rows)]
    return np.concatenate([np.zeros(0, bool), *found])
