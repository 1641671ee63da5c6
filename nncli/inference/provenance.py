"""Which rows a saved model was trained on."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from nncli.data.dataset import Dataset
from nncli.data.splits.leaks import RowSketch, SplitRows
from nncli.diagnostics import Report
from nncli.inference.row_hashes import split_hashes
from nncli.inference.saved_model import SavedModel
from nncli.recipe.data_options import DataOptions
from nncli.storage.model_file import ModelFile
from nncli.storage.run_folder import read_summary


def rows_of_run(saved: SavedModel, dataset: Dataset) -> Sequence[RowSketch]:
    """Give the model's sketches. Format 1 has none, so `dataset`, its data today, stands in."""
    if saved.trained_on is not None:
        return saved.trained_on
    train, then = dataset.origins["train"], read_summary(Path(saved.recipe.path)).get("carved", {})
    now = split_hashes(saved.model, saved.data, dataset.splits)
    if any(then.get(split, found) != found for split, found in now.items()):
        train = SplitRows(train.table, train.table.all_rows)  # any row may have been trained on
    return [train.sketch]


def rows_of_loaded(path: object, file: ModelFile, data: DataOptions | None) -> Sequence[RowSketch]:
    """Do the same for a source of `load`. Format 1 tells only if it read the file of `data`."""
    if file.trained_on is None and file.recipe and isinstance(path, Path) and data:
        with (ignored := Report()).catching():
            saved = SavedModel.open(path, ignored)
            if saved.data.train == data.train and (dataset := saved.dataset(ignored)).origins:
                return rows_of_run(saved, dataset)
    return file.trained_on or ()
