"""This module scores a model: it accumulates loss and metrics over batches or a whole split."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nncli.data.encoders import Encoder
from nncli.diagnostics import NncliError
from nncli.inference.metrics import new_accumulator, observed_values
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.types import FLOAT, ORIGIN, Array, Origin, using
from nncli.model.model import Model
from nncli.model.objective.objective import Objective
from nncli.runtime.runner import Feeds, RowSource, Runtime, Shard, chunk_rows, chunks, split
from nncli.runtime.sharded import ShardedRunner
from nncli.sources.progress import activity
from nncli.storage.checkpoint import prefixed, under

_MAX_PENDING_ELEMENTS = 1 << 15


def score_names(objective: Objective) -> list[str]:
    """Return the names of all scores, in the order in which they are reported."""
    return [*(["loss"] if objective.loss else []), *objective.built_in_metrics, *objective.metrics]


class MetricAccumulator:
    """A `MetricAccumulator` turns a program's `sums` and `observed` values into scores.

    It buffers the batches, and passes many at a time to each target's accumulator.
    """

    def __init__(self, model: Model, encoders: Mapping[str, Encoder]) -> None:
        self._objective = objective = model.objective
        self._encoders = encoders
        self._averages = ({"loss": objective.loss} if objective.loss else {}) | objective.metrics
        self.sums = [x for each in self._averages.values() for x in (each.total, each.weight)]
        """The total and the weight of the loss, and then of each metric that the recipe writes."""
        with using(FLOAT, model.dtype), using(ORIGIN, Origin("metrics")):
            self._observed = {name: observed_values(x) for name, x in objective.targets.items()}
            self.observed = [
                ops.for_each_row(value) for own in self._observed.values() for value in own.values()
            ]
        """The values of each row that the built-in metrics need."""
        row_size = max(1, sum(x.type.size for x in self.observed))
        self._max_pending_rows = _MAX_PENDING_ELEMENTS // row_size
        self.reset()

    def fresh(self) -> MetricAccumulator:
        """Return an empty accumulator for the same program."""
        other = copy.copy(self)
        other.reset()
        return other

    def reset(self) -> None:
        self._totals = np.zeros(len(self.sums))
        self._pending_sums: list[Sequence[float]] = []
        self._pending: list[list[Array]] = []
        self._pending_rows = 0
        self._targets = {
            name: new_accumulator(target.spec, self._encoders[name])
            for name, target in self._objective.targets.items()
        }

    def add(self, sums: Sequence[float], observed: Sequence[Array], rows: int) -> None:
        """Add the results of one batch of `rows` rows."""
        self._pending_sums.append(sums)
        self._pending.append([array[:rows].copy() for array in observed])
        self._pending_rows += rows
        if self._pending_rows > self._max_pending_rows:
            self._flush()

    def state(self) -> dict[str, Array]:
        """Return the state as arrays. The buffer is not flushed, as that would change rounding."""
        found = {"totals": self._totals}
        for index, target in enumerate(self._targets.values()):
            found |= prefixed(str(index), target.state())
        if self._pending:
            arrays = map(np.concatenate, zip(*self._pending, strict=True))
            found |= {f"pending/{index}": array for index, array in enumerate(arrays)}
            found |= {"sums": np.array(self._pending_sums), "rows": np.array(self._pending_rows)}
        return found

    def merge(self, state: Mapping[str, Array]) -> None:
        """Add the `state` of another accumulator to this one."""
        self._totals = self._totals + state["totals"]
        for index, target in enumerate(self._targets.values()):
            target.merge(under(str(index), state))
        if "sums" in state:
            self._pending_sums += state["sums"].tolist()
            self._pending.append([state[f"pending/{x}"] for x in range(len(self.observed))])
            self._pending_rows += int(state["rows"])
            if self._pending_rows > self._max_pending_rows:
                self._flush()

    def failure(self) -> str | None:
        """Name a target whose predictions were not all finite, or else a loss that is NaN."""
        self._flush()
        for name, target in self._targets.items():
            if target.has_failed:
                return f"the prediction of `{name}` is not finite"
        return "the loss is NaN" if self._objective.loss and np.isnan(self._totals[0]) else None

    def _flush(self) -> None:
        if not self._pending:
            return
        self._totals = self._totals + np.sum(self._pending_sums, axis=0)
        arrays = map(np.concatenate, zip(*self._pending, strict=True))
        for name, target in self._targets.items():
            target.add(**{argument: next(arrays) for argument in self._observed[name]})
        self._pending_sums, self._pending, self._pending_rows = [], [], 0

    def result(self) -> dict[str, float]:
        self._flush()
        pairs = zip(self._averages, self._totals.reshape(-1, 2).tolist(), strict=True)
        found = {name: total / weight if weight else math.nan for name, (total, weight) in pairs}
        for name, target in self._targets.items():
            found |= {f"{name}.{metric}": score for metric, score in target.result().items()}
        return {name: found.get(name, math.nan) for name in score_names(self._objective)}


class Scores(NamedTuple):
    """`Scores` holds what evaluating some rows gave, in a form that can still be pooled."""

    rows: int
    metrics: MetricAccumulator
    sums: dict[str, Array]


def pooled(folds: Sequence[Scores]) -> dict[str, Any]:
    """Score the rows of all `folds` together. For several, add their own scores and `spread`."""
    each, total = [fold.metrics.result() for fold in folds], folds[0].metrics.fresh()
    for fold in folds:  # `result` has flushed the buffers, which are in each fold's own units
        total.merge(fold.metrics.state())
    sums = {name: np.sum([x.sums[name] for x in folds], 0).tolist() for name in folds[0].sums}
    found = {"rows": sum(fold.rows for fold in folds), "metrics": total.result(), "sums": sums}
    if len(folds) == 1:
        return found
    spread = {name: float(np.std([own[name] for own in each], ddof=1)) for name in each[0]}
    return found | {"spread": spread, "folds": each}


class Evaluator:
    """An `Evaluator` scores whole splits, and adds each of `extras` up over their rows."""

    def __init__(
        self, model: Model, encoders: Mapping[str, Encoder], extras: Mapping[str, Value] = {}
    ) -> None:
        self._metrics = MetricAccumulator(model, encoders)
        self._extras: dict[str, Value] = {}
        for name, value in extras.items():
            with using(FLOAT, model.dtype):
                masked = model.objective.without_blanks(value)
            with using(FLOAT, "float64"):
                self._extras[name] = ops.shard_sum(ops.cast(masked, "float64"))
        self.outputs = (*self._metrics.sums, *self._metrics.observed, *self._extras.values())
        self.extra_sums: dict[str, Array] = {}
        """The sum of each of `extras` over the rows that were scored last."""

    def start(self, runtime: Runtime, max_rows: int) -> None:
        """Prepare for splits of up to `max_rows` rows."""
        self._runtime, self._max_rows = runtime, max_rows

    @cached_property
    def runner(self) -> ShardedRunner:
        """The runner of `outputs`. It is compiled on first use, unless the caller supplies it."""
        capacity = chunk_rows(self.outputs, self._max_rows, self._runtime.engine.name)
        return ShardedRunner(self.outputs, Feeds(self._runtime, capacity))

    def __call__(self, rows: RowSource) -> dict[str, float]:
        """Return the scores. A score that depends on a failed prediction is NaN."""
        return self._accumulate(rows).result()

    def checked(self, rows: RowSource) -> MetricAccumulator:
        """Return the metrics, or raise an error that names the first row whose prediction fails."""
        metrics = self._accumulate(rows)
        if not (failure := metrics.failure()):
            return metrics
        suspects = chunks(len(rows), self.runner.feeds.capacity)
        while True:  # bisect
            failing = (x for x in suspects if self._score(rows, x)[0].failure() == failure)
            indices, first = next(failing, suspects[0])
            if len(indices) == 1:
                break
            suspects = [(half, first + offset) for half, offset in split(indices, 2)]
        raise NncliError(
            f"{failure} on {rows.describe(int(indices[0]))}, so there is no score",
            help="look for a value there that is out of a function's range, or far too large",
        )

    def _score(self, rows: RowSource, chunk: Shard) -> tuple[MetricAccumulator, list[Array]]:
        """Return the metrics of one chunk, and its sums of the extras."""
        self.runner.run(rows, *chunk)
        metrics, results = self._metrics.fresh(), self.runner.results
        middle, end = len(metrics.sums), len(metrics.sums) + len(metrics.observed)
        metrics.add([x.item() for x in results[:middle]], results[middle:end], len(chunk[0]))
        return metrics, results[end:]

    def _accumulate(self, rows: RowSource) -> MetricAccumulator:
        """Merge the chunks' metrics in order, so that the number of ranks changes no bit."""

        def score(chunk: Shard) -> tuple[dict[str, Array], list[Array]]:
            own, extras = self._score(rows, chunk)
            return own.state(), extras

        metrics, group = self._metrics.fresh(), self.runner.feeds.runtime.group
        self.extra_sums = {name: np.zeros(value.shape) for name, value in self._extras.items()}
        with activity("scoring"):
            for state, extras in group.ordered_map(score, self.runner.prepare_chunks(rows)):
                metrics.merge(state)
                for total, extra in zip(self.extra_sums.values(), extras, strict=True):
                    total += extra[0]
        return metrics
