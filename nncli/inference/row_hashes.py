"""Hashes of encoded rows, which tell whether the data is still what a run began with."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping

import numpy as np

from nncli.data.dataset import Rows
from nncli.ir.graph import Value
from nncli.model.feeds import FeedKind, fed_inputs
from nncli.model.model import Model
from nncli.recipe.data_options import DataOptions

_MOST_ENTRIES = 1 << 23  # of a field in a split; beyond that, evenly spaced rows stand for all
_CHUNK_ENTRIES = 1 << 17


def fed_fields(model: Model) -> dict[str, Value]:
    values = [part.value for part in model.fields.values() if part.value]
    return fed_inputs(values, FeedKind.FIELD)


def is_sampled(rows: Rows, value: Value) -> bool:
    """Whether `field_hash` skips rows, since encoding them all would delay the start."""
    return len(rows) * value.type.size > _MOST_ENTRIES


def field_hash(rows: Rows, name: str, value: Value, most: int = _MOST_ENTRIES) -> str:
    size = max(1, value.type.size)
    indices = np.arange(0, len(rows), -(-max(1, len(rows)) * size // most))
    found, count = hashlib.sha256(str(len(rows)).encode()), max(1, _CHUNK_ENTRIES // size)
    for start in range(0, len(indices), count):
        batch = value.type.zeros(len(some := indices[start : start + count]))
        rows.gather(name, some, batch)
        if value.type.is_float:  # another kind of machine may round the last bits differently
            batch = batch.astype(np.float32, copy=False).view(np.uint32) >> 4
        found.update(batch.tobytes())
    return found.hexdigest()[:16]


def split_hashes(model: Model, data: DataOptions, splits: Mapping[str, Rows]) -> dict[str, str]:
    """Of the splits that are cut out of `train`, which hold other rows once that file changes."""
    fields = fed_fields(model).items()

    def sampled(rows: Rows) -> str:
        each = (field_hash(rows, name, value, _CHUNK_ENTRIES) for name, value in fields)
        return hashlib.sha256("".join(each).encode()).hexdigest()[:16]

    return {split: sampled(rows) for split, rows in splits.items() if split not in data.sources()}
