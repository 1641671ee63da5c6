"""This module tells which rows a saved model was trained on, for `evaluate` and `load`.

A model file stores a sketch of its training rows: a sample of their hashes, against which any table
can be checked for leaks. Files of the older format 1 have none, so one is made from the run's data.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from nncli.data.dataset import Dataset
from nncli.data.splits.leaks import RowSketch, SplitRows, check_held_out
from nncli.diagnostics import Report
from nncli.inference.opening import open_model
from nncli.inference.row_hashes import split_hashes
from nncli.inference.saved_model import SavedModel
from nncli.recipe.data_options import DataOptions
from nncli.storage.model_file import ModelFile
from nncli.storage.run_folder import read_summary


def check_still_held_out(saved: SavedModel, dataset: Dataset, split: str, report: Report) -> None:
    """Report a split of `dataset`, the run's data as it is today, that holds training rows."""
    if split == "train" or saved.data.allow_leaks:
        return
    splits = {name: dataset.origins[name] for name in ("train", split)}
    sketches = _rows_of_run(saved, dataset)
    advice = "its data or split has changed since: restore that, or score a file of new rows"
    check_held_out(splits, sketches, "the model", advice, report)
    # Rows that were edited, or saved with fewer digits, match no hash.
    is_random = split not in saved.data.sources() and not saved.data.splits_in_order
    if is_random and splits["train"].sketch not in sketches and not report.errors:
        message = f"the {split} split is not held out: it is drawn from other rows than in training"
        report.error(message, help=advice)


def _rows_of_run(saved: SavedModel, dataset: Dataset) -> Sequence[RowSketch]:
    """Return the model's stored sketches, or else a sketch of its training data as it is today."""
    if saved.trained_on is not None:
        return saved.trained_on
    train = dataset.origins["train"]
    # The stored key `carved` holds a hash of each split as it was in training.
    stored_hashes = read_summary(Path(saved.recipe.path)).get("carved", {})
    current_hashes = split_hashes(saved.model, saved.data, dataset.splits)
    if any(stored_hashes.get(split, found) != found for split, found in current_hashes.items()):
        train = SplitRows(train.table, train.table.all_rows)  # any row may have been trained on
    return [train.sketch]


def rows_of_loaded(path: object, file: ModelFile, data: DataOptions | None) -> Sequence[RowSketch]:
    """Return the sketches of the rows that trained `file`, which a recipe's `load` names.

    A file of format 1 stores none. They are rebuilt if `path` is a local run that had the same
    training source as `data`, the data of the recipe that loads it.
    """
    if file.trained_on is None and file.recipe and isinstance(path, Path) and data:
        with (ignored := Report()).catching():
            saved = open_model(path, ignored)
            if saved.data.train == data.train and (dataset := saved.dataset(ignored)).origins:
                return _rows_of_run(saved, dataset)
    return file.trained_on or ()
