"""This module fits layers in passes over the training rows.

Each pass collects statistics for, and then solves, every layer whose inputs are already solved.
"""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from nncli.data.encoders import Encoder
from nncli.data.rows import Rows, Timeline
from nncli.engine.program import Engine
from nncli.ir.graph import rewrite
from nncli.ir.types import FLOAT, Array, using
from nncli.model.estimators import FitTask
from nncli.model.feeds import Feed, FeedKind, fed_inputs
from nncli.model.model import Model
from nncli.parallel.process_group import ProcessGroup
from nncli.runtime.runner import Runtime, split
from nncli.runtime.weights import Weights
from nncli.sources.mapped_tensors import Tensor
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
        tensors: Mapping[str, Tensor],
        wanted: Collection[str],
        resized: Callable[[dict[str, int]], Model] | None = None,
    ) -> dict[str, Array]:
        """Return the solved tensors of the layers at the paths `wanted`.

        `resized` builds the model again, once the data has set the size of a layer.
        """
        solved: dict[str, Array] = {}
        count, waiting = len(plan_passes(model, wanted)), set(wanted)
        for number in range(count):
            check_memory(model)
            passes = plan_passes(model, waiting)
            tasks = passes[0]
            event = Fitting(number + 1, count, [task.name for task in tasks], 0, len(self.rows))
            self.callback(event)
            total = _FitPass(self, model, {**tensors, **solved}, passes).collect(event)
            solution = partial(solve, tasks, total, waiting, model, self.encoders)
            solved |= self.group.run_on_root(solution)
            self.callback(event._replace(done=event.rows))
            waiting -= {owner for task in tasks for owner in task.owners}
            if resized and (sizes := model.sizes_in(solved)):
                model = resized(sizes)
        return solved

    @cached_property
    def shards(self) -> list[CachedShard]:
        """This rank's shards, padded with empty ones so that all ranks have as many."""
        count, group = len(self.rows), self.group
        order, follows = self.rows.timeline or Timeline(np.arange(count), np.zeros(count, bool))
        order, follows = np.append(order[:1], order), np.append(False, follows)
        spans = [(a, a + len(x)) for x, a in split(np.arange(count), self.shard_count)]
        spans += [(0, 0)] * (-len(spans) % group.size)
        own = spans[group.rank :: group.size]
        return [CachedShard(self.rows, order[a : b + 1], follows[a : b + 1], a, {}) for a, b in own]


class _FitPass:
    """A `_FitPass` reads the rows for the first of `passes`, and caches what the others need."""

    def __init__(
        self, fitter: Fitter, model: Model, tensors: dict[str, Tensor], passes: list[list[FitTask]]
    ) -> None:
        self._fitter, tasks, rows = fitter, passes[0], len(fitter.rows)
        now, later = task_values(tasks), task_values([x for each in passes[1:] for x in each])
        cached = activation_cache.find(fitter.shards[0].cache, [*now, *later])
        to_cache = activation_cache.worth_caching(now, later, cached, rows)
        self._still_cached = [cached[value] for value in to_cache if value in cached]
        self._newly_cached = {activation_cache.cache_key(x): x for x in to_cache if x not in cached}
        given = {x: Feed(FeedKind.FIELD, key).input(x.type) for x, key in cached.items()}
        with using(FLOAT, model.dtype):
            outputs = rewrite([*now, *self._newly_cached.values()], given)
        specs = {path: model.tensors[path] for path in fed_inputs(outputs, FeedKind.TENSOR)}
        runtime = Runtime(fitter.engine, Weights.of(specs, model.dtype, tensors), fitter.seed)
        self._collector = StatisticsCollector(tasks, outputs, runtime, rows)

    def collect(self, event: Fitting) -> TaskStatistics:
        """Return the statistics on rank 0, merged in shard order. `event` has begun the pass."""
        self._event, self._reported, total = event, time.monotonic(), None
        for shard in self._fitter.shards:
            for statistics in self._fitter.group.gather_object(self._collect_shard(shard)):
                total = merge(self._collector.tasks, total, statistics)
        return total or []

    def _collect_shard(self, shard: CachedShard) -> TaskStatistics | None:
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
            total = merge(collector.tasks, total, block)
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
