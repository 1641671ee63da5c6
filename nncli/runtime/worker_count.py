"""How many workers `auto` starts. It goes by the work in the graph, never by a stopwatch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from nncli.engine.cost_model import Work, time_estimator
from nncli.parallel.machine import core_limit, launched_ranks
from nncli.runtime.launcher import ParallelOptions, layers_can_travel

_SECONDS_TO_START = 1.0
_SECONDS_TO_MEET = 6e-5  # in each round of shards
_SECONDS_A_MEMBER = 2e-6  # the same, for each that takes part
_SECONDS_TO_SEND = 4e-10  # an entry, which is read as a gradient and again as a weight
_SECONDS_TO_UPDATE = 1e-9  # an entry
_NEAR_ENOUGH = 1.15  # of the shortest time; the fewest workers that come this near are chosen


@dataclass(frozen=True)
class Workload:
    """Batches that can be cut into shards, each of which sends `entries` numbers."""

    work: Work
    entries: int = 0
    exchanges: int = 0
    """How often the shards also meet for a layer's statistics."""

    def of_shards(self, shards: int) -> Work:
        return Work(self.work.graph, -(-self.work.rows // shards), self.work.runs * shards)

    def seconds(self, shards: int, workers: int) -> float:
        shards = min(shards, self.work.rows)
        rounds, step = -(-shards // workers), self.entries * _SECONDS_TO_UPDATE / workers
        if workers > 1:
            meeting = _SECONDS_TO_MEET + workers * _SECONDS_A_MEMBER
            step += rounds * (meeting + self.entries * _SECONDS_TO_SEND)
            step += self.exchanges * meeting / 2
        return rounds * self._estimate(-(-self.work.rows // shards)) + self.work.runs * step

    @cached_property
    def _estimate(self) -> Callable[[int], float]:
        return time_estimator(self.work)


def choose_workers(asked: ParallelOptions, jobs: Sequence[Workload], cores: int) -> int:
    if asked.backend == "none":
        return 1
    if asked.workers:
        return asked.workers
    most = max(1, min(asked.shards or cores, cores // (asked.threads or 1)))
    most = min(most, max((job.work.rows for job in jobs), default=most))
    if asked.backend == "processes":
        return most
    most = int(min(most, core_limit())) if layers_can_travel() and launched_ranks() < 2 else 1
    if most == 1:
        return 1
    seconds = {
        workers: sum(job.seconds(asked.shards or workers, workers) for job in jobs)
        + _SECONDS_TO_START * (workers > 1)
        for workers in range(1, most + 1)
    }
    enough = _NEAR_ENOUGH * min(seconds.values())
    return next(workers for workers, each in seconds.items() if each <= enough)
