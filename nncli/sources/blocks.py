"""This module holds the cells of tables as blocks of Arrow arrays, in a file if they are many."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, chain
from typing import Any

import numpy as np
import pyarrow as pa

from nncli.sources import files, large
from nncli.sources.arrow import Cells, from_numpy, unchunked
from nncli.sources.chunks import Array
from nncli.sources.progress import advance


class BlockStore:
    """A `BlockStore` numbers the blocks that it is given. All files of a source share one."""

    def __init__(self, is_large: bool = False) -> None:
        self.is_large = is_large
        """Whether the blocks are in a file."""
        self._blocks: list[Cells | slice] = []
        self._bytes, self._spool = 0, large.Spool(0)

    def __getstate__(self) -> dict[str, Any]:
        content = {"_content": self._content} if self.is_large else {}
        return vars(self) | content | {"_spool": None}

    def cache_key(self) -> str | None:
        return self._content.cache_key() if self.is_large else None  # type: ignore[attr-defined]

    def add(self, cells: Cells) -> int:
        self._bytes += cells.nbytes
        if not self.is_large and self._bytes > files.MOST_BYTES_IN_MEMORY:
            self.is_large, self._blocks = True, list(map(self._write, self._blocks))
        self._blocks.append(self._write(cells) if self.is_large else cells)
        return len(self._blocks) - 1

    def get(self, number: int) -> Cells:
        if not isinstance(block := self._blocks[number], slice):
            return block
        return pa.ipc.open_stream(pa.py_buffer(large.loaded(self._content, block))).read_all()[0]

    def _write(self, cells: Cells) -> slice:
        table, sink, start = pa.table([cells], ["cells"]), pa.BufferOutputStream(), self._spool.rows
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write(table)
        self._spool.append(np.frombuffer(sink.getvalue(), np.uint8))
        vars(self).pop("_content", None)
        return slice(start, self._spool.rows)

    @cached_property
    def _content(self) -> Array:
        return self._spool.array()


@dataclass(frozen=True)
class CellBlocks:
    """`CellBlocks` is a vector of cells. It fetches one block at a time, and has at least one."""

    parts: Sequence[Callable[[], Cells]]
    sizes: Sequence[int]
    is_large: bool = False

    @classmethod
    def of(cls, cells: Cells) -> CellBlocks:
        return cls([partial(_same, cells)], [len(cells)])

    @classmethod
    def stored(cls, blocks: Iterable[Cells], is_large: bool = False) -> CellBlocks:
        store = BlockStore(is_large)
        parts, sizes = zip(
            *((partial(store.get, store.add(x)), len(x)) for x in blocks), strict=True
        )
        return cls(parts, sizes, store.is_large)

    @classmethod
    def of_filled(cls, blocks: Iterable[Cells], is_large: bool) -> CellBlocks:
        """Store the blocks that have cells. If none has, the result is one null text."""
        others = filter(len, blocks)
        filled = chain([next(others, pa.nulls(1, pa.string()))], others)
        return cls.stored(filled, True) if is_large else cls.of(_chained(list(filled)))

    def __len__(self) -> int:
        return self.starts[-1]

    def __iter__(self) -> Iterator[Cells]:
        for number, part in enumerate(self.parts):
            if self.is_large:
                advance(number / len(self.parts))
            yield part()

    def __reduce__(self) -> tuple[Any, ...]:
        return CellBlocks, (self.parts, self.sizes, self.is_large)  # a key must not vary with use

    @cached_property
    def starts(self) -> list[int]:
        """The index of each block's first cell, and then the number of cells."""
        return list(accumulate(self.sizes, initial=0))

    def map(self, function: Callable[[Cells], Cells]) -> CellBlocks:
        """Apply a picklable function, which keeps the number of cells, whenever a block is read."""
        return replace(self, parts=[partial(_apply, function, part) for part in self.parts])

    def whole(self) -> Cells:
        return _chained(list(self))

    def take(self, indices: Array) -> Cells:
        """Return the cells at a few `indices`."""
        if len(self.parts) == 1 or not len(indices):
            return self.parts[0]().take(from_numpy(indices))
        order = indices.argsort(kind="stable")
        groups = np.split(ordered := indices[order], ordered.searchsorted(self.starts[1:-1]))
        triples = zip(self.parts, groups, self.starts, strict=False)
        found = [part().take(from_numpy(own - first)) for part, own, first in triples if len(own)]
        return _chained(found).take(from_numpy(order.argsort(kind="stable")))

    def collect(self, parts: Iterable[Array]) -> Array:
        """Join the arrays that are made of the blocks, in a file if the blocks are in one."""
        if self.is_large:
            return large.collected(parts, to_disk=True)
        first, *others = parts
        return np.concatenate([first, *others]) if others else first

    def texts(self) -> Sequence[str]:
        return _Texts(self) if self.is_large else list(self.whole().to_pylist())


def _same(cells: Cells) -> Cells:
    return cells


def _apply(function: Callable[[Cells], Cells], part: Callable[[], Cells]) -> Cells:
    return function(part())


def _chained(parts: list[Cells]) -> Cells:
    if len(parts) == 1:
        return parts[0]
    arrays = [chunk for part in parts for chunk in getattr(part, "chunks", [part])]
    return pa.chunked_array(arrays, parts[0].type)


class _Texts(Sequence[str]):
    """`_Texts` acts as a list of the texts in some blocks. It is quick to read in order."""

    is_large = True

    def __init__(self, cells: CellBlocks) -> None:
        self._cells, self._last = cells, (-1, pa.nulls(0))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Texts, (self._cells,)

    def __len__(self) -> int:
        return len(self._cells)

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(block.to_pylist() for block in self._cells)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._cells.take(np.arange(*index.indices(len(self)))).to_pylist()
        starts, (number, block) = self._cells.starts, self._last
        if (wanted := bisect_right(starts, index) - 1) != number:
            self._last = number, block = wanted, unchunked(self._cells.parts[wanted]())
        return block[index - starts[number]].as_py()
