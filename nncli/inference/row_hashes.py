"""This module hashes encoded rows, to tell whether the data is still what a run began with."""

import hashlib
from collections.abc import Mapping

import numpy as np

from nncli.data.dataset import Rows
from nncli.data.encoders.features import PARTS
from nncli.ir.graph import Value
from nncli.model.feeds import FeedKind, fed_inputs
from nncli.model.model import Model
from nncli.recipe.data_options import DataOptions

_MAX_ELEMENTS = 1 << 23  # of a field in a split; beyond that, evenly spaced rows stand for all
_CHUNK_ELEMENTS = 1 << 17


def fed_fields(model: Model) -> dict[str, Value]:
    """Return the graph inputs of the model's fields, by name."""
    fields = model.fields.values()
    parts = [x for field in fields for key, x in field.members.items() if key in PARTS]
    values = [module.value for module in (*fields, *parts) if module.value]
    return fed_inputs(values, FeedKind.FIELD)


def is_sampled(rows: Rows, value: Value) -> bool:
    """Tell whether `field_hash` skips rows, since encoding them all would delay the start."""
    return len(rows) * value.type.size > _MAX_ELEMENTS


def field_hash(rows: Rows, name: str, value: Value, limit: int = _MAX_ELEMENTS) -> str:
    """Hash the encoded field `name`, in evenly spaced rows of up to `limit` elements in all."""
    size = max(1, value.type.size)
    indices = np.arange(0, len(rows), -(-max(1, len(rows)) * size // limit))
    sha, count = hashlib.sha256(str(len(rows)).encode()), max(1, _CHUNK_ELEMENTS // size)
    for start in range(0, len(indices), count):
        batch = value.type.zeros(len(chunk := indices[start : start + count]))
        rows.gather(name, chunk, batch)
        if value.type.is_float:  # another kind of machine may round the last bits differently
            batch = batch.astype(np.float32, copy=False).view(np.uint32) >> 4
        sha.update(batch.tobytes())
    return sha.hexdigest()[:16]


def split_hashes(model: Model, data: DataOptions, splits: Mapping[str, Rows]) -> dict[str, str]:
    """Hash each split that is taken from `train`, as its rows change when that file does."""
    fields = fed_fields(model).items()

    def sampled(rows: Rows) -> str:
        each = (field_hash(rows, name, value, _CHUNK_ELEMENTS) for name, value in fields)
        return hashlib.sha256("".join(each).encode()).hexdigest()[:16]

    return {split: sampled(rows) for split, rows in splits.items() if split not in data.sources()}
