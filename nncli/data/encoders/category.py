"""This module encodes a `category` field, turning labels into class indices."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nncli.data.encoders.base import FieldData, check_shape, declared_shape, map_checked
from nncli.data.encoders.label_index import (
    BLANK_LABEL,
    UNKNOWN_LABEL,
    IndexEncoder,
    LabelIndex,
    fit_labels,
)
from nncli.data.encoders.lists import ListLayout, declared_lists, training_elements
from nncli.data.text.entities import marks_spans
from nncli.data.transforms import ElementMap, EncodedField
from nncli.diagnostics import NncliError, suggest
from nncli.recipe.field_options import CategoryOptions, trimmed
from nncli.recipe.field_spec import FieldSpec
from nncli.sources import large
from nncli.sources.chunks import Array, rows_where
from nncli.sources.columns.column import BadCell, Column
from nncli.sources.columns.list_column import ListColumn
from nncli.unknown import UNKNOWN


@dataclass(frozen=True)
class CategoryEncoder(IndexEncoder):
    """A `CategoryEncoder` gives each element of its columns the index of its label."""

    type_name = "category"
    can_mask = True

    columns: tuple[str, ...]
    shape: tuple[int, ...]
    classes: tuple[tuple[str, ...], ...]
    """One list of labels for all the columns, or a list for each, numbered one after another."""
    unknown: bool
    """Whether a last class is reserved for all other labels."""
    weights: tuple[float, ...] | None
    """With `balance`, each class's weight in the loss."""
    has_blank: bool = False
    """Whether the last label of each list stands for a blank."""
    lists: ListLayout | None = None
    """If a cell is a list, how it is padded. The other attributes describe one element."""
    is_numbered: bool = False
    """Whether a cell may give a class by its index, as data sets give the tags of entities."""

    @cached_property
    def labels(self) -> tuple[str, ...]:
        labels = tuple(label for labels in self.classes for label in labels)
        return (*labels, UNKNOWN_LABEL) if self.unknown else labels

    @classmethod
    def declare(cls, name: str, options: CategoryOptions, scalar_cells: bool) -> FieldSpec:
        given = len(options.classes) if isinstance(options.classes, tuple) else options.classes
        classes = UNKNOWN if given is None else given + int(options.unknown)
        shape = declared_shape(options.columns, scalar_cells)
        return declared_lists(FieldSpec(name, "category", shape, classes), options)

    @classmethod
    def blank_rows(cls, column: Column) -> Array:
        if isinstance(column, ListColumn):
            return column.any_blank(cls.blank_rows(column.elements))
        labels = column.labels
        return rows_where(labels.values, large.arange(len(labels.values)), labels.blank())

    @classmethod
    def fit(cls, options: CategoryOptions, data: FieldData) -> Self:
        cells, data = data, training_elements(options, data)
        if options.classes is None:
            classes = tuple(fit_labels(column, data) for column in data.columns)
            if not any(classes):
                raise data.all_blank_error()
            classes = tuple(
                (*labels, BLANK_LABEL) if options.blank else labels for labels in classes
            )
        else:
            classes = (stated_classes(options.classes),)
        is_numbered = bool(options.list_separator and options.classes) and marks_spans(classes[0])
        encoder = cls((), (), classes, options.unknown, None, options.blank)
        encoder = replace(encoder, is_numbered=is_numbered).share_with(options, cells)
        may_lack_rows = options.classes or options.unknown or options.blank
        if not may_lack_rows and data.fold_rows is None:
            return encoder  # every class has training rows
        return encoder._with_unseen(options, data)

    def share_with(self, options: CategoryOptions, data: FieldData) -> Self:
        if len(self.classes) not in (1, len(data.columns)):
            raise NncliError(
                f"`{data.name}` shares the classes of {len(self.classes)} columns, "
                f"but reads {len(data.columns)}",
                help="give it as many `columns`, or list `classes` that suit them all",
            )
        is_own = self.columns == data.names or not options.like
        lists = ListLayout.of(options, data, self.lists if is_own else None)
        data = training_elements(options, data)
        shape = data.row_shape(bool(options.columns))
        other = replace(self, columns=data.names, shape=shape, lists=lists)
        if options.like and other.columns != self.columns:
            other = other._with_unseen(options, data)
        elif self.unseen:
            other = other.with_unseen_among(other._with_unseen(options, data).unseen)
        if not options.balance:
            return replace(other, weights=None)
        if other == self and self.weights:
            return other
        counted = data.rows if data.example_rows is None else data.example_rows
        return replace(other, weights=_balanced_weights(other._count(data.columns, counted)))

    def _with_unseen(self, options: CategoryOptions, data: FieldData) -> Self:
        """Record the classes that the rows lack. A target records only the reserved one."""
        lengths = list(map(len, self.classes))
        first = sum(lengths) if data.is_target else int(options.pad)  # padding trains class 0
        return self.with_counts(self._count(data.columns, data.rows), lengths, first)

    def with_options(self, options: object) -> Self:
        return replace(self, lists=self.lists.with_options(options)) if self.lists else self

    def _encoding_key(self) -> object:
        return self.columns, self.shape, self.classes, self.unknown, self.lists

    def _count(self, columns: Iterable[Column], rows: Array) -> Array:
        """Count each class in `rows`."""
        counts = np.zeros(len(self.labels), np.int64)
        for position, column in enumerate(columns):
            table = self._indices(position, column)
            np.add.at(counts, table[table >= 0], column.labels.count(rows)[table >= 0])
        return counts

    @cached_property
    def _label_indexes(self) -> list[LabelIndex]:
        return list(map(LabelIndex, self.classes))

    def _indices(self, position: int, column: Column) -> Array:
        """Return the class of each distinct text of the column at `position`, or -1 for none."""
        position = min(position, len(self.classes) - 1)
        found = self._label_indexes[position].find(column.labels.texts)
        if self.is_numbered:
            numbers = LabelIndex(stated_classes(len(self.classes[0])))
            found = np.maximum(found, numbers.find(column.labels.texts))
        first = sum(map(len, self.classes[:position]))
        table = np.where(found >= 0, found + first, len(self.labels) - 1 if self.unknown else -1)
        blank = first + len(self.classes[position]) - 1 if self.has_blank else -1
        return np.where(column.labels.is_blank, blank, table)

    def transform(self, data: FieldData) -> dict[str, EncodedField]:
        if self.lists:
            return self.lists.transform(replace(self, lists=None), data)

        def lookup(position: int, column: Column) -> ElementMap:
            labels, table = column.labels, self._indices(position, column)
            if labels.is_blank.any() and not (data.masked or self.has_blank):
                data.refuse_blanks(column, labels.values, labels.blank())
            if cell := column.find_label((table < 0) & ~labels.is_blank, data.rows):
                raise strange_label(cell, data.name, self.labels)
            classes = labels.lookup(np.maximum(table, 0))
            return ElementMap(labels.values, classes, column=column.name)

        check_shape(data.columns, self.shape)
        transforms = map_checked(lookup, range(len(data.columns)), data.columns)
        texts = ((column.labels, column.name) for column in data.columns)
        known = [
            ElementMap(x.values, x.lookup(~x.is_blank | self.has_blank), column=name)
            for x, name in texts
        ]
        return self._encoded_fields(data, transforms, known)

    def spec(self, name: str) -> FieldSpec:
        spec = FieldSpec(name, "category", self.shape, len(self.labels), self.weights)
        spec = replace(spec, unseen=self.unseen, label_counts=self.counts)
        if not self.lists:
            return spec
        return self.lists.spec(
            replace(spec, marks_spans=not self.shape and marks_spans(self.labels))
        )


def stated_classes(classes: int | tuple[str, ...] | None) -> tuple[str, ...]:
    """Return the labels that a `classes` option gives."""
    return tuple(
        map(str, range(classes)) if isinstance(classes, int) else map(trimmed, classes or ())
    )


def strange_label(cell: BadCell, field: str, labels: Sequence[str]) -> NncliError:
    """Return the error for a cell whose label is not among a field's `labels`."""
    advice = "correct it, or train with it in `classes` or with `unknown: true`; "
    return cell.error(
        f"is not among the classes of `{field}`", advice + suggest(cell.value, labels)
    )


def _balanced_weights(counts: Array) -> tuple[float, ...]:
    """Weight each class by rows / (classes seen x its rows). A class without rows weighs 1."""
    weights, seen = np.ones(len(counts)), counts > 0
    weights[seen] = counts.sum() / (seen.sum() * counts[seen])
    return tuple(weights.tolist())
