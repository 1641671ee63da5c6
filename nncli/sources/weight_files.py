"""This module finds a pretrained model's tensors in its safetensors files, and reads them singly.

No file is opened until a tensor is located, so a model can be built without its source.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath

from nncli.diagnostics import NncliError
from nncli.ir.types import Array, Shape, show
from nncli.sources.hub import Repository
from nncli.sources.mapped_tensors import BaseFile, MappedTensor, file_hash
from nncli.sources.stored_tensors import StoredTensor, read_header

WEIGHTS_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"

_NUMBERS = ("F64", "F32", "F16", "BF16", "I64")


@dataclass(frozen=True, eq=False)
class WeightFiles:
    """`WeightFiles` are the safetensors files of a repository, with its family's names for them."""

    repository: Repository
    prefixes: Sequence[str]
    """What the names in the files may start with, by the class that saved them."""
    renames: Mapping[str, str]
    """Runs of whole words in those names, and what the model calls them."""
    _hashed: dict[str, BaseFile] = field(default_factory=dict)

    @cached_property
    def tensors(self) -> dict[str, StoredTensor]:
        """All that the files hold, by their names in the model. Only the headers are read."""
        headers = (read_header(self.repository.file(file), file)[0] for file in self._files())
        return {self._name_in_model(name): x for header in headers for name, x in header.items()}

    def base_file(self, tensor: StoredTensor) -> BaseFile:
        """Return the file that holds `tensor`, with its hash."""
        if (name := tensor.file) not in self._hashed:
            source, path = str(self.repository.source), tensor.path
            self._hashed[name] = BaseFile(source, name, file_hash(path), path.parent)
        return self._hashed[name]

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
        if stored.dtype not in _NUMBERS:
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
        stored.check_finite()
        return stored.read().T if self.transposed else stored.read()

    def in_place(self) -> MappedTensor:
        """Return what stands for it while it stays in its file."""
        stored = self.locate()
        return MappedTensor(self.files.base_file(stored), stored.name, self.shape, self.transposed)


def _is_file_name(name: object) -> bool:
    return isinstance(name, str) and PurePosixPath(name).name == name and "\\" not in name
