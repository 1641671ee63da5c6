"""This module scans arrays a chunk of rows at a time, so that a memory map is never held whole."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nncli.sources import large
from nncli.sources.progress import advance

Array = NDArray[Any]
ElementTest = Callable[[Array], Array]
"""A function that returns a boolean for each element of an array."""

CHUNK_ELEMENTS = 1 << 20


def slices(rows: int, width: int) -> Iterator[slice]:
    """Cut `rows` rows of `width` elements into slices of about `CHUNK_ELEMENTS` elements."""
    step = max(1, CHUNK_ELEMENTS // max(1, width))
    return (slice(start, start + step) for start in range(0, rows, step))


def flat_rows(values: Array, rows: Array) -> Array:
    """Copy the given rows into a matrix, with each row flattened."""
    # `take` would first copy the whole of an array that is not in C order.
    return large.loaded(values, rows).reshape(len(rows), math.prod(values.shape[1:]))


def chunks(values: Array, rows: Array) -> Iterator[Array]:
    """Yield the given rows in order, as matrices of about `CHUNK_ELEMENTS` elements."""
    width, run = math.prod(values.shape[1:]), large.as_range(rows)
    for part in slices(len(rows), width):
        if large.is_large(values):
            advance()
        if run and run.step == 1 and large.is_large(values):
            own = run[part]
            yield large.loaded(values, slice(own.start, own.stop)).reshape(len(own), width)
        else:
            yield flat_rows(values, large.loaded(rows, part))


def rows_where(values: Array, rows: Array, test: ElementTest) -> Array:
    """Return, for each of `rows`, whether any of its elements passes `test`."""
    found = (np.asarray(test(chunk).any(axis=1)) for chunk in chunks(values, rows))
    return large.collected(found) if len(rows) else np.zeros(0, bool)


def any_row(values: Array, rows: Array, test: ElementTest) -> bool:
    """Return whether any element of `rows` passes `test`, reading no further than the first."""
    return any(test(chunk).any() for chunk in chunks(values, rows))


def is_filled(values: Array) -> Array:
    return ~np.isnan(values)
