"""Passes over arrays a chunk at a time, so that a memory map is never held whole."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
EntryTest = Callable[[Array], Array]

CHUNK_ENTRIES = 1 << 20


def slices(rows: int, width: int) -> Iterator[slice]:
    step = max(1, CHUNK_ENTRIES // max(1, width))
    return (slice(start, start + step) for start in range(0, rows, step))


def flat_rows(values: Array, rows: Array) -> Array:
    """A copy of the chosen rows, as a matrix."""
    # `take` would first copy the whole of an array that is not in C order.
    return values[rows].reshape(len(rows), math.prod(values.shape[1:]))


def chunks(values: Array, rows: Array) -> Iterator[Array]:
    for part in slices(len(rows), math.prod(values.shape[1:])):
        yield flat_rows(values, rows[part])


def rows_where(values: Array, rows: Array, test: EntryTest) -> Array:
    """For each of `rows`, whether any of its entries passes `test`."""
    found = [test(chunk).any(axis=1) for chunk in chunks(values, rows)]
    return np.concatenate([np.zeros(0, bool), *found])
