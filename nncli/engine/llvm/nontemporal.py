"""Stores that go straight to memory, for an array that other cores will read.

An ordinary store first takes its line back from every cache that holds it, which is several times
slower where cores share no cache.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from nncli.engine.llvm.control_flow import count, only_if, sweep
from nncli.engine.llvm.host import host
from nncli.engine.llvm.memory import Memory, Run, Whole
from nncli.engine.llvm.scalar_functions import clamp
from nncli.engine.llvm.vector import BODY, Lanes, emit


def streaming_sweep(target: Memory, total: Whole, first: Whole = 0) -> Iterator[Run]:
    """A sweep whose vectors are aligned in the flat `target`, as `stream` needs."""
    head = clamp(_entries_to_alignment(target + first), 0, total)
    for place in count(head):
        yield Run(first + place, 1)
    yield from sweep(total - head, first + head)
    end_streams()


def stream_tile(target: Memory, tile: Mapping[Run, Lanes]) -> None:
    """Whole vectors are streamed if they are aligned. The runs start at plain numbers."""
    lanes = host().vector_bytes // np.dtype(target.dtype).itemsize
    is_aligned = _entries_to_alignment(target) == 0
    for _ in only_if(is_aligned):
        for run, entries in tile.items():
            is_whole = run.count == lanes and isinstance(run.start, int) and not run.start % lanes
            (stream if is_whole else Memory.__setitem__)(target, run, entries)
    for _ in only_if(~is_aligned):
        for run, entries in tile.items():
            target[run] = entries


def stream(target: Memory, run: Run, entries: Lanes) -> None:
    if run.count == 1:
        target[run] = entries
        return
    store = f"store {entries.resized(run.count).typed}, ptr {(target + run.start).address}"
    BODY.get().lines.append(f"{store}, align {host().vector_bytes}, !nontemporal !{{i32 1}}")


def end_streams() -> None:
    BODY.get().lines.append("fence seq_cst")  # such stores keep no order by themselves


def _entries_to_alignment(place: Memory) -> Lanes:
    address = Lanes("int64", 1, emit(f"ptrtoint ptr {place.address} to i64"))
    return (-address & host().vector_bytes - 1) // np.dtype(place.dtype).itemsize
