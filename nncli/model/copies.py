"""This module converts tensors between model builds that differ in which clones have copies."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from nncli.model.modules import TensorSpec
from nncli.sources.mapped_tensors import Tensor

Table = Mapping[str, TensorSpec]


def recopied(arrays: Mapping[str, Tensor], old: Table, new: Table) -> dict[str, Tensor]:
    """Convert `arrays` from the `old` build to the `new`: copy shared tensors, average copies."""
    found = {}
    for path, sources in _sources(old, new).items():
        if all(source in arrays for source in sources):
            first = arrays[sources[0]]
            # The mean of solutions solves nothing, so one stands in until the layer is solved.
            if len(sources) == 1 or new[path].role == "fitted":
                found[path] = first
            else:
                copies = [np.asarray(arrays[source]) for source in sources]
                found[path] = np.asarray(np.mean(copies, 0, np.float64), copies[0].dtype)
    return found


def tied(old: Table, new: Table) -> list[str]:
    """Return the fitted tensors of the `new` build that replace several copies in the `old`."""
    sources = _sources(old, new)
    return [path for path in new if new[path].role == "fitted" and len(sources[path]) > 1]


def _sources(old: Table, new: Table) -> dict[str, list[str]]:
    """Map each tensor of the `new` build to the tensors of the `old` that it is made from."""
    families: dict[str, list[TensorSpec]] = {}
    for tensor in old.values():
        families.setdefault(tensor.family, []).append(tensor)

    def sources(tensor: TensorSpec) -> list[str]:
        same = old.get(tensor.path)
        if same and (same.family, same.copies) == (tensor.family, tensor.copies):
            return [tensor.path]
        own = dict(tensor.copies)
        return [
            other.path
            for other in families[tensor.family]
            if all(own.get(clone, number) == number for clone, number in other.copies)
        ]

    return {path: sources(tensor) for path, tensor in new.items()}
