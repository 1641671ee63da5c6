"""This module chooses the number of workers for `parallel.workers: auto`.

It estimates from the graph and measures nothing, so the same command always chooses the same.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from nncli.engine.cost_model import Work, choose_threads, multiplied_weights, time_estimator
from nncli.parallel.machine import launched_ranks, memory_shortage
from nncli.resources import core_limit
from nncli.runtime.launcher import ParallelOptions, layers_are_importable

_SPAWN_SECONDS = 1.0
_SYNC_SECONDS = 6e-5  # in each round of shards
_SYNC_SECONDS_PER_RANK = 2e-6
_SEND_SECONDS = 4e-10  # per element, which is read as a gradient and again as a weight
_BUS_SECONDS = 8e-11  # per element and worker, as all share about 100 GB/s of memory bandwidth
_UPDATE_SECONDS = 1e-9  # per element
_LARGE_WEIGHTS = 1 << 21  # elements; smaller models' kernels are so short that workers scale better
_SERIAL_SHARE = 0.03  # of a large step, which threads do not divide
_PROCESS_BYTES = 120e6  # for Python, the libraries and the graphs
_MEMORY_SHARE = 0.8  # of the limit, which leaves the rest for data
_TOLERANCE = 1.15  # the fewest workers within this factor of the shortest time are chosen


@dataclass(frozen=True)
class Workload:
    """A `Workload` is a series of batches that can be split into shards."""

    work: Work
    gradient_size: int = 0
    """The number of elements that each shard sends."""
    exchanges: int = 0
    """How often in a step the shards also synchronise for a layer's statistics."""
    table_size: int = 0
    """The number of further elements that a step updates, in tables with sparse gradients."""
    shared_bytes: int = 0
    """The memory for tensors and the optimizer's state, which all workers need only once."""
    gradient_bytes: int = 0

    def of_shards(self, shards: int) -> Work:
        """Return the same work, done one shard at a time."""
        return replace(self.work, rows=-(-self.work.rows // shards), runs=self.work.runs * shards)

    def seconds(self, shards: int, workers: int, threads: int = 1) -> float:
        """Estimate the time of all batches, where each worker may have `threads` threads."""
        shards, threads = min(shards, self.work.rows), min(threads, self._useful_threads)
        rounds = -(-shards // workers)
        step = (self.gradient_size + self.table_size) * _UPDATE_SECONDS / workers
        if workers > 1:
            sync = _SYNC_SECONDS + workers * _SYNC_SECONDS_PER_RANK
            send = max(_SEND_SECONDS, workers * _BUS_SECONDS)
            step += rounds * (sync + self.gradient_size * send)
            step += self.exchanges * sync / 2
        alone = rounds * self._estimate(-(-self.work.rows // shards)) + self.work.runs * step
        return alone * (_SERIAL_SHARE + (1 - _SERIAL_SHARE) / threads)

    def least_bytes(self, workers: int) -> int:
        """Return a lower bound on the memory of that many workers."""
        return self.shared_bytes + workers * self.gradient_bytes

    def likely_bytes(self, shards: int, workers: int) -> float:
        """Estimate the peak memory of all workers, without their processes or the data.

        The best weights and a checkpoint are copies of what is shared, and the terms of a gradient
        and the packed weights take about as much as the gradient.
        """
        rows = self.work.rows if self.exchanges else workers * -(-self.work.rows // shards)
        return 2 * self.least_bytes(workers) + rows * self.work.share * self._saved_bytes

    @cached_property
    def _saved_bytes(self) -> int:
        """Return the size of one row's values that the backward pass reads."""
        read = {x for node in self.work.graph.nodes if node.origin.backward for x in node.inputs}
        return sum(x.type.nbytes for x in read if x.type.batched and not x.node.origin.backward)

    @cached_property
    def _useful_threads(self) -> int:
        """Count on threads only with large weights, which each worker goes through."""
        is_large = sum(multiplied_weights(self.work)) >= _LARGE_WEIGHTS
        return choose_threads(self.work) if is_large else 1

    @cached_property
    def _estimate(self) -> Callable[[int], float]:
        return time_estimator(self.work)


def choose_workers(asked: ParallelOptions, workloads: Sequence[Workload], cores: int) -> int:
    """Return the workers that were asked for, or else the fewest that are nearly the fastest.

    It picks no more than are likely to fit in memory.
    """
    if asked.backend == "none":
        return 1
    if asked.workers:
        return asked.workers
    most = max(1, min(asked.shards or cores, cores // (asked.threads or 1)))
    most = min(most, max((each.work.rows for each in workloads), default=most))

    def likely_bytes(workers: int) -> float:
        return max((x.likely_bytes(asked.shards or workers, workers) for x in workloads), default=0)

    most = _most_that_fit(most, likely_bytes)
    if asked.backend == "processes":
        return most
    most = int(min(most, core_limit())) if layers_are_importable() and launched_ranks() < 2 else 1
    if most == 1:
        return 1
    seconds = {}
    for workers in range(1, most + 1):
        shards = asked.shards or workers
        threads = asked.threads or max(1, cores // shards)
        seconds[workers] = sum(each.seconds(shards, workers, threads) for each in workloads)
        seconds[workers] += _SPAWN_SECONDS if workers > 1 else 0
    enough = _TOLERANCE * min(seconds.values())
    return next(workers for workers, each in seconds.items() if each <= enough)


def pool_size(asked: ParallelOptions, cores: int, tasks: float, task_bytes: float = 0) -> int:
    """Return how many processes should share `tasks` tasks that each train a model."""
    if asked.backend == "none":
        return 1
    if asked.workers:
        return int(min(asked.workers, tasks))
    if not layers_are_importable() or launched_ranks() > 1:
        return 1
    most = int(min(cores // (asked.threads or 1), core_limit(), tasks))
    return _most_that_fit(most, lambda workers: workers * task_bytes)


def _most_that_fit(most: int, likely_bytes: Callable[[int], float]) -> int:
    """Return the largest number of workers up to `most` that leaves memory to spare, or else 1."""
    for workers in range(most, 1, -1):
        if not memory_shortage((likely_bytes(workers) + workers * _PROCESS_BYTES) / _MEMORY_SHARE):
            return workers
    return 1
