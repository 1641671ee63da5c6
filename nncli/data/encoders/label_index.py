"""This module finds and sorts a column's distinct labels, and maps new texts to their indices.

One label may have several spellings: programs write a value as `1`, `1.0` or `true`, and store
accents and spaces in different ways. The `category` and `tokens` encoders extend `IndexEncoder`.
"""

from __future__ import annotations

import re
import unicodedata
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from nncli.data.encoders.base import Encoder, FieldData
from nncli.sources.chunks import Array
from nncli.sources.columns.column import Column

_INTEGER = re.compile(r"([+-]?[0-9]{1,100})(?:\.0+)?")
_EXPONENT = re.compile(r"-?[0-9]\.[0-9]{6,}e\+[01][0-9]")  # as `numpy.savetxt` writes
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}\.000")
_BOOLEANS = {"false": "0", "true": "1"}
_ANSWERS = {"no": "0", "n": "0", "f": "0", "yes": "1", "y": "1", "t": "1"}

UNKNOWN_LABEL, BLANK_LABEL = "<unknown>", "<blank>"


def fit_labels(column: Column, data: FieldData) -> tuple[str, ...]:
    """Return the sorted labels of the rows, each in its commonest spelling."""
    rows = data.layout_rows
    counts = dict(zip(column.labels.texts, column.labels.count(rows).tolist(), strict=True))
    by_value: dict[str, str] = {}
    by_letters: dict[str, str] = {}
    has_warned = False
    for text in sorted(column.labels.seen(rows), key=lambda text: (-counts[text], text)):
        if by_value.setdefault(_merge_key(text), text) != text or len(text) <= 2:
            continue
        if (usual := by_letters.setdefault(_folded(text), text)) != text and not has_warned:
            has_warned = True
            data.warn(
                f"column `{column.name}` has both `{text}` and `{usual}`, as two labels",
                "if they mean the same, spell them alike",
            )
    labels = sorted(by_value.values(), key=_normalized)
    if all(map(_INTEGER.fullmatch, labels)):
        labels.sort(key=lambda label: int(label.partition(".")[0]))
    return tuple(labels)


def merged_indices(texts: Sequence[str], by_value: bool = True) -> Array:
    """Return the index of each text's first spelling. `by_value` makes `1.0` a spelling of `1`."""
    first: dict[str, int] = {}
    key = _merge_key if by_value else _normalized
    return np.array([first.setdefault(key(x), at) for at, x in enumerate(texts)], np.int64)


class LabelIndex:
    """A `LabelIndex` finds the indices of texts in a fixed list of labels."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._exact = {label: index for index, label in enumerate(labels)}

    def find(self, texts: Sequence[str]) -> Array:
        """Return each text's index, or -1. Other spellings match if no label has the exact one."""
        exact = self._exact
        indices = [exact[x] if x in exact else self._by_value.get(_value(x), -1) for x in texts]
        return np.array(indices, np.int64)

    def find_nearest(self, texts: Sequence[str]) -> Array:
        """Do as `find`, but also match `RED` to `red` and `Y` to `true` if only one label fits."""
        indices = self.find(texts)
        if len(missing := (indices < 0).nonzero()[0]):
            keys = list(map(_loose_key, self._labels))
            counts = Counter(keys)
            unique = {key: index for index, key in enumerate(keys) if counts[key] == 1}
            is_boolean = set(keys) <= set(_ANSWERS.values())
            for position in missing.tolist():
                if is_boolean or len(texts[position]) > 2:
                    indices[position] = unique.get(_loose_key(texts[position]), -1)
        return indices

    @cached_property
    def _by_value(self) -> dict[str, int]:
        return {_value(label): index for index, label in enumerate(self._labels)}


def _normalized(label: str) -> str:
    """Unify how accents and spaces are stored. A single character, as of a .txt, stays itself."""
    return label if len(label) == 1 else unicodedata.normalize("NFC", label).replace("\xa0", " ")


def _value(label: str) -> str:
    """Spell integers and booleans in one way: `1.0` and `true` become `1`."""
    if integer := _INTEGER.fullmatch(label):
        return integer[1]
    if _EXPONENT.fullmatch(label) and float(label).is_integer():
        return str(int(float(label)))
    return _BOOLEANS.get(label.lower(), _normalized(label))


def _merge_key(label: str) -> str:
    """Return `_value`, but keep `1.000` apart from `1`, because it may be a thousand."""
    return label if _THOUSANDS.fullmatch(label) else _value(label)


def _folded(label: str) -> str:
    """Drop the case and a final full stop."""
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".")


def _loose_key(label: str) -> str:
    return _ANSWERS.get(label.lower()) or _folded(_value(label))


@dataclass(frozen=True, kw_only=True)
class IndexEncoder(Encoder):
    """An `IndexEncoder` records which of its indices no training row has.

    Training cannot set the weights of such an index, so `embedding` and `one_hot` give it the
    average of the others.
    """

    unseen: tuple[int, ...] = field(default=(), compare=False)
    """The indices that get the average."""
    counts: tuple[tuple[int, ...], ...] | None = field(default=None, compare=False)
    """Each label's weight in that average: its count in the training rows, by list of labels."""

    def __post_init__(self) -> None:
        if self.counts and not self.unseen:  # a file that has only `counts` means the last index
            object.__setattr__(self, "unseen", (len(self.labels) - 1,))

    @property
    @abstractmethod
    def labels(self) -> tuple[str, ...]:
        """The label of each index."""

    def with_counts(self, counts: Array, lists: Sequence[int], first: int) -> Self:
        """Record the indices from `first` on whose count is 0. `lists` are the lists' lengths."""
        unseen = tuple((np.flatnonzero(counts[first:] == 0) + first).tolist())
        by_list = tuple(tuple(x.tolist()) for x in np.split(counts, np.cumsum(lists))[:-1])
        return replace(self, unseen=unseen, counts=by_list if unseen else None)

    def with_unseen_among(self, indices: Collection[int]) -> Self:
        """Give all other indices their own weights, because something else trains those."""
        unseen = tuple(sorted(set(self.unseen).intersection(indices)))
        return replace(self, unseen=unseen, counts=self.counts if unseen else None)
