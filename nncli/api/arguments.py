"""This module turns the arguments of the Python API into those of the commands."""

import json
import os
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import numpy as np

from nncli.diagnostics import Diagnostic, NncliError, Report, suggest
from nncli.recipe.data_options import SPLITS, DataOptions
from nncli.recipe.overrides import Overrides
from nncli.recipe.python_values import tree_of
from nncli.recipe.recipe import read_recipe
from nncli.recipe.tree import Item
from nncli.training.events import Event

_PACKAGE = str(Path(__file__).parents[1]) + os.sep

FileName = str | os.PathLike[str]
Files = FileName | Iterable[FileName] | None
GivenRecipe = FileName | Mapping[str, Any]


class Frame(Protocol):
    """A `Frame` is a table of pandas, Polars or Arrow."""

    @property
    def columns(self) -> Any: ...


Data = FileName | Frame | Mapping[str, Any] | Sequence[Any] | np.ndarray[Any, Any]
Splits = Mapping[str, Data | None]
"""The data of some splits. None removes the recipe's own source."""


class NncliWarning(UserWarning):
    """An `NncliWarning` carries what a command would print as a warning."""


def warn(event: Event) -> None:
    """Issue a diagnostic as a Python warning, attributed to the first caller outside nncli."""
    if isinstance(event, Diagnostic):
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
        depth = next(n for n, file in enumerate(files, 1) if not file.startswith(_PACKAGE))
        warnings.warn(str(event), NncliWarning, stacklevel=depth)


def paths(files: Files) -> list[Path]:
    return [Path(files)] if isinstance(files, str | os.PathLike) else list(map(Path, files or ()))


def overrides_of(settings: Mapping[str, Any] | None, merge: Files = ()) -> Overrides:
    """Turn Python values into the text of `--set`."""
    values = tree_of(settings or {}, "settings").plain()
    sets = [f"{key}={json.dumps(x, ensure_ascii=False)}" for key, x in values.items()]
    return Overrides(sets, paths(merge))  # JSON is YAML


def recipe_source(recipe: GivenRecipe, name: str = "recipe") -> Path | Item:
    if isinstance(recipe, str) and "\n" in recipe:
        raise NncliError("the recipe is YAML text", help="give its file's path, or a dict")
    return tree_of(recipe, name) if isinstance(recipe, Mapping) else path_of(recipe, "recipe")


def path_of(given: FileName, argument: str) -> Path:
    if not isinstance(given, str | os.PathLike):
        message = f"`{argument}` is a `{type(given).__name__}`, where a path belongs"
        raise NncliError(message, help="give rows by name, as in `train(recipe, data=frame)`")
    return Path(given)


def splits_of(data: Data | None) -> Splits:
    """Tell a dict of splits from the training rows, which may be a dict of columns."""
    if data is None:
        return {}
    if isinstance(data, Mapping) and data:
        unknown = [key for key in data if key not in SPLITS]
        if not unknown:
            return data
        is_table = (hasattr(x, "columns") or isinstance(x, os.PathLike) for x in data.values())
        if any(is_table) or isinstance(data.get("train"), str | Mapping):
            message = f"`data` names a split `{unknown[0]}`, which does not exist"
            raise NncliError(message, help=suggest(str(unknown[0]), SPLITS))
    return {"train": data}


def with_sources(overrides: Overrides, files: Mapping[str, Path | None]) -> Overrides:
    return replace(overrides, trees=[tree_of({"data": files}, "data")]) if files else overrides


@contextmanager
def supplying(splits: Splits, recipe: Path | Item, overrides: Overrides) -> Iterator[Overrides]:
    """Yield the overrides with a file for each split. Temporary ones last as long as the block."""
    names = {split: None if data is None else Path(split) for split, data in splits.items()}
    unread, options = with_sources(overrides, names), None
    with Report().catching():  # the command reports what is wrong with the recipe
        options = read_recipe(recipe, Report(), unread).data if splits else None
    if options is None:
        yield unread
        return
    with files_of(splits, options) as files:
        yield with_sources(overrides, files)


@contextmanager
def files_of(splits: Splits, options: DataOptions) -> Iterator[dict[str, Path | None]]:
    """Yield each split's own path, or else that of a temporary rows file."""

    def file(split: str, data: Data | None) -> Path | None:
        if data is None or isinstance(data, str | os.PathLike):
            return None if data is None else Path(data)
        from nncli.sources.rows_file import write_rows  # Arrow is slow to import

        needed = () if _has_names(data) else _column_names(data, options)
        return write_rows(data, needed, options, split, Path(folder))

    with TemporaryDirectory(prefix="nncli-", ignore_cleanup_errors=True) as folder:
        yield {split: file(split, data) for split, data in splits.items()}


def _has_names(data: Data) -> bool:
    is_records = isinstance(data, Sequence) and all(isinstance(row, Mapping) for row in data)
    is_structured = isinstance(data, np.ndarray) and data.dtype.names is not None
    is_frame = any(hasattr(data, x) for x in ("iloc", "__arrow_c_stream__"))
    is_frame = is_frame and hasattr(data, "columns")  # a lazy frame or a series is none
    return isinstance(data, Mapping) or is_frame or is_records or is_structured


def _column_names(data: Data, options: DataOptions) -> Sequence[str]:
    """Name the columns of an array by the recipe's `header`, or else in the order of its fields."""
    if isinstance(options.header, tuple):
        return options.header
    named = [field.named_columns(name) for name, field in options.fields.items()]
    if None in named:
        raise NncliError(
            f"the data is a `{type(data).__name__}` without column names",
            help="give a data frame or a dict of columns, or list the names in `data.header`",
        )
    return list(dict.fromkeys(column for columns in named for column in columns or ()))
