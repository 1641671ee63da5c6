"""This module reads a run's own splits again, for `evaluate` and `predict --split`.

With folds, the validation split has a part for each fold. Only the members that held a fold out
predict its rows, so those predictions are out of fold. The training split is all folds together.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nncli.data.cache import DataCache
from nncli.data.reader import kept_columns
from nncli.data.rows import Rows
from nncli.diagnostics import NncliError, Report, suggest
from nncli.inference.outputs import OutputOptions
from nncli.inference.predictor import Predictor
from nncli.inference.provenance import check_still_held_out
from nncli.sources import large
from nncli.storage.result_files import Columns

SplitParts = list[tuple[Predictor, Rows]]
"""The rows of a split, in parts that each have their own predictor."""


def read_own_split(
    predictor: Predictor,
    split: str | None,
    report: Report,
    keep: Sequence[str] = (),
    cache: DataCache | None = None,
    is_unchanged: bool = False,
) -> tuple[str, SplitParts]:
    """Read `split`, or else the first of test, valid and train, and check that it is held out.

    The columns in `keep` are copied into predictions. `is_unchanged` says that `cache` holds the
    very data that has just been trained on, which needs no check.
    """
    saved, cache = predictor.saved, cache or DataCache()
    names = saved.data.split_names
    split = split or names[-1]
    if split not in names:
        raise NncliError(f"the run has no `{split}` split", help=suggest(split, names))
    parts, folds = [], saved.by_fold()
    if split == "train" and len(folds) > 1:
        folds = [replace(saved, data=saved.data.with_split(folds=None, fold=None))]
    for model in [saved] if split == "test" else folds:
        dataset = model.dataset(report, cache)
        if report.errors:
            advice = "give the rows as DATA, or the data's new path with `--set data.train=PATH`"
            report.error("the run's own splits cannot be read again", help=advice)
        elif split != "train" and not is_unchanged:
            for fold in model.by_fold():  # each has its own training rows
                seen = dataset if fold is model else fold.dataset(report, cache)
                report.raise_errors()
                check_still_held_out(fold, seen, split, report)
        report.raise_errors()
        rows, source = dataset.splits[split], dataset.origins[split].table.source
        kept = kept_columns(source, keep, rows)
        own = predictor if model.model is saved.model else Predictor(model)
        parts.append((own, replace(rows, kept=kept)))
    return split, parts


def numbered_predictions(predictor: Predictor, rows: Rows, options: OutputOptions) -> Columns:
    """Predict some rows of a split, after a first column that has each one's index in the data."""
    if not (columns := predictor.predict(rows, options)):
        return columns
    name = "row"
    while name in columns:
        name += "_number"
    numbers = np.sort(rows.source_rows) if rows.is_windowed else rows.source_rows  # as `columns`
    order = numbers.argsort(kind="stable")
    return {key: large.take(column, order) for key, column in ({name: numbers} | columns).items()}


def joined_folds(parts: Sequence[Columns]) -> Columns:
    """Join the `numbered_predictions` of several folds, in the order of the data."""
    if len(parts) == 1:
        return parts[0]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order = next(iter(columns.values())).argsort(kind="stable")
    return {name: large.take(column, order) for name, column in columns.items()}
