"""This module finds the column that marks subjects, such as patients with several visits each.

Where the target belongs to the subject, a model can score well by recognising subjects. So each
subject's rows must stay in one split. Without an identifier, a date or a measurement may mark them.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from nncli.diagnostics import NncliError
from nncli.drafting.target import DETERMINES, FEWEST_PAIRS, TargetColumn
from nncli.sources import large
from nncli.sources.chunks import Array
from nncli.sources.columns.column import Column, Kind

_SUBJECT = re.compile(
    r"(?:^| )(?:patient|subject|subj|participant|person|individual|respondent|user|customer|client"
    r"|student|speaker|donor|animal)(?: ?(?:id|no|nr|num|number|name|code|key))?$"
    r"|(?:^| )(?:[ps]?id|uu?id|guid|mrn)$|^id "
)
_IDENTIFIER = re.compile(
    r"(?:^| )(?:id|key|serial|sku|ref|identifier)$|^id "
    r"|(?:shop|store|branch|product|item|device|machine|sensor|account|session)id$"
    r"|(?:^| )(?:subject|patient|participant|volunteer|employee|worker|driver|player|author|writer"
    r"|household|family|mouse|rat|specimen|device|machine|sensor|account|session|recording)s?$"
)
_NUMBERED = re.compile(r"\b(?:no|nr|num|number)$")  # an identifier, unless it counts something
_CLASS_CODE = re.compile(r"\b(?:category|class|type|kind|status|species|breed)\b")
_CATEGORY = re.compile(
    r"\b(?:shop|store|branch|city|town|state|country|region|district|zip|zipcode|postcode|species"
    r"|breed|brand|make|model|product|category|class|type|kind|department|status)(?:id)?\b"
)


@dataclass(frozen=True)
class SubjectColumn:
    """A `SubjectColumn` has similar targets for equal values, so it may mark subjects."""

    name: str
    groups: int
    """The number of different values."""
    strength: float
    """1 if rows with one value have one target, and 0 if they are no more alike than any two."""
    is_measured: bool
    """Whether it holds dates or fractions, which say more than an identifier does."""
    is_quantity: bool
    """Whether it holds numbers, of which close ones have close targets."""

    @property
    def words(self) -> str:
        """The name as lower-case words: `PatientID` is "patient id"."""
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.name)
        return " ".join(re.findall(r"[^\W_]+", spaced)).lower()

    def is_named(self, target: TargetColumn) -> bool:
        """Return whether the name says that it marks subjects.

        A name like `patient` is enough. One like `product_id` counts if the column has 10 values
        and determines the target, unless it is a category's code or has one value for each class.
        """
        words = self.words
        if self.is_measured:
            return False
        if _SUBJECT.search(words) and not _CATEGORY.search(words):
            return True
        is_copy = target.has_classes and self.groups <= len(target.class_sizes)
        if self.groups < 10 or self.strength <= DETERMINES[target.task] or is_copy:
            return False
        is_numbered = bool(_NUMBERED.search(words)) and not self.is_quantity
        return (is_numbered or bool(_IDENTIFIER.search(words))) and not _CLASS_CODE.search(words)


def subject_columns(columns: Sequence[Column], target: TargetColumn) -> list[SubjectColumn]:
    """Return the best column to group by, and then any others that tell its subjects apart."""
    candidates = []
    for column in columns:
        with suppress(NncliError):  # an excluded column may hold anything
            found = None if column.row_shape else _measure(column, target)
            if not found or not _marks_subjects(found, column, target):
                continue
            if found.is_named(target) or not _marks_copies(column, columns, target.sample):
                candidates.append(found)
    if not candidates:
        return []
    identifiers = [each for each in candidates if not each.is_measured]
    best = [each for each in identifiers if each.is_named(target)] or identifiers or candidates
    best = [x for x in best if x.strength >= max(each.strength for each in best) - 0.1]
    # Of nested columns, such as patients and their visits, the coarser keeps the finer whole.
    group = next(x for x in best if x.groups <= 1.25 * min(each.groups for each in best))
    return [group, *(x for x in candidates if x != group and x.groups >= group.groups)]


def _keys(column: Column, kind: Kind, rows: Array) -> Array:
    """Return a number for each row's value, or NaN for a blank."""
    if kind != "text":
        return column.values(kind, rows)
    codes = column.labels.indices(column.labels.values)
    return large.take(
        np.where(column.labels.is_blank, np.nan, np.arange(len(column.labels.texts))), codes
    )


