"""This module sizes a drafted table's network and its training by the table's rows and columns.

The constants were chosen on the tables of `CHOOSING` in benchmarks/public_tables.py.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from nncli.drafting.profile import Profile

_EVALUATIONS = 40
_MANY_ROWS = 200_000
_MANY_COLUMNS = 200
_NOISY_COLUMNS = 80  # of more than this, most are likely to be noise
_PROSE_EPOCHS = 16  # word embeddings are slow to update, and soon overfit


@dataclass(frozen=True)
class TableSettings:
    """`TableSettings` holds the numbers in a drafted recipe that depend on the table."""

    test: float
    folds: int
    width: int
    dropout: float
    bins: int
    lasso: float
    delays_penalty: bool
    smoothing: float
    epochs: int
    batch: int
    evaluate_every: int
    patience: int
    search_seconds: int

    @classmethod
    def of(
        cls, profile: Profile, has_test_file: bool, epochs: int = 0, folds: int = 0
    ) -> TableSettings:
        """Size the settings, apart from any `epochs` and `folds` that are given."""
        target, columns = profile.target, len(profile.features)
        test = 0 if has_test_file else 0.15 if len(target.rows) < _MANY_ROWS else 0.05
        rows = len(target.rows) * (1 - test)
        folds = folds or min(6 if rows < _MANY_ROWS else 4, max(2, profile.units // 4))
        has_many_classes = target.has_classes and len(target.class_sizes) > 2 and rows >= 1000
        usual = max(4, round(128 * (4000 / rows) ** 0.4))
        epochs = epochs or (min(usual, _PROSE_EPOCHS) if profile.having("prose") else usual)
        batch = 2 ** min(max(round(math.log2(rows) / 2), 5), 9)
        steps = epochs * math.ceil(rows * (folds - 1) / folds / batch)
        return cls(
            test=test,
            folds=folds,
            width=128 if has_many_classes or rows >= _MANY_ROWS else 96 if rows >= 20_000 else 64,
            dropout=0.1 if has_many_classes else 0.05,
            bins=8 if columns > _MANY_COLUMNS else 32 if rows < 10_000 else 64,
            lasso=0.25 / math.sqrt(rows) * max(1, columns / _NOISY_COLUMNS) ** 0.25,
            delays_penalty=columns > _NOISY_COLUMNS,
            smoothing=min(0.02, 100 / rows) if target.has_classes and not target.separator else 0,
            epochs=epochs,
            batch=batch,
            evaluate_every=-(-steps // _EVALUATIONS),
            patience=_EVALUATIONS * 5 // 8,
            search_seconds=60 * max(2, round(2 * (rows / 50_000) ** 0.6)),  # as the steps grow
        )
