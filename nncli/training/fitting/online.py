"""This module updates fitted layers with `online: true` from the batches of gradient training."""

from collections.abc import Mapping

import numpy as np

from nncli.data.encoders import Encoder
from nncli.diagnostics import NncliError
from nncli.ir.types import Array
from nncli.model.estimators import as_arrays, from_arrays
from nncli.runtime.runner import Runtime, split
from nncli.storage.checkpoint import prefixed, under, under_shard
from nncli.training.events import Callback, Notice
from nncli.training.fitting.statistics import (
    StatisticsCollector,
    TaskStatistics,
    merge,
    solve,
    task_values,
)
from nncli.training.stage import Stage


def online_layers(stage: Stage) -> set[str]:
    """Return the paths of the online layers that `stage` does not freeze."""
    frozen = {path.rpartition(".")[0] for path in stage.frozen}
    tasks = (task for task in stage.evaluation.fit_tasks if task.layer.online)
    return {owner for task in tasks for owner in task.owners} - frozen


class OnlineFitter:
    """An `OnlineFitter` collects statistics from each batch, and solves the layers each epoch.

    Each shard has its own statistics until then, so the number of ranks changes no bit.
    """

    def __init__(
        self, stage: Stage, encoders: Mapping[str, Encoder], runtime: Runtime, shards: int
    ) -> None:
        self._wanted = wanted = online_layers(stage)
        self._model, self._rows, self._encoders = stage.evaluation, stage.splits["train"], encoders
        self._weights, self._group = runtime.weights, runtime.group
        self._tasks = tasks = [x for x in self._model.fit_tasks if not wanted.isdisjoint(x.owners)]
        batch_size = stage.batches().batch
        self._shards = min(shards, batch_size)
        shard_size = -(-batch_size // self._shards)
        self._collector = StatisticsCollector(tasks, task_values(tasks), runtime, shard_size)
        self._by_shard: dict[int, TaskStatistics | None] = {}
        self._previous: Array | None = None
        """Each row's predecessor in time, or the row itself where it has none."""
        if any(task.layer.reads_time for task in tasks):
            assert self._rows.timeline
            order, follows = self._rows.timeline
            self._previous = np.empty_like(order)
            self._previous[order] = np.where(follows, np.roll(order, 1), order)

    def partial_fit(self, batch: Array) -> None:
        """Add the statistics of this rank's shards of `batch`, an array of row indices."""
        collector, shards = self._collector, split(batch, self._shards)
        for shard in range(len(shards))[self._group.rank :: self._group.size]:
            indices, first = shards[shard]
            previous, before = indices, None
            if self._previous is not None:
                previous = self._previous[indices]
                before = [x.copy() for x in collector.compute(self._rows, previous, first)]
            now = collector.compute(self._rows, indices, first)
            new = collector.statistics(now, before or now, previous != indices)
            self._by_shard[shard] = merge(self._tasks, self._by_shard.get(shard), new)

    def solve(self, callback: Callback) -> None:
        """Solve the layers and start afresh. One that cannot be solved keeps its tensors."""
        total = None
        for _, statistics in sorted(self._gather_shards().items()):
            total = merge(self._tasks, total, statistics)
        self._by_shard = {}

        def assign_solutions() -> None:
            for task, statistics in zip(self._tasks, total or [], strict=True):
                try:
                    found = solve([task], [statistics], self._wanted, self._model, self._encoders)
                    self._weights.assign(found)
                except NncliError as error:
                    callback(Notice(f"{error.diagnostics[0].message}, so it stays as it was."))

        self._weights.write_on_root(assign_solutions)

    def state_dict(self) -> dict[str, Array]:
        """Return the statistics of the epoch so far, for a checkpoint."""
        arrays: dict[str, Array] = {}
        for shard, statistics in self._gather_shards().items():
            for index, each in enumerate(statistics or ()):
                arrays |= prefixed(f"online/{shard}/{index}", as_arrays(each))
        return arrays

    def load_state_dict(self, state: Mapping[str, Array]) -> None:
        for shard in range(self._shards)[self._group.rank :: self._group.size]:
            for own in under_shard("online", state, shard, self._shards):
                saved = [from_arrays(under(str(i), own)) for i in range(len(self._tasks))]
                self._by_shard[shard] = merge(self._tasks, self._by_shard.get(shard), saved)

    def _gather_shards(self) -> dict[int, TaskStatistics | None]:
        """Return the statistics of every rank's shards on rank 0, and none on the others."""
        by_rank = self._group.gather_object(self._by_shard)
        return {shard: statistics for own in by_rank for shard, statistics in own.items()}
