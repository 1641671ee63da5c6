"""This module allocates arrays in temporary files, which take memory only while there is room."""

import math
import os
import shutil
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from nncli import locations
from nncli.diagnostics import NncliError
from nncli.sources.chunks import Array


def mapped_zeros(shape: tuple[int, ...], dtype: DTypeLike, what: str, advice: str) -> Array:
    """Map a file that goes when the array does. `what` and `advice` are for the error."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    folder = locations.cache("arrays")  # the system's temporary folder is often memory itself
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(folder).free < size:  # a map that runs out of disk kills the process
            raise OSError("the disk has too little room")
        with tempfile.TemporaryFile(dir=folder) as file:
            return _with_path(np.memmap(file, dtype, "w+", shape=shape), file)
    except OSError as error:
        message = f"cannot keep {size / 1e9:,.1f} GB of {what} in {folder}"
        raise NncliError(f"{message}: {error.strerror or error}", help=advice) from error


def map_again(path: str) -> Array:
    """Map the bytes at another array's `filename`, read-only. The result may outlive that array."""
    with Path(path).open("rb") as file:
        array = np.memmap(file, mode="r")
        return _with_path(array, file) if path.startswith("/proc/") else array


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
