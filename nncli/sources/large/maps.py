"""This module maps temporary files, and drops a map's pages from memory once they are read."""

import math
import mmap
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import DTypeLike, NDArray

from nncli import locations
from nncli.diagnostics import NncliError

Array = NDArray[Any]

_READ_AROUND_BYTES = 1 << 21  # reading one page may map its neighbours too
_OPEN_FILES = 1 << 16


@contextmanager
def scratch_folder(what: str = "", advice: str = "") -> Iterator[Path]:
    """Yield the folder for temporary files, and name it in the error of a full disk.

    Files that are not named by `what` go to the system's own folder if the cache is read-only.
    """
    folder = locations.cache("arrays")  # the system's temporary folder is often memory itself
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    try:
        folder = folder if what or os.access(folder, os.W_OK) else Path(tempfile.gettempdir())
        yield folder
    except OSError as error:
        message = f"cannot keep {what or 'temporary data'} in {folder}: {error.strerror or error}"
        raise NncliError(message, help=advice or "set NNCLI_CACHE to a folder with room") from error


def mapped_zeros(shape: tuple[int, ...], dtype: DTypeLike, what: str, advice: str) -> Array:
    """Map a file that goes when the array does. `what` and `advice` are for the error."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    with scratch_folder(f"{size / 1e9:,.1f} GB of {what}", advice) as folder:
        if shutil.disk_usage(folder).free < size:  # a map that runs out of disk kills the process
            raise OSError("the disk has too little room")
        with tempfile.TemporaryFile(dir=folder) as file:
            return _with_path(np.memmap(file, dtype, "w+", shape=shape), file)


def map_file(file: IO[bytes]) -> Array:
    """Map an open file's bytes, read-only. The map stays valid if the file is closed or deleted."""
    if sys.platform != "win32":  # each map holds descriptors, and a wide table has thousands
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < (wanted := _OPEN_FILES if hard < 0 else min(hard, _OPEN_FILES)):
            with suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return _with_path(np.memmap(file, mode="r"), file)


def map_again(path: str) -> Array:
    """Map the bytes at another array's `filename`, read-only. The result may outlive that array."""
    with Path(path).open("rb") as file:
        return map_file(file) if path.startswith("/proc/") else np.memmap(file, mode="r")


def map_of(view: Any) -> mmap.mmap | None:
    """Return the read-only map behind an array. A writable one may hold the only copy of edits."""
    while isinstance(view, np.ndarray):
        view = view.base
    return view if isinstance(view, mmap.mmap) and memoryview(view).readonly else None


def release(view: Array) -> None:
    """Drop the pages behind a view of a read-only map from this process. The OS caches them."""
    if hasattr(mmap, "MADV_DONTNEED") and view.size and (owner := map_of(view)):  # not on Windows
        first, last = byte_bounds(view)
        origin = np.frombuffer(owner, np.uint8).ctypes.data
        start = max(first - origin - _READ_AROUND_BYTES, 0) // mmap.PAGESIZE * mmap.PAGESIZE
        owner.madvise(mmap.MADV_DONTNEED, start, last - origin + _READ_AROUND_BYTES - start)


def descriptor_folder() -> str | None:
    """Return the folder in which the user's other processes find this one's open files, if any."""
    folder = f"/proc/{os.getpid()}/fd"
    with suppress(OSError):  # it belongs to root if the process has changed its privileges
        if sys.platform == "linux" and Path(folder).stat().st_uid == os.geteuid():
            return folder
    return None


def _with_path(array: Any, file: IO[bytes]) -> Array:
    """Give the map of a nameless file a `filename` that works while it lives, or else None."""
    array.filename = None
    if folder := descriptor_folder():
        weakref.finalize(array, os.close, descriptor := os.dup(file.fileno()))
        array.filename = f"{folder}/{descriptor}"
    return array  # type: ignore[no-any-return]
