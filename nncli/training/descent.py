"""One training step. It is two programs: shards give sums, and an update applies them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nncli.data.batches import BatchOrder
from nncli.data.encoders import Encoder
from nncli.diagnostics import NncliError
from nncli.engine.memory import aligned_zeros
from nncli.ir import ops
from nncli.ir.autodiff import pull_back
from nncli.ir.types import DESCENDING, FLOAT, ORIGIN, Array, Origin, using
from nncli.runs.runner import Feeds, RowSource, Runner, Runtime, Shard, ShardedRunner
from nncli.training.scores import Scores
from nncli.training.stage import Stage
from nncli.training.update import Update


class StepGraph:
    """All that a shard computes. Frozen tensors are left out, so they cost no backward work."""

    def __init__(self, stage: Stage, encoders: Mapping[str, Encoder]) -> None:
        model, objective = stage.training, stage.training.objective
        assert objective.loss and objective.summed_loss
        self.scores = Scores(model, encoders)
        self.loss = objective.summed_loss if stage.options.reduce == "sum" else objective.loss.total
        tensors = {path: model.tensors[path].value for path in stage.trainable}
        origin = Origin("loss", backward=True)
        with using(FLOAT, model.dtype), using(DESCENDING, True), using(ORIGIN, origin):
            found = pull_back([(self.loss, ops.full(self.loss.type, 1))], list(tensors.values()))
        self.gradients = {path: found[value] for path, value in tensors.items() if value in found}
        if not self.gradients:
            raise NncliError(
                "there is nothing to train: no gradient reaches a parameter",
                stage.options.key_span(),
                help="`stop_gradient`, `argmax` and comparisons pass none",
            )
        self.buffers = model.updates([*self.scores.sums, *self.scores.observed])
        self.summed = [*self.gradients.values(), *self.scores.sums, *self.buffers.values()]
        self.outputs = [*self.summed, *self.scores.observed]


class Descent:
    def __init__(
        self,
        stage: Stage,
        graph: StepGraph,
        runtime: Runtime,
        rows: RowSource,
        batches: BatchOrder,
        shards: int,
    ) -> None:
        self.graph, self.rows, self.batches = graph, rows, batches
        self._shards = shards = min(shards, batches.batch)
        self._is_mean = stage.options.reduce == "mean"
        self.feeds = Feeds(runtime, -(-batches.batch // shards))

        # One flat message holds all that shards add up: gradients, scores' sums, new buffers.
        weights = runtime.weights
        ends = np.cumsum([value.type.size for value in graph.summed])
        self._message = aligned_zeros(ends[-1], weights.flat.dtype.name)
        self._total = self._message if shards == 1 else np.zeros_like(self._message)
        into = np.split(self._message, ends[:-1])
        self.runner = (Runner if shards == 1 else ShardedRunner)(graph.outputs, self.feeds, into)
        self._observed = self.runner.results[len(into) :]

        first_sum = ends[len(graph.gradients) - 1]
        self._first_buffer = first_sum + len(graph.scores.sums)
        self._sums = slice(first_sum, self._first_buffer)
        self.gradients = self._total[:first_sum]
        new = np.split(self._total, ends[:-1])[len(into) - len(graph.buffers) :]
        self._buffers = [
            (weights[k].reshape(-1), x) for k, x in zip(graph.buffers, new, strict=True)
        ]
        trainable = {path: stage.trainable[path] for path in graph.gradients}
        options, engine = stage.options, replace(runtime.engine, timed=False)
        self.update = Update(
            options.optimizer, options.clip, trainable, weights, self.gradients, engine
        )
        self._divisor = 1.0

    def compute(self, step: int, progress: float) -> float:
        """The loss of that step's batch. The gradients are then ready for `apply`."""
        self.feeds.step[0], self.feeds.progress[0] = step, progress
        indices = self.batches.indices(step)
        if isinstance(self.runner, Runner):
            self.runner.run(self.rows, indices)
            sums = self._message[self._sums].tolist()
            self.graph.scores.add(sums, self._observed, len(indices))
        else:
            sums = self._add_shards(self.runner, indices)
        divisor: float = sums[1] or 1.0  # a batch of no weight has no gradient either
        self._divisor = divisor if self._is_mean else 1.0
        return float(sums[0] / divisor) if math.isfinite(divisor) else math.nan

    def apply(self, step: int, lr: float) -> None:
        self.update(self._divisor, lr, step + 1)
        for buffer, new in self._buffers:
            buffer[:] = new

    def _add_shards(self, runner: ShardedRunner, indices: Array) -> list[float]:
        pieces = np.array_split(indices, min(self._shards, len(indices)))
        firsts = np.cumsum([0, *map(len, pieces[:-1])]).tolist()
        shards: list[Shard] = list(zip(pieces, firsts, strict=True))
        buffers = self._message[self._first_buffer :]
        for number, count in enumerate(runner.each(self.rows, shards)):
            self.graph.scores.add(self._message[self._sums].tolist(), self._observed, count)
            if number == 0:
                self._total[:] = self._message
                origin = buffers.copy()
                continue
            buffers -= origin  # so that the average of equal numbers, such as counters, is exact
            buffers *= count / len(indices)
            self._total += self._message
        sums: list[float] = self._total[self._sums].tolist()
        return sums
