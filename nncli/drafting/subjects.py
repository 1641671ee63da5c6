"""Finding the column that marks subjects, such as patients with several visits each.

Where the target belongs to the subject, a model can score well by recognising subjects. The
column is then no input, and each subject's rows must stay in one split.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from nncli.data.chunks import Array
from nncli.data.column import Column
from nncli.diagnostics import NncliError
from nncli.drafting.association import ranks, unlikeness
from nncli.drafting.target import Target

_FEWEST_PAIRS = 20
_SUBJECT = re.compile(
    r"(?:^| )(?:patient|subject|subj|participant|person|individual|respondent|user|customer|client"
    r"|student|speaker|donor|animal)(?: ?(?:id|no|nr|num|number|name|code|key))?$"
    r"|(?:^| )(?:[ps]?id|uu?id|guid|mrn)$|^id "
)
_CATEGORY = re.compile(
    r"\b(?:shop|store|branch|city|town|state|country|region|district|zip|zipcode|postcode|species"
    r"|breed|brand|make|model|product|category|class|type|kind|department|status)(?:id)?\b"
)


@dataclass(frozen=True)
class _Candidate:
    name: str
    is_named: bool
    groups: int
    strength: float


def subject_columns(columns: Sequence[Column], target: Target, sample: Array) -> list[str]:
    """The best column to group by, then any others that tell its subjects apart.

    `sample` holds some of the target's rows, in random order.
    """
    candidates = []
    for column in columns:
        with suppress(NncliError):  # an excluded column may hold anything
            keys = _keys(column, target.rows, sample)
            found = None if keys is None else _candidate(column, keys, target, sample)
            if found and (found.is_named or not _marks_copies(column, columns, sample)):
                candidates.append(found)
    if not candidates:
        return []
    best = [each for each in candidates if each.is_named] or candidates
    best = [x for x in best if x.strength >= max(each.strength for each in best) - 0.1]
    # Of nested columns, such as patients and their visits, the coarser keeps the finer whole.
    group = next(x for x in best if x.groups <= 1.25 * min(each.groups for each in best))
    return [group.name, *(x.name for x in candidates if x != group and x.groups >= group.groups)]


def _keys(column: Column, rows: Array, sample: Array) -> Array | None:
    """A number for each row's value, or NaN for a blank. Dates and fractions are no identifiers."""
    if column.row_shape or (kind := column.kind(rows)) == "date":
        return None
    if kind == "number":
        values = column.values(kind, rows)
        filled = values[sample][~np.isnan(values[sample])]
        return values if np.array_equal(filled, filled.round()) else None
    codes = column.labels.places(column.labels.values)
    return np.where(column.labels.is_blank[codes], np.nan, codes)


def _candidate(column: Column, keys: Array, target: Target, sample: Array) -> _Candidate | None:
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
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.name)))
    is_category = bool(_CATEGORY.search(words.lower()))
    is_named = bool(_SUBJECT.search(words.lower())) and not is_category
    groups = len(np.unique(keys[target.rows]))
    are_small = groups**2 >= 2 * len(target.rows)  # twice as many groups as rows in one
    if is_named:
        is_subject = groups >= 8
    elif is_category:
        is_subject = groups >= 50 and are_small and strength > 0.99
    else:
        is_nearly_constant = strength > (0.5 if classes else 0.8)
        is_subject = groups >= 20 and are_small and is_nearly_constant
        is_subject |= groups >= 30 and strength > 0.99
    if not is_subject or groups > (0.9 if is_named else 0.67) * len(target.rows):
        return None
    is_quantity = column.kind(target.rows) == "number" and not column.has_leading_zeros(sample)
    # Close values of a quantity have close targets. But subjects may be numbered class by class.
    is_quantity = is_quantity and likeness(np.diff(values)[~is_pair]) > 0.3
    if is_quantity and not is_named and not _counts_blocks(keys[target.rows], groups):
        return None
    return _Candidate(column.name, is_named, groups, strength)


def _counts_blocks(keys: Array, groups: int) -> bool:
    """Whether the rows come in blocks that are numbered 0, 1, 2 or 1, 2, 3."""
    return bool(groups >= 50 and keys[0] in (0, 1) and np.isin(np.diff(keys), (0, 1)).all())


def _marks_copies(column: Column, columns: Sequence[Column], sample: Array) -> bool:
    """Whether a number repeats only as whole rows do. Copies stay in one split without `group`."""
    if column.kind(sample) != "number" or len(columns) == 1:
        return False
    keys = column.values("number", sample)
    rows = sample[keys[sample].argsort(kind="stable")]
    places = np.flatnonzero(np.diff(keys[rows]) == 0)[:20]
    pairs = list(zip(rows[places].tolist(), rows[places + 1].tolist(), strict=True))
    copies = sum(all(x.cell(a, 0) == x.cell(b, 0) for x in columns[:20]) for a, b in pairs)
    return bool(2 * copies > len(pairs))
