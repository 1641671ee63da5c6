"""This module implements `TrainStep` for weights in host memory, on any number of ranks.

`HostStep` computes each shard's gradients, and has `reduction.py` add them up. Its subclasses add
the update: `GradientStep` in `update.py` for most optimizers, and `LbfgsStep`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import numpy as np

from nncli.ir.types import Array
from nncli.runtime.runner import Feeds, Runner, split
from nncli.runtime.sharded import LockstepRunner, ShardedRunner
from nncli.storage.checkpoint import METRICS_PREFIX, OPTIMIZER_PREFIX, prefixed, under
from nncli.training.steps.buckets import ParameterBuckets, pieces
from nncli.training.steps.graph import StepGraph
from nncli.training.steps.protocol import Batch, StepSetup, TrainStep
from nncli.training.steps.reduction import GradientReducer
from nncli.training.steps.snapshot import Snapshot
from nncli.training.steps.sparse_gradient import SparseGradient


def cores_share_cache(cpus: Path = Path("/sys/devices/system/cpu")) -> bool:
    """Return whether Linux reports one L3 cache for all cores."""
    with suppress(OSError):
        sharing = cpus / "cpu0/cache/index3/shared_cpu_list"
        return sharing.read_bytes() == (cpus / "online").read_bytes()
    return False


class HostStep(TrainStep):
    """A `HostStep` is a `TrainStep` of one update, which changes `runtime.weights` in place.

    Rank `r` computes the shards `r`, `r + size` and so on, and keeps running metrics for each.
    """

    _optimizer_state: dict[str, Array]
    """This rank's share of the optimizer's state, which the subclass sets."""

    def __init__(self, setup: StepSetup, graph: StepGraph) -> None:
        runtime = replace(setup.runtime, seed=graph.update.seed)
        self.group = group = runtime.group
        self._weights, self._graph, self._rows = runtime.weights, graph, setup.rows
        self._root_weights = [] if group.rank else runtime.weights.changing(setup.stage.trainable)
        self._shards = shards = min(setup.shards, setup.batches.batch)
        self._is_unsharded = shards == group.size == 1
        self._is_mean, self._divisor = setup.stage.options.reduce == "mean", 1.0
        self._snapshot = Snapshot()
        self._metrics = {x: graph.metrics.fresh() for x in range(group.rank, shards, group.size)}

        trainable = {path: setup.stage.trainable[path] for path in graph.dense}
        matrices = graph.update.matrices
        by_tensor = shards == 1 and runtime.engine.name == "fused"
        self._buckets = ParameterBuckets(trainable, runtime.weights, shards, by_tensor, matrices)
        feeds = Feeds(runtime, -(-setup.batches.batch // shards))
        self._sparse = {
            path: SparseGradient(path, lookups, runtime, feeds.capacity, shards)
            for path, lookups in graph.sparse.items()
        }
        sparse = list(self._sparse.values())
        self._reducer = GradientReducer(graph, self._buckets, sparse, shards, setup.pause)
        message = self._reducer.message
        self._sums = graph.trailer.view(message[-graph.trailer.size :], "metrics")

        self._step = feeds.step.data  # a memoryview is quicker to write than an array
        self._progress: Any = feeds.progress.data
        into = np.split(message, np.cumsum([value.type.size for value in graph.summed]))[:-1]
        into += [array for gradient in sparse for array in gradient.into]
        self._bypasses_cache = group.size > 1 and not cores_share_cache()
        """Whether to store what other ranks read straight to memory. It affects only speed."""
        published = range(len(graph.dense) if self._bypasses_cache else 0)
        self._runner: Runner | ShardedRunner | LockstepRunner
        if self._is_unsharded:
            self._runner = Runner(graph.outputs, feeds, into)
        elif graph.exchanges and shards > 1:
            self._runner = LockstepRunner(graph.outputs, feeds, into, published, shards)
        else:
            self._runner = ShardedRunner(graph.outputs, feeds, into, published, shards)
        self._observed = self._runner.results[len(into) :]

    def update(self, batch: Batch, lr: float) -> None:
        """Update the weights with the gradients from the last call of `loss`."""
        raise NotImplementedError

    def step(self, batch: Batch, lr: float, before: Callable[[], None] | None = None) -> float:
        loss = self.loss(batch)
        if math.isfinite(loss):
            if before:
                before()
            for buffer, new in self._reducer.new_buffers:
                buffer[:] = new
            self.update(batch, lr)
        return loss

    def loss(self, batch: Batch) -> float:
        self._step[0], self._progress[0] = batch.step, batch.progress
        if isinstance(self._runner, Runner):
            sums = self._compute_shard(0, batch.indices, 0)
        else:
            shards = split(batch.indices, self._shards)
            self._runner.add_up_rows(self._rows, shards)
            sums = self._reducer.reduce(self._compute_shard, shards, len(batch.indices))
        for gradient in self._sparse.values():
            gradient.merge([len(indices) for indices, _ in split(batch.indices, self._shards)])
        weight = sums[1] or 1.0  # a batch without weight has no gradient either
        self._divisor = weight if self._is_mean else 1.0
        return sums[0] / weight if math.isfinite(weight) else math.nan

    def _compute_shard(self, number: int, indices: Array, first: int) -> list[float]:
        """Write a shard's gradients and sums into the message, and return its metrics' sums."""
        self._runner.run(self._rows, indices, first)
        sums: list[float] = self._sums.tolist()
        self._metrics[number].add(sums, self._observed, len(indices))
        return sums

    def updates(self) -> Sequence[TrainStep]:
        return [self]

    def swap_average(self) -> None:
        """Do nothing, as only a `CompositeStep` keeps an average."""

    def flush_denormals(self) -> None:
        """Do nothing, unless the subclass has state that decays."""

    def state_dict(self) -> dict[str, Array]:
        state = prefixed(OPTIMIZER_PREFIX, self._gathered_optimizer_state())
        for shard, metrics in self._metric_states():
            state |= prefixed(f"{METRICS_PREFIX}/{shard}", metrics)
        return state

    def load_state_dict(self, state: Mapping[str, Array]) -> None:
        self._load_optimizer_state(under(OPTIMIZER_PREFIX, state))
        for shard, metrics in self._metrics.items():
            metrics.merge(under(f"{METRICS_PREFIX}/{shard}", state))

    def _gathered_optimizer_state(self) -> dict[str, Array]:
        raise NotImplementedError

    def _load_optimizer_state(self, saved: Mapping[str, Array]) -> None:
        raise NotImplementedError

    def metrics(self) -> dict[str, float]:
        merged = self._graph.metrics.fresh()
        for _, state in self._metric_states():
            merged.merge(state)
        return merged.result()

    def _metric_states(self) -> list[tuple[int, dict[str, Array]]]:
        """Return the running metrics of all ranks' shards, with their numbers and in order."""
        own = [(shard, metrics.state()) for shard, metrics in self._metrics.items()]
        return sorted(chain.from_iterable(self.group.all_gather_object(own)))

    def reset_metrics(self) -> None:
        for metrics in self._metrics.values():
            metrics.reset()

    def sync_weights(self) -> None:
        """Do nothing, as the host's weights are the only copy."""

    def copy_weights(self) -> Array:
        return np.concatenate([self._weights.flat[:0], *self._root_weights])

    def load_weights(self, flat: Array) -> None:
        whole = self._weights.flat  # which a checkpoint before format 3 has
        parts = [whole] if len(flat) == len(whole) else self._root_weights

        def load() -> None:
            for part, end in zip(parts, accumulate(map(len, parts)), strict=True):
                part[:] = flat[end - len(part) : end]

        self._weights.write_on_root(load)

    def save_snapshot(self) -> None:
        self._snapshot.save([*self._optimizer_state.values(), *self._root_weights])
        self.group.barrier()  # no rank may update the weights while rank 0 copies them

    def restore_snapshot(self) -> None:
        state = [*self._optimizer_state.values()]
        self._snapshot.restore(state)
        self._weights.write_on_root(lambda: self._snapshot.restore([*state, *self._root_weights]))

    def has_finite_weights(self) -> bool:
        return self._is_finite_on_all_ranks(*self._root_weights)

    def has_finite_gradients(self) -> bool:
        is_finite = all(np.isfinite(gradient.rows).all() for gradient in self._sparse.values())
        return self._is_finite_on_all_ranks(self._reducer.summed_slice()) and is_finite

    def _is_finite_on_all_ranks(self, *own: Array) -> bool:
        is_finite = all(np.isfinite(piece).all() for piece in pieces(own))
        return all(self.group.all_gather_object(is_finite))

    def exchange_seconds(self) -> float:
        return self._reducer.seconds
