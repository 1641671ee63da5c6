"""This module implements `TrainStep` as one jitted function, whose state stays on the devices."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise, starmap
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nncli.engine.program import Engine
from nncli.engine.xla.context import jax_settings, reporting_out_of_memory
from nncli.ir.types import Array
from nncli.runtime.runner import Feeds, split
from nncli.runtime.sharded import ShardedRunner
from nncli.runtime.weights import FlatLayout
from nncli.training.optimizers import Lbfgs
from nncli.training.steps.graph import StepGraph
from nncli.training.steps.lbfgs import LbfgsUpdate, SummedLoss
from nncli.training.steps.protocol import Batch, StepSetup
from nncli.training.steps.single import SingleStep
from nncli.training.steps.xla.batches import DeviceBatches
from nncli.training.steps.xla.gradients import BatchGradients, BatchResults, StepInputs
from nncli.training.steps.xla.update import Slots, TracedOptimizer
from nncli.training.steps.xla.weights import DeviceAverage, DeviceWeights, using_devices

Arrays = dict[str, jax.Array]

_MOST_JOINED = 1 << 13  # elements, for which a transfer costs more than widening them to float64


def device_steps(setup: StepSetup) -> tuple[list[XlaStep], DeviceAverage | None]:
    """Return a step for each of the stage's updates, and the average if it has one."""
    batches, decay = DeviceBatches(setup), setup.stage.options.ema
    weights = DeviceWeights(setup, batches.replicated)
    steps = []
    for graph in setup.graphs:
        kind = XlaLbfgsStep if isinstance(graph.update.optimizer, Lbfgs) else XlaStep
        steps.append(kind(setup, graph, weights, batches))
    return steps, None if decay is None else DeviceAverage(setup, decay, weights)


@dataclass(frozen=True, eq=False)
class _StepFunction:
    """A `_StepFunction` is the pure part of a step. It holds no array, as JAX's caches hold it.

    Its `numbers` are one array, which takes one transfer: the batch's rows, `step`, `progress`,
    whether to update, and the optimizer's rates. `rows` repeats the first if it is static.
    """

    gradients: BatchGradients
    optimizer: TracedOptimizer
    is_mean: bool

    @jax_settings()
    def step(
        self, state: tuple[Arrays, Slots], read: Arrays, fields: Arrays, numbers: Any, rows: int
    ) -> tuple[tuple[Arrays, Slots], list[jax.Array]]:
        """Return the new state, a report for the host, and the observed values that it lacks.

        The report has the loss, the sums, the failures and, if they are few, the observed values.
        """
        weights, slots = state
        results = self.results(state, read, fields, numbers, rows)
        sums = results.sums.astype("float64")
        total, weight = sums.sum(0)[:2]
        weight = jnp.where(weight == 0, 1, weight)  # a batch without weight has no gradient either
        loss = jnp.where(jnp.isfinite(weight) & ~results.failed.any(), total / weight, jnp.nan)
        applies = jnp.isfinite(loss) & (numbers[3] > 0)
        factor = 1 / weight if self.is_mean else jnp.ones(())
        new, slots = self.optimizer(weights, slots, results, factor, numbers[4:], applies)
        new |= {path: jnp.where(applies, x, weights[path]) for path, x in results.buffers.items()}
        joins = sum(x.size for x in results.observed) <= _MOST_JOINED
        joined, apart = (results.observed, []) if joins else ([], results.observed)
        report = jnp.concatenate([loss, sums, results.failed, *joined], axis=None)
        return (new, slots), [report, *apart]

    def results(
        self, state: tuple[Arrays, Slots], read: Arrays, fields: Arrays, numbers: Any, rows: int
    ) -> BatchResults:
        count = rows or numbers[0].astype("int64")
        return self.gradients(StepInputs(state[0] | read, fields, count, numbers[1], numbers[2]))


