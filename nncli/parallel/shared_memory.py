"""Memory that the processes of one host map together, and values laid out in it."""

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

_SMALL = 1 << 12  # bytes; such an array goes inside the pickle


def whole_lines(size: int) -> int:
    return -(-size // CACHE_LINE) * CACHE_LINE


@contextmanager
def offered(size: int) -> Iterator[str]:
    """A path to that many zero bytes. What was mapped meanwhile lives as long as its maps."""
    if hasattr(os, "memfd_create"):
        # Unlike a file in /dev/shm, it has no size limit, and no kill can leave it behind.
        with os.fdopen(os.memfd_create("nncli"), "wb") as nameless:
            nameless.truncate(size)
            yield f"/proc/{os.getpid()}/fd/{nameless.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(prefix="nncli-") as named:
            named.truncate(size)
            yield named.name


def mapped(path: str) -> Array:
    """The bytes that another process, or this one, has `offered`."""
    descriptor = os.open(path, os.O_RDWR | getattr(os, "O_TEMPORARY", 0))
    try:
        return np.frombuffer(mmap.mmap(descriptor, 0), np.uint8)
    finally:
        os.close(descriptor)


class _Place(NamedTuple):
    file: str | None
    """None for the shared memory."""
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...] | None = None

    def within(self, memory: Array) -> Array:
        return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)


@dataclass(frozen=True)
class Parcel:
    """A pickle whose large arrays are elsewhere: in `size` shared bytes, or in mapped files."""

    pickled: bytes
    places: list[_Place]
    size: int

    @classmethod
    def of(cls, value: object) -> tuple[Parcel, list[Array]]:
        """The arrays are for `fill`."""
        pickler = _Pickler(file := io.BytesIO())
        pickler.dump(value)
        arrays = pickler.arrays
        places, size = [], 0
        for array in arrays:
            places.append(_in_file(array) or _Place(None, size, array.shape, array.dtype))
            size += 0 if places[-1].file else whole_lines(array.nbytes)
        return cls(file.getvalue(), places, size), arrays

    def fill(self, memory: Array, arrays: list[Array]) -> None:
        for place, array in zip(self.places, arrays, strict=True):
            if not place.file:
                place.within(memory)[...] = array

    def unpacked(self, memory: Array) -> Any:
        files = {place.file for place in self.places}
        maps = {file: np.memmap(file, mode="r") if file else memory for file in files}
        unpickler = _Unpickler(io.BytesIO(self.pickled))
        unpickler.arrays = [place.within(maps[place.file]) for place in self.places]
        return unpickler.load()


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.arrays: list[Array] = []
        self._numbers: dict[int, int] = {}

    def persistent_id(self, each: object) -> int | None:
        if not isinstance(each, np.ndarray) or each.nbytes < _SMALL or each.dtype.hasobject:
            return None
        if self._numbers.setdefault(id(each), len(self.arrays)) == len(self.arrays):
            self.arrays.append(each)
        return self._numbers[id(each)]


class _Unpickler(pickle.Unpickler):
    arrays: list[Array]

    def persistent_load(self, number: int) -> Array:
        return self.arrays[number]


def _in_file(array: Array) -> _Place | None:
    """A mapped file is shared already, and may be larger than the memory."""
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not (isinstance(whole, np.memmap) and whole.filename):
        return None
    offset = whole.offset + array.ctypes.data - whole.ctypes.data
    return _Place(str(whole.filename), offset, array.shape, array.dtype, array.strides)
