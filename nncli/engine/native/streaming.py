"""Stores that go straight to memory, for an array that other cores will read.

An ordinary store first takes its line back from every cache that holds it, which is several times
slower where cores share no cache.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nncli.engine.native.control import count, sweep
from nncli.engine.native.functions import clamp
from nncli.engine.native.host import host
from nncli.engine.native.lanes import BODY, Lanes, emit
from nncli.engine.native.memory import Memory, Run, Whole


def streaming_sweep(target: Memory, total: Whole, first: Whole = 0) -> Iterator[Run]:
    """A sweep whose vectors are aligned in the flat `target`, as `stream` needs."""
    address = Lanes("int64", 1, emit(f"ptrtoint ptr {(target + first).address} to i64"))
    head = clamp((-address & host().vector_bytes - 1) // np.dtype(target.dtype).itemsize, 0, total)
    for place in count(head):
        yield Run(first + place, 1)
    yield from sweep(total - head, first + head)
    BODY.get().lines.append("fence seq_cst")  # such stores keep no order by themselves


def stream(target: Memory, run: Run, entries: Lanes) -> None:
    if run.count == 1:
        target[run] = entries
        return
    store = f"store {entries.resized(run.count).typed}, ptr {(target + run.start).address}"
    BODY.get().lines.append(f"{store}, align {host().vector_bytes}, !nontemporal !{{i32 1}}")