class XlaStep(SingleStep):
    """An `XlaStep` is a `TrainStep` of one update, in one process, on one or several devices.

    The stage's other updates share its `weights` and `batches`.
    """

    def __init__(
        self, setup: StepSetup, graph: StepGraph, weights: DeviceWeights, batches: DeviceBatches
    ) -> None:
        super().__init__(setup, graph)
        self._runtime, self._on_devices, self._batches = setup.runtime, weights, batches
        gradients = BatchGradients(graph, setup.runtime, batches.shards, batches.capacity)
        optimizer = TracedOptimizer(setup.stage, graph)
        self._function = _StepFunction(gradients, optimizer, setup.stage.options.reduce == "mean")
        # A short batch is masked, unless rows read each other: then it has its own program.
        self._is_static = batches.is_uniform or gradients.passes[-1].prefers_static_rows
        whole, by_row = batches.replicated, batches.by_row
        jit = partial(jax.jit, in_shardings=(whole, whole, by_row, whole), out_shardings=whole)
        self._step = jit(self._function.step, static_argnums=4, donate_argnums=0)
        self._results = jit(self._function.results, static_argnums=4)
        self._uncounted: tuple[list[int], Array, list[jax.Array]] | None = None
        shards, observed = batches.shards, graph.metrics.observed
        sizes = [1, shards * len(graph.metrics.sums), shards * len(gradients.passes) * 2]
        sizes += [shards * batches.capacity * x.type.size for x in observed]
        _, self._sums, self._failed, *parts = starmap(slice, pairwise([0, *accumulate(sizes)]))
        self._observed = [
            (part, (shards, batches.capacity, *x.shape), np.dtype(x.type.dtype))
            for part, x in zip(parts, observed, strict=True)
        ]
        self._written = [*graph.gradients, *graph.buffers.slices]
        self._read = [path for path in weights.changing if path not in self._written]
        self._constants = weights.constants(gradients.inputs)
        self._layout = FlatLayout({path: x.type.size for path, x in graph.gradients.items()})
        self._slots: Slots = {}
        for slot, starts in optimizer.slots().items():
            arrays = (np.full_like(self._weights[path][None], x) for path, x in starts.items())
            self._slots[slot] = dict(zip(starts, map(weights.put, arrays), strict=True))

    def step(self, batch: Batch, lr: float, before: Callable[[], None] | None = None) -> float:
        if before:  # which is rare enough to compute the batch twice
            if not math.isfinite(loss := self.loss(batch)):
                return loss
            before()
        return self._run(batch, lr)

    def loss(self, batch: Batch) -> float:
        self._last_batch = batch
        return self._run(batch, None)

    def _arguments(self, batch: Batch, fields: Arrays, lr: float | None) -> tuple[Any, ...]:
        changing, rows = self._on_devices.changing, len(batch.indices)
        state = {path: changing[path] for path in self._written}, self._slots
        read = self._constants | {path: changing[path] for path in self._read}
        rates = self._function.optimizer.rates(lr or 0, batch.step)
        numbers = np.array([rows, batch.step, batch.progress, lr is not None, *rates], np.float64)
        return state, read, fields, numbers, rows if self._is_static else 0

    def _run(self, batch: Batch, lr: float | None) -> float:
        """Return a batch's loss. With `lr`, update the weights and the running metrics.

        The host does all that it can between starting the step and waiting for its loss.
        """
        try:
            with jax.enable_x64(True):  # `using_devices` would add a tenth to a small step
                _, counts, fields = self._batches.get(batch.indices)
                self._on_devices.begin_change()
                (written, self._slots), results = self._step(*self._arguments(batch, fields, lr))
                self._on_devices.changing.update(written)
                for result in results if self._batches.needs_transfer else ():
                    result.copy_to_host_async()
                self._add_metrics()
                if lr is not None:
                    self._batches.prefetch(batch.step + 1)
                report = np.asarray(results[0])
        except Exception:
            with reporting_out_of_memory():
                raise
        if not math.isfinite(loss := float(report[0])):
            self._raise_if_failed(batch, report[self._failed])
        if lr is not None:
            self._uncounted = counts, report, results[1:]
        return loss

    def _add_metrics(self) -> None:
        """Add the last step's results to the running metrics, unless that is done."""
        if self._uncounted:
            (counts, report, apart), self._uncounted = self._uncounted, None
            by_shard = report[self._sums].reshape(self._batches.shards, -1)
            observed = [*map(np.asarray, apart)] or [
                report[part].astype(dtype).reshape(shape) for part, shape, dtype in self._observed
            ]
            for shard, count in enumerate(counts):
                self._metrics[shard].add(
                    by_shard[shard].tolist(), [x[shard] for x in observed], count
                )

    def _metric_states(self) -> list[tuple[int, dict[str, Array]]]:
        self._add_metrics()
        return super()._metric_states()

    def reset_metrics(self) -> None:
        self._uncounted = None
        super().reset_metrics()

    def _raise_if_failed(self, batch: Batch, failed: Array) -> None:
        """Raise the error of an index that is out of range. The host finds its row."""
        if not failed.any():
            return
        self.sync_weights()
        count, passes = self._batches.shards, self._function.gradients.passes
        runtime = replace(self._runtime, engine=Engine("numpy"), seed=self._graph.update.seed)
        feeds, shards = Feeds(runtime, self._batches.capacity), split(batch.indices, count)
        feeds.step[0], feeds.progress[0] = batch.step, batch.progress
        runner = ShardedRunner(self._graph.outputs, feeds, shards=count)
        runner.add_up_rows(self._rows, shards)
        for shard in shards:
            runner.run(self._rows, *shard)
        for lowered, by_shard in zip(passes, failed.reshape(-1, count, 2), strict=True):
            for each in by_shard:  # the host has rounded otherwise
                lowered.raise_if(each)

    @using_devices()
    def _fetched_results(self, batch: Batch) -> BatchResults:
        """Compute a batch with a second program, which returns its gradients to the host."""
        arguments = self._arguments(batch, self._batches.get(batch.indices).fields, None)
        results: BatchResults = jax.device_get(self._results(*arguments))
        return results

    def has_finite_gradients(self) -> bool:
        results = self._fetched_results(self._last_batch)
        gradients = [*results.dense.values(), *(x.rows for x in results.sparse.values())]
        return all(np.isfinite(x).all() for x in gradients)

    def sync_weights(self) -> None:
        self._on_devices.download()

    def reload_weights(self) -> None:
        self._on_devices.upload()

    def _gathered_optimizer_state(self) -> dict[str, Array]:
        return {x: self._on_devices.flattened(own, self._layout) for x, own in self._slots.items()}

    def _load_optimizer_state(self, saved: Mapping[str, Array]) -> None:
        for slot, own in self._slots.items():
            self._on_devices.unflatten(saved[slot], self._layout, own)

    def save_snapshot(self) -> None:
        self.sync_weights()
        self._snapshot.save([*self._gathered_optimizer_state().values(), *self._root_weights])

    def restore_snapshot(self) -> None:
        state = self._gathered_optimizer_state()
        self._snapshot.restore([*state.values(), *self._root_weights])
        self._load_optimizer_state(state)
        self.reload_weights()

    def exchange_seconds(self) -> float:
        return 0


