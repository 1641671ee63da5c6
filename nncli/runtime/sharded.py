"""This module runs a batch that is split into shards, where values such as `sum_rows` need all.

A `ShardedRunner` makes an extra pass over the shards for each level of such totals. A
`LockstepRunner` runs all shards together, for the batch statistics of `batch_norm`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from nncli.engine.passes.phases import Phase, split_phases
from nncli.engine.primitives import Exchange
from nncli.ir.graph import Node, Value, copy_node, rewrite
from nncli.ir.primitives.reductions import AcrossShards
from nncli.ir.types import Array
from nncli.ir.whole_batch import across_shards
from nncli.runtime.runner import Feeds, RowSource, Runner, Shard, chunks


class ShardedRunner:
    """A `ShardedRunner` runs a batch shard by shard, after the passes that its row totals need.

    Every rank constructs one, and the ranks divide those passes among them. `shards` make up one
    batch for `all_rows`, so by default each is a batch of its own.
    """

    def __init__(
        self,
        outputs: Sequence[Value],
        feeds: Feeds,
        into: Sequence[Array] = (),
        published: Collection[int] = (),
        shards: int = 1,
    ) -> None:
        if shards > 1:
            outputs = across_shards(outputs, feeds.capacity * shards)
        phases, outputs = split_phases(outputs)
        self._phases = [_PhaseTotals(phase, feeds) for phase in phases]
        last = Runner(outputs, feeds, into, published)
        self.feeds, self.results, self.run = feeds, last.results, last.run

    def add_up_rows(self, rows: RowSource, shards: Sequence[Shard]) -> None:
        """Compute the totals over all these shards, after which `run` can compute any of them."""
        for phase in self._phases:
            phase.add_up(rows, shards)

    def prepare_chunks(self, rows: RowSource) -> Sequence[Shard]:
        """Split all `rows` into shards of the feeds' capacity, and compute their totals."""
        shards = chunks(len(rows), self.feeds.capacity)
        self.add_up_rows(rows, shards)
        return shards

    def compute(self, rows: RowSource) -> list[Array]:
        """Return a new array of all rows for each output. Only rank 0's arrays have rows."""
        count = 0 if self.feeds.runtime.group.rank else len(rows)
        arrays = [np.empty((count, *x.shape[1:]), x.dtype) for x in self.results]
        for start, results in self.computed(rows):
            for array, result in zip(arrays, results, strict=True):
                array[start : start + len(result)] = result
        return arrays

    def computed(self, rows: RowSource) -> Iterator[tuple[int, list[Array]]]:
        """On rank 0, yield each chunk's first row and its outputs, which the next overwrites."""

        def run(shard: Shard) -> tuple[int, list[Array]]:
            self.run(rows, *shard)
            return shard[1], [result[: len(shard[0])] for result in self.results]

        group = self.feeds.runtime.group
        return group.ordered_map(run, self.prepare_chunks(rows), group.gather_object)


class _PhaseTotals:
    """`_PhaseTotals` computes one level of totals over rows, summing the shards in order."""

    def __init__(self, phase: Phase, feeds: Feeds) -> None:
        self._runner, self._group = Runner(phase.parts, feeds), feeds.runtime.group
        self._totals = [feeds[total].reshape(-1) for total in phase.totals]
        self._ends = np.cumsum([len(total) for total in self._totals])
        self._own = np.zeros(self._ends[-1])
        self._all_gather = self._group.all_gather_buffer(len(self._own), "float64")

    def add_up(self, rows: RowSource, shards: Sequence[Shard]) -> None:
        def compute(shard: Shard) -> Array:
            self._runner.run(rows, *shard)
            return np.concatenate(self._runner.results, axis=None, out=self._own)

        sums = np.zeros_like(self._own)
        for part in self._group.ordered_map(compute, shards, lambda _: self._all_gather(self._own)):
            sums += part
        for total, end in zip(self._totals, self._ends, strict=True):
            total[:] = sums[end - len(total) : end]


class LockstepRunner:
    """A `LockstepRunner` replaces a `ShardedRunner`, which needs another pass for each total.

    Each shard's program pauses at every total, so a rank holds the values of all its shards.
    """

    def __init__(
        self,
        outputs: Sequence[Value],
        feeds: Feeds,
        into: Sequence[Array],
        published: Collection[int],
        shards: int,
    ) -> None:
        self._group = group = feeds.runtime.group
        rounds = -(-shards // group.size)
        outputs = across_shards(outputs, feeds.capacity * shards)
        first = Runner(rewrite(outputs, {}, _with_exchange), feeds, into, published, copies=rounds)
        self._runners = [first, *(first.copy() for _ in range(1, rounds))]
        self._by_offset: dict[int, Runner] = {}
        self.results, self._sizes = first.results, first.program.exchanges
        self._own = np.zeros((rounds, max(self._sizes, default=1)))
        self._all_gather = group.all_gather_buffer(self._own.size, "float64")

    def add_up_rows(self, rows: RowSource, shards: Sequence[Shard]) -> None:
        """Compute this rank's shards. A rank without any still takes part in every exchange."""
        group, own = self._group, self._own
        assigned = [*zip(self._runners, shards[group.rank :: group.size], strict=False)]
        self._by_offset = {first: runner for runner, (_, first) in assigned}
        running = [runner.run_with_exchanges(rows, *shard) for runner, shard in assigned]
        for size in self._sizes:
            parts = [next(each) for each in running]
            for row, part in zip(own, parts, strict=False):
                row[:size] = part.ravel()
            gathered = self._all_gather(own.ravel()).reshape(group.size, *own.shape)
            in_order = gathered.swapaxes(0, 1).reshape(-1, own.shape[1])
            total = in_order[: len(shards), :size].sum(0)
            for part in parts:
                part[...] = total.reshape(part.shape)
        for each in running:
            next(each, None)

    def run(self, rows: RowSource, indices: Array, first: int = 0) -> None:
        """Copy a computed shard's values into `results`. This rank's shards must come in order."""
        if (found := self._by_offset[first].results) is not self.results:
            for result, own in zip(self.results, found, strict=True):
                np.copyto(result, own)


def _with_exchange(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    """Copy a node, replacing a total across shards with a pause of the program."""
    return [Exchange()(*inputs)] if isinstance(node.op, AcrossShards) else copy_node(node, inputs)
