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
from nncli.drafting.association import DETERMINES, ranks, unlikeness
from nncli.drafting.target import Target
from nncli.sources.chunks import Array
from nncli.sources.columns.column import Column, Kind

_FEWEST_PAIRS = 20
_SUBJECT = re.compile(
    r"(?:^| )(?:patient|subject|subj|participant|person|individual|respondent|user|customer|client"
    r"|student|speaker|donor|animal)(?: ?(?:id|no|nr|num|number|name|code|key))?$"
    r"|(?:^| )(?:[ps]?id|uu?id|guid|mrn)$|^id "
)
_IDENTIFIER = re.compile(
    r"(?:^| )(?:id|no|nr|num|number|key|serial|sku|ref|identifier)$|^id "
    r"|(?:shop|store|branch|product|item|device|machine|sensor|account|session)id$"
    r"|(?:^| )(?:subject|patient|participant|volunteer|employee|worker|driver|player|author|writer"
    r"|household|family|mouse|rat|specimen|device|machine|sensor|account|session|recording)s?$"
)
_CLASS_CODE = re.compile(r"\b(?:category|class|type|kind|status|species|breed)\b")
_CATEGORY = re.compile(
    r"\b(?:shop|store|branch|city|town|state|country|region|district|zip|zipcode|postcode|species"
    r"|breed|brand|make|model|product|category|class|type|kind|department|status)(?:id)?\b"
)


@dataclass(frozen=True)
class Marker:
    """This is a column whose equal values have alike targets."""

    name: str
    is_named: bool
    """It is true if the name speaks of subjects."""
    is_measured: bool
    """It is true of dates and fractions, which are more than identifiers."""
    groups: int
    strength: float


def subject_columns(columns: Sequence[Column], target: Target, sample: Array) -> list[Marker]:
    """The result has the best column to group by, then any others that tell its subjects apart.

    `sample` holds some of the target's rows, in random order.
    """
    candidates = []
    for column in columns:
        with suppress(NncliError):  # an excluded column may hold anything
            found = None if column.row_shape else _marker(column, target, sample)
            if found and (found.is_named or not _marks_copies(column, columns, sample)):
                candidates.append(found)
    if not candidates:
        return []
    identifiers = [each for each in candidates if not each.is_measured]
    best = [each for each in identifiers if each.is_named] or identifiers or candidates
    best = [x for x in best if x.strength >= max(each.strength for each in best) - 0.1]
    # Of nested columns, such as patients and their visits, the coarser keeps the finer whole.
    group = next(x for x in best if x.groups <= 1.25 * min(each.groups for each in best))
    return [group, *(x for x in candidates if x != group and x.groups >= group.groups)]


def _keys(column: Column, kind: Kind, rows: Array) -> Array:
    """The result has a number for each row's value, or NaN for a blank."""
    if kind != "text":
        return column.values(kind, rows)
    codes = column.labels.indices(column.labels.values)
    return np.where(column.labels.is_blank[codes], np.nan, codes)


def _marker(column: Column, target: Target, sample: Array) -> Marker | None:
    kind = column.kind(target.rows)
    keys = _keys(column, kind, target.rows)
    rows = sample[~np.isnan(keys[sample])]
    rows = rows[keys[rows].argsort(kind="stable")]
    is_pair = np.diff(keys[rows]) == 0
    if is_pair.sum() < _FEWEST_PAIRS or 2 * len(rows) < len(sample):
        return None
    classes = target.task == "classification"
    values = target.values[rows] if classes else ranks(target.values[rows])
    far = unlikeness(values, classes)
    if far == 0 or (classes and far * is_pair.sum() < _FEWEST_PAIRS / 4):
        return None

    def likeness(steps: Array) -> float:
        return float(1 - np.mean(steps != 0 if classes else steps**2) / far)

    strength = likeness(np.diff(values)[is_pair])
    if strength < 0.4:
        return None
    is_measured = kind == "date" or not np.array_equal(keys[rows], keys[rows].round())
    if is_measured and np.isnan(keys[target.rows]).any():
        return None
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.name)))
    is_category = bool(_CATEGORY.search(words.lower()))
    is_named = bool(_SUBJECT.search(words.lower())) and not is_category and not is_measured
    groups = len(np.unique(keys[target.rows]))
    are_small = groups**2 >= 2 * len(target.rows)  # twice as many groups as rows in one
    is_quantity = kind != "text" and not column.has_leading_zeros(sample)
    # Close values of a quantity have close targets. But subjects may be numbered class by class.
    is_quantity = is_quantity and groups > 1 and likeness(np.diff(values)[~is_pair]) > 0.3
    if not is_named and not is_measured and groups >= 10 and strength > DETERMINES[target.task]:
        # One value for each class is a copy of the target, and `type_id` is a category's code.
        is_copy = classes and groups <= len(target.class_sizes)
        is_code = is_copy or _CLASS_CODE.search(words.lower())
        is_named = bool(_IDENTIFIER.search(words.lower())) and not is_code
        is_named &= not (is_quantity and bool(re.search(r"\b(?:no|nr|num|number)$", words.lower())))
    if is_named:
        is_subject = groups >= 8
    elif is_category:
        is_subject = groups >= 50 and are_small and strength > 0.99
    else:
        is_nearly_constant = strength > (0.5 if classes else 0.8)
        is_subject = groups >= 20 and are_small and is_nearly_constant
        is_subject |= groups >= 20 and strength > 0.99
    if not is_subject or groups > (0.9 if is_named else 0.67) * len(target.rows):
        return None
    if is_quantity and not is_named and not _counts_blocks(keys[target.rows], groups):
        return None
    return Marker(column.name, is_named, is_measured, groups, strength)


def _counts_blocks(keys: Array, groups: int) -> bool:
    """It is true if the rows come in blocks that are numbered 0, 1, 2 or 1, 2, 3."""
    return bool(groups >= 50 and keys[0] in (0, 1) and np.isin(np.diff(keys), (0, 1)).all())


def _marks_copies(column: Column, columns: Sequence[Column], sample: Array) -> bool:
    """It is true if a value repeats only as whole rows do. Copies need no `group`."""
    if (kind := column.kind(sample)) == "text" or len(columns) == 1:
        return False
    keys = column.values(kind, sample)
    rows = sample[keys[sample].argsort(kind="stable")]
    places = np.flatnonzero(np.diff(keys[rows]) == 0)[:20]
    pairs = list(zip(rows[places].tolist(), rows[places + 1].tolist(), strict=True))
    copies = sum(all(x.cell(a, 0) == x.cell(b, 0) for x in columns[:20]) for a, b in pairs)
    return bool(2 * copies > len(pairs))
