"""A model's tensors in one flat array, so that an update is one pass and a copy is one call."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from nncli.engine.memory import aligned_zeros
from nncli.ir.types import Array
from nncli.model.parts import Tensor


class Weights:
    def __init__(self, tensors: Mapping[str, Tensor], dtype: str) -> None:
        self.tensors = tensors
        self.places: dict[str, slice] = {}
        end = 0
        for tensor in sorted(tensors.values(), key=lambda tensor: tensor.role != "parameter"):
            self.places[tensor.path] = slice(end, end := end + tensor.size)
        self.flat = aligned_zeros(end, dtype)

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
