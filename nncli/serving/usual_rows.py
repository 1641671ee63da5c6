"""This module encodes the `features` of usual requests, for all of an ensemble's members at once.

A usual request has only JSON's numbers and ISO dates near their training range, known labels, and
blanks where training had some. The encoders would give the same values and report nothing, but
their checks for each column and member would take most of the request's time.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nncli.data.encoders import Encoder, FeaturesEncoder
from nncli.data.encoders.features import Feature
from nncli.data.encoders.label_index import LabelIndex
from nncli.data.encoders.number_block import MOST_ROWS, NumberBlock
from nncli.data.encoders.numeric_feature import NumericFeature
from nncli.data.encoders.text_feature import TextFeature
from nncli.data.statistics import FAR
from nncli.recipe.data_options import DataOptions
from nncli.serving.cells import RequestCells
from nncli.serving.inputs import RequestColumn
from nncli.sources.chunks import Array
from nncli.sources.columns.dates import cast_dates

_LARGEST = 1e38  # float32 holds it


class _Placed(NamedTuple):
    """A `_Placed` feature knows its column of the parsed cells, and those of the encoded matrix."""

    feature: Any
    source: int
    vector: range
    part: Sequence[int]
    """Its elements of `FIELD.quantiles` or `FIELD.labels`."""
    first_label: int


class UsualRows:
    """`UsualRows` lays the tensors of all `features` fields side by side in one matrix."""

    @classmethod
    def of(
        cls,
        encoders: Mapping[str, Encoder],
        columns: Mapping[str, RequestColumn],
        options: DataOptions,
        dtype: str,
    ) -> UsualRows | None:
        """Return None if the model has no `features`, or one whose cells are never usual."""

        def fits(feature: Feature) -> bool:
            column = columns.get(feature.column)
            if not (column and column.is_scalar and column.kind == feature.kind):
                return False
            if isinstance(feature, TextFeature):
                return not feature.width or feature.vectors is not None
            notation = feature.trained_notation
            is_iso = notation.zone != "offset" and not options.date_format
            return not notation.needs_unit and (is_iso or feature.kind == "number")

        own = {name: x for name, x in encoders.items() if isinstance(x, FeaturesEncoder)}
        all_fit = all(fits(feature) for encoder in own.values() for feature in encoder.features)
        return cls(own, options, dtype) if own and all_fit and not options.markers else None

    def __init__(
        self, encoders: Mapping[str, FeaturesEncoder], options: DataOptions, dtype: str
    ) -> None:
        self._tensors: dict[str, tuple[slice, str]] = {}
        self._width = 0
        sources: dict[tuple[str, str, tuple[str, ...]], int] = {}
        placed: dict[str, list[_Placed]] = {"number": [], "date": [], "text": []}
        checked: list[_Placed] = []
        for name, encoder in encoders.items():
            own = encoder.features
            counts = [x.quantile_count if isinstance(x, NumericFeature) else 0 for x in own]
            is_embedded = [isinstance(x, TextFeature) and x.is_embedded for x in own]
            vectors = self._reserve(name, [x.width for x in own], dtype)
            quantiles = self._reserve(f"{name}.quantiles", counts, dtype)
            labels = self._reserve(f"{name}.labels", is_embedded, "int64")
            starts = iter(encoder.label_starts)
            for at, x in enumerate(own):
                if not (x.width or x.labels):  # it was always blank, and is never read
                    continue
                source = sources.setdefault((x.column, x.kind, x.labels), len(sources))
                first = next(starts) if is_embedded[at] else 0
                each = _Placed(x, source, vectors[at], quantiles[at] or labels[at], first)
                placed[x.kind].append(each)
                if isinstance(x, NumericFeature) and x.range and options.original(name) == name:
                    checked.append(each)
        self._sources = [(column, kind, LabelIndex(labels)) for column, kind, labels in sources]
        self._texts = placed["text"]
        numeric = placed["number"] + placed["date"]
        self._numeric = _NumericColumns(numeric) if numeric else None

        self._low = np.array([0 if kind == "text" else -_LARGEST for _, kind, _ in sources])
        self._high, self._may_be_blank = (
            np.full(len(sources), _LARGEST),
            np.ones(len(sources), bool),
        )
        for feature, source, *_ in checked:
            (low,), (high,) = feature.range.low, feature.range.high
            room = 0.99 * FAR * (high - low)  # so that no rounding can hide a warning
            self._low[source] = max(self._low[source], low - room)
            self._high[source] = min(self._high[source], high + room)
            self._may_be_blank[source] &= feature.range.has_blanks

    def _reserve(self, tensor: str, widths: Sequence[int], dtype: str) -> list[range]:
        """Add a tensor to the matrix, and return each feature's columns. An empty one holds a 0."""
        edges = list(accumulate(widths, initial=self._width))
        self._width = max(edges[-1], edges[0] + 1)
        self._tensors[tensor] = slice(edges[0], self._width), dtype
        return [range(*pair) for pair in pairwise(edges)]

    def parsed(self, cells: RequestCells) -> Array | None:
        """Return a request's numbers, days and indices of labels as a matrix, if it is usual."""
        if cells.count > MOST_ROWS:
            return None
        columns = []
        for name, kind, index in self._sources:
            if kind == "number":
                column = cells.numbers.get(name)
            else:
                column = (index.find if kind == "text" else _days)(cells.lists[name])
            if column is None:
                return None
            columns.append(column)
        values = np.array(columns, float).T
        is_near = (self._low <= values) & (values <= self._high)
        return values if (is_near | (np.isnan(values) & self._may_be_blank)).all() else None

    def encoded(self, values: Array) -> dict[str, Array]:
        """Return the tensors for rows that are `parsed`."""
        matrix = np.zeros((len(values), self._width))
        if self._numeric:
            self._numeric.fill(values, matrix)
        for feature, source, vector, part, first_label in self._texts:
            indices = values[:, source].astype(int)
            if part:
                matrix[:, part[0]] = first_label + indices
            else:
                matrix[:, vector.start : vector.stop] = feature.vectors.take(indices, axis=0)
        return {name: matrix[:, span].astype(x) for name, (span, x) in self._tensors.items()}


