"""This module keeps all of a model's tensors in one flat array.

An update is then one pass over memory, a copy is one call, and processes share one mapping.
Only pretrained tensors that never change stay outside it, in their own files.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from itertools import accumulate, pairwise, starmap
from pathlib import Path
from typing import TypeVar

import numpy as np

from nncli.engine.resident import Resident
from nncli.ir.types import Array
from nncli.model.modules import TensorSpec
from nncli.parallel.process_group import SINGLE_PROCESS, ProcessGroup
from nncli.sources.mapped_tensors import BaseFile, MappedTensor, Tensor, only_mapped

T = TypeVar("T")


class FlatLayout:
    """A `FlatLayout` divides a flat array into consecutive named regions of the given sizes."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        offsets = list(accumulate(sizes.values(), initial=0))
        self.slices = dict(zip(sizes, starmap(slice, pairwise(offsets)), strict=True))
        self.size = offsets[-1]

    def view(self, flat: Array, name: str) -> Array:
        return flat[self.slices[name]]


class Weights:
    """`Weights` holds the parameters, then the other tensors, as views of the array `flat`.

    Those in `mapped` are read-only, and are read from their files. All ranks construct it together.
    Outside a training step they write only in `write_on_root`.
    """

    def __init__(
        self,
        tensors: Mapping[str, TensorSpec],
        dtype: str,
        group: ProcessGroup = SINGLE_PROCESS,
        mapped: Mapping[str, MappedTensor] = {},
    ) -> None:
        self.tensors, self.dtype, self.group = tensors, dtype, group
        self.mapped = group.run_on_all(lambda: located(mapped, tensors)) if mapped else {}
        own = (tensor for path, tensor in tensors.items() if path not in mapped)
        ordered = sorted(own, key=lambda tensor: tensor.role != "parameter")
        self.layout = FlatLayout({tensor.path: tensor.size for tensor in ordered})
        self.flat = group.zeros(self.layout.size, dtype)
        self._residents: defaultdict[tuple[str, str, bool], Resident] = defaultdict(Resident)

    @classmethod
    def of(
        cls,
        tensors: Mapping[str, TensorSpec],
        dtype: str,
        given: Mapping[str, Tensor],
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> Weights:
        """Return weights with rank 0's `given` values, of which there may be more."""
        mapped = {path: x for path, x in only_mapped(given).items() if path in tensors}
        weights = cls(tensors, dtype, group, group.all_gather_object(mapped)[0])
        weights.load(given)
        return weights

    def write_on_root(self, change: Callable[[], T]) -> T:
        """Run `change` on rank 0, and let all ranks see what it wrote. Every rank calls this."""
        self.drop_copies(self.layout.slices)
        return self.group.write_on_root(self.flat, change)

    def resident(self, path: str, device: str, as_stored: bool) -> Resident:
        """Return the holder of a tensor's copy on a device, which a write here empties."""
        return self._residents[path, device, as_stored]

    def drop_copies(self, paths: Collection[str]) -> None:
        """Forget the devices' copies of tensors that are about to change."""
        for (path, *_), resident in self._residents.items():
            if path in paths:
                resident.copy = None

    def __getitem__(self, path: str) -> Array:
        if path in self.mapped:
            return self.mapped[path].as_dtype(self.dtype)
        return self.layout.view(self.flat, path).reshape(self.tensors[path].value.shape)

    def load(self, given: Mapping[str, Tensor]) -> None:
        """Fill `flat` from rank 0's `given`, which may hold more. Every rank calls this."""
        self.write_on_root(lambda: self.assign({path: given[path] for path in self.layout.slices}))

    def assign(self, given: Mapping[str, Tensor]) -> None:
        self.drop_copies(given)
        for path, tensor in given.items():
            self[path][...] = np.asarray(tensor)

    def saved(self) -> dict[str, Tensor]:
        """Return the tensors by path, with counters as integers, like PyTorch's `state_dict`."""

        def saved(path: str) -> Tensor:
            if self.tensors[path].role == "counter":
                return np.asarray(self[path].round(), np.int64)
            return self.mapped.get(path) or self[path]

        return {path: saved(path) for path in self.tensors}

    def digest(self, path: str) -> str:
        """Return a text that two tensors share only if they are equal. It reads no mapped one."""
        if tensor := self.mapped.get(path):
            return f"{tensor.file.sha256} {tensor.name} {tensor.transposed}"
        return hashlib.sha256(np.ascontiguousarray(self[path]).data).hexdigest()

    def changing_paths(self, trainable: Collection[str]) -> list[str]:
        """Return the tensors in `flat` that can change while only these parameters are trained."""
        paths = self.layout.slices
        return [x for x in paths if x in trainable or self.tensors[x].role != "parameter"]

    def changing(self, trainable: Collection[str]) -> list[Array]:
        """Return the parts of `flat` that hold `changing_paths`."""
        return self.parts({*self.changing_paths(trainable)})

    def parts(self, paths: Collection[str]) -> list[Array]:
        """Return the fewest views of `flat` that hold just these tensors."""
        spans: list[slice] = []
        for path, span in self.layout.slices.items():
            if path in paths:
                is_joined = spans and spans[-1].stop == span.start
                spans.append(slice(spans.pop().start, span.stop) if is_joined else span)
        return [self.flat[span] for span in spans]


def located(
    mapped: Mapping[str, MappedTensor], tensors: Mapping[str, TensorSpec]
) -> dict[str, MappedTensor]:
    """Find and verify the files of `mapped`. If a node has a new `source`, they must be there."""
    moved: dict[tuple[str, BaseFile], BaseFile] = {}
    found = {}
    for path, tensor in mapped.items():
        record, file = tensors[path].pretrained, tensor.file
        if record and (source := str(record.files.repository.source)) != file.source:
            # A path from another system is relative here, so reading the recipe has lengthened it.
            saved = Path(file.source)
            folder = (
                file.folder if not saved.is_absolute() and source.endswith(str(saved)) else None
            )
            file = moved.setdefault((source, file), replace(file, source=source, folder=folder))
        found[path] = replace(tensor, file=file)
        file.verify()
    return found
