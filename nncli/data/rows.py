"""Encoded rows, from which batches are gathered."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, compress
from typing import Any, NamedTuple, Protocol

import numpy as np

from nncli.data.transforms import ColumnTransform
from nncli.sources.chunks import Array, slices
from nncli.sources.columns.column import RowOrigin

SMALL_BYTES = 1 << 26
"""A tensor up to this size is encoded in advance, however much smaller its columns are."""


class Encoded(Protocol):
    """An array, or what stands in for one."""

    def take(self, indices: Array, axis: int, out: Array, mode: Any, /) -> Any: ...


@dataclass(frozen=True, eq=False)
class EncodedField:
    """How to compute a field for any rows of its source."""

    pieces: Sequence[ColumnTransform]
    shape: tuple[int, ...]
    dtype: str
    per_batch: bool
    """Whether to encode only what a batch takes, whatever the size: mapped arrays and pictures."""

    @property
    def width(self) -> int:
        return sum(piece.width for piece in self.pieces)

    def fill(self, rows: Array, out: Array) -> None:
        matrix = out.reshape(len(rows), self.width)
        start = 0
        for piece in self.pieces:
            piece.fill(rows, matrix[:, start : start + piece.width])
            start += piece.width

    def of_rows(self, rows: Array) -> Encoded:
        if self.width == 1:  # it costs no more than the numbers of its rows do
            return self._in_advance(rows)
        if self.per_batch:
            return _PerBatch(self, rows)
        is_early = list(map(self._stays_small, self.pieces))
        if all(is_early) or len(rows) * self.width * np.dtype(self.dtype).itemsize <= SMALL_BYTES:
            return self._in_advance(rows)
        return self._in_two_parts(rows, is_early) if any(is_early) else _PerBatch(self, rows)

    def _stays_small(self, piece: ColumnTransform) -> bool:
        return piece.width * np.dtype(self.dtype).itemsize <= 2 * piece.values[:1].nbytes

    def _in_advance(self, rows: Array) -> Array:
        encoded = np.empty((len(rows), *self.shape), self.dtype)
        for part in slices(len(rows), 4 * self.width):  # pieces take turns, so stay in the cache
            self.fill(rows[part], encoded[part])
        return encoded

    def _in_two_parts(self, rows: Array, is_early: list[bool]) -> Encoded:
        early = list(compress(self.pieces, is_early))
        packed = EncodedField(early, (sum(piece.width for piece in early),), self.dtype, False)
        widths = [piece.width for piece in self.pieces]
        ends = accumulate(widths)
        late = [
            (piece, slice(end - piece.width, end))
            for piece, end, skipped in zip(self.pieces, ends, is_early, strict=True)
            if not skipped
        ]
        places = np.flatnonzero(np.repeat(is_early, widths))
        return _TwoParts(packed._in_advance(rows), places, late, rows, self.width)


@dataclass(frozen=True)
class _TwoParts:
    """A large table's numbers are encoded in advance, and its wide pieces a batch at a time."""

    early: Array
    places: Array
    """Those of `early`'s entries in a row."""
    late: Sequence[tuple[ColumnTransform, slice]]
    rows: Array
    width: int

    def take(self, indices: Array, axis: int, out: Array, mode: Any) -> None:
        matrix, indices = out.reshape(indices.size, self.width), indices.ravel()
        matrix[:, self.places] = self.early.take(indices, 0, None, mode)
        rows = self.rows.take(indices, 0, None, mode)
        for piece, stretch in self.late:
            piece.fill(rows, matrix[:, stretch])


@dataclass(frozen=True)
class _PerBatch:
    """Stands in for an encoded array, and encodes only the rows that are taken."""

    tensor: EncodedField
    rows: Array

    def take(self, indices: Array, axis: int, out: Array, mode: Any) -> None:
        self.tensor.fill(self.rows.take(indices, axis, None, mode).ravel(), out)


def encode_rows(tensors: Mapping[str, EncodedField], rows: Array) -> dict[str, Encoded]:
    """Fields that have the same tensor share one copy."""
    encoded = {tensor: tensor.of_rows(rows) for tensor in dict.fromkeys(tensors.values())}
    return {name: encoded[tensor] for name, tensor in tensors.items()}


class Timeline(NamedTuple):
    order: Array
    """The indices of a split's rows, series by series, each in time order."""
    follows: Array
    """For each of them, whether it comes right after the one before."""


@dataclass(eq=False)
class Rows:
    """One split, or one file given to a command. With windows, a row here is an example."""

    _arrays: Mapping[str, Encoded]
    _origin: RowOrigin
    source_rows: Array
    """The row of the source that each stands for."""
    is_windowed: bool = False
    kept: dict[str, Array] = field(default_factory=dict)
    """Columns to copy into predictions, as the file has them."""
    timeline: Timeline | None = None
    """Only if the model reads time."""
    digest: str = ""
    """For a split, a hash of all the cells that it was read from."""

    @classmethod
    def none(cls) -> Rows:
        """What is returned in place of rows that could not be read."""
        return cls({}, RowOrigin([]), np.arange(0))

    def __len__(self) -> int:
        return len(self.source_rows)

    def gather(self, name: str, indices: Array, out: Array) -> None:
        """Write a field, `FIELD.known` or `FIELD.length` into the C-contiguous batch `out`."""
        self._arrays[name].take(indices, 0, out, "clip")  # any other mode buffers `out`

    def describe(self, index: int) -> str:
        """Where the user finds a row, as in "row 17 of penguins.csv"."""
        row = self._origin.describe(int(self.source_rows[index]))
        return f"the example that ends at {row}" if self.is_windowed else row
