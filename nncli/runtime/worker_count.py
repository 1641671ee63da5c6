"""This module chooses the number of workers for `parallel.workers: auto`.

It estimates time from the graph and measures nothing, so the same command always chooses the same.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from nncli.engine.cost_model import Work, time_estimator
from nncli.parallel.machine import core_limit, launched_ranks
from nncli.runtime.launcher import ParallelOptions, layers_are_importable

_SPAWN_SECONDS = 1.0
_SYNC_SECONDS = 6e-5  # in each round of shards
_SYNC_SECONDS_PER_RANK = 2e-6
_SEND_SECONDS = 4e-10  # per element, which is read as a gradient and again as a weight
_UPDATE_SECONDS = 1e-9  # per element
_TOLERANCE = 1.15  # the fewest workers within this factor of the shortest time are chosen


@dataclass(frozen=True)
class Workload:
    """A `Workload` is a series of batches that can be split into shards."""

    work: Work
    gradient_size: int = 0
    """The number of elements that each shard sends."""
    exchanges: int = 0
    """How often in a step the shards also synchronise for a layer's statistics."""

    def of_shards(self, shards: int) -> Work:
        """Return the same work, done one shard at a time."""
        return Work(self.work.graph, -(-self.work.rows // shards), self.work.runs * shards)

    def seconds(self, shards: int, workers: int) -> float:
        """Estimate the time of all batches."""
        shards = min(shards, self.work.rows)
        rounds, step = -(-shards // workers), self.gradient_size * _UPDATE_SECONDS / workers
        if workers > 1:
            sync = _SYNC_SECONDS + workers * _SYNC_SECONDS_PER_RANK
            step += rounds * (sync + self.gradient_size * _SEND_SECONDS)
            step += self.exchanges * sync / 2
        return rounds * self._estimate(-(-self.work.rows // shards)) + self.work.runs * step

    @cached_property
    def _estimate(self) -> Callable[[int], float]:
        return time_estimator(self.work)


def choose_workers(asked: ParallelOptions, workloads: Sequence[Workload], cores: int) -> int:
    """Return the workers that were asked for, or else the fewest that are nearly the fastest."""
    if asked.backend == "none":
        return 1
    if asked.workers:
        return asked.workers
    most = max(1, min(asked.shards or cores, cores // (asked.threads or 1)))
    most = min(most, max((each.work.rows for each in workloads), default=most))
    if asked.backend == "processes":
        return most
    most = int(min(most, core_limit())) if layers_are_importable() and launched_ranks() < 2 else 1
    if most == 1:
        return 1
    seconds = {
        workers: sum(each.seconds(asked.shards or workers, workers) for each in workloads)
        + (_SPAWN_SECONDS if workers > 1 else 0)
        for workers in range(1, most + 1)
    }
    enough = _TOLERANCE * min(seconds.values())
    return next(workers for workers, each in seconds.items() if each <= enough)


def pool_size(asked: ParallelOptions, cores: int, tasks: float) -> int:
    """Return how many processes should share `tasks` tasks that each train a model."""
    if asked.backend == "none":
        return 1
    if asked.workers:
        return int(min(asked.workers, tasks))
    if not layers_are_importable() or launched_ranks() > 1:
        return 1
    return int(max(1, min(cores // (asked.threads or 1), core_limit(), tasks)))
