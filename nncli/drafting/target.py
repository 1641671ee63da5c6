"""This module decides whether a table's target column holds classes or quantities.

It also measures how well one other column alone predicts the target.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from nncli.data.batches import permutation
from nncli.data.encoders.label_index import merged_indices
from nncli.data.splits.hashing import mix
from nncli.diagnostics import NncliError
from nncli.sources import large
from nncli.sources.chunks import Array
from nncli.sources.columns.column import Column
from nncli.sources.columns.list_column import ListColumn
from nncli.sources.columns.splitting import as_lists
from nncli.sources.columns.text_column import TextColumn

Task = Literal["classification", "regression"]

DETERMINES = {"classification": 0.9, "regression": 0.98}
"""The association above which a column alone determines the target, by task."""
FEWEST_PAIRS = 20
_SAMPLE_ROWS = 20_000
_SCAN_ROWS = 100_000  # to search for leading zeros
_FEW_CLASSES = 12
_ROWS_PER_CLASS = 5
_CLASS_NAME = re.compile(r"class|label|categor|type|cluster|code", re.IGNORECASE)


@dataclass(frozen=True)
class TargetColumn:
    """A `TargetColumn` holds the column to predict, and the task that suits it."""

    name: str
    task: Task
    rows: Array
    """The rows in which the column is not blank."""
    values: Array
    """The target of every row of the table: a number, or the code of a class."""
    is_guess: bool
    """Whether the other task would suit it too."""
    separator: str | None = None
    """If a row has several labels, what parts them. A class is then a set of labels."""
    label_sizes: Array | None = None
    """The number of rows that have each of those labels."""

    @property
    def field(self) -> str:
        """The type and options of its field in a recipe."""
        if self.separator:
            return "labels" if self.separator == ";" else f'labels, separator: "{self.separator}"'
        return "category" if self.has_classes else "number, normalize: standard"

    @property
    def classes(self) -> str:
        """Its classes, counted for the user."""
        noun = "labels, of which a row may have several" if self.separator else "classes"
        return f"{len(self.class_sizes):,} {noun}"

    @property
    def has_classes(self) -> bool:
        return self.task == "classification"

    @cached_property
    def sample(self) -> Array:
        """Some of `rows`, in random order."""
        order = permutation(np.random.default_rng(list(b"profile")), len(self.rows))
        return self.rows[large.loaded(order, slice(_SAMPLE_ROWS))]

    @cached_property
    def class_sizes(self) -> Array:
        """The number of rows in each class, or with each label."""
        sizes = self.label_sizes
        sizes = np.bincount(large.take(self.values, self.rows)) if sizes is None else sizes
        return sizes[sizes > 0]

    def comparable(self, rows: Array) -> tuple[Array, float]:
        """Return the classes or ranks of `rows`, and how much two random ones differ.

        That is how often they differ in class, or their mean squared difference. Ranks keep a few
        huge targets from dominating, and ties share one.
        """
        values = self.values[rows]
        if self.has_classes:
            shares = np.bincount(values) / len(values)
            return values, float(1 - shares @ shares)
        ordered = np.sort(values)
        ranks = (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / 2
        return ranks, float(2 * ranks.var())

    def association(self, keys: Array, *, keys_are_ordered: bool) -> float:
        """Return about 0 for no relation, and 1 if the target is any function of `keys`.

        The sample is sorted by key, and the targets of neighbours are compared with those of random
        pairs. For unordered keys, only equal ones are neighbours.
        """
        values, overall = self.comparable(self.sample)
        keys = keys[self.sample]
        order = keys.argsort(kind="stable")
        steps = np.diff(values[order])
        if not keys_are_ordered:
            steps = steps[np.diff(keys[order]) == 0]
        if len(steps) < max(FEWEST_PAIRS, len(keys) / 2) or not overall:
            return 0.0
        if not self.has_classes:
            return float(1 - np.mean(steps**2) / overall)
        borders = len(np.unique(values)) - 1 if keys_are_ordered else 0  # even a copy has these
        if overall * len(steps) < max(FEWEST_PAIRS / 2, 2 * borders):  # chance would do as well
            return 0.0
        return 1 - max(0, int(np.count_nonzero(steps)) - borders) / len(steps) / overall


def profile_target(column: Column, all_rows: Array, task: Task | None) -> TargetColumn:
    """Read the target column. If `task` is None, infer it from the values."""
    if task != "regression" and (target := _labels_target(column, all_rows, task is not None)):
        return target
    if column.row_shape:
        raise NncliError(
            f"column `{column.name}` holds an array in each row",
            help="name a column of single values, or write a recipe by hand",
        )
    kind, is_guess, is_asked = column.kind(all_rows), False, task is not None
    if task is None and kind == "date":
        raise NncliError(
            f"column `{column.name}` holds dates, which can't be a target",
            help="predict a number, such as the days from a start",
        )
    if task is None and kind == "number" and not column.has_leading_zeros(all_rows[:_SCAN_ROWS]):
        task, is_guess = _task_for_numbers(column.name, column.values("number", all_rows))
    if task == "regression":
        values = column.values("number", all_rows)
        filled = np.flatnonzero(~np.isnan(values))
        target = TargetColumn(column.name, task, filled, values, is_guess)
    else:
        codes = large.take(merged_indices(column.labels.texts), column.labels.codes())
        filled = np.flatnonzero(~large.take(column.labels.is_blank, codes))
        target = TargetColumn(column.name, "classification", filled, codes, is_guess)
        if task is None:
            _check_classes(column, target)
        if kind == "number" and not is_asked:
            _check_missing(column, filled)
    if not len(target.rows) or np.ptp(large.take(target.values, target.rows)) == 0:
        state = "has one value" if len(target.rows) else "is blank"
        raise NncliError(
            f"column `{column.name}` {state} in every row, so there is nothing to learn",
            help="name another `--target`",
        )
    return target


def _labels_target(column: Column, all_rows: Array, wants_classes: bool) -> TargetColumn | None:
    """Read lists, or texts such as `a;b`, as several labels a row. Other cells give None."""
    is_text = isinstance(column, TextColumn) and not column.is_varied
    if not (
        isinstance(column, ListColumn) or (is_text and (column.row_shape or not wants_classes))
    ):
        return None
    cells = [] if column.row_shape else column.texts(all_rows[:: len(all_rows) // _SAMPLE_ROWS + 1])
    separator = max(";|", key=lambda mark: sum(mark in cell for cell in cells))
    if cells and not any(separator in cell or cell[:1] == "[" for cell in cells):
        return None
    lists = as_lists(column, separator)
    if not lists.elements.row_shape:
        labels = lists.elements.labels
        codes = large.take(merged_indices(labels.texts), labels.codes())
        pairs = np.unique(lists.owners * len(labels.texts) + codes)
        sizes = np.bincount(pairs % len(labels.texts), minlength=len(labels.texts))
        sizes = sizes[~labels.is_blank & (sizes > 0)]
        keys, sets = np.unique(lists.sums(mix(codes.astype(np.uint64) + 1)), return_inverse=True)
        # Labels recur in other sets, and not within a row as the tags of words do.
        most = len(keys) - 1 if cells else max(_FEW_CLASSES, len(pairs) / 2)
        if 1 < len(sizes) <= most and len(keys) > 1 and len(pairs) > 0.9 * len(codes):
            return TargetColumn(
                column.name, "classification", all_rows, sets, False, separator, sizes
            )
    if cells:
        return None
    raise NncliError(
        f"column `{column.name}` holds lists that are not sets of labels",
        help="write a recipe by hand; for a tag at each word, start from `--example tagger`",
    )


def _task_for_numbers(name: str, values: Array) -> tuple[Task, bool]:
    """Return the task for a numeric column, and whether the other task would suit it too."""
    first = np.unique(values[:_SCAN_ROWS])
    if len(first := first[np.isfinite(first)]) > 2 and np.any(first % 1):
        return "regression", False
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) <= 2:
        return "classification", False
    if not np.isfinite(distinct).all() or np.any(distinct % 1):
        return "regression", False
    if len(distinct) * _ROWS_PER_CLASS > len(values):
        return "regression", False
    if len(distinct) <= _FEW_CLASSES or _CLASS_NAME.search(name):
        return "classification", True
    return "regression", len(distinct) <= 100


def _check_classes(column: Column, target: TargetColumn) -> None:
    """Refuse texts that are too varied to be classes."""
    count, rows = len(target.class_sizes), len(target.rows)
    if count > _FEW_CLASSES and column.numeric_share(target.rows) > 0.5:
        column.values("number", target.rows)  # it names the first cell that is not a number
    if count > max(_FEW_CLASSES, rows / 2):
        raise NncliError(
            f"column `{column.name}` has {count:,} different texts in {rows:,} rows, "
            "so they are hardly classes",
            help="name another `--target`, or insist with `--task classification`",
        )


def _check_missing(column: Column, rows: Array) -> None:
    """Refuse a mark such as `NA` among numeric classes."""
    if cell := column.find(column.missing(), rows, lambda missing: missing):
        raise cell.error(
            "would count as a class",
            "if the class is unknown, leave such cells empty; "
            "if it is a class, add `--task classification`",
        )
