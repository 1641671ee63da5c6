"""This module encodes a `features` field, joining a table's columns into one vector.

The training rows decide whether each column holds numbers, dates or text. Text is one-hot. Two
features are equal if they have the same layout and scaling, whatever their columns are called.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from nncli.data.encoders.base import Encoder, FieldData, check_shape, map_checked
from nncli.data.encoders.column_stats import NumericColumn, NumericFeature, warn_of_outliers
from nncli.data.encoders.labels import LabelIndex, fit_labels
from nncli.data.rows import ColumnTransform, EncodedField, OneHot
from nncli.diagnostics import NncliError, suggest
from nncli.recipe.field_options import FeaturesOptions
from nncli.recipe.field_spec import FieldSpec
from nncli.sources.chunks import Array, chunks
from nncli.sources.columns.column import MOST_LEVELS, BadCell, Column, Notation
from nncli.sources.source import normalized_name
from nncli.unknown import UNKNOWN
from nncli.wording import quoted

MOST_LABELS = 20_000
"""A one-hot column may have this many different texts."""


@dataclass(frozen=True)
class TextFeature:
    """A `TextFeature` gives each element of a cell a one-hot vector over `labels`."""

    column: str = field(compare=False)
    kind: Literal["text"]
    shape: tuple[int, ...]
    labels: tuple[str, ...]
    shares: tuple[float, ...] = field(default=(), compare=False)
    """The mean of each one-hot element over the training rows. Format 1 did not save them."""
    is_pinned: bool | None = field(default=None, compare=False)
    """Whether a text that training did not have gets `fallback`. None without `shares`."""

    def __post_init__(self) -> None:
        if len(self.shares) not in (0, self.width) or (self.is_pinned and not self.shares):
            raise ValueError("the shares do not fit the labels")

    def observe(self, column: Column, data: FieldData) -> Self:
        """Record how often each label occurs in the training rows of a new column."""
        table, counts = self._index.find(column.labels.texts), np.zeros(self.width)
        starts = np.arange(column.width) * len(self.labels)
        for chunk in chunks(column.labels.values, data.rows):
            indices = table[column.labels.indices(chunk)]
            counts += np.bincount((starts + indices)[indices >= 0], minlength=self.width)
        shares = tuple((counts / len(data.rows)).tolist())
        return replace(self, shares=shares).pinned(not data.is_target)

    def observe_more(self, column: Column, data: FieldData) -> Self:
        """Keep the recorded shares through further training on the same column."""
        return self.pinned(False) if data.is_target else self

    def pinned(self, is_pinned: bool) -> Self:
        return replace(self, is_pinned=is_pinned if self.shares else None)

    @property
    def width(self) -> int:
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
    def _index(self) -> LabelIndex:
        return LabelIndex(self.labels)

    def indices(self, column: Column) -> Array:
        """Return the label index of each of the column's distinct texts, or -1."""
        find = self._index.find_nearest if self.shares else self._index.find
        return find(column.labels.texts)

    def one_hot(self, column: Column, table: Array, data: FieldData) -> OneHot:
        """Check the rows, and return their transform. `table` is the result of `indices`."""
        texts = column.labels
        has_blanks = self.shares and len(self.labels) > 1 and texts.is_blank.any()
        if has_blanks and self.fallback.any(axis=1).all():  # training had none
            data.refuse_all_blank(column, texts.values, texts.blank())
        unseen = (self.is_trained, self.fallback) if self.is_pinned else ()
        return OneHot(texts.values, texts.lookup(table), *unseen, expansion=len(self.labels))


Feature = NumericFeature | TextFeature


