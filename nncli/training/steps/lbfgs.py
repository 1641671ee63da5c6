"""This module implements a step of L-BFGS: a search direction, and a line search along it.

All ranks compute and reduce gradients. Only rank 0 holds whole vectors and does arithmetic on
them, so the number of ranks cannot change a bit. On other ranks those vectors are empty.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from nncli.ir.types import Array
from nncli.training.optimizers import Lbfgs
from nncli.training.steps.graph import StepGraph
from nncli.training.steps.host import HostStep
from nncli.training.steps.line_search import Trial, strong_wolfe
from nncli.training.steps.protocol import Batch, StepSetup

_LEAST_CURVATURE = 1e-10  # a flatter pair would spoil the estimate
_RESOLUTION = 1e-9  # the smallest change of a weight that the line search tries


class CurvatureHistory:
    """A `CurvatureHistory` estimates the inverse Hessian from past steps and gradient changes."""

    def __init__(self, pairs: int, size: int, dtype: str) -> None:
        self.state = {  # checkpoints store these keys
            "steps": np.zeros((pairs, size), dtype),
            "changes": np.zeros((pairs, size), dtype),
            "curvatures": np.zeros(pairs),
            "last_step": np.zeros(size, dtype),
            "last_gradient": np.zeros(size, dtype),
            "counts": np.zeros(2, np.int64),  # of iterations, and of pairs ever kept
        }

    def direction(self, gradient: Array) -> Array:
        """Return the search direction by the two-loop recursion.

        The caller then writes the step that it took to `state["last_step"]`.
        """
        steps, changes, curvatures, last_step, last_gradient, counts = self.state.values()
        change, capacity = gradient - last_gradient, len(steps)
        if (curvature := change @ last_step) > _LEAST_CURVATURE:
            i = counts[1] % capacity
            steps[i], changes[i], curvatures[i] = last_step, change, curvature
            counts[1] += 1
        last_gradient[:], last_step[:] = gradient, 0
        counts[0] += 1

        order = [count % capacity for count in range(max(0, counts[1] - capacity), counts[1])]
        direction, alphas = -gradient, {}
        for i in reversed(order):
            alphas[i] = float(steps[i] @ direction / curvatures[i])
            direction -= alphas[i] * changes[i]
        if order:
            newest = order[-1]
            direction *= float(curvatures[newest] / (changes[newest] @ changes[newest]))
        for i in order:
            direction += (alphas[i] - float(changes[i] @ direction / curvatures[i])) * steps[i]
        return direction


class SummedLoss(NamedTuple):
    """A `SummedLoss` is a batch's objective and its flat gradient, before they are divided."""

    total: float
    gradient: Array
    divisor: float


class LbfgsUpdate:
    """An `LbfgsUpdate` moves the host's weights by one iteration of L-BFGS, on any engine."""

    def __init__(self, setup: StepSetup, graph: StepGraph) -> None:
        self._weights = weights = setup.runtime.weights
        options, self._group = graph.update.optimizer, weights.group
        assert isinstance(options, Lbfgs)
        self._options, self._lr_ratio = options, setup.stage.lr_ratio(options)
        paths = [] if self._group.rank else list(graph.dense)
        ranges = [np.r_[weights.layout.slices[path]] for path in paths]
        self._indices = np.concatenate([np.zeros(0, int), *ranges])
        scales, sizes = (
            [setup.stage.trainable[x] for x in paths],
            np.array([*map(len, ranges)], int),
        )

        def per_element(factors: list[float]) -> Array:
            return np.repeat(np.array(factors, weights.dtype), sizes)

        # Searching in these units scales plain gradient descent by `lr_scale`.
        self._units = per_element([math.sqrt(x.lr) for x in scales])
        self._decay = per_element([options.weight_decay * x.decay for x in scales])
        pairs = min(options.history_size, setup.stage.steps(len(setup.rows)) or 1)
        self._history = CurvatureHistory(pairs, len(self._indices), weights.dtype)
        self.state = self._history.state

    def apply(self, lr: float, summed: SummedLoss, compute: Callable[[], SummedLoss]) -> None:
        """Search from the weights that gave `summed`. `compute` repeats that for each trial."""
        lr *= self._lr_ratio
        weights, start = self._weights, self._weights.flat[self._indices]
        (loss, gradient), direction = self._objective(summed), np.zeros_like(start)

        def choose_direction() -> tuple[Trial, float, float]:
            """Return the trial at length 0, the first length, and the direction's largest size."""
            if not np.abs(gradient).max() <= self._options.tolerance_grad:
                direction[:] = self._history.direction(gradient)
            iterations, _ = self._history.state["counts"]
            first = lr / max(1, float(np.abs(gradient).sum())) if iterations == 1 else lr
            largest = float(np.abs(direction).max())
            return Trial(0, loss, float(gradient @ direction)), first, largest

        def move(length: float) -> None:
            moved = start + length * self._units * direction
            weights.write_on_root(lambda: weights.flat.put(self._indices, moved))

        def loss_and_slope(length: float) -> tuple[float, float]:
            move(length)
            loss, gradient = self._objective(compute())
            return self._group.run_on_root(lambda: (loss, float(gradient @ direction)))

        origin, first, largest = self._group.run_on_root(choose_direction)
        if not math.isfinite(origin.slope):
            move(math.nan)  # as any optimizer would, so that the divergence check finds the cause
        elif first and origin.slope < -self._options.tolerance_change:
            trials, resolution = self._options.max_eval, _RESOLUTION / largest
            length = strong_wolfe(loss_and_slope, origin, first, trials, resolution)
            move(length)
            self._history.state["last_step"][:] = length * direction

    def _objective(self, summed: SummedLoss) -> tuple[float, Array]:
        """Return the loss with its weight decay, and the gradient of that."""
        weights = self._weights.flat[self._indices]
        decay = self._decay * weights
        gradient = summed.gradient / summed.divisor + decay
        return float(summed.total / summed.divisor + decay @ weights / 2), gradient * self._units

    def load(self, saved: Mapping[str, Array]) -> None:
        if self._group.rank == 0:
            for name, own in self.state.items():
                own[: len(saved[name])] = saved[name][: len(own)]  # a longer run keeps more pairs


class LbfgsStep(HostStep):
    """An `LbfgsStep` takes one iteration of L-BFGS on each batch."""

    def __init__(self, setup: StepSetup, graph: StepGraph) -> None:
        super().__init__(setup, graph)
        self._update = LbfgsUpdate(setup, graph)
        self._optimizer_state = self._update.state

    def update(self, batch: Batch, lr: float) -> None:
        def compute() -> SummedLoss:
            self.loss(batch)
            return self._summed()

        reported = self._metrics  # trials do not count in the training metrics
        self._metrics = {shard: each.fresh() for shard, each in reported.items()}
        self._update.apply(lr, self._summed(), compute)
        self._metrics = reported

    def _summed(self) -> SummedLoss:
        total = self._reducer.objective[0]
        return SummedLoss(total, self._buckets.gather(self._reducer.summed_slice()), self._divisor)

    def _gathered_optimizer_state(self) -> dict[str, Array]:
        return self._optimizer_state

    def _load_optimizer_state(self, saved: Mapping[str, Array]) -> None:
        self._update.load(saved)
