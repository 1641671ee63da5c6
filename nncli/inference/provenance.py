"""This module tells which rows a saved model was trained on, for `evaluate` and `load`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from nncli.data.dataset import Dataset
from nncli.data.splits.leaks import RowSketch, SplitRows, check_held_out
from nncli.diagnostics import Report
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
    """Return the model's sketches. Format 1 has none, so its data as it is today is sketched."""
    if saved.trained_on is not None:
        return saved.trained_on
    train, then = dataset.origins["train"], read_summary(Path(saved.recipe.path)).get("carved", {})
    now = split_hashes(saved.model, saved.data, dataset.splits)
    if any(then.get(split, found) != found for split, found in now.items()):
        train = SplitRows(train.table, train.table.all_rows)  # any row may have been trained on
    return [train.sketch]


def rows_of_loaded(path: object, file: ModelFile, data: DataOptions | None) -> Sequence[RowSketch]:
    """Return the sketches of a `load` source. Format 1 has some only if it read `data` too."""
    if file.trained_on is None and file.recipe and isinstance(path, Path) and data:
        with (ignored := Report()).catching():
            saved = SavedModel.open(path, ignored)
            if saved.data.train == data.train and (dataset := saved.dataset(ignored)).origins:
                return _rows_of_run(saved, dataset)
    return file.trained_on or ()
