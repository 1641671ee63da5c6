"""This module implements `TrainStep` for weights in host memory, on any number of ranks.

`HostStep` computes and reduces gradients. Its subclasses add an update: `GradientStep` for the
elementwise optimizers, and `LbfgsStep` in `lbfgs.py`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nncli.ir.types import Array
from nncli.runtime.runner import Feeds, RowSource, Runtime
from nncli.storage.checkpoint import METRICS_PREFIX, OPTIMIZER_PREFIX, prefixed, under
from nncli.training.stage import Stage
from nncli.training.steps.buckets import ParameterBuckets
from nncli.training.steps.gradients import GradientComputer
from nncli.training.steps.graph import StepGraph
from nncli.training.steps.protocol import Batch, PauseRequest, TrainStep
from nncli.training.steps.reduction import GradientReducer
from nncli.training.steps.update import OptimizerUpdate


class HostStep(TrainStep):
    """A `HostStep` is a `TrainStep` that changes `runtime.weights` in place."""

    _optimizer_state: dict[str, Array]
    """This rank's share of the optimizer's state, which `_init_optimizer` sets."""

    def __init__(
        self,
        stage: Stage,
        graph: StepGraph,
        runtime: Runtime,
        rows: RowSource,
        batch_size: int,
        shards: int,
        pause: PauseRequest,
    ) -> None:
        self.group, self._weights = runtime.group, runtime.weights
        self._root_weights = runtime.weights.flat[: 0 if self.group.rank else None]
        shards = min(shards, batch_size)
        self._is_unsharded = shards == self.group.size == 1
        self._is_mean, self._divisor = stage.options.reduce == "mean", 1.0
        self._snapshot: list[Array] = []
        trainable = {path: stage.trainable[path] for path in graph.gradients}
        by_tensor = shards == 1 and runtime.engine.name == "fused"
        self._buckets = ParameterBuckets(trainable, runtime.weights, shards, by_tensor)
        self._reducer = GradientReducer(graph, self._buckets, shards, pause)
        feeds = Feeds(runtime, -(-batch_size // shards))
        self._computer = GradientComputer(graph, feeds, rows, shards, self._reducer.message)
        self._init_optimizer(stage, runtime, len(rows))

    def _init_optimizer(self, stage: Stage, runtime: Runtime, rows: int) -> None:
        raise NotImplementedError

    def update(self, batch: Batch, lr: float) -> None:
        """Update the weights with the gradients from the last call of `loss`."""
        raise NotImplementedError

    def step(self, batch: Batch, lr: float, snapshot: bool = False) -> float:
        loss = self.loss(batch)
        if math.isfinite(loss):
            if snapshot:
                self._flush_denormals()
                self.save_snapshot()
            for buffer, new in self._reducer.new_buffers:
                buffer[:] = new
            self.update(batch, lr)
        return loss

    def loss(self, batch: Batch) -> float:
        if self._is_unsharded:
            sums = self._computer.compute_batch(batch)
        else:
            sums = self._reducer.reduce(self._computer, batch)
        weight = sums[1] or 1.0  # a batch without weight has no gradient either
        self._divisor = weight if self._is_mean else 1.0
        return sums[0] / weight if math.isfinite(weight) else math.nan

    def _flush_denormals(self) -> None:
        """Zero the optimizer's state where it has decayed to almost nothing, if it can."""

    def state_dict(self) -> dict[str, Array]:
        optimizer = prefixed(OPTIMIZER_PREFIX, self._gathered_optimizer_state())
        return optimizer | prefixed(METRICS_PREFIX, self._computer.state_dict())

    def load_state_dict(self, state: Mapping[str, Array]) -> None:
        self._load_optimizer_state(under(OPTIMIZER_PREFIX, state))
        self._computer.load_state_dict(under(METRICS_PREFIX, state))

    def _gathered_optimizer_state(self) -> dict[str, Array]:
        return {slot: self._buckets.gather(own) for slot, own in self._optimizer_state.items()}

    def _load_optimizer_state(self, saved: Mapping[str, Array]) -> None:
        for slot, own in self._optimizer_state.items():
            own[:] = saved[slot][self._buckets.slice]

    def metrics(self) -> dict[str, float]:
        return self._computer.merged_metrics()

    def reset_metrics(self) -> None:
        for metrics in self._computer.metrics.values():
            metrics.reset()

    def sync_weights(self) -> None:
        """Do nothing, as the host's weights are the only copy."""

    def copy_weights(self) -> Array:
        return self._root_weights.copy()

    def load_weights(self, flat: Array) -> None:
        self._weights.write_on_root(lambda: np.copyto(self._root_weights, flat))

    def save_snapshot(self) -> None:
        live = [self._root_weights, *self._optimizer_state.values()]
        self._snapshot = self._snapshot or list(map(np.empty_like, live))
        for saved, array in zip(self._snapshot, live, strict=True):
            np.copyto(saved, array)
        self.group.barrier()  # no rank may update the weights while rank 0 copies them

    def restore_snapshot(self) -> None:
        self.load_weights(self._snapshot[0])
        for saved, array in zip(self._snapshot[1:], self._optimizer_state.values(), strict=True):
            np.copyto(array, saved)

    def has_finite_weights(self) -> bool:
        return self._is_finite_on_all_ranks(self._root_weights)

    def has_finite_gradients(self) -> bool:
        return self._is_finite_on_all_ranks(self._reducer.summed_slice())

    def _is_finite_on_all_ranks(self, own: Array) -> bool:
        return all(self.group.all_gather_object(bool(np.isfinite(own).all())))

    def exchange_seconds(self) -> float:
        return self._reducer.seconds


class GradientStep(HostStep):
    """A `GradientStep` applies an optimizer such as SGD or Adam, each rank to its own slice."""

    def _init_optimizer(self, stage: Stage, runtime: Runtime, rows: int) -> None:
        # The kernel has the same operands for any number of ranks, so that it rounds the same.
        optimizer, clip = stage.options.optimizer, stage.options.clip
        operands = self._reducer.operands(most=1 if clip else 2)
        engine = replace(runtime.engine, timed=False)
        self._update = OptimizerUpdate(optimizer, clip, self._buckets, operands, engine)
        self._optimizer_state = self._update.state

    def update(self, batch: Batch, lr: float) -> None:
        if self._is_unsharded:
            self._update.apply(self._divisor, lr, batch.step + 1)
            return
        reducer = self._reducer
        started = reducer.busy_clock()
        reducer.presum()
        self._update.apply(self._divisor, lr, batch.step + 1)
        self._buckets.all_gather_weights()
        reducer.seconds += reducer.busy_clock() - started

    def _flush_denormals(self) -> None:
        # A moment whose gradient is 0 decays to a denormal and stays there, which is slow.
        for moments in self._optimizer_state.values():
            moments *= np.abs(moments) > np.finfo(moments.dtype).tiny * 1e8
