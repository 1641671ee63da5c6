"""`Rows` holds the encoded fields of one split, and batches are gathered from it.

A field is encoded in advance where that takes little memory, and otherwise a batch at a time.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple, Protocol

import numpy as np

from nncli.data.transforms import ColumnTransform
from nncli.sources.chunks import Array, slices
from nncli.sources.columns.column import RowOrigin

SMALL_BYTES = 1 << 26
"""A field up to this size is encoded in advance, however much smaller its columns are."""


class Encoded(Protocol):
    """An encoded field is an array, or an object that computes rows with the same `take`."""

    def take(self, indices: Array, axis: int, out: Array, mode: Any, /) -> Any: ...


@dataclass(frozen=True, eq=False)
class EncodedField:
    """An `EncodedField` can compute a field for any rows of its source."""

    transforms: Sequence[ColumnTransform]
    """The transforms whose outputs, side by side, make a row."""
    shape: tuple[int, ...]
    dtype: str
    per_batch: bool
    """Whether to encode only what a batch takes, whatever the size: mapped arrays and images."""

    @property
    def width(self) -> int:
        return sum(transform.width for transform in self.transforms)

    def fill(self, rows: Array, out: Array) -> None:
        """Write the encoded `rows` into the C-contiguous array `out`."""
        matrix, start = out.reshape(len(rows), self.width), 0
        for transform in self.transforms:
            transform.fill(rows, matrix[:, start : start + transform.width])
            start += transform.width

    def of_rows(self, rows: Array) -> Encoded:
        """Return the field for `rows`, encoded in advance as far as that saves time."""
        itemsize, width = np.dtype(self.dtype).itemsize, self.width
        if width == 1:  # it takes no more memory than `rows` does
            return self._encode(rows)
        if self.per_batch:
            return _LazyField(self.transforms, rows, self.dtype, [False] * len(self.transforms))
        is_compact = [x.width * itemsize <= 2 * x.values[:1].nbytes for x in self.transforms]
        if all(is_compact) or len(rows) * width * itemsize <= SMALL_BYTES:
            return self._encode(rows)
        return _LazyField(self.transforms, rows, self.dtype, is_compact)

    def _encode(self, rows: Array) -> Array:
        encoded = np.empty((len(rows), *self.shape), self.dtype)
        for part in slices(len(rows), 4 * self.width):  # small enough to stay in the cache
            self.fill(rows[part], encoded[part])
        return encoded


class _LazyField:
    """A `_LazyField` runs the `is_eager` transforms in advance, and the others for each batch.

    A large table thus keeps its numbers ready, but never holds its one-hot columns whole.
    """

    def __init__(
        self, transforms: Sequence[ColumnTransform], rows: Array, dtype: str, is_eager: list[bool]
    ) -> None:
        self._rows, self._width = rows, 0
        self._lazy: list[tuple[ColumnTransform, slice]] = []
        positions: list[int] = []
        for transform, runs_now in zip(transforms, is_eager, strict=True):
            start, self._width = self._width, self._width + transform.width
            if runs_now:
                positions += range(start, self._width)
            else:
                self._lazy.append((transform, slice(start, self._width)))
        eager = EncodedField([*compress(transforms, is_eager)], (len(positions),), dtype, False)
        self._eager, self._eager_positions = eager._encode(rows), np.array(positions, np.int64)

    def take(self, indices: Array, axis: int, out: Array, mode: Any) -> None:
        matrix, indices = out.reshape(indices.size, self._width), indices.ravel()
        if len(self._eager_positions):
            matrix[:, self._eager_positions] = self._eager.take(indices, 0, None, mode)
        rows = self._rows.take(indices, 0, None, mode)
        for transform, span in self._lazy:
            transform.fill(rows, matrix[:, span])


def encode_rows(fields: Mapping[str, EncodedField], rows: Array) -> dict[str, Encoded]:
    """Encode `rows` of each field. Names that have the same `EncodedField` share one copy."""
    encoded = {each: each.of_rows(rows) for each in dict.fromkeys(fields.values())}
    return {name: encoded[each] for name, each in fields.items()}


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

    @classmethod
    def none(cls) -> Rows:
        """Return an empty placeholder for rows that could not be read."""
        return cls({}, RowOrigin([]), np.arange(0))

    def __len__(self) -> int:
        return len(self.source_rows)

    def gather(self, name: str, indices: Array, out: Array) -> None:
        """Write a field, `FIELD.known` or `FIELD.length` into the C-contiguous batch `out`."""
        self._arrays[name].take(indices, 0, out, "clip")  # any other mode buffers `out`

    def describe(self, index: int) -> str:
        """Say where the user finds a row, as in "row 17 of penguins.csv"."""
        row = self._origin.describe(int(self.source_rows[index]))
        return f"the example that ends at {row}" if self.is_windowed else row
