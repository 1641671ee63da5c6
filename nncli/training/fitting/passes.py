"""Fitting layers in passes over the training rows.

Each pass collects statistics for, and then solves, every layer whose inputs are already solved.
"""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from nncli.data.encoders import Encoder
from nncli.data.rows import Rows, Timeline
from nncli.engine.program import Engine
from nncli.ir.graph import Value, rewrite
from nncli.ir.types import FLOAT, Array, using
from nncli.model.estimators import FitTask
from nncli.model.feeds import Feed, FeedKind, fed_inputs
from nncli.model.model import Model
from nncli.parallel.process_group import ProcessGroup
from nncli.runtime.runner import Runtime
from nncli.runtime.weights import Weights
from nncli.training.events import Callback, Fitting
from nncli.training.fitting import activation_cache
from nncli.training.fitting.activation_cache import CachedShard
from nncli.training.fitting.statistics import (
    StatisticsCollector,
    TaskStatistics,
    check_memory,
    merge,
    solve,
    task_values,
)

_REPORT_EVERY = 0.1  # seconds


def plan_passes(model: Model, wanted: Collection[str]) -> list[list[FitTask]]:
    """Group the layers at the paths `wanted` into passes, each after the layers that feed it."""
    found: list[list[FitTask]] = []
    solved_in: dict[str, int] = {}
    for task in model.fit_tasks:
        if owners := [owner for owner in task.owners if owner in wanted]:
            tensors = fed_inputs(task_values([task]), FeedKind.TENSOR)
            read = (path.rpartition(".")[0] for path in tensors)
            number = 1 + max((solved_in.get(owner, -1) for owner in read), default=-1)
            solved_in |= dict.fromkeys(owners, number)
            if number == len(found):
                found.append([])
            found[number].append(task)
    return found


@dataclass
class Fitter:
    """A `Fitter` fits layers to `rows`. Every rank runs it, and takes every `size`-th shard."""

    rows: Rows
    encoders: Mapping[str, Encoder]
    engine: Engine
    seed: int
    shard_count: int
    group: ProcessGroup
    callback: Callback

    def fit(
        self,
        model: Model,
        tensors: Mapping[str, Array],
        wanted: Collection[str],
        resized: Callable[[dict[str, int]], Model] | None = None,
    ) -> dict[str, Array]:
        """Return the solved tensors of the layers at the paths `wanted`.

        `resized` builds the model again, once the data has set the size of a layer.
        """
        solved: dict[str, Array] = {}
        shards = self._own_shards()
        count, waiting = len(plan_passes(model, wanted)), set(wanted)
        for number in range(count):
            check_memory(model)
            tasks, *later = plan_passes(model, waiting)
            event = Fitting(number + 1, count, [task.name for task in tasks], 0, len(self.rows))
            later_values = task_values([task for each in later for task in each])
            work = _FitPass(self, model, {**tensors, **solved}, tasks, later_values, shards, event)
            solved |= work.run(waiting)
            waiting -= {owner for task in tasks for owner in task.owners}
            if resized and (sizes := model.sizes_in(solved)):
                model = resized(sizes)
        return solved

    def _own_shards(self) -> list[CachedShard]:
        """Return this rank's shards, padded with empty ones so that all ranks have as many."""
        count, group = len(self.rows), self.group
        order, follows = self.rows.timeline or Timeline(np.arange(count), np.zeros(count, bool))
        order, follows = np.append(order[:1], order), np.append(False, follows)
        shards = min(self.shard_count, count)
        borders = np.cumsum([0, *map(len, np.array_split(np.arange(count), shards))])
        padding = [(0, 0)] * (-shards % group.size)
        spans = [*pairwise(borders), *padding][group.rank :: group.size]
        return [
            CachedShard(self.rows, order[a : b + 1], follows[a : b + 1], a, {}) for a, b in spans
        ]


class _FitPass:
    """A `_FitPass` reads the rows once to solve `tasks`, and caches what `later` values need."""

    def __init__(
        self,
        fitter: Fitter,
        model: Model,
        tensors: Mapping[str, Array],
        tasks: Sequence[FitTask],
        later: Sequence[Value],
        shards: Sequence[CachedShard],
        event: Fitting,
    ) -> None:
        self._fitter, self._model, self._tasks = fitter, model, tasks
        self._shards, self._event, self._reported = shards, event, time.monotonic()
        fitter.callback(event)
        now, rows = task_values(tasks), len(fitter.rows)
        cached = activation_cache.find(shards[0].cache, [*now, *later])
        to_cache = activation_cache.worth_caching(now, later, cached, rows)
        self._still_cached = [cached[value] for value in to_cache if value in cached]
        self._newly_cached = {activation_cache.cache_key(x): x for x in to_cache if x not in cached}
        given = {x: Feed(FeedKind.FIELD, key).input(x.type) for x, key in cached.items()}
        with using(FLOAT, model.dtype):
            outputs = rewrite([*now, *self._newly_cached.values()], given)
        specs = {path: model.tensors[path] for path in fed_inputs(outputs, FeedKind.TENSOR)}
        weights = Weights(specs, model.dtype)
        weights.load(tensors)
        runtime = Runtime(fitter.engine, weights, fitter.seed)
        self._collector = StatisticsCollector(tasks, outputs, runtime, rows)

    def run(self, wanted: Collection[str]) -> dict[str, Array]:
        """Return the solved tensors. Statistics merge in shard order, on any number of ranks."""
        fitter, total = self._fitter, None
        for shard in self._shards:
            for statistics in fitter.group.gather_object(self._collect(shard)):
                total = merge(self._tasks, total, statistics)
        solution = fitter.group.run_on_root(
            lambda: solve(self._tasks, total or [], wanted, self._model, fitter.encoders)
        )
        fitter.callback(self._event._replace(done=self._event.rows))
        return solution

    def _collect(self, shard: CachedShard) -> TaskStatistics | None:
        """Return the statistics of one shard, and update its cache."""
        collector, total = self._collector, None
        stores = {name: activation_cache.RowStore() for name in self._newly_cached}
        # Blocks overlap by a row, which the later one reads only for its first difference.
        for start in range(0, len(shard) - 1, collector.block - 1):
            positions = np.arange(start, min(start + collector.block, len(shard)))
            arrays = collector.compute(shard, positions, shard.first + start)
            # The values to cache are the last outputs.
            for store, array in zip(reversed(stores.values()), reversed(arrays), strict=False):
                store.write(start, array)
            now, before = [x[1:] for x in arrays], [x[:-1] for x in arrays]
            block = collector.statistics(now, before, shard.follows[positions[1:]])
            total = merge(self._tasks, total, block)
            self._report_progress(len(positions) - 1)
        shard.cache = stores | {name: shard.cache[name] for name in self._still_cached}
        return total

    def _report_progress(self, rows: int) -> None:
        event = self._event
        done = min(event.done + rows * self._fitter.group.size, event.rows - 1)
        self._event = event._replace(done=done)
        if time.monotonic() - self._reported > _REPORT_EVERY:
            self._reported = time.monotonic()
            self._fitter.callback(self._event)
