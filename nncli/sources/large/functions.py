"""This module runs NumPy's functions on a `LargeArray` block by block, with NumPy's own results.

A function returns `NotImplemented` for a case that it leaves to NumPy.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from nncli.sources.large import array as large
from nncli.sources.large.array import (
    FUNCTIONS,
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
from nncli.sources.large.maps import Array

F = TypeVar("F", bound=Callable[..., Any])


def implements(*keys: Any) -> Callable[[F], F]:
    def register(function: F) -> F:
        FUNCTIONS.update(dict.fromkeys(keys, function))
        return function

    return register


@implements("__call__")
def _elementwise(function: Any, *inputs: Any, **options: Any) -> Any:
    """Apply a function that broadcasts its inputs."""
    if function is np.add and (rows := as_range(inputs[0])) and type(inputs[1]) is int:
        return arange(rows.start + inputs[1], rows.stop + inputs[1], rows.step)
    if function is np.divmod:
        return np.floor_divide(*inputs), np.remainder(*inputs)
    shape = np.broadcast_shapes(*map(np.shape, inputs))
    has_rows = [np.ndim(x) == len(shape) and len(x) == shape[0] for x in inputs]
    pairs = list(zip(inputs, has_rows, strict=True))
    is_usual = not getattr(function, "signature", None) and getattr(function, "nout", 1) == 1
    if not is_usual or any(is_large(x) and not own for x, own in pairs):
        return NotImplemented
    return collected(
        function(*(loaded(x, at) if own else x for x, own in pairs), **options)
        for at in block_slices(max(filter(is_large, inputs), key=lambda x: x.row_elements))
    )


FUNCTIONS.update(
    {x: partial(_elementwise, x) for x in (np.where, np.clip, np.round, np.nan_to_num, np.isclose)}
)
FUNCTIONS.update(
    {
        np.shape: lambda array: array.shape,
        np.ndim: lambda array: array.ndim,
        np.ravel: lambda array: array.reshape(-1),
        np.copy: lambda array: array[:],
        np.zeros_like: lambda array, dtype=None: np.full_like(array, 0, dtype),
        np.ptp: lambda array: array.max() - array.min(),
        np.mean: lambda array: array.sum(dtype=float) / array.size,
        np.std: lambda array: np.sqrt(np.square(array - array.mean()).mean()),
        np.union1d: lambda a, b: np.unique(np.append(a, b)),
        np.count_nonzero: lambda array: sum(map(np.count_nonzero, blocks(array))),
        np.array_equal: lambda a, b: np.shape(a) == np.shape(b) and bool((a == b).all()),
        np.append: lambda *parts: np.concatenate(
            [x if is_large(x) else np.ravel(x) for x in parts]
        ),
    }
)


@implements(np.astype)
def _astype(array: Array, dtype: Any, copy: bool = True) -> Array:
    return array[:] if array.dtype == dtype else collected(x.astype(dtype) for x in blocks(array))


@implements(np.full_like)
def _full_like(array: Array, value: Any, dtype: Any = None) -> Any:
    return full(len(array), value, dtype or array.dtype) if array.ndim == 1 else NotImplemented


@implements(np.select)
def _select(conditions: Sequence[Array], choices: Sequence[Any], default: Any = 0) -> Any:
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        default = np.where(condition, choice, default)
    return default


@implements("reduce")
def _reduce(ufunc: np.ufunc, array: Array, axis: Any = 0, dtype: Any = None, **options: Any) -> Any:
    if options.keys() - {"initial", "keepdims"} or not is_large(array):
        return NotImplemented
    if axis is not None and (np.ravel(axis) % array.ndim).all():
        return collected(ufunc.reduce(x, axis, dtype, **options) for x in blocks(array))
    if axis is not None and array.ndim > 1:
        return NotImplemented

    def halves(start: int, stop: int) -> Iterator[Any]:
        """Divide the rows as NumPy's pairwise sum does, which gives its rounding."""
        if (stop - start) * array.size <= max(large.BLOCK_ELEMENTS, 128) * len(array) or (
            not (half := (stop - start) // 16 * 8)
        ):
            yield ufunc.reduce(loaded(array, slice(start, stop)), None, dtype)
        else:
            yield ufunc(*halves(start, start + half), *halves(start + half, stop))

    return ufunc.reduce(np.array([*halves(0, len(array))]), None, dtype, **options)


def _reducing(ufunc: np.ufunc, array: Array, axis: Any = None, **options: Any) -> Any:
    if axis is None and not options and ufunc in (np.logical_or, np.logical_and):
        parts = (ufunc.reduce(block, None, bool) for block in blocks(array))
        return np.bool_(any(parts) if ufunc is np.logical_or else all(parts))  # these stop early
    return ufunc.reduce(array, axis, **options)


FUNCTIONS[np.sum], FUNCTIONS[np.any], FUNCTIONS[np.all], FUNCTIONS[np.min], FUNCTIONS[np.max] = (
    partial(_reducing, x) for x in (np.add, np.logical_or, np.logical_and, np.minimum, np.maximum)
)


@implements(np.argmax)
def _argmax(array: Array) -> Any:
    return np.flatnonzero((array == array.max()) | (array != array))[0]


@implements(np.flatnonzero)
def _flatnonzero(array: Array) -> Any:
    return arange(array.size)[array.ravel() if array.dtype == bool else array.ravel() != 0]


@implements(np.cumsum)
def _cumsum(array: Array, dtype: Any = None) -> Array:
    def sums() -> Iterator[Array]:
        last = np.cumsum(np.zeros(1, array.dtype), dtype=dtype)
        for block in blocks(array.ravel()):
            last = np.concatenate([last[-1:], block], dtype=last.dtype).cumsum(dtype=dtype)
            yield last[1:]

    return collected(sums())


@implements("accumulate")
def _accumulate(ufunc: np.ufunc, array: Array, **options: Any) -> Any:
    if options or array.ndim > 1:
        return NotImplemented

    def parts() -> Iterator[Array]:
        last = loaded(array, slice(0))
        for block in blocks(array):
            carried = last[-1:]
            yield (last := ufunc.accumulate(np.concatenate([carried, block]))[len(carried) :])

    return collected(parts())


@implements(np.concatenate)
def _concatenate(parts: Sequence[Any], axis: int = 0, dtype: Any = None) -> Any:
    if axis:
        return NotImplemented
    parts = [x if is_large(x) else np.asarray(x) for x in parts]
    dtype = dtype or np.result_type(*(x.dtype for x in parts))
    return collected(block.astype(dtype, copy=False) for x in parts for block in blocks(x))


@implements(np.diff)
def _diff(array: Array, **ends: Any) -> Any:
    if array.ndim > 1 or ends.keys() - {"prepend", "append"}:
        return NotImplemented
    if ends:
        before, after = ([np.ravel(ends[x])] if x in ends else [] for x in ("prepend", "append"))
        array = np.concatenate([*before, array, *after])
    return (np.not_equal if array.dtype == bool else np.subtract)(array[1:], array[:-1])


@implements(np.bincount)
def _bincount(keys: Array, weights: Any = None, minlength: int = 0) -> Array:
    size = max(minlength, int(keys.max()) + 1)
    if as_range(keys) == range(size) and weights is None:
        return full(size, 1)
    if weights is None and not is_long(size):
        return np.asarray(sum(np.bincount(x, minlength=size) for x in blocks(keys)))
    counts = full(size, 0 if weights is None else 0.0)
    np.add.at(counts, keys, 1 if weights is None else weights)
    return counts


@implements(np.repeat)
def repeat(values: Array, counts: Any) -> Array:
    """Do as `np.repeat` along the first axis, where the result may be large."""
    counts = counts if np.ndim(counts) else full(len(values), counts)
    if not (is_long(total := int(counts.sum())) or is_large(values) or is_large(counts)):
        return values.repeat(counts, 0)
    if values.shape == (1,):
        return full(total, values[0], values.dtype)
    return take(values, np.searchsorted(counts.cumsum(), arange(total), "right"))


def ranks_within(sizes: Array) -> Array:
    """Count from 0 within each of consecutive runs."""
    return arange(int(sizes.sum())) - repeat(sizes.cumsum() - sizes, sizes)


def all_but(count: int, indices: Any) -> Array:
    """Return the numbers below `count` that are not among `indices`."""
    if not len(indices):
        return arange(count)
    is_kept = full(count, True)
    is_kept[indices] = False
    return np.flatnonzero(is_kept)


@implements("at")
def _at(ufunc: np.ufunc | None, target: Any, key: Any, values: Any) -> None:
    """Do as `ufunc.at`, or without a `ufunc` as `target[key] = values`."""
    count, has_rows = len(target), np.ndim(values) == target.ndim
    if isinstance(key, slice):
        key = arange(*key.indices(count))
    key = key if is_large(key) else np.ravel(key)
    key = np.flatnonzero(key) if key.dtype == bool else key
    if not len(key):
        return
    if has_rows and is_large(target) and as_range(key) == range(count):
        target.become(ufunc(target, values) if ufunc else values)
        return

    def changed(window: Array, first: int) -> Array:
        for at in block_slices(key):
            indices, own = loaded(key, at), loaded(values, at) if has_rows else values
            indices = np.where(indices < 0, indices + count, indices) if is_signed else indices
            if len(window) < count:
                indices = indices.astype(np.int64, copy=False) - first
                inside = np.flatnonzero(indices.view(np.uint64) < len(window))
                indices, own = indices[inside], own[inside] if has_rows else own
            if ufunc:
                ufunc.at(window, indices, own)
            else:
                window[indices] = own
        return window

    is_signed = key.min() < 0
    if not is_large(target):
        changed(target, 0)
        return
    parts = block_slices(target, max(1, 2 * large.WINDOW_BYTES // target.dtype.itemsize))
    target.become(collected(changed(loaded(target, at), at.start) for at in parts))
