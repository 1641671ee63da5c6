"""This module defines `LargeArray`, and the functions that make, read and index one."""

from __future__ import annotations

import hashlib
import math
import operator
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, pairwise
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from nncli.sources.large.maps import Array, map_file, map_of, release, scratch_folder
from nncli.sources.progress import advance

MOST_IN_MEMORY = 1 << 21
"""An array of more elements than this goes into a file."""
BLOCK_ELEMENTS = 1 << 19
WINDOW_BYTES = 1 << 26
"""Reading or writing at scattered rows holds this much of a file at a time."""

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""The blockwise form of NumPy's functions, and of its ufuncs' methods by their names."""


class _Computed(NamedTuple):
    """`_Computed` rows are a `function` of the same rows of some `arrays`."""

    function: Callable[..., Array]
    arrays: Sequence[Any]


class LargeArray(NDArrayOperatorsMixin):
    """A `LargeArray` has its rows in a read-only map, or as a range, or computes them on demand.

    Assigning to it writes a new file, so a slice never sees a later change. An operation without
    a blockwise form runs on the whole array: it takes more memory, and gives the same result.
    """

    is_large = True

    def __init__(self, content: Array | range | _Computed, digest: str | None = None) -> None:
        self.content, self._digest = content, digest
        if isinstance(content, _Computed):
            first = content.function(*(loaded(x, slice(1)) for x in content.arrays))
            self.shape, self.dtype = (len(content.arrays[0]), *first.shape[1:]), first.dtype
        elif isinstance(content, range):
            self.shape, self.dtype = (len(content),), np.dtype(np.int64)
        else:
            self.shape, self.dtype = content.shape, content.dtype
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize
        inputs = content.arrays if isinstance(content, _Computed) else ()
        self.row_elements: int = max([1, math.prod(self.shape[1:]), *map(_row_elements, inputs)])
        """The most elements that reading one row handles."""

    def __len__(self) -> int:
        return self.shape[0]

    def __reduce__(self) -> tuple[Any, ...]:
        if is_constant(self):
            return full, (len(self), self[0], self.dtype)
        return LargeArray, (self.content, self._digest)

    @property
    def is_stored(self) -> bool:
        return isinstance(self.content, np.ndarray) and not is_constant(self)

    def cache_key(self) -> str | None:
        """Return a hash of the content of a map. Any other content is its own short description."""
        if self._digest is None and self.is_stored:
            sha = hashlib.sha256(repr((self.shape, self.dtype)).encode())
            for block in blocks(self):
                sha.update(raw_bytes(block))
            self._digest = sha.hexdigest()
        return self._digest

    def read(self, key: slice | Array) -> Array:
        """Copy some rows into memory."""
        content = self.content
        if isinstance(content, _Computed):
            if not isinstance(key, slice) and key.ndim > 1:  # the function takes a list of rows
                return self.read(key.ravel()).reshape(key.shape + self.shape[1:])
            return content.function(*(loaded(x, key) for x in content.arrays))
        if isinstance(key, slice):
            rows = range(len(self))[key]
            if isinstance(content, range):
                return np.arange((run := content[key]).start, run.stop, run.step)
            if rows.step == 1:
                copy = np.array(content[key], order="C")
                release(content[key])
                return copy
            key = np.arange(rows.start, rows.stop, rows.step)
        indices = np.asarray(key).ravel().astype(np.int64, copy=False)
        if (low := indices.min(initial=0)) < -len(self) or indices.max(initial=0) >= len(self):
            raise IndexError(f"an index is out of bounds for {len(self)} rows")
        indices = indices % len(self) if low < 0 else indices
        if isinstance(content, range):
            return (content.start + content.step * indices).reshape(key.shape)
        found = np.empty((len(indices), *self.shape[1:]), self.dtype)
        row_bytes = content.strides[0] and max(content.strides[0], self.nbytes // len(self))
        for at, part, span in windows(
            indices, WINDOW_BYTES // row_bytes if row_bytes else len(self)
        ):
            found[at] = content[part]
            release(content[span])
        return found.reshape(key.shape + self.shape[1:])

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple):
            first, *rest = key
            if first is Ellipsis or (isinstance(first, slice) and first == slice(None)):
                return rowwise(operator.itemgetter(key), self)
            return self[first][(*[slice(None)] * np.ndim(first), *rest)]
        if isinstance(key, int | np.integer):
            return self.read(np.array([key]))[0]
        if isinstance(key, slice):
            view = _sliced(self, key)
            return view if view.size > MOST_IN_MEMORY else loaded(view)
        if (key := key if isinstance(key, LargeArray) else np.asarray(key)).dtype != bool:
            return take(self, key)
        if key.all():
            return _sliced(self, slice(None))
        return collected(loaded(self, at)[loaded(key, at)] for at in block_slices(self))

    def __setitem__(self, key: Any, values: Any) -> None:
        FUNCTIONS["at"](None, self, key, values)

    def become(self, values: Any) -> None:
        """Take on other values of the same shape, which is how a `LargeArray` changes."""
        values = values if values.dtype == self.dtype else values.astype(self.dtype)
        vars(self).update(vars(values if is_large(values) else LargeArray(values)))

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(blocks(self))

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if isinstance(self.content, np.ndarray) and not copy:
            return np.asarray(self.content, dtype)
        whole = np.empty(self.shape, dtype or self.dtype)
        for at in block_slices(self):
            whole[at] = self.read(at)
        return whole

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        (out,) = options.pop("out", (None,))
        blockwise = FUNCTIONS.get(method)
        result = blockwise(ufunc, *inputs, **options) if blockwise else NotImplemented
        if result is NotImplemented:
            result = _on_whole(getattr(ufunc, method), *inputs, **options)
        if out is None:
            return result
        out[:] = result
        return out

    def __array_function__(self, function: Any, _: Any, inputs: Any, options: Any) -> Any:
        blockwise = FUNCTIONS.get(function)
        result = blockwise(*inputs, **options) if blockwise else NotImplemented
        return _on_whole(function, *inputs, **options) if result is NotImplemented else result

    def __getattr__(self, name: str) -> Any:
        """Answer a method, such as `sum`, by NumPy's function of that name."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        if getattr(np, name, None) in FUNCTIONS:
            return partial(getattr(np, name), self)
        return getattr(np.asarray(self), name)

    def reshape(self, *shape: Any) -> Any:
        shape = np.broadcast_to(False, self.size).reshape(*shape).shape
        if shape == self.shape:
            return _sliced(self, slice(None))
        if isinstance(self.content, np.ndarray) and self.content.flags.c_contiguous:
            return LargeArray(self.content.reshape(shape))
        if shape[0] == len(self):
            return rowwise(operator.methodcaller("reshape", -1, *shape[1:]), self)
        return collected(block.ravel() for block in blocks(self)).reshape(shape)

    def take(self, indices: Array, axis: Any = 0, out: Any = None, mode: str = "raise") -> Any:
        """Take rows, as `np.take` does along the first axis."""
        found = take(self, np.clip(indices, 0, len(self) - 1) if mode == "clip" else indices)
        if out is not None:
            out[...] = found
        return found