class _NumericColumns:
    """`_NumericColumns` scales numbers and days as one block, and adds the cycles of the dates."""

    def __init__(self, placed: Sequence[_Placed]) -> None:
        features = (replace(x.feature, kind="number", periods=()) for x in placed)
        self._block = NumberBlock(dict(enumerate(features)))
        self._sources = np.array([x.source for x in placed])
        self._times = np.array([x.feature.pinned_time for x in placed], float)
        self._cycles: dict[object, tuple[NumericFeature, int, list[range]]] = {}
        scaled: list[int] = []
        for feature, source, vector, *_ in placed:
            cycles = vector[1 : 1 + 2 * len(feature.periods)]
            scaled += (at for at in vector if at not in cycles)
            if cycles:  # members mostly have the same ones
                key = source, feature.cycles_key
                self._cycles.setdefault(key, (feature, source, []))[2].append(cycles)
        self._scaled = np.array(scaled)
        self._quantiles = np.array([at for x in placed for at in x.part], int)

    def fill(self, values: Array, matrix: Array) -> None:
        numbers = values.take(self._sources, axis=1)
        matrix[:, self._quantiles] = self._block.quantiles(numbers)
        if self._cycles:
            numbers = np.where(np.isnan(self._times), numbers, np.floor(numbers) + self._times)
        matrix[:, self._scaled] = self._block.vector(numbers)
        for feature, source, places in self._cycles.values():
            _, cycles, *_ = feature.transforms(values[:, source], has_blanks=True)
            cycles.fill(np.arange(len(values)), waves := np.empty((len(values), cycles.width)))
            matrix[:, places] = waves[:, None]


def _days(cells: Sequence[Any]) -> Array | None:
    is_text = all(isinstance(cell, str | None) for cell in cells)
    return cast_dates(pa.array(cells, pa.string())) if is_text else None
