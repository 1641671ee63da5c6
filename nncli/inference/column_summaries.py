"""This module records typical values of each input column, and encodes them as a model's inputs.

An explanation puts them in place of a row's own cells. The model file keeps them, so that a
prediction can be explained without the training data.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property, partial

import numpy as np

from nncli.data.cache import DataCache
from nncli.data.encoders import CategoryEncoder, Encoder, FeaturesEncoder, NumberEncoder
from nncli.data.reader import DatasetReader
from nncli.diagnostics import NncliError, Report
from nncli.inference.own_splits import read_own_split
from nncli.inference.predictor import Predictor
from nncli.inference.saved_model import SavedModel
from nncli.ir.types import Array
from nncli.recipe.data_options import DataOptions
from nncli.sources.columns.column import ArrayColumn, Column, FileRows, Kind, Labels, RowOrigin
from nncli.sources.source import normalized_name
from nncli.storage.model_statistics import ColumnSummary

_ROWS = 2000
_MAX_VALUES = 16

Summaries = Mapping[str, ColumnSummary]
"""The summary of each column, by its `normalized_name`."""


def summarise_columns(
    data: DataOptions,
    encoders: Mapping[str, Encoder],
    targets: Collection[str],
    rows: Array,
    cache: DataCache,
) -> dict[str, ColumnSummary]:
    """Summarise the columns of every input field that has one number, date or label in a cell.

    `rows` are the rows of the training source that the model has learned from.
    """
    inputs = [x for name, x in encoders.items() if data.original(name) == name not in targets]
    if not targets or not (inputs := [encoder for encoder in inputs if [*_kinds(encoder)]]):
        return {}
    reader = DatasetReader(options := data.without_variants(), targets, "float64")
    source = cache.source(options, "train", partial(reader.open, options.sources()["train"], None))
    chosen = np.random.default_rng(0).choice(len(rows), min(len(rows), _ROWS), replace=False)
    rows = np.sort(rows)[np.sort(chosen)]

    columns: dict[str, Column] = {}
    numbers: dict[str, tuple[Kind, Array]] = {}
    labelled = set()
    for encoder in inputs:
        own = list(map(source.column, encoder.columns))
        if any(column.width > 1 for column in own):
            continue
        for name, column, kind in zip(encoder.columns, own, _kinds(encoder), strict=True):
            columns[key := normalized_name(name)] = column
            if kind == "text":
                labelled.add(key)
            else:
                values = column.values(kind, rows, encoder.notation(name))
                numbers[key] = kind, values[rows].ravel().astype(float)
    return {
        key: _of_labels(column, rows, numbers.get(key))
        if key in labelled
        else _of_numbers(*numbers[key])
        for key, column in columns.items()
    }


def summaries_of(predictor: Predictor) -> Summaries:
    """Return a model's summaries. Those of an older file come from the run's training rows."""
    saved, cache = predictor.saved, DataCache()
    with predictor.lock:
        if predictor.column_summaries is None:
            try:
                _, [(_, rows)] = read_own_split(predictor, "train", Report(), cache=cache)
            except NncliError as error:
                raise NncliError(
                    "the model holds no typical values of its columns, and its training rows give "
                    f"none: {error.diagnostics[0].message}",
                    help="restore the run's data, or train it again",
                ) from None
            targets = saved.model.objective.targets
            found = summarise_columns(saved.data, saved.encoders, targets, rows.source_rows, cache)
            predictor.column_summaries = found
        return predictor.column_summaries


def _kinds(encoder: Encoder) -> Iterator[Kind]:
    """Yield how a tabular field reads each of its columns. Pictures and lists give nothing."""
    if isinstance(encoder, FeaturesEncoder):
        yield from (feature.kind for feature in encoder.features)
    elif isinstance(encoder, NumberEncoder | CategoryEncoder) and not encoder.lists:
        yield from (
            "number" if isinstance(encoder, NumberEncoder) else "text" for _ in encoder.columns
        )


def _of_numbers(kind: Kind, values: Array) -> ColumnSummary:
    """Keep the distinct values if they are few, and else rounded quantiles. A blank comes last."""
    counts: Array
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) > _MAX_VALUES:
        filled = np.sort(values[~np.isnan(values)])
        quantiles = filled[_middles(_MAX_VALUES, len(filled)).astype(int)]
        if len(gaps := np.diff(np.unique(quantiles))):
            digits = max(0, 1 - math.floor(math.log10(gaps.min())))
            quantiles = np.array([round(x, digits) for x in quantiles.tolist()])
        distinct, counts = np.unique(quantiles, return_counts=True)
        counts = counts * len(filled) / _MAX_VALUES
        if blanks := len(values) - len(filled):
            distinct, counts = np.append(distinct, np.nan), np.append(counts, blanks)
    return ColumnSummary(kind, _with_none(distinct), (), _shares(counts))


def _of_labels(column: Column, rows: Array, numbers: tuple[Kind, Array] | None) -> ColumnSummary:
    """Keep the commonest labels, with their numbers if another field reads those."""
    texts = column.labels.texts
    codes, first, counts = np.unique(
        column.labels.codes(rows), return_index=True, return_counts=True
    )
    kept = sorted(range(len(codes)), key=lambda x: (-counts[x], texts[codes[x]]))[:_MAX_VALUES]
    labels = tuple(texts[code] for code in codes[kept])
    values = _with_none(numbers[1][first[kept]]) if numbers else ()
    return ColumnSummary("text", values, labels, _shares(counts[kept]))


def _with_none(values: Array) -> tuple[float | None, ...]:
    return tuple(None if math.isnan(value) else value for value in values.tolist())


def _shares(counts: Array) -> tuple[float, ...]:
    return tuple((counts / counts.sum()).round(4).tolist())


def _middles(count: int, total: float) -> Array:
    """Return the middles of `count` equal parts of `total`."""
    return (np.arange(count) + 0.5) * total / count


def shown_values(summary: ColumnSummary) -> list[str | float | None]:
    """Return the values as the table has them: labels, numbers, or dates in ISO 8601."""
    if summary.kind != "date":
        return [label or None for label in summary.labels] or [*summary.numbers]
    has_times = any(days and days % 1 for days in summary.numbers)
    times = (x if x is None else np.datetime64(round(x * 86400), "s") for x in summary.numbers)
    return [x if x is None else str(x)[: None if has_times else 10] for x in times]


def stratified_choices(summaries: Summaries, count: int) -> dict[str, Array]:
    """Choose each column's values for `count` rows, by their shares and apart from the others'."""
    generator, choices = np.random.default_rng(0), {}
    for key, summary in summaries.items():
        ends = np.cumsum(summary.shares)
        choices[key] = generator.permutation(ends.searchsorted(_middles(count, ends[-1])))
    return choices


def encode_choices(
    saved: SavedModel, fields: Collection[str], summaries: Summaries, choices: Mapping[str, Array]
) -> dict[str, Array]:
    """Encode rows that have the chosen values, as the tensors of those `fields` that can be."""
    count = len(next(iter(choices.values())))
    origin, rows = RowOrigin([FileRows("the typical values", count)]), np.arange(count)
    cells = {key: _SummaryColumn(key, origin, summaries[key], at) for key, at in choices.items()}
    reader = DatasetReader(saved.data, saved.model.objective.targets, saved.recipe.dtype)
    arrays = {}
    for field in fields:
        encoder = saved.encoders[field]
        keys = list(map(normalized_name, encoder.columns))
        if [*_kinds(encoder)] and cells.keys() >= set(keys):
            columns = dict(zip(encoder.columns, map(cells.__getitem__, keys), strict=True))
            for name, tensor in encoder.transform(
                reader.field_data(field, {**columns}, rows)
            ).items():
                arrays[name] = np.empty((count, *tensor.shape), tensor.dtype)
                tensor.fill(rows, arrays[name])
    return arrays


class _SummaryColumn(ArrayColumn):
    """A `_SummaryColumn` holds values that are parsed already, so no notation applies to them."""

    def __init__(self, name: str, origin: RowOrigin, summary: ColumnSummary, chosen: Array) -> None:
        numbers = np.array(summary.numbers or [None] * len(summary.labels), float)
        super().__init__(name, origin, numbers[chosen])
        self._labels = Labels(chosen, None, [*summary.labels])

    def values(self, kind: Kind, rows: Array, trained: object = None) -> Array:
        return self.raw_text()

    @cached_property
    def labels(self) -> Labels:
        return self._labels
