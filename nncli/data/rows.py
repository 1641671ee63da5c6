"""`Rows` holds the encoded fields of one split, and batches are gathered from it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from nncli.data.read_ahead import ReadAhead
from nncli.data.transforms import (
    CutField,
    Encoded,
    EncodedField,
    PaddedElements,
)
from nncli.diagnostics import NncliError
from nncli.sources import large
from nncli.sources.chunks import Array
from nncli.sources.columns.column import RowOrigin
from nncli.wording import quoted


def read_ahead(arrays: Mapping[str, Encoded], rows: int) -> ReadAhead | None:
    """Return a `ReadAhead` for those of `arrays` that are read from files, if any are."""
    sizes = {name: getattr(each, "bytes_on_disk", 0) for name, each in arrays.items()}
    on_disk = {name: arrays[name] for name, size in sizes.items() if size}
    return ReadAhead(on_disk, rows, sum(sizes.values())) if on_disk else None


FieldTensors = dict[str, dict[str, EncodedField]]
"""The tensors of each field, by the name a batch uses: `FIELD`, `FIELD.known` or `FIELD.length`."""


RowLayout = dict[str, list[tuple[str, int]]]
"""For each tensor, the columns that lie side by side in a row of it, each with its width."""


def row_layout(tensors: FieldTensors) -> RowLayout:
    return {
        name: [span for transform in each.transforms for span in transform.layout()]
        for own in tensors.values()
        for name, each in own.items()
    }


def encode_rows(tensors: FieldTensors, rows: Array) -> dict[str, Encoded]:
    """Encode `rows` of each tensor. Names that have the same `EncodedField` share one copy."""
    fields = {name: each for own in tensors.values() for name, each in own.items()}
    for name, each in fields.items():
        for first in each.transforms[:1]:
            if isinstance(first, PaddedElements) and (other := first.positions_name):
                if other not in fields:
                    message = f"`{name}` lies at `{other}`, but nothing reads that field"
                    raise NncliError(message, help="compute the result from it too")
                first.positions = fields[other]
    encoded = {each: each.of_rows(rows) for each in dict.fromkeys(fields.values())}
    return {name: encoded[each] for name, each in fields.items()}


def encode_examples(tensors: FieldTensors, rows: Array) -> tuple[dict[str, Encoded], Array]:
    """Encode the examples that `rows` give, and return them with the row of each."""
    cuts = {
        name: x.cut(rows) for name, own in tensors.items() if isinstance(x := own[name], CutField)
    }
    rows = next((sources for sources, _ in cuts.values()), rows)
    if not all(np.array_equal(sources, rows) for sources, _ in cuts.values()):
        message = f"{quoted(cuts)} cut the rows into different examples"
        raise NncliError(message, help="give the model one such target, of one `length`")
    whole = encode_rows({name: own for name, own in tensors.items() if name not in cuts}, rows)
    pieces = encode_rows({name: own for name, (_, own) in cuts.items()}, large.arange(len(rows)))
    return whole | pieces, rows


class Timeline(NamedTuple):
    """A `Timeline` gives the time order of a split, for layers that compare consecutive rows."""

    order: Array
    """The indices of a split's rows, series by series, each in time order."""
    follows: Array
    """For each of those rows, whether it comes right after the one before."""


@dataclass(eq=False)
class Rows:
    """`Rows` is one encoded split, or a file given to a command. A window counts as one row."""

    _arrays: Mapping[str, Encoded]
    _origin: RowOrigin
    source_rows: Array
    """Each row's index in the source. A window has that of its last row."""
    is_windowed: bool = False
    kept: dict[str, Array] = field(default_factory=dict)
    """The columns to copy into predictions, as the file has them."""
    timeline: Timeline | None = None
    """The time order, if the model reads it."""
    digest: str = ""
    """For a split, a hash of all the cells that it was read from."""
    layout: RowLayout = field(default_factory=dict)
    ahead: ReadAhead | None = None
    """For rows that lie in files, those that the next batches need."""

    @classmethod
    def none(cls) -> Rows:
        """Return an empty placeholder for rows that could not be read."""
        return cls({}, RowOrigin([]), np.arange(0))

    def __len__(self) -> int:
        return len(self.source_rows)

    def gather(self, name: str, indices: Array, out: Array) -> None:
        """Write a field, `FIELD.known` or `FIELD.length` into the C-contiguous batch `out`."""
        if not (self.ahead and self.ahead.gather(name, indices, out)):
            self._arrays[name].take(indices, 0, out, "clip")  # any other mode buffers `out`

    def with_fields(self, arrays: Mapping[str, Encoded]) -> Rows:
        """Return these rows with further arrays to gather from."""
        return replace(self, _arrays={**self._arrays, **arrays})

    def describe(self, index: int) -> str:
        """Say where the user finds a row, as in "row 17 of penguins.csv"."""
        row = self._origin.describe(int(self.source_rows[index]))
        return f"the example that ends at {row}" if self.is_windowed else row
