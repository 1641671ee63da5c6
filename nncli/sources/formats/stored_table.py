"""This module stores the rows of a table file in blocks, and reads them back by column."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from nncli.sources import large
from nncli.sources.arrow import Cells, from_numpy, is_blank
from nncli.sources.blocks import BlockStore, CellBlocks
from nncli.sources.chunks import Array


class StoredTable:
    """A `StoredTable` has its cells in a `BlockStore`. Some of the stored rows may be dropped."""

    def __init__(
        self, names: Sequence[str], blocks: Iterable[Sequence[Cells]], store: BlockStore
    ) -> None:
        """Store one or more `blocks`, each of which has an array for every column."""
        self.column_names, self._store = list(names), store
        self._numbers: list[Sequence[int]] = []
        self.starts = [0]
        """The index of each block's first row, and then the number of stored rows."""
        for columns in blocks:
            self._numbers.append(list(map(store.add, columns)))
            self.starts.append(self.starts[-1] + (len(columns[0]) if columns else 0))
            self.types = [cells.type for cells in columns]
        self.dropped = np.arange(0)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "kept"}

    def __len__(self) -> int:
        return self.starts[-1] - len(self.dropped)

    def drop(self, indices: Any) -> None:
        self.dropped = np.union1d(self.dropped, np.asarray(indices, int))
        vars(self).pop("kept", None)

    @cached_property
    def kept(self) -> Array:
        """The indices of the stored rows that are data."""
        return large.all_but(self.starts[-1], self.dropped)

    def column(self, index: int) -> CellBlocks:
        """Return a column's cells in the rows that are kept."""
        parts, sizes, cuts = [], [], self.dropped.searchsorted(self.starts).tolist()
        for numbers, (start, stop), span in zip(
            self._numbers, pairwise(self.starts), pairwise(cuts), strict=True
        ):
            dropped = (self.dropped[slice(*span)] - start).tobytes()
            parts.append(partial(_read, self._store, numbers[index], dropped))
            sizes.append(stop - start - span[1] + span[0])
        return CellBlocks(parts, sizes, self._store.is_large)

    def blocks(self) -> Iterator[Iterator[Cells]]:
        """Yield the columns of each block, with all its rows."""
        return (map(self._store.get, numbers) for numbers in self._numbers)

    def rows(self, indices: Array) -> list[list[str]]:
        """Read some rows of text. `indices` are sorted, and count every stored row."""
        found: list[list[str]] = []
        blocks = np.searchsorted(self.starts, indices := large.loaded(indices), "right") - 1
        for block in dict.fromkeys(blocks.tolist()):
            offsets = from_numpy(indices[blocks == block] - self.starts[block])
            columns = [self._store.get(x).take(offsets).to_pylist() for x in self._numbers[block]]
            found += ([cell or "" for cell in row] for row in zip(*columns, strict=True))
        return found


def text_table(
    header: Sequence[str], blocks: Iterable[Sequence[Cells]], store: BlockStore
) -> StoredTable:
    """Store the text of a CSV file or a sheet, and drop its empty rows."""
    masks = large.Spool()

    def noted() -> Iterator[Sequence[Cells]]:
        for columns in blocks:
            masks.append(_empty_rows(columns))
            yield columns
        if not masks.rows:
            masks.append(np.zeros(0, bool))
            yield [pa.nulls(0, pa.string())] * len(header)

    table = StoredTable([name.strip() for name in header], noted(), store)
    empty = np.flatnonzero(is_empty := masks.array())
    if len(header) == 1 and len(filled := np.flatnonzero(~is_empty)):
        empty = empty[(empty < filled[0]) | (empty > filled[-1])]  # the inner ones are blanks
    table.drop(empty)
    return table


def _read(store: BlockStore, number: int, dropped: bytes) -> Cells:
    cells = store.get(number)
    if not dropped:
        return cells
    is_kept = np.ones(len(cells), bool)
    is_kept[np.frombuffer(dropped, np.int64)] = False
    return cells.filter(from_numpy(is_kept))


def _empty_rows(columns: Sequence[Cells]) -> Array:
    """Return a mask of the rows whose cells are all blank."""
    is_empty = is_blank(columns[0])
    for cells in columns[1:]:
        if is_empty.any():
            is_empty[is_empty] = is_blank(cells.filter(from_numpy(is_empty)))
    return is_empty
