"""A `MappedTensor` stands for a pretrained tensor that stays in its own file, the model's base.

It goes wherever the array would, into pickles and saved files too, and is found again by the hash
of that file.
"""

from __future__ import annotations

import hashlib
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from nncli.diagnostics import NncliError
from nncli.ir.types import Array, Shape
from nncli.locations import cache
from nncli.sources.hub import Repository
from nncli.sources.stored_tensors import DTYPES, StoredTensor, opened, read_header, signature

_QUICKLY_HASHED = 1 << 24  # bytes
_CLOCK_TICK = 2e9  # nanoseconds; within one, a file system may not notice a second change

_converted: WeakValueDictionary[tuple[MappedTensor, str], Array] = WeakValueDictionary()
"""The copies in use of tensors that cannot be read in place."""


@dataclass(frozen=True)
class BaseFile:
    """A `BaseFile` is one weight file of a base. It is sought and verified on first use."""

    source: str = field(compare=False)
    """The `source` of its node: `hf://owner/name@commit`, or an absolute path."""
    name: str
    sha256: str
    folder: Path | None = field(default=None, compare=False)
    """Where to look first, as the base may have moved with its run."""

    @cached_property
    def path(self) -> Path:
        """The file, whose content is the recorded one."""
        with suppress(NncliError):
            if self.folder and file_hash(path := self.folder / self.name) == self.sha256:
                return path
        advice = (
            "the run holds only what it trained; restore its base, or name a folder with a copy, "
            "as in `--set model.NODE.source=FOLDER`"
        )
        try:
            source = self.source if self.is_on_hub else Path(self.source)
            found = file_hash(path := Repository(source).file(self.name))
        except NncliError as error:
            cause = error.diagnostics[0]
            advice += f"; or {cause.help}" if self.is_on_hub and cause.help else ""
            raise NncliError(f"the run's base is missing: {cause.message}", help=advice) from None
        if found != self.sha256:
            raise NncliError(
                f"{path} is not the base that the run was trained on: "
                f"its SHA-256 starts with {found[:12]}, and not with {self.sha256[:12]}",
                help=advice,
            )
        return path

    def verify(self) -> None:
        """Raise an error now, if the file is missing or has another content."""
        _ = self.path

    @property
    def is_on_hub(self) -> bool:
        return self.source.startswith("hf://")

    @property
    def likely_folder(self) -> Path | None:
        """The folder in which the file was found, or else the one to try first."""
        return self.path.parent if "path" in vars(self) else self.folder

    @cached_property
    def tensors(self) -> dict[str, StoredTensor]:
        return read_header(self.path, self.name)[0]

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process verifies the file for itself, as it may be on another host."""
        return BaseFile, (self.source, self.name, self.sha256, self.likely_folder)


@dataclass(frozen=True)
class MappedTensor:
    """A `MappedTensor` names a tensor of a base. Equal ones have equal numbers."""

    file: BaseFile
    name: str
    """Its name in the file."""
    shape: Shape
    """Its shape in the model."""
    transposed: bool
    """Whether the file holds its transpose."""

    @property
    def stored(self) -> StoredTensor:
        return self.file.tensors[self.name]

    def as_dtype(self, dtype: str) -> Array:
        """Return it read-only and contiguous: a view of the file if possible, or else a copy."""
        if DTYPES[self.stored.dtype] == np.dtype(dtype) and not self.transposed:
            return self.stored.mapped()
        if (found := _converted.get((self, dtype))) is None:
            found = _converted[self, dtype] = np.array(np.asarray(self), dtype, order="C")
            found.flags.writeable = False
        return found

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        array = self.stored.read()
        return np.asarray(array.T if self.transposed else array, dtype)


Tensor: TypeAlias = Array | MappedTensor
"""A tensor's numbers, or their place in a base. `numpy.asarray` takes both."""


def only_mapped(tensors: Mapping[str, Tensor]) -> dict[str, MappedTensor]:
    return {path: x for path, x in tensors.items() if isinstance(x, MappedTensor)}


def only_arrays(tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    return {path: x for path, x in tensors.items() if not isinstance(x, MappedTensor)}


def file_hash(path: Path) -> str:
    """Return a file's SHA-256. That of a large one is cached for as long as it stays unchanged."""
    with opened(path) as file:
        key, note = signature(file), None
        if path.stat().st_size > _QUICKLY_HASHED and time.time_ns() - key[-1] > _CLOCK_TICK:
            note = (
                cache("hashes") / hashlib.sha256(repr((path.resolve(), key)).encode()).hexdigest()
            )
            with suppress(OSError, ValueError):
                if len(known := note.read_text("ascii")) == 64:
                    return known
        found = hashlib.file_digest(file, "sha256").hexdigest()
    if note:
        with suppress(OSError):
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(found, "ascii")
    return found
