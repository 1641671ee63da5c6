"""This module is the first part of a step: it runs the forward and backward pass on a shard."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nncli.ir.types import Array
from nncli.runtime.lockstep import LockstepRunner
from nncli.runtime.runner import Feeds, RowSource, Runner, Shard, ShardedRunner, split
from nncli.storage.checkpoint import prefixed, under
from nncli.training.steps.graph import StepGraph
from nncli.training.steps.protocol import Batch


class GradientComputer:
    """A `GradientComputer` writes the gradients and sums of one shard at a time into `message`.

    Rank `r` computes the shards `r`, `r + size` and so on, and keeps running metrics for each.
    """

    def __init__(
        self, graph: StepGraph, feeds: Feeds, rows: RowSource, shards: int, message: Array
    ) -> None:
        self._graph, self._rows, self._shards = graph, rows, shards
        self._step = feeds.step.data  # a memoryview is quicker to write than an array
        self._progress: Any = feeds.progress.data
        self._group = group = feeds.runtime.group
        self.metrics = {x: graph.metrics.fresh() for x in range(group.rank, shards, group.size)}
        self._sums = graph.trailer.view(message[-graph.trailer.size :], "metrics")
        into = np.split(message, np.cumsum([value.type.size for value in graph.summed]))[:-1]
        published = range(len(graph.gradients) if group.size > 1 else 0)
        self._runner: Runner | ShardedRunner | LockstepRunner
        if shards == group.size == 1:
            self._runner = Runner(graph.outputs, feeds, into)
        elif graph.exchanges and shards > 1:
            self._runner = LockstepRunner(graph.outputs, feeds, into, published, shards)
        else:
            self._runner = ShardedRunner(graph.outputs, feeds, into, published)
        self._observed = self._runner.results[len(into) :]

    def compute_batch(self, batch: Batch) -> list[float]:
        """Compute a batch of one shard in a single process, and return the metrics' sums."""
        self._step[0], self._progress[0] = batch.step, batch.progress
        self._runner.run(self._rows, batch.indices)
        sums: list[float] = self._sums.tolist()
        self.metrics[0].add(sums, self._observed, len(batch.indices))
        return sums

    def split_batch(self, batch: Batch) -> list[Shard]:
        """Split the batch, and compute the totals over its rows that `compute_shard` reads."""
        assert not isinstance(self._runner, Runner)
        self._step[0], self._progress[0] = batch.step, batch.progress
        shards = split(batch.indices, self._shards)
        self._runner.add_up_rows(self._rows, shards)
        return shards

    def compute_shard(self, number: int, shard: Shard) -> None:
        self._runner.run(self._rows, *shard)
        self.metrics[number].add(self._sums.tolist(), self._observed, len(shard[0]))

    def merged_metrics(self) -> dict[str, float]:
        """Merge the metrics of all ranks' shards, in shard order."""
        states = self._all_states()
        merged = self._graph.metrics.fresh()
        for shard in sorted(states):
            merged.merge(states[shard])
        return merged.result()

    def state_dict(self) -> dict[str, Array]:
        found: dict[str, Array] = {}
        for shard, state in self._all_states().items():
            found |= prefixed(str(shard), state)
        return found

    def load_state_dict(self, state: Mapping[str, Array]) -> None:
        for shard, metrics in self.metrics.items():
            metrics.merge(under(str(shard), state))

    def _all_states(self) -> dict[int, dict[str, Array]]:
        own = {shard: metrics.state() for shard, metrics in self.metrics.items()}
        return {k: x for each in self._group.all_gather_object(own) for k, x in each.items()}
