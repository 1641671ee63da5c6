"""This module estimates how much smaller the errors of an average of folds are than one fold's.

An out-of-fold error is that of one fold's model, while new rows get the average of all. By the
ambiguity decomposition, the average's squared error is less by the variance among the models.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nncli.data.encoders import NumberEncoder
from nncli.data.rows import Rows
from nncli.inference.predictor import Predictor
from nncli.inference.sampling import RowSubset, sampled_indices
from nncli.inference.saved_model import SavedModel
from nncli.ir import ops
from nncli.ir.types import Array

_ROWS = 300
_MIN_FACTOR = 0.6


@dataclass(frozen=True)
class _FoldRows(RowSubset):
    """`_FoldRows` gives one fold's model its own variants of an ensemble's fields."""

    fields: Mapping[str, str]

    def gather(self, name: str, indices: Array, out: Array) -> None:
        field, dot, rest = name.partition(".")
        super().gather(self.fields[field] + dot + rest, indices, out)


def fold_spreads(
    saved: SavedModel, folds: Sequence[Predictor], names: Sequence[str], rows: Rows
) -> dict[str, Array]:
    """Return, for each element of each target, the folds' mean distance from their average.

    Most of the models have trained on these rows, and agree a little more than on new ones.
    """
    if len(folds) == 1:
        return {name: np.zeros(saved.model.objective.targets[name].actual.shape) for name in names}
    (indices,) = sampled_indices([(saved, rows)], _ROWS)
    predicted: dict[str, list[Array]] = {name: [] for name in names}
    for fold in folds:
        own = _FoldRows(rows, indices, _variants(fold.saved, saved))
        targets = fold.saved.model.objective.targets
        values = tuple(ops.for_each_row(targets[name].prediction) for name in names)
        for name, array in zip(names, fold.compute(values, own), strict=True):
            encoder = fold.saved.encoders[name]
            assert isinstance(encoder, NumberEncoder)
            predicted[name].append(encoder.inverse_transform(array))
    return {name: np.abs(x - np.mean(x, axis=0)).mean((0, 1)) for name, x in predicted.items()}


def averaging_factor(spread: Array, errors: Array) -> float:
    """Return the size of the average's errors, as a share of that of the out-of-fold `errors`."""
    sizes = np.abs(errors[~np.isnan(errors)])
    ratio = spread.mean() * len(sizes) / sizes.sum()  # sizes, as a few rows would decide squares
    return float(np.sqrt(max(1 - ratio**2, _MIN_FACTOR**2))) if np.isfinite(ratio) else 1.0


def _variants(fold: SavedModel, ensemble: SavedModel) -> dict[str, str]:
    """Return the ensemble's name for each field of one fold's model."""
    return {
        name: next(
            other
            for other, candidate in ensemble.encoders.items()
            if ensemble.data.original(other) == fold.data.original(name)
            and candidate.encodes_as(encoder)
        )
        for name, encoder in fold.encoders.items()
    }
