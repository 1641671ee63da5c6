"""This module keeps all of a model's tensors in one flat array.

An update is then one pass over memory, a copy is one call, and processes share one mapping.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import accumulate, pairwise, starmap
from typing import TypeVar

import numpy as np

from nncli.ir.types import Array
from nncli.model.modules import TensorSpec
from nncli.parallel.process_group import SINGLE_PROCESS, ProcessGroup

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

    All ranks construct it together. Outside a training step they write only in `write_on_root`.
    """

    def __init__(
        self, tensors: Mapping[str, TensorSpec], dtype: str, group: ProcessGroup = SINGLE_PROCESS
    ) -> None:
        self.tensors, self.dtype, self.group = tensors, dtype, group
        ordered = sorted(tensors.values(), key=lambda tensor: tensor.role != "parameter")
        self.layout = FlatLayout({tensor.path: tensor.size for tensor in ordered})
        self.flat = group.zeros(self.layout.size, dtype)

    def write_on_root(self, change: Callable[[], T]) -> T:
        """Run `change` on rank 0, and let all ranks see what it wrote. Every rank calls this."""
        return self.group.write_on_root(self.flat, change)

    def __getitem__(self, path: str) -> Array:
        return self.layout.view(self.flat, path).reshape(self.tensors[path].value.shape)

    def load(self, arrays: Mapping[str, Array]) -> None:
        """Set every tensor from rank 0's `arrays`, which may hold more. Every rank calls this."""
        self.write_on_root(lambda: self.assign({path: arrays[path] for path in self.tensors}))

    def assign(self, arrays: Mapping[str, Array]) -> None:
        for path, array in arrays.items():
            self[path][...] = array

    def saved(self) -> dict[str, Array]:
        """Return the tensors by path, with counters as integers, like PyTorch's `state_dict`."""
        return {
            path: np.asarray(self[path].round(), np.int64)
            if tensor.role == "counter"
            else self[path]
            for path, tensor in self.tensors.items()
        }
