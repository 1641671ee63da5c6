"""This module locates the tensors of a safetensors file, and maps the file into memory."""

from __future__ import annotations

import json
import math
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
import safetensors

from nncli.diagnostics import NncliError
from nncli.ir.types import BFLOAT16, Array, Shape

DTYPES = {"BOOL": "bool", "BF16": BFLOAT16} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}"
    for kind in "FIU"
    for size in (1, 2, 4, 8)
    if (kind, size) != ("F", 1)
}
"""NumPy's type for each of safetensors'. It lacks bfloat16, so those come as their bits."""

_CHUNK = 1 << 18  # elements

_maps: WeakValueDictionary[tuple[int, ...], mmap.mmap] = WeakValueDictionary()
"""The maps in use. All tensors of a file share one, as each holds a file descriptor."""


@dataclass(frozen=True)
class StoredTensor:
    """A `StoredTensor` says where a tensor lies in a safetensors file."""

    file: str
    """The file's name in the repository."""
    path: Path
    name: str
    """The tensor's name in the file."""
    dtype: str
    """The type as safetensors names it, such as `BF16`."""
    shape: Shape
    offset: int
    """The number of bytes before it in the file."""

    def mapped(self) -> Array:
        """Return a read-only view of the file, with bfloat16 as its bits."""
        with opened(self.path) as file:
            if (found := _maps.get(key := signature(file))) is None:
                found = _maps[key] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        flat = np.frombuffer(found, DTYPES[self.dtype], math.prod(self.shape), self.offset)
        return flat.reshape(self.shape)

    def read(self) -> Array:
        """Return a copy of the numbers, with bfloat16 widened to float32."""
        with opened(self.path) as file:
            flat = np.fromfile(file, DTYPES[self.dtype], math.prod(self.shape), offset=self.offset)
        return self._numbers(flat).reshape(self.shape)

    def check_finite(self) -> None:
        size = math.prod(self.shape)
        with opened(self.path) as file:  # in pieces, so that no memory is spent on it
            file.seek(self.offset)
            for start in range(0, size, _CHUNK):
                piece = np.fromfile(file, DTYPES[self.dtype], min(_CHUNK, size - start))
                if not np.isfinite(self._numbers(piece)).all():
                    message = f"`{self.name}` in {self.path} has numbers that are not finite"
                    raise NncliError(message, help="use weights from before they diverged")

    def _numbers(self, stored: Array) -> Array:
        if self.dtype != "BF16":
            return stored
        widened: Array = np.left_shift(stored, 16, dtype=np.uint32)
        return widened.view(np.float32)


@contextmanager
def opened(path: Path) -> Iterator[BufferedReader]:
    """Open a file to read it, and turn any failure into an `NncliError`."""
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        message = f"cannot read {path}: {error.strerror or error}"
        raise NncliError(message, help="check the path") from None


def signature(file: BufferedReader) -> tuple[int, ...]:
    """Return numbers that change whenever the file does. The last is the time of that change."""
    found = os.fstat(file.fileno())
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def read_header(path: Path, name: str = "") -> tuple[dict[str, StoredTensor], dict[str, str]]:
    """Return a file's tensors by name, and its metadata. `name` is the file's in its repository.

    The library checks the header, but does not give the offsets.
    """
    try:
        with opened(path) as file, safetensors.safe_open(path, "numpy"):
            size = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(size))
    except safetensors.SafetensorError as error:
        raise NncliError(
            f"{path} is damaged, or is not a safetensors file ({error})",
            help="download or copy it again; "
            "save PyTorch weights with `safetensors.torch.save_file`",
        ) from None
    metadata, start = header.pop("__metadata__", None) or {}, 8 + size
    return {
        k: StoredTensor(name, path, k, x["dtype"], tuple(x["shape"]), start + x["data_offsets"][0])
        for k, x in sorted(header.items())
    }, metadata
