"""This module explains single predictions, by sampled Shapley values of the source columns.

Along each of a few paths, a row's cells give way one by one to typical values. A column's
contribution is the mean change at its turn, so all add up to the gap from a typical prediction.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nncli.data.rows import Rows
from nncli.diagnostics import NncliError
from nncli.inference.column_summaries import Summaries, encode_choices, stratified_choices
from nncli.inference.importance import permutation_importance
from nncli.inference.own_splits import SplitParts
from nncli.inference.perturbation import ColumnInputs, Replacement
from nncli.inference.responses import Response
from nncli.ir.types import Array
from nncli.storage.result_files import Columns

_LEADING = 3
_MIN_PATHS, _MAX_PATHS = 8, 32
_TURNS = 256  # of all paths together, within those limits
_MAX_COLUMNS = 100
_SCREENING_ROWS = 16
_ROWS_AT_ONCE = 4096


def leading_contributions(parts: SplitParts, summaries: Summaries) -> Columns:
    """Return `NAME_column_N` and `NAME_contribution_N` for each row, in the order of the file."""
    found = [_of_part(ColumnInputs(x, rows), rows, summaries) for x, rows in parts]
    order = np.concatenate([rows.source_rows for _, rows in parts]).argsort(kind="stable")
    return {name: np.concatenate([each[name] for each in found])[order] for name in found[0]}


def _of_part(inputs: ColumnInputs, rows: Rows, summaries: Summaries) -> Columns:
    saved = inputs.predictor.saved
    if inputs.has_lists:
        advice = "`nncli explain` ranks the columns for all rows together"
        raise NncliError("a list has no single prediction to explain", help=advice)
    columns = _candidates(inputs, rows, summaries)
    count = min(max(_TURNS // len(columns) // 2 * 2, _MIN_PATHS), _MAX_PATHS)
    donor = encode_choices(saved, inputs.fields, summaries, stratified_choices(summaries, count))
    generator, paths = np.random.default_rng(0), []
    for _ in range(count // 2):  # a path and its reverse share out an interaction of two evenly
        paths += [(path := generator.permutation(len(columns))), path[::-1]]
    replacements = [
        Replacement(columns[path[: turn + 1]], donor, slice(number, number + 1))
        for number, path in enumerate(paths)
        for turn in range(len(path))
    ]
    responses = [Response(saved, name) for name in inputs.targets]
    figures = [name for response in responses for name in response.names]

    leaders, amounts, size = [], [], min(_ROWS_AT_ONCE, inputs.max_rows)
    for start in range(0, len(rows), size):
        arrays = inputs.arrays(rows, np.arange(start, min(start + size, len(rows))))
        predictions = inputs.predictions(arrays, replacements)
        unchanged = next(predictions)
        winners = [
            x.of(own).argmax(-1)[..., None] for x, own in zip(responses, unchanged, strict=True)
        ]
        whole = _figures(responses, unchanged, winners)
        totals = np.zeros((len(columns), *whole.shape))
        for path in paths:
            before = whole
            for column in path:
                after = _figures(responses, next(predictions), winners)
                totals[column] += before - after
                before = after
        if not (is_finite := np.isfinite(totals).all(axis=(0, 2))).all():
            row = rows.describe(start + int(is_finite.argmin()))
            message = f"the model computes a NaN or an infinity on {row}, with typical values in it"
            raise NncliError(message, help="predict it without `--explain`")
        leaders.append(np.argsort(-np.abs(totals), axis=0, kind="stable")[:_LEADING])
        amounts.append(np.take_along_axis(totals, leaders[-1], 0) / count)
    names = np.array(inputs.names)[columns][np.concatenate(leaders, axis=1)]
    signed = np.concatenate(amounts, axis=1).astype(saved.recipe.dtype)
    return {
        f"{figure}_{part}_{rank + 1}": array[rank, :, at]
        for at, figure in enumerate(figures)
        for rank in range(len(names))
        for part, array in (("column", names), ("contribution", signed))
    }


def _figures(
    responses: Sequence[Response], predictions: Sequence[Array], winners: Sequence[Array]
) -> Array:
    """Return `[rows, figures]`: each number, and the probability of each class in `winners`."""
    own = zip(responses, predictions, winners, strict=True)
    return np.hstack([np.take_along_axis(x.of(y), at, -1).mean(axis=(1, 3)) for x, y, at in own])


def _candidates(inputs: ColumnInputs, rows: Rows, summaries: Summaries) -> Array:
    """Return the columns that have typical values. Of very many, those that matter most do."""
    columns = [number for number, key in enumerate(inputs.keys) if key in summaries]
    if not columns:
        raise NncliError(
            "the model reads no column of single numbers, dates or labels to explain a row by",
            help="`nncli explain` also ranks columns of arrays, pictures and texts",
        )
    if len(columns) <= _MAX_COLUMNS:
        return np.array(columns)
    choices = stratified_choices(summaries, _SCREENING_ROWS)
    typical = encode_choices(inputs.predictor.saved, inputs.fields, summaries, choices)
    arrays = inputs.arrays(rows, np.zeros(_SCREENING_ROWS, int))  # for any pictures and texts
    for name in arrays.keys() & typical.keys():
        steps = arrays[name].reshape(_SCREENING_ROWS, -1, typical[name][0].size)
        steps[...] = typical[name].reshape(_SCREENING_ROWS, 1, -1)
    changes = permutation_importance(inputs, arrays, columns)
    return np.sort(np.array(columns)[np.argsort(-changes, kind="stable")[:_MAX_COLUMNS]])
