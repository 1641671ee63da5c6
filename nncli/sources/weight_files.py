"""This module finds a pretrained model's tensors in its safetensors files, and reads them singly.

No file is opened until a tensor is located, so a model can be built without its source.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np
import safetensors

from nncli.diagnostics import NncliError
from nncli.ir.types import Array, Shape, show
from nncli.sources.hub import Repository

WEIGHTS_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"

_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I64": "<i8"}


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
        """Return a read-only view of the file. NumPy lacks bfloat16, so that comes as uint16."""
        return np.asarray(np.memmap(self.path, _DTYPES[self.dtype], "r", self.offset, self.shape))

    def read(self) -> Array:
        if self.dtype != "BF16":
            return self.mapped()
        widened: Array = np.left_shift(self.mapped(), 16, dtype=np.uint32)
        return widened.view(np.float32)


@dataclass(frozen=True, eq=False)
class WeightFiles:
    """`WeightFiles` are the safetensors files of a repository, with its family's names for them."""

    repository: Repository
    prefixes: Sequence[str]
    """What the names in the files may start with, by the class that saved them."""
    renames: Mapping[str, str]
    """Runs of whole words in those names, and what the model calls them."""

    @cached_property
    def tensors(self) -> dict[str, StoredTensor]:
        """All that the files hold, by their names in the model. Only the headers are read."""
        stored = (x for file in self._files() for x in _header(file, self.repository.file(file)))
        return {self._name_in_model(tensor.name): tensor for tensor in stored}

    def _name_in_model(self, name: str) -> str:
        name = f".{name}."
        for prefix in self.prefixes:
            name = name.removeprefix(f".{prefix}") if name.startswith(f".{prefix}.") else name
        for old, new in self.renames.items():
            name = name.replace(f".{old}.", f".{new}.")
        return name[1:-1]

    def _files(self) -> list[str]:
        source = self.repository.source
        if self.repository.find(WEIGHTS_FILE):
            return [WEIGHTS_FILE]
        if (index := self.repository.json(INDEX_FILE)) is None:
            raise NncliError(
                f"`{source}` has no safetensors weights: neither {WEIGHTS_FILE} nor {INDEX_FILE}",
                help="other formats can run code; `save_pretrained` of transformers converts them",
            )
        files = index.get("weight_map") if isinstance(index, dict) else None
        if not isinstance(files, dict) or not all(map(_is_file_name, files.values())):
            message = f"{INDEX_FILE} of `{source}` does not map tensors to the files beside it"
            raise NncliError(message, help="save or download the model again")
        return sorted(set(files.values()))


@dataclass(frozen=True)
class PretrainedTensor:
    """A `PretrainedTensor` ties one of a model's tensors to the files that it starts from."""

    files: WeightFiles
    name: str
    """Its path inside the `pretrained` node."""
    shape: Shape
    """Its shape in the model."""
    transposed: bool
    """Whether the files hold its transpose."""

    def locate(self) -> StoredTensor:
        """Return its place in the files, or raise an error if they have no tensor that fits."""
        source = self.files.repository.source
        if (stored := self.files.tensors.get(self.name)) is None:
            advice = "check that the weights were saved with this config.json"
            raise NncliError(f"`{source}` has no tensor `{self.name}`", help=advice)
        if stored.dtype not in _DTYPES:
            message = f"`{stored.name}` in `{source}` has the dtype {stored.dtype}"
            raise NncliError(message, help="use the model's weights in 16 or 32 bits")
        if stored.shape != (shape := self.shape[::-1] if self.transposed else self.shape):
            raise NncliError(
                f"`{stored.name}` is {show(stored.shape)} in `{source}`, "
                f"but its config.json makes it {show(shape)}",
                help="check that the weights were saved with this config.json",
            )
        return stored

    def read(self) -> Array:
        stored = self.locate()
        if not np.isfinite(array := stored.read()).all():
            message = f"`{stored.name}` in {stored.path} has numbers that are not finite"
            raise NncliError(message, help="use weights from before they diverged")
        return array.T if self.transposed else array


def _is_file_name(name: object) -> bool:
    return isinstance(name, str) and PurePosixPath(name).name == name and "\\" not in name


def _header(file: str, path: Path) -> list[StoredTensor]:
    """List the tensors of a file. The library checks the header, but does not give the offsets."""
    try:
        with path.open("rb") as opened, safetensors.safe_open(path, "numpy"):
            size = int.from_bytes(opened.read(8), "little")
            header = json.loads(opened.read(size))
    except OSError as error:
        raise NncliError(f"cannot read {path}: {error.strerror or error}") from None
    except safetensors.SafetensorError as error:
        message = f"{path} is damaged, or is not a safetensors file ({error})"
        raise NncliError(message, help="download or copy it again") from None
    header.pop("__metadata__", None)
    return [
        StoredTensor(file, path, k, x["dtype"], tuple(x["shape"]), 8 + size + x["data_offsets"][0])
        for k, x in header.items()
    ]
