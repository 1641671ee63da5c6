"""This module creates memory that the processes of one host share, and pickles values into it."""

from __future__ import annotations

import io
import mmap
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, BinaryIO

import numpy as np

from nncli.engine.arena import CACHE_LINE
from nncli.ir.types import Array

_INLINE_BYTES = 1 << 12  # a smaller array goes inside the pickle
_OPEN_FLAGS = os.O_RDWR | getattr(os, "O_TEMPORARY", 0) | getattr(os, "O_BINARY", 0)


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


def _open_shared(path: str) -> BinaryIO:
    return os.fdopen(os.open(path, _OPEN_FLAGS), "r+b")


def map_shared(path: str) -> Array:
    """Map the bytes at a path from `create_shared`, which any process may have called."""
    with _open_shared(path) as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8)


def pickle_shared(value: object, path: str) -> bytes:
    """Pickle `value`, and write its large arrays to `path`, from `create_shared`.

    Unpickling maps those arrays, so the path must still exist then.
    """
    with _open_shared(path) as file:
        _Pickler(pickled := io.BytesIO(), file, path).dump(value)
    return pickled.getvalue()


class _MappedFile:
    """A `_MappedFile` is unpickled as `open_map(path)`, once for all the arrays in that file."""

    def __init__(self, open_map: Callable[[str], Array], path: str) -> None:
        self._open_map, self._path = open_map, path

    def __reduce__(self) -> tuple[Any, ...]:
        return self._open_map, (self._path,)


class _Pickler(pickle.Pickler):
    """A `_Pickler` pickles each large array as a view of a mapped file."""

    def __init__(self, pickled: BinaryIO, shared: BinaryIO, path: str) -> None:
        super().__init__(pickled, pickle.HIGHEST_PROTOCOL)
        self._shared, self._memory = shared, _MappedFile(map_shared, path)
        self._mapped_file = cache(partial(_MappedFile, partial(np.memmap, mode="r")))

    def reducer_override(self, each: Any) -> Any:
        if not isinstance(each, np.ndarray) or each.nbytes < _INLINE_BYTES or each.dtype.hasobject:
            return NotImplemented
        whole = each
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        if isinstance(whole, np.memmap) and whole.filename:  # it may not even fit in memory
            file = self._mapped_file(str(whole.filename))
            offset = whole.offset + each.ctypes.data - whole.ctypes.data
            return np.ndarray, (each.shape, each.dtype, file, offset, each.strides)
        offset = self._shared.seek(round_to_cache_lines(self._shared.tell()))
        np.ascontiguousarray(each).tofile(self._shared)
        return np.ndarray, (each.shape, each.dtype, self._memory, offset)
