"""This module sorts a `LargeArray` outside memory, and has the functions that rest on sorting.

Each block is sorted into a run. Regular samples of the runs then divide the values into stretches,
each of which is small enough to merge in memory.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from nncli.sources.large import array as large
from nncli.sources.large.array import (
    Spool,
    arange,
    as_range,
    block_slices,
    blocks,
    collected,
    full,
    is_large,
    is_long,
    loaded,
    take,
)
from nncli.sources.large.functions import implements
from nncli.sources.large.maps import Array, release
from nncli.sources.progress import advance

_SAMPLES_OF_RUN = 256


def _is_sorted(array: Array) -> bool:
    if rows := as_range(array):
        return rows.step > 0
    if large.is_constant(array):
        return True
    parts = (loaded(array, slice(at.start, at.stop + 1)) for at in block_slices(array))
    return all((part[1:] >= part[:-1]).all() for part in parts)


def _stable_order(keys: Array) -> Any:
    """Do as a stable `argsort`, by a quicker sort where that gives the same order."""
    if keys.dtype.kind in "iu" and int(keys.max()) - int(low := keys.min()) < 1 << 16:
        return (keys.astype(np.int64) - low.astype(np.int64)).astype("u2").argsort(kind="stable")
    ordered = keys[order := keys.argsort()]
    return order if (ordered[1:] > ordered[:-1]).all() else keys.argsort(kind="stable")


def _sorted(array: Array, with_order: bool) -> tuple[Array, Array]:
    """Return the sorted values and, `with_order`, their stable `argsort`."""
    if _is_sorted(array):
        return array[:], arange(len(array))
    runs, samples = [Spool() for _ in range(1 + with_order)], []
    slices = list(block_slices(array, 2 * large.BLOCK_ELEMENTS))
    for at in slices:
        advance()
        block = loaded(array, at)
        if with_order:
            runs[1].append((order := _stable_order(block)) + at.start)
        runs[0].append(block := block[order] if with_order else np.sort(block))
        samples.append(block[:: max(1, slices[0].stop // _SAMPLES_OF_RUN)].copy())
    stored, sample = [each.array() for each in runs], np.sort(np.concatenate(samples))
    borders = np.unique(sample[:: max(1, len(sample) // len(slices))])

    def cuts(at: slice) -> Any:
        """Cut a run before and after each border, as a border's own value may fill any room."""
        run = loaded(stored[0], at)
        inner = np.stack([run.searchsorted(borders), run.searchsorted(borders, "right")], 1)
        return np.concatenate([[0], inner.ravel(), [len(run)]]) + at.start

    def stretches() -> Iterator[list[Array]]:
        for number, (starts, stops) in enumerate(pairwise(np.stack(list(map(cuts, slices)), 1))):
            advance()
            spans = [slice(a, b) for a, b in zip(starts, stops, strict=True) if a < b]
            if number % 2:  # equal values, which are in order already
                yield from ([loaded(each, span) for each in stored] for span in spans)
            elif spans:
                keys, *rest = (np.concatenate([loaded(x, at) for at in spans]) for x in stored)
                order = _stable_order(keys) if with_order else None
                yield [np.sort(keys)] if order is None else [keys[order], rest[0][order]]

    results = [Spool() for _ in runs]
    for parts in stretches():
        for result, part in zip(results, parts, strict=True):
            result.append(part)
    return results[0].array(), results[-1].array()


@implements(np.sort)
def _sort(array: Array, **options: Any) -> Any:
    return _sorted(array, False)[0] if array.ndim == 1 else NotImplemented


@implements(np.argsort)
def _argsort(array: Array, **options: Any) -> Any:
    return _sorted(array, True)[1] if array.ndim == 1 else NotImplemented


@implements(np.median)
def _median(array: Array) -> Any:
    ordered = np.sort(array.ravel())
    middle = loaded(ordered, slice((len(ordered) - 1) // 2, len(ordered) // 2 + 1))
    return ordered[-1] if np.isnan(ordered[-1]) else middle.mean()


@implements(np.quantile)
def _quantile(array: Array, q: Any, **options: Any) -> Any:
    if options != {"method": "lower"} or np.ndim(q):
        return NotImplemented
    ordered = np.sort(array.ravel())
    return ordered[-1 if np.isnan(ordered[-1]) else int(q * (len(ordered) - 1))]


@implements(np.unique)
def _unique(
    array: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> Any:
    flat, count = array.ravel(), array.size
    found: list[Any]
    if (rows := as_range(flat)) and rows.step > 0:
        found = [flat, arange(count), arange(count), full(count, 1)]
    elif flat.dtype.kind in "iu" and flat.min() >= 0 and not is_long(int(flat.max())):
        counts = np.bincount(flat)  # a table is quicker than a sort
        values, firsts = np.flatnonzero(counts), np.full(len(counts), count)
        if return_index:
            np.minimum.at(firsts, flat, arange(count))
        inverse = return_inverse and take((counts > 0).cumsum() - 1, flat)
        found = [values.astype(flat.dtype), firsts[values], inverse, counts[values]]
    else:
        ordered, order = _sorted(flat, return_index or return_inverse)
        is_new = (ordered[1:] != ordered[:-1]) & (ordered[:-1] == ordered[:-1])  # NaNs are equal
        starts, inverse = np.flatnonzero(is_new := np.append(True, is_new)), full(count, 0)
        if return_inverse:
            inverse[order] = is_new.cumsum() - 1
        found = [take(ordered, starts), return_index and take(order, starts), inverse]
        found.append(return_counts and np.diff(starts, append=count))
    if return_inverse:
        found[2] = found[2].reshape(array.shape)
    is_wanted = True, return_index, return_inverse, return_counts
    wanted = tuple(x for x, own in zip(found, is_wanted, strict=True) if own)
    return wanted if len(wanted) > 1 else wanted[0]


@implements(np.searchsorted)
def _searchsorted(ordered: Array, values: Any, side: Any = "left", sorter: Any = None) -> Any:
    ordered = ordered if sorter is None else take(ordered, sorter)
    if not is_large(ordered):
        if not is_large(values):
            return ordered.searchsorted(values, side)
        return collected(ordered.searchsorted(block, side) for block in blocks(values))
    step = max(1, large.WINDOW_BYTES // ordered.dtype.itemsize)
    firsts = loaded(ordered, slice(step, None, step))

    def search(block: Array) -> Array:
        """Search each window of `ordered` for the values that fall into it."""
        numbers, found = firsts.searchsorted(block, side), np.empty(block.shape, np.int64)
        for number in np.flatnonzero(np.bincount(numbers.ravel())).tolist():
            window = np.asarray(ordered[number * step : (number + 1) * step])
            inside = numbers == number
            found[inside] = window.searchsorted(block[inside], side) + number * step
            release(window)
        return found

    if is_large(values):
        return collected(map(search, blocks(values)))
    return search(np.ravel(values)).reshape(np.shape(values))[()]


@implements(np.isin)
def _isin(array: Any, among: Any) -> Any:
    if not is_large(among) and np.size(among) <= 16:
        return collected(np.isin(block, among) for block in blocks(array))
    ordered = np.sort(np.ravel(among))
    return take(ordered, np.minimum(np.searchsorted(ordered, array), len(ordered) - 1)) == array
