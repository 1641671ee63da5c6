"""This module explains a model as a whole, by permutation importance and partial dependence.

It samples as many rows as the cost model expects to fit a time, so a result repeats.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nncli.data.rows import Rows
from nncli.diagnostics import NncliError
from nncli.inference.column_summaries import Summaries, encode_choices, shown_values
from nncli.inference.importance import Truth, permutation_importance
from nncli.inference.own_splits import SplitParts
from nncli.inference.perturbation import ColumnInputs, Replacement
from nncli.inference.responses import Response
from nncli.inference.sampling import RowSubset, affordable_rows, sampled_indices
from nncli.ir import ops
from nncli.ir.types import Array

_MAX_SHUFFLED_ROWS = 20_000  # for each column, counting each repeat
_MAX_REPEATS = 10
_MIN_ROWS, _MAX_ROWS = 16, 500  # for screening columns, and for each point of an effect
_MAX_CURVES = 20


class Effort(NamedTuple):
    """An `Effort` bounds the work of an explanation."""

    seconds: float = 4
    """The time for predictions, as the cost model estimates it."""
    min_rows: int = 200
    """The fewest rows on which to measure a column, however long that takes."""
    columns: int = 200
    """If time is short, only this many are measured: those that move the prediction most."""
    effects: int = 10


class Explainer:
    """An `Explainer` explains a model on some rows, of which each fold has its own part."""

    def __init__(self, parts: SplitParts, has_targets: bool, effort: Effort) -> None:
        self._parts = [(ColumnInputs(x, rows), rows) for x, rows in parts if len(rows) > 1]
        if not self._parts:
            raise NncliError(
                "shuffling a column needs at least 2 rows",
                help="give more rows, or explain this one with `nncli predict --explain`",
            )
        self._has_targets, self._effort, self._inputs = has_targets, effort, self._parts[0][0]
        self._predictions = affordable_rows(self._inputs.values, effort.seconds)
        self._count = len(self._inputs.names)

    @property
    def fits_its_time(self) -> bool:
        """Whether the least work that gives a result is within the effort's time."""
        screening = self._count * _MIN_ROWS if self._count > self._effort.columns else 0
        measuring = min(self._count, self._effort.columns) * self._effort.min_rows
        return screening + measuring <= self._predictions

    def explain(self, summaries: Summaries) -> dict[str, Any]:
        """Return the result of `nncli explain`, but for the source of the rows."""
        columns = self._screened()
        rows, rises = self._importance(columns)
        order = np.argsort(-rises, kind="stable").tolist()
        names, keys = self._inputs.names, self._inputs.keys
        leading = [columns[at] for at in order if keys[columns[at]] in summaries]
        return {
            "rows": rows,
            "measure": "loss" if self._has_targets else "change",
            "columns": self._count,
            "importance": {names[columns[at]]: float(rises[at]) for at in order},
            "effects": self._effects(leading[: self._effort.effects], summaries),
        }

    def _samples(self, count: int) -> Iterator[tuple[ColumnInputs, Rows, Array]]:
        count = max(min(count, self._inputs.max_rows), 2 * len(self._parts))
        for part, indices in zip(self._parts, sampled_indices(self._parts, count), strict=True):
            if len(indices) > 1:
                yield *part, indices

    def _screened(self) -> list[int]:
        """Return the columns to measure. The prediction's change needs fewer rows than a loss."""
        columns, effort = list(range(self._count)), self._effort
        if self._count <= max(effort.columns, self._predictions // (2 * effort.min_rows)):
            return columns
        inputs, rows = self._parts[0]
        count = min(max(self._predictions // (3 * self._count), _MIN_ROWS), inputs.max_rows)
        (indices,) = sampled_indices(self._parts[:1], count)
        changes = permutation_importance(inputs, inputs.arrays(rows, indices), columns)
        return sorted(np.argsort(-changes, kind="stable")[: effort.columns].tolist())

    def _importance(self, columns: Sequence[int]) -> tuple[int, Array]:
        """Return the number of rows that were sampled, and the importance of `columns` on them."""
        wanted = self._predictions // (2 * len(columns))
        wanted = min(max(wanted, self._effort.min_rows), _MAX_SHUFFLED_ROWS)
        samples = list(self._samples(wanted))
        sizes = [len(indices) for *_, indices in samples]
        repeats = min(max(wanted // sum(sizes), 1), _MAX_REPEATS)
        rises = []
        for inputs, rows, indices in samples:
            truths = _truths(inputs, rows, indices, self._has_targets)
            arrays, own = inputs.arrays(rows, indices), self._indices_in(inputs, columns)
            rises.append(permutation_importance(inputs, arrays, own, truths, repeats))
        return sum(sizes), np.average(rises, axis=0, weights=sizes)

    def _indices_in(self, inputs: ColumnInputs, columns: Sequence[int]) -> list[int]:
        """Return the indices that another fold has for the first fold's `columns`."""
        own = {key: index for index, key in enumerate(inputs.keys)}
        return [own.get(self._inputs.keys[column], len(own)) for column in columns]

    def _effects(self, columns: Sequence[int], summaries: Summaries) -> dict[str, Any]:
        """Return the mean prediction with each column set to each of its typical values."""
        if not columns or self._inputs.has_lists:
            return {}
        own = [summaries[self._inputs.keys[column]] for column in columns]
        lengths = [len(summary.shares) for summary in own]
        choices = {key: np.arange(max(lengths)) % len(x.shares) for key, x in summaries.items()}
        count = min(max(self._predictions // (4 * sum(lengths)), _MIN_ROWS), _MAX_ROWS)
        means, sizes = [], []
        for inputs, rows, indices in self._samples(count):
            saved = inputs.predictor.saved
            responses = [Response(saved, name) for name in inputs.targets]
            donor = encode_choices(saved, inputs.fields, summaries, choices)
            replacements = [
                Replacement([column], donor, slice(at, at + 1))
                for column, length in zip(self._indices_in(inputs, columns), lengths, strict=True)
                for at in range(length)
            ]
            predictions = inputs.predictions(inputs.arrays(rows, indices), replacements)
            means.append([_mean_figures(responses, each) for each in predictions][1:])
            sizes.append(len(indices))
        names = [
            x.name(*at) for x in responses for at in np.ndindex(len(x.names), len(x.labels) or 1)
        ]
        curves: list[Array] = np.split(
            np.average(means, axis=0, weights=sizes), np.cumsum(lengths)[:-1]
        )
        return {
            self._inputs.names[column]: {
                "kind": summary.kind,
                "values": shown_values(summary),
                "predictions": _leading_curves(names, found),
            }
            for column, summary, found in zip(columns, own, curves, strict=True)
        }


def _truths(inputs: ColumnInputs, rows: Rows, indices: Array, has_targets: bool) -> list[Truth]:
    """Return each target's values as the model is scored on them, or else only its positions."""
    pairs = [
        (x.actual, x.known) if has_targets else (None, x.positions) for x in inputs.targets.values()
    ]
    wanted = tuple(ops.for_each_row(x) for pair in pairs for x in pair if x)
    found = iter(inputs.predictor.compute(wanted, RowSubset(rows, indices)) if wanted else ())
    return [(next(found) if x else None, next(found) if known else None) for x, known in pairs]


def _mean_figures(responses: Sequence[Response], predictions: Sequence[Array]) -> Array:
    pairs = zip(responses, predictions, strict=True)
    return np.concatenate([response.of(x).mean(axis=(0, 1)).ravel() for response, x in pairs])


def _leading_curves(names: Sequence[str], curves: Array) -> dict[str, list[float]]:
    """Return the curves by name. Of very many, it keeps those that move most."""
    kept = np.sort(np.argsort(-np.ptp(curves, axis=0), kind="stable")[:_MAX_CURVES])
    return {names[at]: curves[:, at].tolist() for at in kept}
