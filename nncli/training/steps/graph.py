"""One training step. It is two programs: shards give sums, and an update applies them."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from nncli.data.batches import BatchOrder
from nncli.data.encoders import Encoder
from nncli.diagnostics import NncliError
from nncli.engine.program import Engine
from nncli.inference.evaluator import MetricAccumulator
from nncli.ir import ops
from nncli.ir.autodiff import vjp
from nncli.ir.graph import toposort
from nncli.ir.primitives.reductions import AcrossShards
from nncli.ir.types import FLOAT, IN_TRAINING_GRADIENT, ORIGIN, Array, Origin, using
from nncli.runtime.lockstep import LockstepRunner
from nncli.runtime.runner import Feeds, RowSource, Runner, Runtime, Shard, ShardedRunner, split
from nncli.storage.checkpoint import prefixed, under
from nncli.training.optimizers import Lbfgs
from nncli.training.stage import Stage
from nncli.training.steps.buckets import ParameterBuckets
from nncli.training.steps.update import Update


class StepGraph:
    """All that a shard computes. Frozen tensors are left out, so they cost no backward work."""

    def __init__(self, stage: Stage, encoders: Mapping[str, Encoder]) -> None:
        model, objective = stage.training, stage.training.objective
        assert objective.loss and objective.summed_loss
        self.scores = MetricAccumulator(model, encoders)
        self.loss = objective.summed_loss if stage.options.reduce == "sum" else objective.loss.total
        tensors = {path: model.tensors[path].value for path in stage.trainable}
        origin = Origin("loss", backward=True)
        with using(FLOAT, model.dtype), using(IN_TRAINING_GRADIENT, True), using(ORIGIN, origin):
            found = vjp([(self.loss, ops.full(self.loss.type, 1))], list(tensors.values()))
        self.gradients = {path: found[value] for path, value in tensors.items() if value in found}
        if not self.gradients:
            raise NncliError(
                "there is nothing to train: no gradient reaches a parameter",
                stage.options.key_span(),
                help="`stop_gradient`, `argmax` and comparisons pass none",
            )
        self.buffers = model.updates([*self.scores.sums, *self.scores.observed])
        searched = [self.loss] * isinstance(stage.options.optimizer, Lbfgs)
        sums = [*self.scores.sums, *searched]
        self.summed = [*self.gradients.values(), *sums, *self.buffers.values()]
        self.outputs = [*self.summed, *self.scores.observed]
        statistics = [x for x in toposort(self.outputs) if x.op == AcrossShards(in_layer=True)]
        self.exchanges = len(statistics) if stage.data and stage.data.rules > 1 else 0
        """How often the shards meet within a step. Under rules 1, each has its own statistics."""


class GradientStep:
    """Shard `s` goes to member `s % size`, in round `s // size`.

    Each member adds up its own slice of the gradients in shard order, and every member adds up the
    few other sums in that order too. So the bits do not depend on the size of the team.
    """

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
        self.group = group = runtime.group
        self._shards = shards = min(shards, batches.batch)
        self._is_mean = stage.options.reduce == "mean"
        self.feeds = Feeds(runtime, -(-batches.batch // shards))
        self.scores = {
            shard: graph.scores.fresh() for shard in range(shards)[group.rank :: group.size]
        }
        """Of this member's shards."""
        self.own_alarm: Callable[[], int] = lambda: 0
        self.alarm = 0
        """The team's highest, as of the last `compute`. A member on its own has no need of it."""
        self.exchanged = 0.0
        """Seconds spent on the other members' gradients and on the update, without waiting."""

        # One flat message holds all that shards add up: gradients, scores' sums, new buffers.
        weights = runtime.weights
        dtype = weights.flat.dtype.name
        trainable = {path: stage.trainable[path] for path in graph.gradients}
        by_tensor = shards == 1 and runtime.engine.name == "fused"
        self.blocks = blocks = ParameterBuckets(trainable, weights, shards, by_tensor)
        ends = np.cumsum([value.type.size for value in graph.summed])
        self._messages = group.all_to_all_buffer(ends[-1] + 1, dtype, blocks.borders)
        into = np.split(self._messages.own, ends)[:-1]
        self._is_plain = shards == group.size == 1
        published = range(len(graph.gradients) if group.size > 1 else 0)
        given = graph.outputs, self.feeds, into, published
        self.runner: Runner | ShardedRunner | LockstepRunner
        if self._is_plain:
            self.runner = Runner(*given)
        elif graph.exchanges and shards > 1:
            self.runner = LockstepRunner(*given, shards)
        else:
            self.runner = ShardedRunner(*given)
        self._observed = self.runner.results[len(into) :]

        self._notice = self._messages.own[blocks.entries :]  # the sums, the buffers, the alarm
        self._post = group.all_gather_buffer(len(self._notice), dtype)
        self._totals = self._notice if self._is_plain else np.zeros_like(self._notice)
        self._sums = self._notice[: len(graph.scores.sums)]
        buffer_ends = ends[len(into) - len(graph.buffers) - 1 :] - blocks.entries
        self._buffers = [
            (weights[path].reshape(-1), slice(*place))
            for path, place in zip(graph.buffers, pairwise(buffer_ends), strict=True)
        ]

        # The update's kernel adds the last shard to the rest itself, which saves a pass. It is
        # the same kernel for any team, or else a compiler might round the two differently.
        self._total = blocks.zeros()
        in_last_round = (shards - 1) % group.size + 1
        self._terms = [self._total] * (shards > group.size) + [
            *self._messages.slices[:in_last_round]
        ]
        self._divisor = 1.0
        self._prepare_update(stage, replace(runtime.engine, timed=False))

    def _prepare_update(self, stage: Stage, engine: Engine) -> None:
        options = stage.options
        kept = 0 if options.clip else 1
        self._folded = self._terms[: len(self._terms) - kept] if len(self._terms) > 1 + kept else []
        terms = [self._total] * bool(self._folded) + self._terms[len(self._folded) :]
        self.update = Update(options.optimizer, options.clip, self.blocks, terms, engine)
        self.optimizer_state = self.update.state

    def flush_tiny_state(self) -> None:
        self.update.flush_tiny_state()

    def compute(self, step: int, progress: float) -> float:
        """The loss of that step's batch. The gradients are then ready for `apply`."""
        self.feeds.step[0], self.feeds.progress[0] = step, progress
        indices = self.batches.indices(step)
        if self._is_plain:
            self.runner.run(self.rows, indices)
            sums = self._sums.tolist()
            self.scores[0].add(sums, self._observed, len(indices))
        else:
            sums = self._add_shards(indices)
        divisor: float = sums[1] or 1.0  # a batch of no weight has no gradient either
        self._divisor = divisor if self._is_mean else 1.0
        return float(sums[0] / divisor) if math.isfinite(divisor) else math.nan

    def apply(self, step: int, lr: float) -> None:
        if self._is_plain:
            self.update(self._divisor, lr, step + 1)
            self._commit_buffers()
            return
        started = self._busy_seconds()
        self._fold(self._folded)
        self.update(self._divisor, lr, step + 1)
        self._commit_buffers()
        self.blocks.publish()
        self.exchanged += self._busy_seconds() - started

    def own_gradients(self) -> Array:
        """This member's slice of the sums, between `compute` and `apply`."""
        total: Array = functools.reduce(np.add, self._terms[1:], self._terms[0].copy())
        self.group.barrier()  # or a member's next `compute` could overwrite what this one reads
        return total

    def train_scores(self) -> dict[str, float]:
        """Since `reset_scores`."""
        own = {shard: scores.state() for shard, scores in self.scores.items()}
        states = {
            shard: x for each in self.group.all_gather_object(own) for shard, x in each.items()
        }
        merged = self.graph.scores.fresh()
        for shard in sorted(states):
            merged.absorb(states[shard])
        return merged.result()

    def reset_scores(self) -> None:
        for scores in self.scores.values():
            scores.reset()

    def state(self) -> dict[str, Array]:
        """On member 0, all that a checkpoint needs, in a form that suits a team of any size."""
        found = prefixed("optimizer", self._saved_optimizer())
        for own in self.group.gather_object({shard: x.state() for shard, x in self.scores.items()}):
            for shard, state in own.items():
                found |= prefixed(f"scores/{shard}", state)
        return found

    def restore(self, state: Mapping[str, Array]) -> None:
        self._restore_optimizer(under("optimizer", state))
        for shard, scores in self.scores.items():
            scores.absorb(under(f"scores/{shard}", state))

    def _saved_optimizer(self) -> dict[str, Array]:
        return {slot: self.blocks.joined(own) for slot, own in self.optimizer_state.items()}

    def _restore_optimizer(self, saved: Mapping[str, Array]) -> None:
        for slot, own in self.optimizer_state.items():
            own[:] = saved[slot][self.blocks.slice]

    def _commit_buffers(self) -> None:
        for buffer, place in self._buffers if self.group.is_host_root else ():
            buffer[:] = self._totals[place]

    def _add_shards(self, indices: Array) -> list[float]:
        group, shards = self.group, split(indices, self._shards)
        assert not isinstance(self.runner, Runner)
        self.runner.add_up_rows(self.rows, shards)
        for first in range(0, self._shards, group.size):
            self._compute_shard(first + group.rank, shards)
            started = self._busy_seconds()
            senders = min(group.size, self._shards - first)
            self._notice[-1] = self.own_alarm()
            notices = self._post(self._notice)
            self.alarm = int(max(notices[:, -1].tolist()))
            if not first:
                self._totals[:] = notices[0]
            for notice in notices[0 if first else 1 : senders]:
                self._totals += notice
            self._messages.deliver(senders)
            if first + group.size < self._shards:
                self._fold([self._total] * bool(first) + [*self._messages.slices])
                group.barrier()
            self.exchanged += self._busy_seconds() - started
        for buffer, place in self._buffers if group.is_host_root and self._shards > 1 else ():
            self._totals[place] = buffer + self._totals[place] / len(indices)
        sums: list[float] = self._totals[: len(self._sums)].tolist()
        return sums

    def _compute_shard(self, number: int, shards: Sequence[Shard]) -> None:
        if number >= len(shards):
            if number < self._shards:  # a short batch leaves it empty
                self._messages.own.fill(0)
            return
        indices, first = shards[number]
        self.runner.run(self.rows, indices, first)
        self.scores[number].add(self._sums.tolist(), self._observed, len(indices))
        for buffer, place in self._buffers if self._shards > 1 else ():
            # Shards average their changes, so that equal ones, as of a counter, stay exact.
            self._notice[place] = (self._notice[place] - buffer) * len(indices)

    def _fold(self, terms: Sequence[Array]) -> None:
        """Put their sum, from left to right, into the total."""
        if len(terms) == 1:
            self._total[:] = terms[0]
        for place, term in enumerate(terms[1:]):
            np.add(self._total if place else terms[0], term, out=self._total)

    def _busy_seconds(self) -> float:
        return time.perf_counter() - self.group.waited
