"""This module creates memory that the processes of one host share, and pickles values into it."""

from __future__ import annotations

import io
import mmap
import os
import pickle
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nncli.engine.arena import CACHE_LINE
from nncli.ir.types import Array

_INLINE_BYTES = 1 << 12  # a smaller array goes inside the pickle


def round_to_cache_lines(size: int) -> int:
    return -(-size // CACHE_LINE) * CACHE_LINE


@contextmanager
def create_shared(size: int) -> Iterator[str]:
    """Yield a path to `size` zero bytes. Mappings made meanwhile outlive the `with` block."""
    if hasattr(os, "memfd_create"):
        # Unlike a file in /dev/shm, it has no size limit, and no kill can leave it behind.
        with os.fdopen(os.memfd_create("nncli"), "wb") as nameless:
            nameless.truncate(size)
            yield f"/proc/{os.getpid()}/fd/{nameless.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(prefix="nncli-") as named:
            named.truncate(size)
            yield named.name


def map_shared(path: str) -> Array:
    """Map the bytes at a path from `create_shared`, which any process may have called."""
    descriptor = os.open(path, os.O_RDWR | getattr(os, "O_TEMPORARY", 0))
    try:
        return np.frombuffer(mmap.mmap(descriptor, 0), np.uint8)
    finally:
        os.close(descriptor)


class _ArrayLocation(NamedTuple):
    """An `_ArrayLocation` says where the elements of one large array are."""

    file: str | None
    """The mapped file, or None for the shared memory."""
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...] | None = None

    def view(self, memory: Array) -> Array:
        return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)


@dataclass(frozen=True)
class SharedPickle:
    """A `SharedPickle` keeps its large arrays outside: in `size` shared bytes, or mapped files."""

    pickled: bytes
    locations: list[_ArrayLocation]
    size: int

    @classmethod
    def of(cls, value: object) -> tuple[SharedPickle, list[Array]]:
        """Pickle `value`, and also return its large arrays, for `fill`."""
        pickler = _Pickler(file := io.BytesIO())
        pickler.dump(value)
        arrays = pickler.arrays
        locations, size = [], 0
        for array in arrays:
            locations.append(
                _location_in_file(array) or _ArrayLocation(None, size, array.shape, array.dtype)
            )
            size += 0 if locations[-1].file else round_to_cache_lines(array.nbytes)
        return cls(file.getvalue(), locations, size), arrays

    def fill(self, memory: Array, arrays: list[Array]) -> None:
        """Copy the arrays that no file holds into the shared `memory`."""
        for location, array in zip(self.locations, arrays, strict=True):
            if not location.file:
                location.view(memory)[...] = array

    def load(self, memory: Array) -> Any:
        """Return the value, whose large arrays are views of `memory` or of files."""
        files = {location.file for location in self.locations}
        maps = {file: np.memmap(file, mode="r") if file else memory for file in files}
        unpickler = _Unpickler(io.BytesIO(self.pickled))
        unpickler.arrays = [location.view(maps[location.file]) for location in self.locations]
        return unpickler.load()


class _Pickler(pickle.Pickler):
    """A `_Pickler` collects large arrays in `arrays`, and pickles only their numbers."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.arrays: list[Array] = []
        self._numbers: dict[int, int] = {}

    def persistent_id(self, each: object) -> int | None:
        if not isinstance(each, np.ndarray) or each.nbytes < _INLINE_BYTES or each.dtype.hasobject:
            return None
        if self._numbers.setdefault(id(each), len(self.arrays)) == len(self.arrays):
            self.arrays.append(each)
        return self._numbers[id(each)]


class _Unpickler(pickle.Unpickler):
    """An `_Unpickler` replaces those numbers with the given `arrays`."""

    arrays: list[Array]

    def persistent_load(self, number: int) -> Array:
        return self.arrays[number]


def _location_in_file(array: Array) -> _ArrayLocation | None:
    """Locate an array that maps a file. It is shared already, and may not fit in memory."""
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not (isinstance(whole, np.memmap) and whole.filename):
        return None
    offset = whole.offset + array.ctypes.data - whole.ctypes.data
    return _ArrayLocation(str(whole.filename), offset, array.shape, array.dtype, array.strides)
