"""This module defines the column whose rows are lists of any length, and such a cell of a result.

The elements of all rows make a column of their own, so encoders read them as they read any other.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np

from nncli.diagnostics import NncliError
from nncli.sources import large
from nncli.sources.chunks import Array
from nncli.sources.columns.column import Column, FileRows, RowOrigin
from nncli.sources.columns.opaque_column import OpaqueColumn


class ListCell(list[Any]):
    """A `ListCell` is a list whose text reads back as that list: its elements joined, or JSON."""

    def __init__(self, elements: Iterable[Any] = (), separator: str = "") -> None:
        super().__init__(elements)
        self.separator = separator

    def __str__(self) -> str:
        joined = self.separator.join(texts := list(map(str, self)))
        if (
            self.separator
            and joined[:1] != "["
            and (not self or joined.split(self.separator) == texts)
        ):
            return joined
        return json.dumps(self, ensure_ascii=False)


def list_cells(lists: Sequence[Array], separator: str = "") -> Array:
    """Return a vector of `ListCell`s. A float32 keeps only the digits that it has."""
    cells = np.empty(len(lists), object)
    for row, own in enumerate(lists):
        own = own.astype(str).astype(float) if own.dtype == np.float32 else own
        cells[row] = ListCell(own.tolist(), separator)
    return cells


@dataclass(frozen=True)
class ElementOrigin(RowOrigin):
    """An `ElementOrigin` names an element of a list by the row that holds it."""

    rows: RowOrigin
    starts: Array
    """The index of each row's first element."""
    elements: int

    @classmethod
    def of(cls, rows: RowOrigin, sizes: Array) -> ElementOrigin:
        """Lay out rows that have `sizes` elements. If all are empty, there is one spare element."""
        return cls(rows.files, rows, sizes.cumsum() - sizes, max(1, int(sizes.sum())))

    @property
    def count(self) -> int:
        return self.elements

    def row_of(self, elements: Array) -> Array:
        return np.searchsorted(self.starts, elements, "right") - 1

    def count_rows(self, rows: Array) -> int:
        return self.rows.count_rows(np.unique(self.row_of(rows + self.first)))

    def locate(self, row: int) -> tuple[FileRows, int]:
        return self.rows.locate(int(self.row_of(np.array([row + self.first]))[0]))


class ListColumn(OpaqueColumn):
    """A `ListColumn` has `lengths` of its `elements` in each row. A blank cell has none."""

    def __init__(self, elements: Column, lengths: Array, is_blank: Array) -> None:
        origin = elements.origin
        assert isinstance(origin, ElementOrigin)
        longest = max(1, int(lengths.max()))
        super().__init__(elements.name, origin.rows, (longest, *elements.row_shape))
        self.elements, self.lengths, self.is_blank = elements, lengths, is_blank
        self.starts, self._element_origin = origin.starts, origin

    @cached_property
    def owners(self) -> Array:
        """The row of each element."""
        return self._element_origin.row_of(large.arange(self._element_origin.count))

    def element_rows(self, rows: Array, most: int | None = None) -> Array:
        """Return the indices in `elements` of the lists in `rows`, or of their first `most`."""
        counts = large.take(self.lengths, rows)
        counts = counts if most is None else np.minimum(counts, most)
        return large.repeat(large.take(self.starts, rows), counts) + large.ranks_within(counts)

    def sums(self, values: Array) -> Array:
        """Add up, for each row, the `values` of its elements."""
        before = np.concatenate([np.zeros(1, (totals := values.cumsum()).dtype), totals])
        return large.take(before, self.starts + self.lengths) - large.take(before, self.starts)

    def any_blank(self, is_blank_element: Array) -> Array:
        """Flag the rows that are blank, or that have a blank element."""
        flags: Array = self.is_blank | (self.sums(is_blank_element) > 0)
        return flags

    def missing(self) -> Array:
        return self.any_blank(self.elements.missing())

    def without(self, markers: Sequence[str]) -> Column:
        return ListColumn(self.elements.without(markers), self.lengths, self.is_blank)

    def raw_text(self) -> Array:
        return large.rowwise(partial(_lists, self.elements.raw_text()), self.starts, self.lengths)

    def cell(self, row: int, element: int) -> str:
        index, inner = divmod(element, self.elements.width)
        return self.elements.cell(int(self.starts[row]) + index, inner)

    def _refuse(self) -> NoReturn:
        usual = int(self.lengths[int((~self.is_blank).argmax())])
        if len(uneven := np.flatnonzero(~self.is_blank & (self.lengths != usual))):
            raise NncliError(
                f"{self.origin.describe(int(uneven[0]))}: column `{self.name}` holds a list of "
                f"{self.lengths[uneven[0]]}, where those before it hold {usual}",
                help="make the inner lists equally long"
                if isinstance(self.origin, ElementOrigin)
                else "read it as `labels`, or as a `number` or `category` with `length: auto`",
            )
        if isinstance(self.elements, ListColumn):
            self.elements._refuse()
        raise NncliError(
            f"the rows of column `{self.name}` of {self.origin.files[0].name} hold no elements",
            help="fill the column, or leave it out",
        )


def _lists(elements: Array, starts: Array, lengths: Array) -> Array:
    spans = map(slice, starts.tolist(), (starts + lengths).tolist())
    return list_cells([large.loaded(elements, span) for span in spans])
