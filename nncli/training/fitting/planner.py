"""Passes over the training rows. Each solves all the layers that wait for no other."""

from __future__ import annotations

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
from nncli.model.estimators.estimator import FitTask
from nncli.model.feeds import Feed, FeedKind, fed_inputs
from nncli.model.model import Model
from nncli.parallel.process_group import ProcessGroup
from nncli.runtime.runner import Runtime
from nncli.runtime.weights import Weights
from nncli.training.events import Callback, Fitting
from nncli.training.fitting import keeping
from nncli.training.fitting.gathering import Gathered, Gatherer, merged, site_values
from nncli.training.fitting.keeping import Stretch
from nncli.training.fitting.solving import check_memory, solve

_REPORT_EVERY = 0.1  # seconds


def passes(model: Model, wanted: Collection[str]) -> list[list[FitTask]]:
    """`wanted` has the paths of layers. Each comes one pass after the last that feeds it."""
    found: list[list[FitTask]] = []
    solved_in: dict[str, int] = {}
    for site in model.fit_tasks:
        if owners := [owner for owner in site.owners if owner in wanted]:
            read = (path.rpartition(".")[0] for path in tensors_read(site_values([site])))
            number = 1 + max((solved_in.get(owner, -1) for owner in read), default=-1)
            solved_in |= dict.fromkeys(owners, number)
            found += [[]] * (number == len(found))
            found[number].append(site)
    return found


def tensors_read(values: Sequence[Value]) -> list[str]:
    return list(fed_inputs(values, FeedKind.TENSOR))


@dataclass
class Planner:
    """Every member of the team runs it. Shard `s` of the rows is member `s % size`'s."""

    rows: Rows
    encoders: Mapping[str, Encoder]
    engine: Engine
    seed: int
    shards: int
    group: ProcessGroup
    callback: Callback

    def fit(
        self,
        model: Model,
        tensors: Mapping[str, Array],
        wanted: Collection[str],
        resized: Callable[[dict[str, int]], Model] | None = None,
    ) -> dict[str, Array]:
        """The new tensors. `resized` builds the model again, with sizes that the data has set."""
        solved: dict[str, Array] = {}
        stretches = self._stretches()
        count, waiting = len(passes(model, wanted)), set(wanted)
        for number in range(count):
            check_memory(model)
            fit_tasks, *later = passes(model, waiting)
            event = Fitting(number + 1, count, [site.name for site in fit_tasks], 0, len(self.rows))
            later_values = site_values([site for each in later for site in each])
            work = _Pass(
                self, model, {**tensors, **solved}, fit_tasks, later_values, stretches, event
            )
            solved |= work.solution(waiting)
            waiting -= {owner for site in fit_tasks for owner in site.owners}
            if resized and (sizes := model.sizes_in(solved)):
                model = resized(sizes)
        return solved

    def _stretches(self) -> list[Stretch]:
        """Without a shard of its own, a member gets an empty one, to know what is kept."""
        count, group = len(self.rows), self.group
        order, follows = self.rows.timeline or Timeline(np.arange(count), np.zeros(count, bool))
        order, follows = np.append(order[:1], order), np.append(False, follows)
        shards = min(self.shards, count)
        borders = np.cumsum([0, *map(len, np.array_split(np.arange(count), shards))])
        spans = [*pairwise(borders), *[(0, 0)] * (-shards % group.size)][group.rank :: group.size]
        return [Stretch(self.rows, order[a : b + 1], follows[a : b + 1], a, {}) for a, b in spans]


class _Pass:
    def __init__(
        self,
        planner: Planner,
        model: Model,
        tensors: Mapping[str, Array],
        fit_tasks: Sequence[FitTask],
        later: Sequence[Value],
        stretches: Sequence[Stretch],
        event: Fitting,
    ) -> None:
        self._planner, self._model, self._sites = planner, model, fit_tasks
        self._stretches, self._event, self._reported = stretches, event, time.monotonic()
        planner.callback(event)
        now, rows = site_values(fit_tasks), len(planner.rows)
        at_hand = keeping.find(stretches[0].kept, [*now, *later])
        kept = keeping.worth_keeping(now, later, at_hand, rows)
        self._still_kept = [at_hand[value] for value in kept if value in at_hand]
        self._newly_kept = {keeping.name_of(x): x for x in kept if x not in at_hand}
        given = {
            value: Feed(FeedKind.FIELD, name).input(value.type) for value, name in at_hand.items()
        }
        with using(FLOAT, model.dtype):
            outputs = rewrite([*now, *self._newly_kept.values()], given)
        weights = Weights(
            {path: model.tensors[path] for path in tensors_read(outputs)}, model.dtype
        )
        weights.assign({path: tensors[path] for path in weights.tensors})
        runtime = Runtime(planner.engine, weights, planner.seed)
        self._gatherer = Gatherer(fit_tasks, outputs, runtime, rows)

    def solution(self, wanted: Collection[str]) -> dict[str, Array]:
        """Only statistics travel. They are merged in shard order, whatever the team's size."""
        planner, total = self._planner, None
        for stretch in self._stretches:
            for gathered in planner.group.gather_object(self._gathered(stretch)):
                total = merged(self._sites, total, gathered)
        solution = planner.group.run_on_root(
            lambda: solve(self._sites, total or [], wanted, self._model, planner.encoders)
        )
        planner.callback(self._event._replace(done=self._event.rows))
        return solution

    def _gathered(self, stretch: Stretch) -> Gathered | None:
        gatherer, total = self._gatherer, None
        kept = {name: keeping.Store() for name in self._newly_kept}
        # Blocks overlap by a row, which the later one reads only for its first difference.
        for start in range(0, len(stretch) - 1, gatherer.block - 1):
            places = np.arange(start, min(start + gatherer.block, len(stretch)))
            arrays = gatherer.computed(stretch, places, stretch.first + start)
            for store, array in zip(kept.values(), arrays[len(arrays) - len(kept) :], strict=True):
                store.write(start, array)
            now, before = [x[1:] for x in arrays], [x[:-1] for x in arrays]
            block = gatherer.statistics(now, before, stretch.follows[places[1:]])
            total = merged(self._sites, total, block)
            self._advance(len(places) - 1)
        stretch.kept = kept | {name: stretch.kept[name] for name in self._still_kept}
        return total

    def _advance(self, rows: int) -> None:
        event = self._event
        done = min(event.done + rows * self._planner.group.size, event.rows - 1)
        self._event = event._replace(done=done)
        if time.monotonic() - self._reported > _REPORT_EVERY:
            self._reported = time.monotonic()
            self._planner.callback(self._event)
