"""This module has what the steps of one update share on any engine: metrics, and saved state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate, chain

import numpy as np

from nncli.ir.types import Array
from nncli.storage.checkpoint import METRICS_PREFIX, OPTIMIZER_PREFIX, prefixed, under, under_shard
from nncli.training.steps.buckets import pieces
from nncli.training.steps.graph import StepGraph
from nncli.training.steps.protocol import StepSetup, TrainStep
from nncli.training.steps.snapshot import Snapshot


class SingleStep(TrainStep):
    """A `SingleStep` is a `TrainStep` of one update. It decides the layout of checkpoints.

    Rank `r` keeps running metrics for each of the shards `r`, `r + size` and so on.
    """

    def __init__(self, setup: StepSetup, graph: StepGraph) -> None:
        self.group = group = setup.runtime.group
        self._weights, self._graph, self._rows = setup.runtime.weights, graph, setup.rows
        self._root_weights = [] if group.rank else self._weights.changing(setup.stage.trainable)
        self._shards = shards = min(setup.shards, setup.batches.batch)
        self._snapshot = Snapshot()
        self._metrics = {x: graph.metrics.fresh() for x in range(group.rank, shards, group.size)}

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
            for saved in under_shard(METRICS_PREFIX, state, shard, self._shards):
                metrics.merge(saved)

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

    def copy_weights(self) -> Array:
        self.sync_weights()
        return np.concatenate([self._weights.flat[:0], *self._root_weights])

    def load_weights(self, flat: Array) -> None:
        whole = self._weights.flat  # which a checkpoint before format 3 has
        parts = [whole] if len(flat) == len(whole) else self._root_weights

        def load() -> None:
            for part, end in zip(parts, accumulate(map(len, parts)), strict=True):
                part[:] = flat[end - len(part) : end]

        self._weights.write_on_root(load)
        self.reload_weights()

    def has_finite_weights(self) -> bool:
        self.sync_weights()
        return self._is_finite_on_all_ranks(*self._root_weights)

    def _is_finite_on_all_ranks(self, *own: Array) -> bool:
        is_finite = all(np.isfinite(piece).all() for piece in pieces(own))
        return all(self.group.all_gather_object(is_finite))
