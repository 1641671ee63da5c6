"""Column transforms: scaling, one-hot, padding and the like, applied to any rows on demand.

An encoder gives one or more for each column. Their outputs lie side by side in an encoded row.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from nncli.data.statistics import Scaling
from nncli.sources.chunks import Array, ElementTest, flat_rows
from nncli.sources.columns.column import Labels

_UNSCALED = Scaling()


class ColumnTransform(ABC):
    """A `ColumnTransform` holds a column's `values`, and computes `width` elements for a row."""

    def __init__(self, values: Array, *, expansion: int = 1) -> None:
        """Each element of `values` gives `expansion` encoded elements."""
        self.values = values
        self.width = math.prod(values.shape[1:]) * expansion

    def fill(self, rows: Array, out: Array) -> None:
        """Write the encoded `rows` into the matrix `out`."""
        self._encode(flat_rows(self.values, rows), out)

    @abstractmethod
    def _encode(self, batch: Array, out: Array) -> None:
        """Encode `batch`, a copy of some rows of `values`, into `out`."""


class ScaledNumbers(ColumnTransform):
    """Scale numbers, and turn blanks into 0. An element in `constants` always has that value."""

    def __init__(
        self,
        values: Array,
        scaling: Scaling,
        constants: Sequence[float | None] = (),
        *,
        has_blanks: bool,
    ) -> None:
        super().__init__(values)
        self._is_scaled = scaling != _UNSCALED
        self._offset, self._scale = scaling.arrays((-1,))
        self._has_blanks = has_blanks
        self._constant_positions: Array | None = None
        if constants:
            scaled = (np.array(constants, float) - self._offset) / self._scale
            scaled = np.broadcast_to(scaled, self.width)
            self._constant_positions = np.flatnonzero(~np.isnan(scaled))
            self._constants = scaled[self._constant_positions]

    def _encode(self, batch: Array, out: Array) -> None:
        if self._is_scaled:
            # Rounding to float32 first would lose the variation of values that are far from zero.
            batch = batch.astype(np.float64, copy=False)
            batch -= self._offset
            batch /= self._scale
        out[...] = batch
        if self._constant_positions is not None:
            out[:, self._constant_positions] = self._constants
        if self._has_blanks:
            out[np.isnan(out)] = 0


class CyclicDates(ColumnTransform):
    """Give the sine and cosine of each date's phase in each period, and zeros for a blank."""

    def __init__(
        self,
        days: Array,
        periods: Sequence[float],
        fixed: Mapping[float, float],
        *,
        fills_blanks: bool,
    ) -> None:
        """A period in `fixed` always has that day's phase, even at a blank if `fills_blanks`."""
        super().__init__(days, expansion=2 * len(periods))
        self._periods = np.array(periods)
        self._fixed = np.array([fixed.get(period) for period in periods], float)
        self._fills_blanks = fills_blanks

    def _encode(self, batch: Array, out: Array) -> None:
        days = batch[..., None]
        if (is_fixed := ~np.isnan(self._fixed)).any():
            days = np.where(is_fixed & (self._fills_blanks | ~np.isnan(days)), self._fixed, days)
        angles = 2 * np.pi * (days / self._periods % 1)
        waves = np.stack([np.sin(angles), np.cos(angles)], axis=-1)
        out[...] = np.nan_to_num(waves).reshape(out.shape)


class Lookup(ColumnTransform):
    """Replace each text by its element of `table`, which has one for each distinct text."""

    def __init__(self, labels: Labels, table: Array, *, expansion: int = 1) -> None:
        super().__init__(labels.values, expansion=expansion)
        self._labels = labels
        self._table = table

    def _look_up(self, batch: Array) -> Array:
        return np.asarray(self._table[self._labels.indices(batch)])

    def _encode(self, batch: Array, out: Array) -> None:
        out[...] = self._look_up(batch)


class OneHot(Lookup):
    """Expand each class index of `table` to `expansion` elements. The index -1 gives zeros."""

    def _encode(self, batch: Array, out: Array) -> None:
        indices = self._look_up(batch)
        rows, elements = np.nonzero(indices >= 0)
        out[...] = 0
        out[rows, elements * (self.width // batch.shape[1]) + indices[rows, elements]] = 1


class OneHotWithFallback(OneHot):
    """Give `fallback` in place of the one-hot vector of a class that training did not have.

    `is_trained` and `fallback` are `[elements of a cell, classes]`.
    """

    def __init__(self, labels: Labels, table: Array, is_trained: Array, fallback: Array) -> None:
        super().__init__(labels, table, expansion=fallback.shape[1])
        self._is_trained = is_trained
        self._fallback = fallback

    def _encode(self, batch: Array, out: Array) -> None:
        super()._encode(batch, out)
        indices, classes = self._look_up(batch), self._fallback.shape[1]
        is_unseen = (indices < 0) | ~self._is_trained[np.arange(batch.shape[1]), indices]
        for element in np.flatnonzero(is_unseen.any(axis=0)).tolist():
            start = element * classes
            out[is_unseen[:, element], start : start + classes] = self._fallback[element]


class PaddedTokens(ColumnTransform):
    """Give each text's token indices, padded with zeros to `length`."""

    def __init__(self, labels: Labels, indices: Array, lengths: Array, length: int) -> None:
        """`indices` has the tokens of the distinct texts one after another, `lengths` for each."""
        super().__init__(labels.values, expansion=length)
        self._labels = labels
        self._indices = indices
        self._lengths = lengths
        self._starts = lengths.cumsum() - lengths

    def _encode(self, batch: Array, out: Array) -> None:
        texts, positions = self._labels.indices(batch), np.arange(self.width)
        is_token = positions < self._lengths[texts]
        out[...] = 0
        out[is_token] = self._indices[(self._starts[texts] + positions)[is_token]]


class KnownMask(ColumnTransform):
    """Give False for each blank element, and True for the others."""

    def __init__(self, values: Array, is_blank: ElementTest) -> None:
        super().__init__(values)
        self._is_blank = is_blank

    def _encode(self, batch: Array, out: Array) -> None:
        out[...] = ~self._is_blank(batch)
