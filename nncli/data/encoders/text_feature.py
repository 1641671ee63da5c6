"""This module encodes a column of labels within a `features` field."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from nncli.data.encoders.base import FieldData
from nncli.data.encoders.label_index import LabelIndex, fit_labels
from nncli.data.transforms import OneHot
from nncli.diagnostics import NncliError
from nncli.recipe.field_options import FeaturesOptions
from nncli.sources.chunks import Array, chunks
from nncli.sources.columns.column import MOST_LEVELS, Column

MOST_LABELS = 20_000
"""A one-hot column may have this many different texts."""
MOST_EMBEDDED_LABELS = 1_000_000

_MOST_IN_TABLE = 128  # labels whose one-hot vectors are kept


@dataclass(frozen=True)
class TextFeature:
    """A `TextFeature` gives each element of a cell a one-hot vector over `labels`, or an index."""

    column: str = field(compare=False)
    kind: Literal["text"]
    shape: tuple[int, ...]
    labels: tuple[str, ...]
    shares: tuple[float, ...] = field(default=(), compare=False)
    """The mean of each one-hot element over the training rows. Format 1 did not save them."""
    is_pinned: bool | None = field(default=None, compare=False)
    """Whether a text that training did not have gets `fallback`. None without `shares`."""
    is_embedded: bool = False
    """Whether the column is an index in `FIELD.labels`, and not one-hot."""

    def __post_init__(self) -> None:
        if len(self.shares) not in (0, self._size) or (self.is_pinned and not self.shares):
            raise ValueError("the shares do not fit the labels")

    @classmethod
    def fit(cls, name: str, column: Column, data: FieldData, options: FeaturesOptions) -> Self:
        """Find the labels. Among them, the empty text stands for a blank."""
        labels, rows = fit_labels(column, data), data.layout_rows
        is_embedded = options.one_hot is not None and len(labels) > options.one_hot
        is_embedded = is_embedded and not column.row_shape
        variety = (
            f"column `{column.name}` has {len(labels):,} different texts in {len(rows):,} rows"
        )
        advice = "leave it out with `exclude`"
        advice += "" if is_embedded else ", or give it to an `embedding`: see `one_hot`"
        if len(labels) > (MOST_EMBEDDED_LABELS if is_embedded else MOST_LABELS):
            encoding = "an embedding" if is_embedded else "a one-hot encoding"
            raise NncliError(f"{variety}, too many for {encoding}", help=advice)
        if len(labels) >= max(20, 0.8 * len(rows)):
            data.warn(f"{variety}, like an identifier", advice)
        if not labels:
            data.warn(
                f"column `{column.name}` is blank in every training row, so it adds nothing",
                "leave it out with `exclude`",
            )
        elif (options.flags or is_embedded) and column.labels.count(rows)[
            column.labels.is_blank
        ].any():
            labels = (*labels, "")
        return cls(name, "text", column.row_shape, labels, is_embedded=is_embedded)

    def observe(self, column: Column, data: FieldData) -> Self:
        """Record how often each label occurs in the training rows of a new column."""
        table, counts = self._index.find(column.labels.texts), np.zeros(self._size)
        starts = np.arange(column.width) * len(self.labels)
        if column.width == 1:
            np.add.at(counts, table[table >= 0], column.labels.count(data.rows)[table >= 0])
        for chunk in chunks(column.labels.values, data.rows) if column.width > 1 else ():
            indices = table[column.labels.indices(chunk)]
            counts += np.bincount((starts + indices)[indices >= 0], minlength=self._size)
        shares = tuple((counts / len(data.rows)).tolist())
        return replace(self, shares=shares).pinned(not data.is_target)

    def observe_more(self, column: Column, data: FieldData) -> Self:
        """Keep the recorded shares through further training on the same column."""
        return self.pinned(False) if data.is_target else self

    def pinned(self, is_pinned: bool) -> Self:
        return replace(self, is_pinned=is_pinned if self.shares else None)

    @property
    def width(self) -> int:
        return 0 if self.is_embedded else self._size

    @property
    def _size(self) -> int:
        return math.prod(self.shape) * len(self.labels)

    @property
    def encoding_key(self) -> tuple[object, ...]:
        """What the encoded values depend on, beyond the attributes that `==` compares."""
        return self.shares if self.is_pinned else ()

    @cached_property
    def is_trained(self) -> Array:
        """Whether training had each label at each element of a cell, as `[elements, labels]`."""
        return np.reshape(self.shares, (-1, len(self.labels))) > 0

    @cached_property
    def fallback(self) -> Array:
        """The vector of a blank or an unseen text at each element, as `[elements, labels]`.

        It is the mean, unless blanks in training have taught the model what zeros stand for.
        """
        shares = np.reshape(self.shares, (-1, len(self.labels)))
        return np.asarray(shares * (shares.sum(axis=1, keepdims=True) > 1 - 1e-9))

    @cached_property
    def vectors(self) -> Array | None:
        """For a narrow one-hot column, the vector of each label, and last that of index -1."""
        if self.shape or not 0 < self.width <= _MOST_IN_TABLE:
            return None
        indices = np.array([*range(self.width), -1])
        unseen = (self.is_trained, self.fallback) if self.is_pinned else ()
        table = np.empty((len(indices), self.width))
        OneHot(indices, np.asarray, *unseen, expansion=self.width).fill(indices, table)
        return table

    @cached_property
    def _index(self) -> LabelIndex:
        return LabelIndex(self.labels)

    def indices(self, column: Column) -> Array:
        """Return the label index of each of the column's distinct texts, or -1."""
        find = self._index.find_nearest if self.shares else self._index.find
        return find(column.labels.texts)

    def refuse_all_blank(self, column: Column, data: FieldData) -> None:
        texts = column.labels
        has_blanks = self.shares and len(self.labels) > 1 and texts.is_blank.any()
        if has_blanks and self.labels[-1] and self.fallback.any(axis=1).all():  # training had none
            data.refuse_all_blank(column, texts.values, texts.blank())

    def one_hot(self, column: Column, table: Array) -> OneHot:
        """Return the column's transform. `table` is the result of `indices`."""
        texts = column.labels
        unseen = (self.is_trained, self.fallback) if self.is_pinned else ()
        return OneHot(texts.values, texts.lookup(table), *unseen, expansion=len(self.labels))


def check_not_numeric(column: Column, data: FieldData) -> None:
    """Object to a text column that is mostly numbers, as one-hot vectors lose their magnitudes."""
    if (fraction := column.numeric_share(data.layout_rows)) <= 0.5:
        return
    advice = "make every cell a plain number or a blank, or name it in `categories`"
    advice += "; `data.missing` lists markers for blanks"
    if column.distinct_amounts(data.rows) > MOST_LEVELS:
        column.values("number", data.rows)  # its error names the first cell that is not a number
        raise NncliError(f"column `{column.name}` may hold numbers or codes", help=advice)
    data.warn(
        f"column `{column.name}` is read as text, though {fraction:.0%} of it looks like numbers",
        advice,
    )
