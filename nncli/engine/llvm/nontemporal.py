"""This module emits non-temporal stores, which bypass the cache, for arrays that other cores read.

An ordinary store first takes its cache line back from every core that holds it. That is several
times slower where cores share no cache.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from nncli.engine.llvm.builder import emit, emit_void
from nncli.engine.llvm.control_flow import if_then, loop_range, vector_range
from nncli.engine.llvm.host import host
from nncli.engine.llvm.memory import Index, IndexRange, MemRef
from nncli.engine.llvm.vector import Vector, clamp


def aligned_vector_range(target: MemRef, total: Index, first: Index = 0) -> Iterator[IndexRange]:
    """Loop as `vector_range` does, but start with scalars until `target` is aligned."""
    head = clamp(_elements_to_alignment(target + first), 0, total)
    for offset in loop_range(head):
        yield IndexRange(first + offset, 1)
    yield from vector_range(total - head, first + head)
    store_fence()


def store_tile_nontemporal(target: MemRef, tile: Mapping[IndexRange, Vector]) -> None:
    """Store a tile, bypassing the cache for each of its whole, aligned vectors."""
    lanes = host().vector_bytes // np.dtype(target.dtype).itemsize
    is_aligned = _elements_to_alignment(target) == 0
    for _ in if_then(is_aligned):
        for span, elements in tile.items():
            if span.count == lanes and isinstance(span.start, int) and not span.start % lanes:
                store_nontemporal(target, span, elements)
            else:
                target[span] = elements
    for _ in if_then(~is_aligned):
        for span, elements in tile.items():
            target[span] = elements


def store_nontemporal(target: MemRef, span: IndexRange, elements: Vector) -> None:
    """Store one aligned vector, bypassing the cache. A scalar gets an ordinary store."""
    if span.count == 1:
        target[span] = elements
        return
    store = f"store {elements.resized(span.count).typed}, ptr {(target + span.start).address}"
    emit_void(f"{store}, align {host().vector_bytes}, !nontemporal !{{i32 1}}")


def store_fence() -> None:
    """Order the non-temporal stores before all later ones, which they are not by themselves."""
    emit_void("fence seq_cst")


def _elements_to_alignment(array: MemRef) -> Vector:
    """Return the number of elements before the array's first vector-aligned address."""
    address = Vector("int64", 1, emit(f"ptrtoint ptr {array.address} to i64"))
    return (-address & host().vector_bytes - 1) // np.dtype(array.dtype).itemsize
