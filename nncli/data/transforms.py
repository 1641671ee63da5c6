"""This module encodes a field by column transforms: scaling, one-hot, padding and the like.

They run in advance where the result takes little memory, and otherwise a batch at a time.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, compress, pairwise, starmap
from typing import Any, Protocol, Self

import numpy as np

from nncli.data.statistics import SQUASH, Scaling
from nncli.sources import large
from nncli.sources.chunks import Array, flat_rows, slices

_UNSCALED = Scaling()

SMALL_BYTES = 1 << 26
"""A field up to this size is encoded in advance, however much smaller its columns are."""


@dataclass(eq=False)
class ColumnTransform(ABC):
    """A `ColumnTransform` holds a column's `values`, and computes `width` elements for a row."""

    values: Array
    expansion: int = field(default=1, kw_only=True)
    """The number of encoded elements for each element of `values`."""
    column: str = field(default="", kw_only=True)
    """The source's name for the column, by which `explain` finds all that derives from it."""

    def of_column(self, name: str) -> Self:
        """Set `column`. A field of several columns must, for the transforms of all its tensors."""
        self.column = name
        return self

    def layout(self) -> Iterable[tuple[str, int]]:
        """Return the columns that it encodes, each with its number of elements."""
        return [(self.column, self.width)]

    @cached_property
    def width(self) -> int:
        return math.prod(self.values.shape[1:]) * self.expansion

    @property
    def is_on_disk(self) -> bool:
        return any(map(large.is_large, vars(self).values()))

    def fill(self, rows: Array, out: Array) -> None:
        """Write the encoded `rows` into the matrix `out`."""
        self._encode(flat_rows(self.values, rows), out)

    @abstractmethod
    def _encode(self, batch: Array, out: Array) -> None:
        """Encode `batch`, a copy of some rows of `values`, into `out`."""


@dataclass(eq=False)
class ElementMap(ColumnTransform):
    """Apply a function to each element, such as a lookup of its class or a test for blanks."""

    function: Callable[[Array], Array]

    def _encode(self, batch: Array, out: Array) -> None:
        out[...] = self.function(batch)


@dataclass(eq=False)
class ScaledNumbers(ColumnTransform):
    """Scale numbers, and turn blanks into 0. An element in `constants` always has that value."""

    scaling: Scaling
    constants: Sequence[float | None]
    has_blanks: bool
    limits: Sequence[tuple[float, float]] = ()
    """For robust scaling, what each scaled element is clipped to before it is squashed."""

    def __post_init__(self) -> None:
        self._is_scaled = self.scaling != _UNSCALED
        self._offset, self._scale = self.scaling.arrays((-1,))
        if self.constants:
            scaled = (np.array(self.constants, float) - self._offset) / self._scale
            scaled = np.broadcast_to(self._squashed(scaled), self.width)
            self._constant_positions = np.flatnonzero(~np.isnan(scaled))
            self._scaled_constants = scaled[self._constant_positions]

    def _encode(self, batch: Array, out: Array) -> None:
        if self._is_scaled:
            # Rounding to float32 first would lose the variation of values that are far from zero.
            batch = batch.astype(np.float64, copy=False)
            batch -= self._offset
            batch /= self._scale
        out[...] = self._squashed(batch)
        if self.constants:
            out[:, self._constant_positions] = self._scaled_constants
        if self.has_blanks:
            out[np.isnan(out)] = 0

    def _squashed(self, scaled: Array) -> Array:
        if not self.limits:
            return scaled
        clipped = np.clip(scaled, *np.transpose(self.limits))
        return np.asarray(clipped / np.sqrt(1 + np.square(clipped / SQUASH)))


@dataclass(eq=False)
class Quantiles(ColumnTransform):
    """Map one element's `edges` evenly onto 0..1, and the values between them linearly."""

    edges: Sequence[float]
    blank: float
    """The value that a blank counts as."""

    def _encode(self, batch: Array, out: Array) -> None:
        levels = np.linspace(0, 1, len(self.edges))
        out[...] = np.interp(np.where(np.isnan(batch), self.blank, batch), self.edges, levels)


