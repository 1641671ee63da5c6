"""The `features` field: a table's columns as one vector, each encoded as suits its cells."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nncli.data.date_cycles import DAY, WEEK, YEAR
from nncli.data.encoders import base
from nncli.data.encoders.base import Encoder, FieldContext, State
from nncli.data.encoders.column_features import Feature
from nncli.data.encoders.column_stats import ColumnHistory, check_filled, warn_of_strays
from nncli.data.encoders.labels import class_indices, learn_labels, nearest_indices
from nncli.data.rows import EncodedField
from nncli.data.scaling import Scaling
from nncli.data.transforms import ColumnTransform, Cycles, OneHot, Scaled, TrainedOneHot
from nncli.diagnostics import NncliError, suggest
from nncli.recipe.field_options import FeaturesOptions
from nncli.recipe.field_spec import FieldSpec
from nncli.sources.chunks import Array
from nncli.sources.columns.column import BadCell, Column, Kind
from nncli.sources.columns.notation import Notation
from nncli.sources.source import normalized_name
from nncli.unknown import UNKNOWN
from nncli.wording import quoted

MOST_LABELS = 20_000
MOST_AMOUNTS = 12
"""A text column that is mostly numbers may have this many different ones, as levels."""


@dataclass(frozen=True)
class FeaturesEncoder(Encoder):
    type_name = "features"

    columns: tuple[str, ...]
    features: tuple[Feature, ...]

    @classmethod
    def declare(
        cls, name: str, options: FeaturesOptions, scalar_cells: bool, masked: bool
    ) -> FieldSpec:
        return FieldSpec(name, "number", (UNKNOWN,))

    @classmethod
    def blank_rows(cls, column: Column) -> None:
        return None

    @classmethod
    def fit(
        cls,
        options: FeaturesOptions,
        columns: dict[str, Column],
        rows: Array,
        context: FieldContext,
    ) -> Self:
        for place, name in enumerate(options.categories):
            if normalized_name(name) not in map(normalized_name, columns):
                raise NncliError(
                    f"`categories` names `{name}`, which is not a column of `{context.name}`",
                    options.span("categories", place),
                    help=suggest(name, columns),
                )
        as_text = set(map(normalized_name, options.categories))

        def feature(column: Column) -> Feature:
            is_chosen = normalized_name(column.name) in as_text
            kind = "text" if is_chosen else column.feature_kind(rows)
            if kind != "text":
                return _learn_numbers(column, kind, rows)
            if not is_chosen:
                _check_text(column, rows, context)
            return _learn_text(column, rows, context)

        def observed(column: Column) -> Feature:
            return feature(column).observed(column, rows, context)

        features = tuple(base.map_checked(observed, columns.values()))
        if not any(feature.width for feature in features):
            raise base.nothing_to_learn(context)
        return cls(tuple(columns), features)

    def share_with(
        self,
        options: FeaturesOptions,
        columns: dict[str, Column],
        rows: Array,
        context: FieldContext,
    ) -> Self:
        if len(columns) != len(self.columns):
            raise NncliError(
                f"`{context.name}` shares the encoding of {len(self.columns)} columns, "
                f"but reads {len(columns)}",
                help="list as many `columns`, in the same order",
            )

        def lent(feature: Feature, name: str, column: Column) -> Feature:
            base.check_shape([column], feature.shape)
            update = (
                feature.continued
                if normalized_name(name) == normalized_name(column.name)
                else feature.observed
            )
            return update(column, rows, context)

        features = base.map_checked(lent, self.features, self.columns, columns.values())
        return type(self)(tuple(columns), tuple(features))

    def notation(self, column: str) -> Notation:
        return self.features[self.columns.index(column)].history.notation

    def pinned(self, is_pinned: bool) -> Self:
        return type(self)(self.columns, tuple(each.pinned(is_pinned) for each in self.features))

    def encodes_as(self, other: Encoder) -> bool:
        return (
            isinstance(other, FeaturesEncoder)
            and self == other
            and [x.reading for x in self.features] == [x.reading for x in other.features]
        )

    def transform(
        self, columns: Sequence[Column], rows: Array, context: FieldContext
    ) -> dict[str, EncodedField]:
        unseen: list[BadCell] = []
        read: list[tuple[Column, Array, ColumnHistory]] = []

        def pieces(feature: Feature, column: Column) -> list[ColumnTransform]:
            base.check_shape([column], feature.shape)
            if feature.kind == "text":
                return [_one_hot(feature, column, rows, context, unseen)]
            values = column.values(feature.kind, rows, feature.history.notation)
            read.append((column, values, feature.history))
            return _numbers(feature, column, values, rows, context)

        found = [
            piece for part in base.map_checked(pieces, self.features, columns) for piece in part
        ]
        warn_of_strays(read, rows, context)
        if unseen:
            others = quoted(fault.column for fault in unseen[1:])
            context.warn(
                unseen[0].message("was never seen in training, so it is read as a blank")
                + (f"; so is some text in {others}" if others else ""),
                "check the spelling, or train on rows that hold it",
            )
        return base.tensors(columns, self.spec(context.name, False), context, found)

    def spec(self, name: str, masked: bool) -> FieldSpec:
        return FieldSpec(name, "number", (sum(feature.width for feature in self.features),))

    def state(self) -> State:
        pairs = zip(self.columns, self.features, strict=True)
        return {
            "type": self.type_name,
            "features": [{"column": column, **feature.state()} for column, feature in pairs],
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        columns = tuple(each["column"] for each in state["features"])
        return cls(columns, tuple(map(Feature.from_state, state["features"])))


def _one_hot(
    feature: Feature, column: Column, rows: Array, context: FieldContext, unseen: list[BadCell]
) -> ColumnTransform:
    """`unseen` gets the first text that training did not have."""
    labels = column.labels
    indices = nearest_indices if feature.shares else class_indices
    table = indices(labels.texts, feature.labels)
    is_unseen = labels.among((table < 0) & ~labels.is_blank)
    if feature.labels and (fault := column.find(labels.values, rows, is_unseen)):
        unseen.append(fault)
    was_filled = feature.shares and feature.fallback.any(axis=1).all()
    if was_filled and len(feature.labels) > 1 and labels.is_blank.any():
        check_filled(column, labels.values, rows, labels.blank(), context)
    if not feature.pinned_shares:
        return OneHot(labels, table, spread=len(feature.labels))
    return TrainedOneHot(labels, table, np.array(feature.shares) > 0, feature.fallback)


def _numbers(
    feature: Feature, column: Column, values: Array, rows: Array, context: FieldContext
) -> list[ColumnTransform]:
    history = feature.history
    was_filled = history.range is not None and not history.range.has_blanks
    is_used = not history.constants or None in history.constants
    has_blanks = base.check_finite(column, values, rows, context.dtype)
    if has_blanks and was_filled and is_used:
        check_filled(column, values, rows, np.isnan, context)
    if feature.pinned_time is not None:
        values = np.floor(values) + feature.pinned_time
    scaled = Scaled(values, feature.scaling, history.constants, has_blanks=has_blanks)
    if not feature.periods:
        return [scaled]
    return [scaled, Cycles(values, feature.periods, feature.pinned_parts, fills=was_filled)]


def _check_text(column: Column, rows: Array, context: FieldContext) -> None:
    """One-hot entries would lose the sizes of a column that is mostly numbers."""
    if (share := column.numeric_share(rows)) <= 0.5:
        return
    advice = "make every cell a plain number or a blank, or name it in `categories`"
    if column.distinct_amounts(rows) > MOST_AMOUNTS:
        column.values("number", rows)  # it names the first cell that is no number
        raise NncliError(f"column `{column.name}` may hold numbers or codes", help=advice)
    context.warn(
        f"column `{column.name}` is read as text, though {share:.0%} of it looks like numbers",
        advice,
    )


def _learn_numbers(column: Column, kind: Kind, rows: Array) -> Feature:
    values = column.values(kind, rows)
    scaling = Scaling.fit(values, rows, "standard")
    if kind == "number":
        return Feature(kind, column.row_shape, scaling)
    periods = (YEAR, WEEK, DAY) if np.any(values[rows] % 1 > 0) else (YEAR, WEEK)
    return Feature(kind, column.row_shape, scaling, periods)


def _learn_text(column: Column, rows: Array, context: FieldContext) -> Feature:
    labels = learn_labels(column, rows, context)
    variety = f"column `{column.name}` has {len(labels):,} different texts in {len(rows):,} rows"
    advice = "leave it out with `exclude`, or make it a `category` field for an `embedding`"
    if len(labels) > MOST_LABELS:
        raise NncliError(f"{variety}, too many to give each an entry in every row", help=advice)
    if len(labels) >= max(20, 0.8 * len(rows)):
        context.warn(f"{variety}, like an identifier", advice)
    if not labels:
        context.warn(
            f"column `{column.name}` is blank in every training row, so it adds nothing",
            "leave it out with `exclude`",
        )
    return Feature("text", column.row_shape, labels=labels)
