"""This module finds the distinct texts of a column, in the order in which they first occur."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncli.sources import arrow, files, large
from nncli.sources.arrow import Cells
from nncli.sources.blocks import CellBlocks
from nncli.sources.chunks import Array

MOST_DISTINCT = 1 << 20
"""A large column with more texts than this is too varied to have them all in memory."""


class Dictionary(NamedTuple):
    """A `Dictionary` has a column's distinct trimmed texts, and each cell's index among them."""

    distinct: Cells
    codes: Array


class _TooVaried(Exception):
    pass


def filled(cells: Cells) -> Cells:
    return pc.coalesce(cells, arrow.EMPTY_TEXT) if cells.null_count else cells


def _trimmed(cells: Cells) -> Cells:
    return arrow.unchunked(pc.utf8_trim_whitespace(filled(cells)).cast(pa.large_string()))


@large.cached
def dictionary_of(cells: CellBlocks) -> Dictionary | None:
    """Encode a column, or return None if it is too varied."""
    known = arrow.from_texts([], large=True)

    def codes() -> Iterator[Array]:
        nonlocal known
        pending = []
        for number, block in enumerate(cells, 1):
            pending.append(_trimmed(block))
            # Each round hashes the known texts again, so it waits for as many new ones.
            if number == len(cells.parts) or sum(x.nbytes for x in pending) >= known.nbytes:
                encoded = pa.concat_arrays([known, *pending]).dictionary_encode()
                yield arrow.to_numpy(encoded.indices)[len(known) :]
                known, pending = encoded.dictionary, []
                is_full = len(known) > MOST_DISTINCT or known.nbytes > files.MOST_BYTES_IN_MEMORY
                if is_full and cells.is_large:
                    raise _TooVaried

    try:
        found = cells.collect(codes())
    except _TooVaried:
        return None
    return Dictionary(known, found)


@large.cached
def varied_dictionary(cells: CellBlocks) -> tuple[CellBlocks, Array]:
    """Encode a column of any variety by 64-bit hashes, and leave its distinct texts in a file."""

    def hashed(block: Cells) -> Array:
        texts = _trimmed(block).cast(pa.large_binary()).to_pylist()
        return np.frombuffer(b"".join(hashlib.sha256(x).digest()[:8] for x in texts), np.uint64)

    _, firsts, inverse = np.unique(cells.collect(map(hashed, cells)), True, True)
    is_first = large.full(len(cells), False)
    is_first[firsts] = True
    codes = large.take(large.take(is_first.cumsum() - 1, firsts), inverse)
    distinct = (
        _trimmed(block).filter(arrow.from_numpy(large.loaded(is_first, slice(at, at + len(block)))))
        for block, at in zip(cells, cells.starts, strict=False)
    )
    return CellBlocks.stored(distinct, is_large=True), codes