@dataclass(frozen=True)
class FeaturesEncoder(Encoder):
    """A `FeaturesEncoder` has a feature for each column, and lays their elements side by side."""

    type_name = "features"

    features: tuple[Annotated[Feature, Field(discriminator="kind")], ...]

    @cached_property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(feature.column for feature in self.features)

    @classmethod
    def declare(cls, name: str, options: FeaturesOptions, scalar_cells: bool) -> FieldSpec:
        return FieldSpec(name, "number", (UNKNOWN,))

    @classmethod
    def fit(cls, options: FeaturesOptions, data: FieldData) -> Self:
        for index, name in enumerate(options.categories):
            if normalized_name(name) not in map(normalized_name, data.names):
                raise NncliError(
                    f"`categories` names `{name}`, which is not a column of `{data.name}`",
                    options.span("categories", index),
                    help=suggest(name, data.names),
                )
        categories = set(map(normalized_name, options.categories))

        def fit_column(name: str, column: Column) -> Feature:
            is_named = normalized_name(column.name) in categories
            if not is_named and (kind := column.feature_kind(data.layout_rows)) != "text":
                return NumericFeature.fit(name, column, kind, data.rows).observe(column, data)
            if not is_named:
                _check_not_numeric(column, data)
            return _fit_text(name, column, data).observe(column, data)

        features = tuple(map_checked(fit_column, data.names, data.columns))
        if not any(feature.width for feature in features):
            raise data.all_blank_error()
        return cls(features)

    def share_with(self, options: FeaturesOptions, data: FieldData) -> Self:
        if len(data.columns) != len(self.columns):
            raise NncliError(
                f"`{data.name}` shares the encoding of {len(self.columns)} columns, "
                f"but reads {len(data.columns)}",
                help="list as many `columns`, in the same order",
            )

        def share(feature: Feature, name: str, column: Column) -> Feature:
            check_shape([column], feature.shape)
            is_same = normalized_name(feature.column) == normalized_name(column.name)
            observe = feature.observe_more if is_same else feature.observe
            return replace(observe(column, data), column=name)

        return type(self)(tuple(map_checked(share, self.features, data.names, data.columns)))

    def notation(self, column: str) -> Notation | None:
        feature = self.features[self.columns.index(column)]
        return feature.trained_notation if isinstance(feature, NumericFeature) else None

    def pinned(self, is_pinned: bool) -> Self:
        return type(self)(tuple(feature.pinned(is_pinned) for feature in self.features))

    def _encoding_key(self) -> object:
        return [(feature, feature.column, feature.encoding_key) for feature in self.features]

    def transform(self, data: FieldData) -> dict[str, EncodedField]:
        parsed: list[NumericColumn] = []
        unseen: list[BadCell] = []

        def transforms(feature: Feature, column: Column) -> list[ColumnTransform]:
            check_shape([column], feature.shape)
            if isinstance(feature, NumericFeature):
                values = column.values(feature.kind, data.rows, feature.trained_notation)
                parsed.append((column, values, feature))
                return feature.transforms(column, values, data)
            table = feature.indices(column)
            is_unseen = (table < 0) & ~column.labels.is_blank
            if feature.labels and (cell := column.find_label(is_unseen, data.rows)):
                unseen.append(cell)
            return [feature.one_hot(column, table, data)]

        by_column = map_checked(transforms, self.features, data.columns)
        warn_of_outliers(parsed, data)
        if unseen:
            message = unseen[0].message("was never seen in training, so it is read as a blank")
            if others := quoted(cell.column for cell in unseen[1:]):
                message += f"; so is some text in {others}"
            data.warn(message, "check the spelling, or train on rows that hold it")
        pairs = zip(data.columns, by_column, strict=True)
        parts = [x.of_column(column.name) for column, each in pairs for x in each]
        return self._encoded_fields(data, parts)

    def spec(self, name: str) -> FieldSpec:
        return FieldSpec(name, "number", (sum(feature.width for feature in self.features),))


def _check_not_numeric(column: Column, data: FieldData) -> None:
    """Object to a text column that is mostly numbers, as one-hot vectors lose their magnitudes."""
    if (fraction := column.numeric_share(data.layout_rows)) <= 0.5:
        return
    advice = "make every cell a plain number or a blank, or name it in `categories`"
    if column.distinct_amounts(data.rows) > MOST_LEVELS:
        column.values("number", data.rows)  # its error names the first cell that is not a number
        raise NncliError(f"column `{column.name}` may hold numbers or codes", help=advice)
    data.warn(
        f"column `{column.name}` is read as text, though {fraction:.0%} of it looks like numbers",
        advice,
    )


def _fit_text(name: str, column: Column, data: FieldData) -> TextFeature:
    labels, rows = fit_labels(column, data), len(data.layout_rows)
    variety = f"column `{column.name}` has {len(labels):,} different texts in {rows:,} rows"
    advice = "leave it out with `exclude`, or make it a `category` field for an `embedding`"
    if len(labels) > MOST_LABELS:
        raise NncliError(f"{variety}, too many for a one-hot encoding", help=advice)
    if len(labels) >= max(20, 0.8 * rows):
        data.warn(f"{variety}, like an identifier", advice)
    if not labels:
        data.warn(
            f"column `{column.name}` is blank in every training row, so it adds nothing",
            "leave it out with `exclude`",
        )
    return TextFeature(name, "text", column.row_shape, labels)
