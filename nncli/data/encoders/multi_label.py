"""This module encodes a `labels` field, in which a row has any number of the classes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nncli.data.encoders.base import Encoder, FieldData, map_checked
from nncli.data.encoders.category import CategoryEncoder, stated_classes, strange_label
from nncli.data.encoders.label_index import UNKNOWN_LABEL, LabelIndex, fit_labels
from nncli.data.encoders.lists import padded, training_elements
from nncli.data.transforms import ElementMap, EncodedField, MultiHot
from nncli.diagnostics import NncliError
from nncli.recipe.field_options import MultiLabelOptions
from nncli.recipe.field_spec import FieldSpec, MultiLabelSpec
from nncli.sources import large
from nncli.sources.chunks import Array
from nncli.sources.columns.column import ArrayColumn, Column
from nncli.sources.columns.list_column import ListColumn
from nncli.sources.columns.splitting import as_lists
from nncli.unknown import UNKNOWN

_FLAGS = LabelIndex(("0", "1"))


@dataclass(frozen=True)
class MultiLabelEncoder(Encoder):
    """A `MultiLabelEncoder` gives a vector with 1 for each class that a row has, and else 0."""

    type_name = "labels"
    can_mask = True

    columns: tuple[str, ...]
    classes: tuple[str, ...]
    separator: str | None
    """What parts the labels in a text. With None, each column has the flags of one class."""
    unknown: bool = False
    """Whether a last class stands for all other labels."""
    has_flags: bool = False
    """Whether a list has a flag for each class, and not the labels."""
    unseen: tuple[int, ...] = ()
    """The classes that no training row has."""
    is_pinned: bool = False
    """Whether those stay 0, because training could not set their weights."""

    @property
    def labels(self) -> tuple[str, ...]:
        return (*self.classes, UNKNOWN_LABEL) if self.unknown else self.classes

    @classmethod
    def declare(cls, name: str, options: MultiLabelOptions, scalar_cells: bool) -> FieldSpec:
        count = len(stated_classes(options.classes) or options.columns or ())
        return _spec(name, count + options.unknown if count else UNKNOWN)

    @classmethod
    def blank_rows(cls, column: Column) -> Array:
        if column.row_shape:
            return as_lists(column, "").is_blank
        return CategoryEncoder.blank_rows(column)

    @classmethod
    def fit(cls, options: MultiLabelOptions, data: FieldData) -> Self:
        if (separator := options.list_separator) is None:
            return cls(data.names, data.names, None)
        elements, stated = training_elements(options, data), stated_classes(options.classes)
        if not (seen := fit_labels(elements.column, elements)):
            raise data.all_blank_error()
        lists = _flat_lists(data.column, separator)
        lengths = lists.lengths[~lists.is_blank]
        if (count := int(lengths.min())) == lengths.max() > 1 and _FLAGS.find(seen).min() >= 0:
            return cls(data.names, stated or stated_classes(count), separator, has_flags=True)
        return cls((), stated or seen, separator, options.unknown).share_with(options, data)

    def share_with(self, options: MultiLabelOptions, data: FieldData) -> Self:
        own = replace(self, columns=data.names, separator=options.list_separator)
        if own.separator is None or own.has_flags:
            return replace(own, unseen=())
        elements = training_elements(options, data)
        is_seen = elements.column.labels.count(elements.rows) > 0
        unseen = set(range(len(own.labels))).difference(own._indices(elements.column)[is_seen])
        if own.columns == self.columns and not options.like:  # earlier rows have trained the rest
            unseen.intersection_update(self.unseen)
        is_pinned = self.is_pinned if self.columns else True
        return replace(own, unseen=tuple(sorted(unseen))).pinned(is_pinned and not data.is_target)

    def pinned(self, is_pinned: bool) -> Self:
        return replace(self, is_pinned=is_pinned and bool(self.unseen))

    @property
    def constants(self) -> tuple[int, ...]:
        """The classes that are always 0."""
        return self.unseen if self.is_pinned else ()

    def _encoding_key(self) -> object:
        return replace(self, unseen=self.constants)

    def _indices(self, column: Column) -> Array:
        """Return the class of each distinct text, or -1 for a blank or a label without one."""
        found = LabelIndex(self.classes).find(column.labels.texts)
        found[found < 0] = len(self.classes) if self.unknown else -1
        return np.where(column.labels.is_blank, -1, found)

    def transform(self, data: FieldData) -> dict[str, EncodedField]:
        if self.separator is None:
            if sum(column.width for column in data.columns) != len(self.labels):
                message = f"`{data.name}` needs one column of flags for each of its classes"
                raise NncliError(message, help="read a column of lists as `column`")
            pairs = map_checked(lambda column: _flags(column, data), data.columns)
            return self._encoded_fields(data, *zip(*pairs, strict=True))
        lists = _flat_lists(data.column, self.separator)
        elements = replace(data, columns=[lists.elements], rows=lists.element_rows(data.rows))
        if self.has_flags:
            return self._from_flags(lists, data, elements)
        labels, table = lists.elements.labels, self._indices(lists.elements)
        if cell := lists.elements.find_label((table < 0) & ~labels.is_blank, elements.rows):
            raise strange_label(cell, data.name, self.labels)
        table[np.isin(table, self.constants)] = -1
        runs = large.arange(len(lists.starts)), lists.starts, lists.lengths
        classes, count = large.rowwise(labels.lookup(table), labels.values), len(self.labels)
        known = ElementMap(lists.is_blank, np.logical_not, expansion=count)
        return self._encoded_fields(data, [MultiHot(*runs, classes, expansion=count)], [known])

    def _from_flags(
        self, lists: ListColumn, data: FieldData, elements: FieldData
    ) -> dict[str, EncodedField]:
        count = len(self.labels)
        if len(odd := data.rows[large.take(~lists.is_blank & (lists.lengths != count), data.rows)]):
            raise NncliError(
                f"{lists.origin.describe(int(odd[0]))}: column `{lists.name}` holds a list of "
                f"{lists.lengths[odd[0]]:,}, but `{data.name}` has {count:,} classes",
                help="give a 0 or a 1 for each class, as the training rows do",
            )
        values, known = (
            EncodedField([each], (), dtype, False)
            for each, dtype in zip(
                _flags(lists.elements, elements), (data.dtype, "bool"), strict=True
            )
        )
        return {
            data.name: padded(lists, count, values, values),
            f"{data.name}.known": padded(lists, count, known, known),
        }

    def spec(self, name: str) -> FieldSpec:
        return _spec(name, len(self.labels))


def strata(options: MultiLabelOptions, columns: list[Column]) -> list[Column]:
    """Return columns to stratify a split by: the flags, or each row's rarest label."""
    if (separator := options.list_separator) is None:
        return [column for column in columns if column.width == 1]
    if (lists := as_lists(columns[0], separator)).elements.row_shape:
        return []
    labels = lists.elements.labels
    counts = np.bincount(codes := labels.codes(), minlength=len(labels.texts))
    ranks = np.where(labels.is_blank, len(counts), counts.argsort(kind="stable").argsort())
    rarest = large.full(lists.origin.count, len(counts))
    np.minimum.at(rarest, lists.owners, large.take(ranks, codes))
    return [ArrayColumn(lists.name, lists.origin, rarest)]


def _spec(name: str, count: int) -> MultiLabelSpec:
    return MultiLabelSpec(name, "number", (count,), count)


def _flat_lists(column: Column, separator: str) -> ListColumn:
    if (lists := as_lists(column, separator)).elements.row_shape:
        message = f"column `{lists.name}` holds lists of lists, but `labels` reads one list a row"
        raise NncliError(message, help="join the inner lists")
    return lists


def _flags(column: Column, data: FieldData) -> tuple[ElementMap, ElementMap]:
    """Return the transforms of a column of yes and no: to 0 and 1, and to whether it is known."""
    labels = column.labels
    table = _FLAGS.find_nearest(labels.texts)
    if not data.masked:
        data.refuse_blanks(column, labels.values, labels.blank())
    if cell := column.find_label((table < 0) & ~labels.is_blank, data.rows):
        raise cell.error("is not a flag", "write 0 or 1, `true` or `false`, or `yes` or `no`")
    value, known = (labels.lookup(each) for each in (table > 0, ~labels.is_blank))
    return (
        ElementMap(labels.values, value, column=column.name),
        ElementMap(labels.values, known, column=column.name),
    )
