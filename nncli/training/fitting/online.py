"""Layers that gather from the batches of training, and are solved again after each epoch."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from nncli.data.encoders import Encoder
from nncli.diagnostics import NncliError
from nncli.ir.types import Array
from nncli.model.estimators.statistics import as_arrays, from_arrays
from nncli.runtime.runner import Runtime, split
from nncli.storage.checkpoint import prefixed, under
from nncli.training.events import Callback, Notice
from nncli.training.fitting.gathering import Gathered, Gatherer, merged, site_values
from nncli.training.fitting.solving import solve
from nncli.training.stage import Stage


class Online:
    """Each shard has its own statistics until the epoch ends, so any team gets the same bits."""

    @classmethod
    def of(
        cls, stage: Stage, encoders: Mapping[str, Encoder], runtime: Runtime, shards: int
    ) -> Online | None:
        frozen = {path.rpartition(".")[0] for path in stage.frozen}
        fit_tasks = [site for site in stage.evaluation.fit_tasks if site.layer.online]
        wanted = {owner for site in fit_tasks for owner in site.owners} - frozen
        return cls(stage, encoders, runtime, shards, wanted) if wanted else None

    def __init__(
        self,
        stage: Stage,
        encoders: Mapping[str, Encoder],
        runtime: Runtime,
        shards: int,
        wanted: set[str],
    ) -> None:
        self._model, self._rows, self._encoders = stage.evaluation, stage.splits["train"], encoders
        self._weights, self._group, self._wanted = runtime.weights, runtime.group, wanted
        self._sites = fit_tasks = [
            x for x in self._model.fit_tasks if not wanted.isdisjoint(x.owners)
        ]
        batch = stage.batches().batch
        self._shards = min(shards, batch)
        self._gatherer = Gatherer(
            fit_tasks, site_values(fit_tasks), runtime, -(-batch // self._shards)
        )
        self._gathered: dict[int, Gathered | None] = {}
        self._previous: Array | None = None
        if any(site.layer.reads_time for site in fit_tasks):
            assert self._rows.timeline
            order, follows = self._rows.timeline
            self._previous = np.empty_like(order)
            self._previous[order] = np.where(follows, np.roll(order, 1), order)

    def gather(self, batch: Array) -> None:
        """A row's time difference is from the row before it in time, wherever that is drawn."""
        gatherer, shards = self._gatherer, split(batch, self._shards)
        for shard in range(len(shards))[self._group.rank :: self._group.size]:
            indices, first = shards[shard]
            previous, before = indices, None
            if self._previous is not None:
                previous = self._previous[indices]
                before = [x.copy() for x in gatherer.computed(self._rows, previous, first)]
            now = gatherer.computed(self._rows, indices, first)
            new = gatherer.statistics(now, before or now, previous != indices)
            self._gathered[shard] = merged(self._sites, self._gathered.get(shard), new)

    def solve(self, callback: Callback) -> None:
        """An epoch that cannot be solved, as when units have died, does not end the training."""
        total = None
        for _, gathered in sorted(self._collected().items()):
            total = merged(self._sites, total, gathered)
        self._gathered = {}

        def change() -> None:
            for site, statistics in zip(self._sites, total or [], strict=True):
                try:
                    found = solve([site], [statistics], self._wanted, self._model, self._encoders)
                    self._weights.assign(found)
                except NncliError as error:
                    callback(Notice(f"{error.diagnostics[0].message}, so it stays as it was."))

        self._weights.write_on_root(change)

    def state(self) -> dict[str, Array]:
        found: dict[str, Array] = {}
        for shard, gathered in self._collected().items():
            for site, statistics in enumerate(gathered or ()):
                found |= prefixed(f"online/{shard}/{site}", as_arrays(statistics))
        return found

    def restore(self, state: Mapping[str, Array]) -> None:
        for shard in range(self._shards)[self._group.rank :: self._group.size]:
            if own := under(f"online/{shard}", state):
                fit_tasks = range(len(self._sites))
                self._gathered[shard] = [from_arrays(under(str(site), own)) for site in fit_tasks]

    def _collected(self) -> dict[int, Gathered | None]:
        return {
            shard: x
            for own in self._group.gather_object(self._gathered)
            for shard, x in own.items()
        }
