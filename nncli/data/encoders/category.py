"""The `category` field."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nncli.data.encoders import base
from nncli.data.encoders.base import Encoder, FieldContext, State
from nncli.data.encoders.indexed import UNKNOWN_LABEL, IndexEncoder
from nncli.data.encoders.labels import class_indices, learn_labels
from nncli.data.rows import EncodedField
from nncli.data.transforms import Indices, Known
from nncli.diagnostics import NncliError, suggest
from nncli.recipe.field_options import CategoryOptions, trimmed
from nncli.recipe.field_spec import FieldSpec
from nncli.sources.chunks import Array, rows_where
from nncli.sources.columns.column import Column
from nncli.unknown import UNKNOWN


@dataclass(frozen=True)
class CategoryEncoder(IndexEncoder):
    type_name = "category"

    columns: tuple[str, ...]
    shape: tuple[int, ...]
    classes: tuple[tuple[str, ...], ...]
    """One list of labels for all the columns, or a list for each, numbered one after another."""
    unknown: bool
    weights: tuple[float, ...] | None = None

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """One for each class index."""
        reserved = [UNKNOWN_LABEL] * self.unknown
        return (*(label for labels in self.classes for label in labels), *reserved)

    @classmethod
    def declare(
        cls, name: str, options: CategoryOptions, scalar_cells: bool, masked: bool
    ) -> FieldSpec:
        given = len(options.classes) if isinstance(options.classes, tuple) else options.classes
        classes = UNKNOWN if given is None else given + options.unknown
        shape = base.declared_shape(options.columns, scalar_cells)
        return FieldSpec(name, "category", shape, classes, masked=masked)

    @classmethod
    def blank_rows(cls, column: Column) -> Array:
        labels = column.labels
        return rows_where(labels.values, np.arange(len(labels.values)), labels.blank())

    @classmethod
    def fit(
        cls,
        options: CategoryOptions,
        columns: dict[str, Column],
        rows: Array,
        context: FieldContext,
    ) -> Self:
        if options.classes is None:
            classes = tuple(learn_labels(column, rows, context) for column in columns.values())
            if not any(classes):
                raise base.nothing_to_learn(context)
        elif isinstance(options.classes, int):
            classes = (tuple(map(str, range(options.classes))),)
        else:
            classes = (tuple(map(trimmed, options.classes)),)
        encoder = cls((), (), classes, options.unknown).share_with(options, columns, rows, context)
        return encoder._counted(options, columns, rows, context)

    def _counted(
        self,
        options: CategoryOptions,
        columns: dict[str, Column],
        rows: Array,
        context: FieldContext,
    ) -> Self:
        """Record the classes without training rows. Of a target's, only the reserved one counts."""
        first = sum(map(len, self.classes)) if context.is_target else int(options.pad)
        counts = self._counts([*columns.values()], rows)
        return self.with_counts(counts, [*map(len, self.classes)], first)

    def share_with(
        self,
        options: CategoryOptions,
        columns: dict[str, Column],
        rows: Array,
        context: FieldContext,
    ) -> Self:
        if len(self.classes) not in (1, len(columns)):
            raise NncliError(
                f"`{context.name}` shares the classes of {len(self.classes)} columns, "
                f"but reads {len(columns)}",
                help="give it as many `columns`, or list `classes` that suit them all",
            )
        shape = base.natural_shape(columns.values(), bool(options.columns))
        other = replace(self, columns=tuple(columns), shape=shape)
        if options.like and other.columns != self.columns:
            other = other._counted(options, columns, rows, context)
        elif self.unseen:
            other = other.with_unseen_among(other._counted(options, columns, rows, context).unseen)
        if not options.balance:
            return replace(other, weights=None)
        if other == self and self.weights:
            return other
        counted = rows if context.example_rows is None else context.example_rows
        return replace(other, weights=other._balanced(list(columns.values()), counted))

    def encodes_as(self, other: Encoder) -> bool:
        if not isinstance(other, CategoryEncoder):
            return False
        return replace(self, weights=other.weights) == other

    def _counts(self, columns: Sequence[Column], rows: Array) -> Array:
        counts = np.zeros(len(self.labels), np.int64)
        for place, column in enumerate(columns):
            table = self._table(place, column)
            np.add.at(counts, table[table >= 0], column.labels.count(rows)[table >= 0])
        return counts

    def _balanced(self, columns: Sequence[Column], rows: Array) -> tuple[float, ...]:
        """Rows / (classes seen x the class's rows). A class without rows weighs 1."""
        counts = self._counts(columns, rows)
        weights = np.ones(len(counts))
        seen = counts > 0
        weights[seen] = counts.sum() / (seen.sum() * counts[seen])
        return tuple(weights.tolist())

    def _table(self, place: int, column: Column) -> Array:
        """The class index of each of the column's texts; -1 for a blank, or one with no class."""
        place = min(place, len(self.classes) - 1)
        found = class_indices(column.labels.texts, self.classes[place])
        first = sum(map(len, self.classes[:place]))
        table = np.where(found >= 0, found + first, len(self.labels) - 1 if self.unknown else -1)
        return np.where(column.labels.is_blank, -1, table)

    def transform(
        self, columns: Sequence[Column], rows: Array, context: FieldContext
    ) -> dict[str, EncodedField]:
        def piece(place: int, column: Column) -> Indices:
            labels, table = column.labels, self._table(place, column)
            if labels.is_blank.any():
                base.check_blanks(column, labels.values, rows, labels.blank(), context)
            unseen = (table < 0) & ~labels.is_blank
            if unseen.any() and (fault := column.find(labels.values, rows, labels.among(unseen))):
                raise fault.error(
                    f"is not among the classes of `{context.name}`",
                    "correct it, or train with it in `classes` or with `unknown: true`; "
                    + suggest(fault.value, self.labels),
                )
            return Indices(labels, np.maximum(table, 0))

        base.check_shape(columns, self.shape)
        pieces = base.map_checked(piece, range(len(columns)), columns)
        known = [Known(column.labels.values, column.labels.blank()) for column in columns]
        spec = self.spec(context.name, context.masked)
        return base.tensors(columns, spec, context, pieces, known)

    def spec(self, name: str, masked: bool) -> FieldSpec:
        spec = FieldSpec(name, "category", self.shape, len(self.labels), self.weights, masked)
        is_reserved = self.unknown and len(self.labels) - 1 in self.unseen
        spec = replace(spec, class_counts=self.counts if is_reserved else None)
        return replace(spec, unseen=self.unseen, label_counts=self.counts)

    def state(self) -> State:
        return {
            "type": self.type_name,
            "columns": list(self.columns),
            "shape": list(self.shape),
            "classes": [list(labels) for labels in self.classes],
            "unknown": self.unknown,
            "weights": None if self.weights is None else list(self.weights),
            **self._count_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            tuple(state["columns"]),
            tuple(map(int, state["shape"])),
            tuple(tuple(map(str, labels)) for labels in state["classes"]),
            bool(state["unknown"]),
            None if state["weights"] is None else tuple(map(float, state["weights"])),
        )._with_count_state(state)