def _row_elements(array: Any) -> int:
    return int(array.row_elements if is_large(array) else math.prod(array.shape[1:]))


def is_constant(array: Any) -> bool:
    content = getattr(array, "content", None)
    return isinstance(content, np.ndarray) and content.strides == (0,)


def _sliced(array: Any, key: slice) -> Any:
    """Slice an array without reading it."""
    if not is_large(array):
        return array[key]
    if range(len(array))[key] == range(len(array)):
        return LargeArray(array.content, array._digest)
    if isinstance(content := array.content, _Computed):
        if not range(len(array))[key]:
            return np.empty((0, *array.shape[1:]), array.dtype)
        return LargeArray(content._replace(arrays=[_sliced(x, key) for x in content.arrays]))
    return LargeArray(content[key])


def _on_whole(function: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
    """Call NumPy on whole arrays, and free the memory that this took."""
    views = []

    def plain(value: Any) -> Any:
        if isinstance(value, LargeArray):
            views.append(value := np.asarray(value))
        return type(value)(map(plain, value)) if type(value) in (list, tuple) else value

    result = function(*plain(inputs), **{key: plain(x) for key, x in options.items()})
    for view in views:
        release(view)
    return collected([result]) if isinstance(result, np.ndarray) and result.ndim else result


class Spool:
    """A `Spool` joins arrays along their first axis: in memory, or in a file if they are many."""

    def __init__(self, limit: int | None = None) -> None:
        """`limit` is the number of elements that may stay in memory."""
        self._room = MOST_IN_MEMORY if limit is None else limit
        self._parts: list[Array] = []
        self._file: IO[bytes] | None = None
        self.rows = 0

    def append(self, part: Array) -> None:
        """Add rows, which must not change afterwards. All parts have one dtype."""
        for block in blocks(part) if is_large(part) else [part]:
            self._parts.append(block)
            self._room, self.rows = self._room - block.size, self.rows + len(block)
            if self._room < 0 and not block.dtype.hasobject:
                self._flush()

    def _flush(self) -> None:
        with scratch_folder() as folder:
            if not self._file:
                self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
                weakref.finalize(self, _discard, self._file)
            for part in self._parts:
                self._file.write(raw_bytes(part))
            self._file.flush()
        self._parts, self._room = [self._parts[0][:0].copy()], BLOCK_ELEMENTS

    def array(self) -> Array:
        """Return all the rows so far."""
        if not self._file:
            return self._parts[0] if len(self._parts) == 1 else np.concatenate(self._parts)
        self._flush()
        (empty,) = self._parts
        with scratch_folder():
            content = np.asarray(map_file(self._file)).view(empty.dtype)
        return _typed(LargeArray(content.reshape(-1, *empty.shape[1:])))


def raw_bytes(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # on a full disk, closing tries the last write again
        file.close()


def _typed(array: Any) -> Array:
    """Pass a `LargeArray` off as the NumPy array that it acts as."""
    return array  # type: ignore[no-any-return]


def is_large(value: object) -> bool:
    return isinstance(value, LargeArray)


def is_long(elements: int) -> bool:
    """Return whether an array of so many elements belongs in a file."""
    return elements > MOST_IN_MEMORY


def as_range(array: Any) -> range | None:
    """Return the range that a result of `arange` stands for, if it is large."""
    return array.content if is_large(array) and isinstance(array.content, range) else None


def arange(*bounds: int, to_disk: bool = False) -> Array:
    """Do as `np.arange`, without storing a long result. With `to_disk`, any counts as long."""
    numbers = range(*bounds)
    return _typed(LargeArray(numbers)) if to_disk or is_long(len(numbers)) else np.arange(*bounds)


def full(count: int, value: Any, dtype: DTypeLike | None = None) -> Array:
    """Do as `np.full` for a vector, without storing a long result."""
    if not is_long(count):
        return np.full(count, value, dtype)
    return _typed(LargeArray(np.broadcast_to(np.array(value, dtype), count)))


def on_disk(array: Array) -> Array:
    """Wrap a large read-only map, so that reading it does not keep it in memory."""
    if is_large(array) or not array.ndim:
        return array
    is_wanted = (is_long(len(array)) or array.nbytes > 2 * WINDOW_BYTES) and map_of(array)
    return _typed(LargeArray(np.asarray(array))) if is_wanted else np.asarray(array)


def collected(parts: Iterable[Array], *, to_disk: bool = False) -> Array:
    """Concatenate one or more arrays as they come. With `to_disk`, even a few go into a file."""
    spool = Spool(0 if to_disk else None)
    for part in parts:
        spool.append(part)
    return spool.array()


def rowwise(function: Callable[..., Array], *arrays: Any) -> Array:
    """Apply a function that treats each row alone. On large arrays, it runs when rows are read.

    It must then be picklable, as a module's function or a `partial` of one is.
    """
    if any(map(is_large, arrays)):
        return _typed(LargeArray(_Computed(function, [_sliced(x, slice(None)) for x in arrays])))
    return function(*arrays)


def loaded(array: Any, key: slice | Array = slice(None)) -> Array:
    """Return some rows of any array, in memory."""
    return _typed(array.read(key) if isinstance(array, LargeArray) else array[key])


def block_slices(array: Any, elements: int | None = None) -> Iterator[slice]:
    """Cut an array's rows into one or more slices."""
    step = max(1, (elements or BLOCK_ELEMENTS) // max(1, _row_elements(array)))
    for start in range(0, len(array) or 1, step):
        if is_large(array):
            advance()
        yield slice(start, start + step)


def blocks(array: Any, elements: int | None = None) -> Iterator[Array]:
    """Yield the rows of any array, in blocks that are in memory."""
    return (loaded(array, at) for at in block_slices(array, elements))


def take(values: Any, indices: Array) -> Array:
    """Return `values[indices]`, where either may be large."""
    if not is_large(indices):
        return loaded(values, indices)
    if (rows := as_range(indices)) and rows.step > 0 and 0 <= rows[0] <= rows[-1] < len(values):
        found = values[rows.start : rows.stop : rows.step]
        return _typed(found if is_large(values) else found.copy())
    if is_constant(values) and indices.ndim == 1:
        return full(len(indices), values[0], values.dtype)
    if values.dtype.hasobject:  # no file can hold these
        return rowwise(partial(loaded, values), indices)
    if as_range(values) == range(len(values)):
        return _typed(_sliced(indices, slice(None)))
    # Each block may visit all of the file, so the blocks are long.
    elements = max(1, 4 * BLOCK_ELEMENTS // _row_elements(values))
    return collected(loaded(values, block) for block in blocks(indices, elements))


def windows(indices: Array, size: int) -> Iterator[tuple[slice | Array, Array, slice]]:
    """Group a vector of indices by stretches of `size` rows.

    Yield the positions of each group in `indices`, its indices, and the rows that they span.
    """
    if not len(indices):
        return
    groups: list[slice | Array] = [slice(None)]
    if indices.max() - indices.min() >= (size := max(1, size)):
        numbers = (indices // size).astype(np.min_scalar_type(indices.max() // size))
        order = None if (numbers[1:] >= numbers[:-1]).all() else numbers.argsort(kind="stable")
        numbers = numbers if order is None else numbers[order]
        edges = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist(), len(numbers)]
        groups = [slice(a, b) if order is None else order[a:b] for a, b in pairwise(edges)]
    for at in groups:
        yield at, (part := indices[at]), slice(part.min(), part.max() + 1)
