"""This module lets a field read lists: its encoder sees their elements, which are then padded.

Padding is thus in none of the encoder's statistics or classes.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nncli.data.encoders.base import Encoder, FieldData
from nncli.data.transforms import ElementMap, EncodedField, PaddedElements
from nncli.diagnostics import NncliError
from nncli.recipe.field_options import ElementOptions, FieldOptions
from nncli.recipe.field_spec import FieldSpec, ListSpec
from nncli.sources import large
from nncli.sources.columns.list_column import ListColumn
from nncli.sources.columns.splitting import as_lists
from nncli.unknown import UNKNOWN

_OTHER_SEPARATORS = "|", ",", " "


@dataclass(frozen=True)
class ListLayout:
    """A `ListLayout` says how a field pads its lists. Its attributes are stored keys."""

    length: int
    separator: str
    may_cut: bool = False
    """Whether a longer list loses its end. Otherwise it is an error."""
    aligned_with: str | None = None
    follows_words: bool = False
    """Whether each element lies at the first token of a word of `aligned_with`."""

    @classmethod
    def of(cls, options: ElementOptions, data: FieldData, earlier: Self | None) -> Self | None:
        """Return the layout, if the field reads lists. A default length stays the `earlier` one."""
        if (separator := options.list_separator) is None:
            return None
        length = options.list_length or (earlier and earlier.length)
        length = length or max(1, *(_longest(each, separator) for each in data.all_splits))
        layout = cls(length, separator, False, options.aligned_with, options.follows_words)
        return layout.with_options(options)

    def with_options(self, options: object) -> Self:
        if not isinstance(options, ElementOptions):
            return self
        may_cut = isinstance(options.length, int) and not options.has_aligned
        return replace(self, length=options.list_length or self.length, may_cut=may_cut)

    def transform(self, encoder: Encoder, data: FieldData) -> dict[str, EncodedField]:
        """Encode the lists. `encoder` is that of single elements."""
        lists, name = as_lists(data.column, self.separator), data.name
        if not self.aligned_with:  # otherwise the other field's length is the one to raise
            self._check_lengths(lists, data)
        rows = lists.element_rows(data.rows, self.length)
        elements = encoder.transform(replace(data, columns=[lists.elements], rows=rows))
        positions = f"{self.aligned_with}.starts" if self.follows_words else None
        values, known = elements[name], elements.get(f"{name}.known")
        lengths = ElementMap(np.minimum(lists.lengths, self.length), np.asarray)
        return {
            name: padded(lists, self.length, values, values, positions),
            f"{name}.known": padded(lists, self.length, values, known, positions, flags=True),
            f"{name}.length": EncodedField([lengths], (), "int64", False),
        }

    def _check_lengths(self, lists: ListColumn, data: FieldData) -> None:
        lengths = large.take(lists.lengths, data.rows)
        if not len(over := data.rows[lengths > self.length]):
            return
        row = int(over.min())
        message = (
            f"{lists.origin.describe(row)}: column `{lists.name}` holds a list of "
            f"{lists.lengths[row]:,}, but `{data.name}` has a `length` of {self.length:,}"
        ) + (f" ({len(over):,} such rows)" if len(over) > 1 else "")
        advice = f"to read all, add `--set data.fields.{data.name}.length={lengths.max()}`"
        if data.is_target or not self.may_cut:
            raise NncliError(message, help=advice)
        data.warn(message, f"the first {self.length:,} are read; {advice}")

    def spec(self, element: FieldSpec) -> FieldSpec:
        """Return the spec of a list of `element`."""
        shape = None if element.shape is None else (self.length, *element.shape)
        spec = replace(ListSpec(**vars(element)), shape=shape, window_shape=(self.length,))
        return replace(spec, padded=True, masked=self.follows_words, aligned_with=self.aligned_with)


def declared_lists(element: FieldSpec, options: ElementOptions) -> FieldSpec:
    """Return the spec of a field that may read lists, as far as its options fix it."""
    if options.list_separator is None:
        return element
    length, other = options.list_length or UNKNOWN, options.aligned_with
    layout = ListLayout(length, "", False, other, options.follows_words)
    return layout.spec(replace(element, marks_spans=element.kind == "category"))


def training_elements(options: FieldOptions, data: FieldData) -> FieldData:
    """Return the elements to fit to, if the field reads lists, and else `data` itself.

    Classes come from all rows of the source, as no split can keep a training row for each.
    """
    if (separator := options.list_separator) is None:
        return data
    lists, most = as_lists(data.column, separator), getattr(options, "list_length", None)
    if getattr(options, "separator", None) is None and separator != " ":
        _check_separator(lists, data)
    if not len(rows := lists.element_rows(data.rows, most)):
        raise data.all_blank_error()
    whole = data.layout_rows if getattr(options, "unknown", False) else data.all_splits[0].rows
    whole = lists.element_rows(whole, most)
    return replace(data, columns=[lists.elements], rows=rows, example_rows=None, fold_rows=whole)


def _check_separator(lists: ListColumn, data: FieldData) -> None:
    """Refuse texts that never have the default separator, but have what may be another."""
    if data.column.row_shape or lists.lengths.max() > 1:
        return
    labels = data.column.labels
    for other in _OTHER_SEPARATORS:
        has_it = np.array([other in text and text[0] != "[" for text in labels.texts])
        if cell := data.column.find_label(has_it, data.rows):
            advice = (
                f'set `separator: "{other}"`, or `separator: ";"` if such a cell is one element'
            )
            raise cell.error("may be a list, but no cell has the separator `;`", advice)


def padded(
    lists: ListColumn,
    length: int,
    like: EncodedField,
    elements: EncodedField | None,
    positions: str | None = None,
    *,
    flags: bool = False,
) -> EncodedField:
    """Return a tensor of `length` elements a row, each shaped `like`. None gives them ones."""
    runs = large.arange(len(lists.starts)), lists.starts, lists.lengths
    transform = PaddedElements(*runs, length, elements, positions, expansion=length * like.width)
    dtype = "bool" if flags else like.dtype
    return EncodedField([transform], (length, *like.shape), dtype, like.per_batch)


def _longest(data: FieldData, separator: str) -> int:
    return int(large.take(as_lists(data.column, separator).lengths, data.rows).max())