class XlaLbfgsStep(XlaStep):
    """An `XlaLbfgsStep` searches on the host, with losses and gradients from the devices."""

    def __init__(
        self, setup: StepSetup, graph: StepGraph, weights: DeviceWeights, batches: DeviceBatches
    ) -> None:
        super().__init__(setup, graph, weights, batches)
        self._update = LbfgsUpdate(setup, graph)

    def step(self, batch: Batch, lr: float, before: Callable[[], None] | None = None) -> float:
        def compute() -> SummedLoss:
            self.reload_weights()
            return self._summed(batch)

        first = self._summed(batch)
        if math.isfinite(loss := super().step(batch, lr, before)):  # for the buffers and metrics
            self.sync_weights()
            self._update.apply(lr, first, compute)
            self.reload_weights()
        return loss

    def _summed(self, batch: Batch) -> SummedLoss:
        results = self._fetched_results(batch)
        gradient = np.concatenate([results.dense[path] for path in self._graph.dense], axis=None)
        divisor = float(results.sums[:, 1].sum()) if self._function.is_mean else 1
        return SummedLoss(float(results.objective), gradient, divisor or 1)

    def _gathered_optimizer_state(self) -> dict[str, Array]:
        return self._update.state

    def _load_optimizer_state(self, saved: Mapping[str, Array]) -> None:
        self._update.load(saved)
