"""A model's tensors in one flat array, so that an update is one pass and a copy is one call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import numpy as np

from nncli.ir.types import Array
from nncli.model.modules import TensorSpec
from nncli.parallel.process_group import SINGLE_PROCESS, ProcessGroup

T = TypeVar("T")


class Weights:
    """All ranks make them together, and write to them only inside `write_on_root`."""

    def __init__(
        self, tensors: Mapping[str, TensorSpec], dtype: str, group: ProcessGroup = SINGLE_PROCESS
    ) -> None:
        self.tensors, self.group = tensors, group
        self.places: dict[str, slice] = {}
        end = 0
        for tensor in sorted(tensors.values(), key=lambda tensor: tensor.role != "parameter"):
            self.places[tensor.path] = slice(end, end := end + tensor.size)
        self.flat = group.zeros(end, dtype)

    def write_on_root(self, change: Callable[[], T]) -> T:
        """Every member calls this. Member 0 runs `change`, and all see what it wrote."""
        return self.group.write_on_root(self.flat, change)

    def __getitem__(self, path: str) -> Array:
        return self.flat[self.places[path]].reshape(self.tensors[path].value.shape)

    def initialise(self, paths: Iterable[str], seed: int, generation: int = 0) -> None:
        for path in paths:
            self[path][...] = self.tensors[path].draw(seed, generation)

    def assign(self, arrays: Mapping[str, Array]) -> None:
        for path, array in arrays.items():
            self[path][...] = array

    def saved(self) -> dict[str, Array]:
        """As PyTorch's `state_dict` would have them."""
        return {
            path: np.asarray(self[path].round(), np.int64)
            if tensor.role == "counter"
            else self[path]
            for path, tensor in self.tensors.items()
        }