@dataclass(eq=False)
class CyclicDates(ColumnTransform):
    """Give the sine and cosine of each date's phase in each period, and zeros for a blank."""

    periods: Array
    fixed: Array
    """For each period, the day whose phase replaces that of every date, or else NaN."""
    fills_blanks: bool
    """Whether a blank gets the `fixed` phases too."""

    def _encode(self, batch: Array, out: Array) -> None:
        days = batch[..., None]
        if (is_fixed := ~np.isnan(self.fixed)).any():
            days = np.where(is_fixed & (self.fills_blanks | ~np.isnan(days)), self.fixed, days)
        angles = 2 * np.pi * (days / self.periods % 1)
        waves = np.stack([np.sin(angles), np.cos(angles)], axis=-1)
        out[...] = np.nan_to_num(waves).reshape(out.shape)


@dataclass(eq=False)
class OneHot(ColumnTransform):
    """Expand each element to a one-hot vector of `expansion` classes. The class -1 gives zeros."""

    class_of: Callable[[Array], Array]
    is_trained: Array | None = None
    """Whether training had each class, as `[elements of a cell, classes]`."""
    fallback: Array | None = None
    """In the same shape, the vectors that replace those of -1 and of the untrained classes."""

    def _encode(self, batch: Array, out: Array) -> None:
        indices, classes = self.class_of(batch), self.expansion
        rows, elements = np.nonzero(indices >= 0)
        out[...] = 0
        out[rows, elements * classes + indices[rows, elements]] = 1
        if self.is_trained is not None and self.fallback is not None:
            is_unseen = (indices < 0) | ~self.is_trained[np.arange(batch.shape[1]), indices]
            for element in np.flatnonzero(is_unseen.any(axis=0)).tolist():
                start = element * classes
                out[is_unseen[:, element], start : start + classes] = self.fallback[element]


@dataclass(eq=False)
class PaddedTokens(ColumnTransform):
    """Give each text's token indices, padded to `expansion` elements."""

    text_of: Callable[[Array], Array]
    indices: Array
    """The tokens of the distinct texts, one text after another."""
    starts: Array
    lengths: Array
    padding: int = 0

    def _encode(self, batch: Array, out: Array) -> None:
        texts, positions = self.text_of(batch), np.arange(self.width)
        is_token = positions < self.lengths[texts]
        out[...] = self.padding
        out[is_token] = self.indices[(self.starts[texts] + positions)[is_token]]


@dataclass(eq=False)
class _Runs(ColumnTransform):
    """`_Runs` gives each row some consecutive elements. `values` counts the rows."""

    starts: Array
    lengths: Array

    def _of(self, batch: Array) -> tuple[Array, Array]:
        return large.loaded(self.starts, batch[:, 0]), large.loaded(self.lengths, batch[:, 0])


@dataclass(eq=False)
class MultiHot(_Runs):
    """Give a vector of `expansion` flags, with 1 at each of a row's `indices`, except -1."""

    indices: Array

    def _encode(self, batch: Array, out: Array) -> None:
        starts, lengths = self._of(batch)
        rows = np.arange(len(batch)).repeat(lengths)
        elements = np.arange(len(rows)) + (starts + lengths - lengths.cumsum())[rows]
        indices = large.loaded(self.indices, elements)
        out[...] = 0
        out[rows[indices >= 0], indices[indices >= 0]] = 1


