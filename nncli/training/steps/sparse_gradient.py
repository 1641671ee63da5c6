"""This module adds up the gradient of a table that is only looked up, without making it dense.

Each shard sends the indices that it looked up, with a row of gradient for each. Every rank merges
all of those in shard order, so the number of ranks cannot change a bit.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from nncli.engine.arena import aligned_zeros
from nncli.ir.graph import Graph, Input
from nncli.ir.primitives.indexing import ScatterAdd
from nncli.ir.types import Array, Type
from nncli.runtime.runner import Runtime
from nncli.training.steps.graph import Lookup


class SparseGradient:
    """A `SparseGradient` is one table's gradient: `rows` for the sorted, distinct `indices`."""

    indices: Array
    rows: Array

    def __init__(
        self, path: str, lookups: Sequence[Lookup], runtime: Runtime, capacity: int, shards: int
    ) -> None:
        """Make room for `shards` shards of up to `capacity` rows of data."""
        self._keys, *item = runtime.weights[path].shape
        self._lookups, width, dtype = lookups, math.prod(item), runtime.weights.dtype
        self._starts = [0, *accumulate(each.size(capacity) for each in lookups)]
        count, group = self._starts[-1], runtime.group
        sizes = (count, "int64"), (count * width, dtype)
        self._received = [aligned_zeros(shards * n, kind).reshape(shards, n) for n, kind in sizes]
        self._sent = [aligned_zeros(*x) for x in sizes] if shards * group.size > 1 else []
        self._gathers = [group.all_gather_buffer(len(x), x.dtype.name) for x in self._sent]
        indices, updates = self._sent or [x[0] for x in self._received]
        parts = (np.split(x, self._starts[1:-1]) for x in (indices, updates.reshape(count, width)))
        self.into = [array for pair in zip(*parts, strict=True) for array in pair]
        """The arrays into which a shard computes each lookup's index and updates."""

        self.capacity = min(shards * count, self._keys)
        """The most rows that the gradient can have."""
        self._positions = aligned_zeros(shards * count, "int64")
        self._sums = aligned_zeros((self.capacity + 1) * width, dtype).reshape(-1, width)
        given = (
            Input("updates", Type((width,), dtype, True))(),
            Input("at", Type((), "int64", True))(),
        )
        graph = Graph(given, (ScatterAdd(len(self._sums), rows=True)(*given),))
        program = replace(runtime.engine, timed=False).compile(graph, shards * count)
        self._add = program.bind([self._received[1], self._positions], [self._sums], shards * count)

    def exchange(self, first: int, senders: int) -> None:
        """Receive the shards from number `first` on, one from each of the first `senders` ranks."""
        for gather, sent, received in zip(self._gathers, self._sent, self._received, strict=True):
            received[first : first + senders] = gather(sent)[:senders]

    def merge(self, lengths: Sequence[int]) -> None:
        """Set `indices` and `rows` from the shards, which had `lengths` rows of data."""
        indices = self._received[0]
        np.clip(indices, 0, self._keys - 1, out=indices)  # as the lookup did
        # What a short batch leaves unused gets an index past the table, and is dropped.
        indices[len(lengths) :] = self._keys
        for shard, length in zip(indices, lengths, strict=False):
            for each, (start, end) in zip(self._lookups, pairwise(self._starts), strict=True):
                shard[start + each.size(length) : end] = self._keys
        distinct, self._positions[:] = np.unique(indices.ravel(), return_inverse=True)
        self._add()
        count = np.searchsorted(distinct, self._keys)
        self.indices, self.rows = distinct[:count], self._sums[:count]
