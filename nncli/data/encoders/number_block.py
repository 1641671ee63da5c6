"""This module encodes all the plain number columns of a `features` field as one matrix.

On a few rows, a call for each column costs far more than its arithmetic. The results are those of
`NumericFeature.transforms` and `NumericFeature.quantiles`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, compress
from typing import NamedTuple

import numpy as np

from nncli.data.encoders.base import FieldData
from nncli.data.encoders.numeric_feature import NumericFeature
from nncli.data.statistics import SQUASH
from nncli.data.transforms import ElementMap, EncodedField
from nncli.diagnostics import NncliError
from nncli.sources.chunks import Array

MOST_ROWS = 256
"""With more rows, the search for each value's bin takes longer than the calls would."""


@dataclass(eq=False)
class AdjacentColumns(ElementMap):
    """`AdjacentColumns` are the encoded elements of several columns, side by side."""

    names: Sequence[str]
    widths: Sequence[int]

    def layout(self) -> Iterable[tuple[str, int]]:
        return compress(zip(self.names, self.widths, strict=True), self.widths)

    def fill(self, rows: Array, out: Array) -> None:
        out[...] = self.values.take(rows, axis=0)


class FewRowsField(EncodedField):
    """A `FewRowsField` is encoded at once, with no planning for memory."""

    def of_rows(self, rows: Array) -> Array:
        self.fill(rows, encoded := np.empty((len(rows), *self.shape), self.dtype))
        return encoded


class EncodedBlock(NamedTuple):
    """An `EncodedBlock` knows each column by its index in the field."""

    runs: Mapping[int, tuple[AdjacentColumns, AdjacentColumns]]
    """The vector and the quantiles of each run of adjacent columns, by the first of them."""
    unusual: Sequence[int]
    """The columns that have a blank or leave their training range, and so must be checked."""


class NumberBlock:
    """A `NumberBlock` holds the scaling and the bins of some scalar features as arrays."""

    def __init__(self, features: Mapping[int, NumericFeature]) -> None:
        self.indices, own = list(features), list(features.values())
        self._notations = [x.trained_notation for x in own]
        self._offset, self._scale = np.array([(*x.offset, *x.scale) for x in own]).T
        ranges = [(*x.range.low, *x.range.high) if x.range else (np.nan, np.nan) for x in own]
        self._low, self._high = np.array(ranges).T
        self._constants = np.array([(*x.constants, None)[0] for x in own], float)
        self._is_constant = ~np.isnan(self._constants)
        self._limits = np.array([(*x.limits, (-np.inf, np.inf))[0] for x in own]).T
        self._is_robust = np.array([bool(x.limits) for x in own])
        self._widths, self._counts = [x.width for x in own], [x.quantile_count for x in own]
        # Each number is followed by its flag, if it has one.
        self._order = np.array(
            [at + flag * len(own) for at, x in enumerate(own) for flag in range(x.width)]
        )

        self._binned = np.flatnonzero(self._counts)
        edges = [np.array(own[at].edges[0]) for at in self._binned]
        shape = len(edges), max(map(len, edges), default=0)
        self._edges, self._levels, self._slopes = np.full(shape, np.inf), *np.zeros((2, *shape))
        for row, each in enumerate(edges):
            levels = np.linspace(0, 1, len(each))
            self._edges[row, : len(each)], self._levels[row, : len(each)] = each, levels
            self._slopes[row, : len(each) - 1] = np.diff(levels) / np.diff(each)
        self._ends = np.array([[x[0] for x in edges], [x[-1] for x in edges]])
        self._before_rows = np.arange(len(edges)) * shape[1] - 1

        firsts = [at for at, index in enumerate(self.indices) if index - 1 not in features]
        self._runs = list(zip(firsts, [*firsts[1:], len(own)], strict=True))
        self._starts = [list(accumulate(x, initial=0)) for x in (self._widths, self._counts)]

    def encode(self, data: FieldData) -> EncodedBlock | None:
        """Encode all rows of the source, or return None unless each cell is a number or a blank."""
        columns, rows = [data.columns[at] for at in self.indices], data.rows
        if any(x.row_shape for x in columns):
            return None
        pairs = zip(columns, self._notations, strict=True)
        try:
            values = np.array([x.values("number", rows, own) for x, own in pairs], float).T
        except NncliError:  # it is raised again, in order with those of the other columns
            return None
        is_usual = ((self._low <= values) & (values <= self._high)).all(axis=0)
        with np.errstate(all="ignore"):  # an infinity is unusual, so the checks refuse it
            encoded = self.vector(values), self.quantiles(values)
        names = [column.name for column in columns]

        def run(start: int, stop: int) -> tuple[AdjacentColumns, AdjacentColumns]:
            parts = zip(encoded, self._starts, (self._widths, self._counts), strict=True)
            vector, quantiles = (
                AdjacentColumns(
                    x[:, at[start] : at[stop]], np.asarray, names[start:stop], widths[start:stop]
                )
                for x, at, widths in parts
            )
            return vector, quantiles

        runs = {self.indices[start]: run(start, stop) for start, stop in self._runs}
        return EncodedBlock(runs, [self.indices[at] for at in (~is_usual).nonzero()[0]])

    def vector(self, values: Array) -> Array:
        """Scale a matrix that has a column for each feature, and add the flags."""
        scaled = (np.where(self._is_constant, self._constants, values) - self._offset) / self._scale
        clipped = np.minimum(np.maximum(scaled, self._limits[0]), self._limits[1])
        squashed = clipped / np.sqrt(1 + np.square(clipped / SQUASH))
        scaled = np.where(self._is_robust, squashed, scaled)
        scaled[np.isnan(scaled)] = 0
        return np.concatenate([scaled, np.isnan(values)], axis=1).take(self._order, axis=1)

    def quantiles(self, values: Array) -> Array:
        filled = np.where(np.isnan(values), self._offset, values).take(self._binned, axis=1)
        inside = np.minimum(np.maximum(filled, self._ends[0]), self._ends[1])
        bins = self._before_rows + (self._edges <= inside[..., None]).sum(axis=-1)
        rise = self._slopes.take(bins) * (inside - self._edges.take(bins))
        return np.asarray(rise + self._levels.take(bins))
