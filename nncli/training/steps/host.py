"""This module implements `TrainStep` for weights in host memory, on any number of ranks.

`HostStep` computes each shard's gradients, and has `reduction.py` add them up. Its subclasses add
the update: `GradientStep` in `update.py` for most optimizers, and `LbfgsStep`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nncli.ir.types import Array
from nncli.runtime.runner import Feeds, Runner, split
from nncli.runtime.sharded import LockstepRunner, ShardedRunner
from nncli.training.steps.buckets import ParameterBuckets
from nncli.training.steps.graph import StepGraph
from nncli.training.steps.protocol import Batch, StepSetup
from nncli.training.steps.reduction import GradientReducer
from nncli.training.steps.single import SingleStep
from nncli.training.steps.sparse_gradient import SparseGradient


def cores_share_cache(cpus: Path = Path("/sys/devices/system/cpu")) -> bool:
    """Return whether Linux reports one L3 cache for all cores."""
    with suppress(OSError):
        sharing = cpus / "cpu0/cache/index3/shared_cpu_list"
        return sharing.read_bytes() == (cpus / "online").read_bytes()
    return False


class HostStep(SingleStep):
    """A `HostStep` is a `TrainStep` of one update, which changes `runtime.weights` in place.

    Rank `r` computes the shards `r`, `r + size` and so on.
    """

    _optimizer_state: dict[str, Array]
    """This rank's share of the optimizer's state, which the subclass sets."""

    def __init__(self, setup: StepSetup, graph: StepGraph) -> None:
        super().__init__(setup, graph)
        runtime = replace(setup.runtime, seed=graph.update.seed)
        group, shards = self.group, self._shards
        self._is_unsharded = shards == group.size == 1
        self._is_mean, self._divisor = setup.stage.options.reduce == "mean", 1.0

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

    def sync_weights(self) -> None:
        """Do nothing, as the host's weights are the only copy."""

    def reload_weights(self) -> None:
        """Do nothing, for the same reason."""

    def save_snapshot(self) -> None:
        self._snapshot.save([*self._optimizer_state.values(), *self._root_weights])
        self.group.barrier()  # no rank may update the weights while rank 0 copies them

    def restore_snapshot(self) -> None:
        state = [*self._optimizer_state.values()]
        self._snapshot.restore(state)
        self._weights.write_on_root(lambda: self._snapshot.restore([*state, *self._root_weights]))

    def has_finite_gradients(self) -> bool:
        is_finite = all(np.isfinite(gradient.rows).all() for gradient in self._sparse.values())
        return self._is_finite_on_all_ranks(self._reducer.summed_slice()) and is_finite

    def exchange_seconds(self) -> float:
        return self._reducer.seconds
