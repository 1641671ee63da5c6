"""The stretches of an encoded row. Each is computed from one column, for any rows on demand."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from nncli.data.scaling import Scaling
from nncli.sources.chunks import Array, ElementTest, flat_rows
from nncli.sources.columns.column import Labels


class ColumnTransform(ABC):
    def __init__(self, values: Array, *, spread: int = 1) -> None:
        """Each entry of `values` gives `spread` encoded ones."""
        self.values = values
        self.width = math.prod(values.shape[1:]) * spread

    def fill(self, rows: Array, out: Array) -> None:
        """Write the encoded `rows` into the matrix `out`."""
        self._encode(flat_rows(self.values, rows), out)

    @abstractmethod
    def _encode(self, batch: Array, out: Array) -> None: ...


class Scaled(ColumnTransform):
    """Numbers after scaling. A blank is 0. An entry that has one of `constants` ignores its own."""

    def __init__(
        self,
        values: Array,
        scaling: Scaling,
        constants: Sequence[float | None] = (),
        *,
        has_blanks: bool,
    ) -> None:
        super().__init__(values)
        self._is_plain = scaling == Scaling()
        self._offset, self._scale = np.array(scaling.offset), np.array(scaling.scale)
        self._has_blanks = has_blanks
        given = np.array(constants or [None], float)
        scaled = np.broadcast_to((given - self._offset) / self._scale, self.width)
        self._places = np.flatnonzero(~np.isnan(scaled))
        self._constants = scaled[self._places]

    def _encode(self, batch: Array, out: Array) -> None:
        if not self._is_plain:
            # Rounding to float32 first would lose the variation of values that are far from zero.
            batch = batch.astype(np.float64, copy=False)
            batch -= self._offset
            batch /= self._scale
        out[...] = batch
        if len(self._places):
            out[:, self._places] = self._constants
        if self._has_blanks:
            out[np.isnan(out)] = 0


class Cycles(ColumnTransform):
    """The sine and cosine of each date's phase in each period. A blank is 0."""

    def __init__(
        self, days: Array, periods: Sequence[float], fixed: Mapping[float, float], *, fills: bool
    ) -> None:
        """A period in `fixed` takes the phase of that day: in blanks too, if it `fills`."""
        super().__init__(days, spread=2 * len(periods))
        self._periods = np.array(periods)
        self._fixed = np.array([fixed.get(period) for period in periods], float)
        self._fills = fills

    def _encode(self, batch: Array, out: Array) -> None:
        days = batch[..., None]
        if (is_fixed := ~np.isnan(self._fixed)).any():
            days = np.where(is_fixed & (self._fills | ~np.isnan(days)), self._fixed, days)
        angles = 2 * np.pi * (days / self._periods % 1)
        waves = np.stack([np.sin(angles), np.cos(angles)], axis=-1)
        out[...] = np.nan_to_num(waves).reshape(out.shape)


class Indices(ColumnTransform):
    """Class indices. `table` has one for each distinct text."""

    def __init__(self, labels: Labels, table: Array, *, spread: int = 1) -> None:
        super().__init__(labels.values, spread=spread)
        self._labels = labels
        self._table = table

    def _encode(self, batch: Array, out: Array) -> None:
        out[...] = self._table[self._labels.indices(batch)]


class OneHot(Indices):
    """`spread` entries for each class index, all 0 where the index is -1."""

    def _encode(self, batch: Array, out: Array) -> None:
        indices = self._table[self._labels.indices(batch)]
        rows, entries = np.nonzero(indices >= 0)
        out[...] = 0
        out[rows, entries * (self.width // batch.shape[1]) + indices[rows, entries]] = 1


class TrainedOneHot(OneHot):
    """Only places that training used are set. An entry that sets none gets its `fallback` row."""

    def __init__(self, labels: Labels, table: Array, is_used: Array, fallback: Array) -> None:
        super().__init__(labels, table, spread=fallback.shape[1])
        self._is_used = is_used.reshape(fallback.shape)
        self._fallback = fallback

    def _encode(self, batch: Array, out: Array) -> None:
        super()._encode(batch, out)
        indices, spread = self._table[self._labels.indices(batch)], self._fallback.shape[1]
        is_set = (indices >= 0) & self._is_used[np.arange(batch.shape[1]), indices]
        for entry in np.flatnonzero(~is_set.all(axis=0)).tolist():
            out[~is_set[:, entry], entry * spread : (entry + 1) * spread] = self._fallback[entry]


class Padded(ColumnTransform):
    """Each text's indices, then zeros. `indices` has the distinct texts', one after another."""

    def __init__(self, labels: Labels, indices: Array, lengths: Array, length: int) -> None:
        super().__init__(labels.values, spread=length)
        self._labels = labels
        self._indices = indices
        self._lengths = lengths
        self._starts = lengths.cumsum() - lengths

    def _encode(self, batch: Array, out: Array) -> None:
        texts, steps = self._labels.indices(batch), np.arange(self.width)
        is_real = steps < self._lengths[texts]
        out[...] = 0
        out[is_real] = self._indices[(self._starts[texts] + steps)[is_real]]


class Known(ColumnTransform):
    """False where an entry is blank."""

    def __init__(self, values: Array, is_blank: ElementTest) -> None:
        super().__init__(values)
        self._is_blank = is_blank

    def _encode(self, batch: Array, out: Array) -> None:
        out[...] = ~self._is_blank(batch)
