"""This module gathers windows a batch at a time, from one encoded copy of their series."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nncli.data.rows import Encoded, EncodedField, Rows, encode_rows
from nncli.data.series.examples import Examples
from nncli.recipe.field_options import FieldOptions
from nncli.sources.chunks import Array
from nncli.sources.columns.column import RowOrigin

FieldTensors = dict[str, dict[str, EncodedField]]
"""The tensors of each field, by the name a batch uses: `FIELD`, `FIELD.known` or `FIELD.length`."""


@dataclass(frozen=True)
class _Window:
    """A `_Window` acts as an array of all examples' windows, without storing them."""

    series: Encoded
    anchors: Array
    """The position in `series` of each example."""
    steps: Array
    """The rows to take, counted from an anchor. It is a scalar for a field without a window."""
    lengths: Array | None = None
    """With `pad`, how many of each example's steps are real."""

    def take(self, indices: Array, axis: int, out: Array, mode: Any) -> None:
        """Write the windows of the examples at `indices` to `out`, as `ndarray.take` would."""
        positions = np.add.outer(self.anchors.take(indices, mode=mode), self.steps)
        self.series.take(positions, axis, out, "clip")  # padding may lie past the last row
        if self.lengths is not None:
            out[self.steps >= self.lengths.take(indices, mode=mode)[:, None]] = 0


def windowed_rows(
    tensors: FieldTensors, fields: Mapping[str, FieldOptions], examples: Examples, origin: RowOrigin
) -> Rows:
    """Encode the series once, and return `Rows` whose examples are windows into it."""
    series = encode_rows(flattened(tensors), examples.rows)
    arrays: dict[str, Encoded] = {}
    for name, own in tensors.items():
        field, anchors = fields[name], examples.anchors
        steps = np.arange(field.offset, field.end).reshape(field.window or ())
        if not field.pad or examples.sizes is None:
            arrays |= {key: _Window(series[key], anchors, steps) for key in own}
            continue
        lengths = np.minimum(examples.sizes, len(steps))
        firsts = anchors + 1 - lengths
        # Without blanks to mask, every real row is known, and clipping makes one row serve for all.
        known = {f"{name}.known": np.ones((1, *own[name].shape), bool)}
        found = known | {key: series[key] for key in own}
        arrays |= {key: _Window(each, firsts, steps, lengths) for key, each in found.items()}
        arrays[f"{name}.length"] = lengths
    return Rows(arrays, origin, examples.last_rows, is_windowed=True)


def flattened(tensors: FieldTensors) -> dict[str, EncodedField]:
    """Merge the tensors of all fields into one mapping."""
    return {key: tensor for own in tensors.values() for key, tensor in own.items()}
