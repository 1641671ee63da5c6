"""This module encodes a `features` field, joining a table's columns into one vector.

The training rows decide whether each column holds numbers, dates or text. Two features are equal
if they have the same layout and scaling, whatever their columns are called. A tensor that no column
contributes to holds one 0, so that one model fits every table.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, compress
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from nncli.data.encoders.base import Encoder, FieldData, check_shape, map_checked
from nncli.data.encoders.column_stats import NumericColumn, warn_of_outliers
from nncli.data.encoders.number_block import MOST_ROWS, AdjacentColumns, FewRowsField, NumberBlock
from nncli.data.encoders.numeric_feature import NumericFeature
from nncli.data.encoders.text_feature import TextFeature, check_not_numeric
from nncli.data.transforms import ColumnTransform, ElementMap, EncodedField
from nncli.diagnostics import NncliError, suggest
from nncli.recipe.field_options import FeaturesOptions
from nncli.recipe.field_spec import FieldSpec
from nncli.sources.columns.column import BadCell, Column, Notation
from nncli.sources.source import normalized_name
from nncli.unknown import UNKNOWN
from nncli.wording import quoted

PARTS = ("quantiles", "labels")
"""The further tensors that the options `bins` and `one_hot` give a field."""

Feature = NumericFeature | TextFeature


@dataclass(frozen=True)
class FeaturesEncoder(Encoder):
    """A `FeaturesEncoder` has a feature for each column, and lays their elements side by side."""

    type_name = "features"

    features: tuple[Annotated[Feature, Field(discriminator="kind")], ...]
    parts: tuple[Literal["quantiles", "labels"], ...] = ()

    @cached_property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(feature.column for feature in self.features)

    @classmethod
    def declare(cls, name: str, options: FeaturesOptions, scalar_cells: bool) -> FieldSpec:
        parts = {
            "quantiles": FieldSpec(f"{name}.quantiles", "number", (UNKNOWN,)),
            "labels": FieldSpec(f"{name}.labels", "category", (UNKNOWN,), UNKNOWN),
        }
        wanted = PARTS if options.like else _parts(options)
        return FieldSpec(name, "number", (UNKNOWN,), parts=tuple(parts[x] for x in wanted))

    @classmethod
    def fit(cls, options: FeaturesOptions, data: FieldData) -> Self:
        names = set(map(normalized_name, data.names))
        for index, name in enumerate(options.categories):
            if normalized_name(name) not in names:
                raise NncliError(
                    f"`categories` names `{name}`, which is not a column of `{data.name}`",
                    options.span("categories", index),
                    help=suggest(name, data.names),
                )
        categories = set(map(normalized_name, options.categories))

        def fit_column(name: str, column: Column) -> Feature:
            is_named = normalized_name(column.name) in categories
            if not is_named and (kind := column.feature_kind(data.layout_rows)) != "text":
                return NumericFeature.fit(name, column, kind, data.rows, options).observe(
                    column, data
                )
            if not is_named:
                check_not_numeric(column, data)
            return TextFeature.fit(name, column, data, options).observe(column, data)

        features = tuple(map_checked(fit_column, data.names, data.columns))
        if not any(feature.width or feature.labels for feature in features):
            raise data.all_blank_error()
        return cls(features, _parts(options))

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

        return replace(
            self, features=tuple(map_checked(share, self.features, data.names, data.columns))
        )

    def notation(self, column: str) -> Notation | None:
        feature = self.features[self._column_indices[column]]
        return feature.trained_notation if isinstance(feature, NumericFeature) else None

    def pinned(self, is_pinned: bool) -> Self:
        return replace(self, features=tuple(feature.pinned(is_pinned) for feature in self.features))

    def _encoding_key(self) -> object:
        return self.parts, [(x, x.column, x.encoding_key) for x in self.features]

    def transform(self, data: FieldData) -> dict[str, EncodedField]:
        parsed: list[NumericColumn] = []
        unseen: list[BadCell] = []
        vector: list[ColumnTransform] = []
        parts: dict[str, list[ColumnTransform]] = {name: [] for name in PARTS}
        starts = self.label_starts
        is_few = data.predicting and len(data.rows) <= MOST_ROWS
        block = self._block.encode(data) if is_few and self._block else None

        def add_numbers(at: int, feature: NumericFeature, column: Column) -> None:
            is_in_block = block and at not in self._outside_block
            if block and at in block.runs:
                vector.append(block.runs[at][0])
                parts["quantiles"].append(block.runs[at][1])
                if at not in block.unusual:
                    return
            check_shape([column], feature.shape)
            values = column.values(feature.kind, data.rows, feature.trained_notation)
            parsed.append((column, values, feature))
            has_blanks = feature.check(column, values, data)
            if not is_in_block:
                parts["quantiles"] += [x.of_column(column.name) for x in feature.quantiles(values)]
                own = feature.transforms(values, has_blanks)
                vector.extend(x.of_column(column.name) for x in own)

        def add(at: int) -> None:
            feature, column = self.features[at], data.columns[at]
            if isinstance(feature, NumericFeature):
                add_numbers(at, feature, column)
                return
            check_shape([column], feature.shape)
            table = feature.indices(column)
            if not data.is_variant:
                is_unseen = (table < 0) & ~column.labels.is_blank
                feature.refuse_all_blank(column, data)
                if feature.labels and (cell := column.find_label(is_unseen, data.rows)):
                    unseen.append(cell)
            if is_few and not column.row_shape and feature.vectors is not None:
                found = feature.vectors[table[column.labels.codes()]]
                vector.append(AdjacentColumns(found, np.asarray, [column.name], [feature.width]))
                return
            if not feature.is_embedded:
                vector.append(feature.one_hot(column, table).of_column(column.name))
                return
            indices = np.where(table < 0, starts[-1], table + starts[len(parts["labels"])])
            lookup = ElementMap(column.labels.values, column.labels.lookup(indices))
            parts["labels"].append(lookup.of_column(column.name))

        if block:
            map_checked(add, sorted({*self._outside_block, *block.runs, *block.unusual}))
        else:
            map_checked(add, range(len(self.features)))
        warn_of_outliers(parsed, data)
        if unseen:
            message = unseen[0].message("was never seen in training, so it is read as a blank")
            if others := quoted(cell.column for cell in unseen[1:]):
                message += f"; so is some text in {others}"
            data.warn(message, "check the spelling, or train on rows that hold it")
        per_batch = data.is_variant or any(x.mapped for x in data.columns)
        cls = FewRowsField if is_few else EncodedField

        def encoded(spec: FieldSpec, transforms: list[ColumnTransform]) -> EncodedField:
            if not any(each.width for each in transforms):
                count = data.column.origin.count
                zeros = np.zeros(count, np.uint8) if is_few else np.broadcast_to(np.uint8(0), count)
                transforms = [ElementMap(zeros, np.asarray)]
            dtype = "int64" if spec.classes else data.dtype
            return cls(transforms, spec.shape or (), dtype, per_batch)

        fields = {data.name: encoded(self._unnamed_spec, vector)}
        for key, spec in zip(self.parts, self._unnamed_spec.parts, strict=True):
            fields[data.name + spec.name] = encoded(spec, parts[key])
        return fields

    @cached_property
    def _block(self) -> NumberBlock | None:
        numbers = {
            at: x
            for at, x in enumerate(self.features)
            if isinstance(x, NumericFeature) and x.kind == "number" and not x.shape
        }
        return NumberBlock(numbers) if numbers else None

    @cached_property
    def _outside_block(self) -> frozenset[int]:
        inside = self._block.indices if self._block else ()
        return frozenset(range(len(self.features))).difference(inside)

    @cached_property
    def _unnamed_spec(self) -> FieldSpec:
        return self.spec("")

    @cached_property
    def embedded(self) -> list[TextFeature]:
        """The columns of `FIELD.labels`."""
        return [x for x in self.features if isinstance(x, TextFeature) and x.is_embedded]

    @property
    def label_starts(self) -> list[int]:
        """The first index of each embedded column, and then the index of all other texts."""
        return list(accumulate((len(feature.labels) for feature in self.embedded), initial=0))

    def spec(self, name: str) -> FieldSpec:
        quantiles = sum(x.quantile_count for x in self.features if isinstance(x, NumericFeature))
        shares = tuple(feature.shares for feature in self.embedded)
        is_unseen = np.concatenate([*shares, [0]]) == 0
        labels = FieldSpec(f"{name}.labels", "category", (len(shares) or 1,), len(is_unseen))
        if shares:
            unseen = tuple(np.flatnonzero(is_unseen).tolist())
            labels = replace(labels, unseen=unseen, label_counts=shares)
        parts = {
            "quantiles": FieldSpec(f"{name}.quantiles", "number", (quantiles or 1,)),
            "labels": labels,
        }
        width = sum(feature.width for feature in self.features) or 1
        return FieldSpec(name, "number", (width,), parts=tuple(parts[x] for x in self.parts))


def _parts(options: FeaturesOptions) -> tuple[Literal["quantiles", "labels"], ...]:
    is_wanted = options.bins is not None, options.one_hot is not None
    return tuple(compress(("quantiles", "labels"), is_wanted))