@dataclass(eq=False)
class PaddedElements(_Runs):
    """Put the encoded `elements` of each row's list into `length` positions, and 0 in the rest."""

    length: int
    elements: EncodedField | None
    """None gives 1 for each element."""
    positions_name: str | None = None
    """The tensor that flags the positions to fill. By default, those are the first."""
    positions: EncodedField | None = None

    @property
    def is_on_disk(self) -> bool:
        return super().is_on_disk or bool(self.elements and self.elements.is_on_disk)

    def _encode(self, batch: Array, out: Array) -> None:
        (starts, lengths), is_filled = self._of(batch), np.ones((len(batch), self.length), bool)
        if self.positions:
            self.positions.fill(batch[:, 0], is_filled)
        ranks = is_filled.cumsum(1) - 1
        is_filled &= ranks < lengths[:, None]
        rows = (starts[:, None] + ranks)[is_filled]
        found = np.ones((len(rows), self.width // self.length), out.dtype)
        if self.elements:
            self.elements.fill(rows, found)
        padded = np.zeros((*is_filled.shape, found.shape[1]), out.dtype)
        padded[is_filled] = found
        out[...] = padded.reshape(out.shape)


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
        return math.prod(self.shape)

    @cached_property
    def is_on_disk(self) -> bool:
        return any(each.is_on_disk for each in self.transforms)

    def spans(self) -> list[tuple[ColumnTransform, slice]]:
        """Pair each transform with the part of a flattened row that it fills."""
        edges = accumulate((each.width for each in self.transforms), initial=0)
        return list(zip(self.transforms, starmap(slice, pairwise(edges)), strict=True))

    def fill(self, rows: Array, out: Array) -> None:
        """Write the encoded `rows` into the C-contiguous array `out`."""
        matrix = out.reshape(len(rows), self.width)
        for transform, span in self.spans():
            transform.fill(rows, matrix[:, span])

    def of_rows(self, rows: Array) -> Encoded:
        """Return the field for `rows`, encoded in advance as far as that saves time."""
        itemsize, width = np.dtype(self.dtype).itemsize, self.width
        if width == 1 and not large.is_large(rows):  # it takes no more memory than `rows` does
            return self._encode(rows)
        is_big = self.is_on_disk and len(rows) * width * itemsize > 2 * SMALL_BYTES
        if self.per_batch or is_big or large.is_large(rows):
            return LazyField(self, rows, [False] * len(self.transforms))
        is_compact = [x.width * itemsize <= 2 * x.values[:1].nbytes for x in self.transforms]
        if all(is_compact) or len(rows) * width * itemsize <= SMALL_BYTES:
            return self._encode(rows)
        return LazyField(self, rows, is_compact)

    def _encode(self, rows: Array) -> Array:
        encoded = np.empty((len(rows), *self.shape), self.dtype)
        # Parts are small enough for the cache, but long enough to repay a call for each column.
        widest = max([4 if self.is_on_disk else 64, *(x.width for x in self.transforms)])
        for part in slices(len(rows), 4 * widest):
            self.fill(rows[part], encoded[part])
        return encoded


@dataclass(frozen=True, eq=False)
class CutField(EncodedField):
    """A `CutField` makes any number of examples of a row, as of a long document."""

    cut: Callable[[Array], tuple[Array, dict[str, EncodedField]]]
    """Given a split's rows, this returns the row of each example, and the examples' tensors."""


class LazyField:
    """A `LazyField` runs the `is_eager` transforms in advance, and the others for each batch.

    A large table thus keeps its numbers ready, but never holds its one-hot columns whole.
    """

    def __init__(self, whole: EncodedField, rows: Array, is_eager: list[bool]) -> None:
        self._rows, self._width = rows, whole.width
        self._widest = max([4, *(each.width for each in whole.transforms)])
        is_on_disk = whole.is_on_disk or large.is_large(rows)
        self.bytes_on_disk = whole.width * np.dtype(whole.dtype).itemsize if is_on_disk else 0
        """The size of an encoded row, if reading it takes a file."""
        self._lazy = [pair for pair, now in zip(whole.spans(), is_eager, strict=True) if not now]
        widths = [each.width for each in whole.transforms]
        self._eager_positions = positions = np.flatnonzero(np.repeat(is_eager, widths))
        transforms = list(compress(whole.transforms, is_eager))
        eager = replace(whole, transforms=transforms, shape=positions.shape)
        self._eager = eager._encode(rows if transforms else np.arange(0))

    def take(self, indices: Array, axis: int, out: Array, mode: Any) -> None:
        matrix, indices = out.reshape(indices.size, self._width), indices.ravel()
        if len(self._eager_positions):
            matrix[:, self._eager_positions] = self._eager.take(indices, 0, None, mode)
        for part in slices(len(indices), 4 * self._widest) if self.bytes_on_disk else [slice(None)]:
            rows = self._rows.take(indices[part], 0, None, mode)
            for transform, span in self._lazy:
                transform.fill(rows, matrix[part, span])