def _measure(column: Column, target: TargetColumn) -> SubjectColumn | None:
    """Compare the targets of rows that share a value. Return None if they are not alike."""
    kind, sample = column.kind(target.rows), target.sample
    if column.is_varied and len(set(column.texts(sample))) > len(sample) - FEWEST_PAIRS:
        return None
    keys = _keys(column, kind, target.rows)
    rows = sample[~np.isnan(keys[sample])]
    rows = rows[keys[rows].argsort(kind="stable")]
    is_pair = np.diff(keys[rows]) == 0
    if is_pair.sum() < FEWEST_PAIRS or 2 * len(rows) < len(sample):
        return None
    values, overall = target.comparable(rows)
    if overall == 0 or (target.has_classes and overall * is_pair.sum() < FEWEST_PAIRS / 4):
        return None

    def likeness(steps: Array) -> float:
        return float(1 - np.mean(steps != 0 if target.has_classes else steps**2) / overall)

    strength = likeness(np.diff(values)[is_pair])
    if strength < 0.4:
        return None
    is_measured = kind == "date" or not np.array_equal(keys[rows], keys[rows].round())
    if is_measured and np.isnan(keys[target.rows]).any():
        return None
    groups = len(np.unique(keys[target.rows]))
    is_number = kind != "text" and not column.has_leading_zeros(sample)
    is_quantity = is_number and groups > 1 and likeness(np.diff(values)[~is_pair]) > 0.3
    return SubjectColumn(column.name, groups, strength, is_measured, is_quantity)


def _marks_subjects(found: SubjectColumn, column: Column, target: TargetColumn) -> bool:
    """Apply the table under "Subjects" in docs/init.md."""
    groups, strength, rows = found.groups, found.strength, len(target.rows)
    if found.is_named(target):
        return 8 <= groups <= 0.9 * rows
    if groups < 20 or groups > 0.67 * rows:
        return False
    if found.is_quantity:  # subjects that are numbered class by class look like one
        keys = _keys(column, column.kind(target.rows), target.rows)[target.rows]
        counts_blocks = keys[0] in (0, 1) and np.isin(np.diff(keys), (0, 1)).all()
        if groups < 50 or not counts_blocks:
            return False
    are_small = groups**2 >= 2 * rows  # there are twice as many groups as rows in one
    if _CATEGORY.search(found.words):
        return groups >= 50 and are_small and strength > 0.99
    is_nearly_constant = strength > (0.5 if target.has_classes else 0.8)
    return strength > 0.99 or (are_small and is_nearly_constant)


def _marks_copies(column: Column, columns: Sequence[Column], sample: Array) -> bool:
    """Return whether a value repeats only where whole rows do. Such copies need no `group`."""
    if (kind := column.kind(sample)) == "text" or len(columns) == 1:
        return False
    keys = column.values(kind, sample)
    rows = sample[keys[sample].argsort(kind="stable")]
    repeats = np.flatnonzero(np.diff(keys[rows]) == 0)[:20]
    pairs = list(zip(rows[repeats].tolist(), rows[repeats + 1].tolist(), strict=True))
    copies = sum(all(x.cell(a, 0) == x.cell(b, 0) for x in columns[:20]) for a, b in pairs)
    return bool(2 * copies > len(pairs))
