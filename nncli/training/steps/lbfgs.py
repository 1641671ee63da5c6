"""L-BFGS: a direction from the last steps' curvature, and a line search along it.

Member 0 holds whole vectors and does their arithmetic; on the others they are empty. So the bits
do not depend on the size of the team, which only computes the loss and its gradient.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nncli.engine.program import Engine
from nncli.ir.types import Array
from nncli.training.optimizers import Lbfgs
from nncli.training.stage import Stage
from nncli.training.steps.graph import GradientStep
from nncli.training.steps.line_search import Trial, strong_wolfe

_LEAST_CURVATURE = 1e-10  # a flatter pair would spoil the estimate
_RESOLUTION = 1e-9  # of the line search, in a weight


class Memory:
    """The last steps and the gradient's change over each, in place of the inverse Hessian."""

    def __init__(self, pairs: int, entries: int, dtype: str) -> None:
        self.state = {
            "steps": np.zeros((pairs, entries), dtype),
            "changes": np.zeros((pairs, entries), dtype),
            "curvatures": np.zeros(pairs),
            "last_step": np.zeros(entries, dtype),
            "last_gradient": np.zeros(entries, dtype),
            "counts": np.zeros(2, np.int64),  # of iterations, and of pairs ever kept
        }

    @property
    def iterations(self) -> int:
        return int(self.state["counts"][0])

    def direction(self, gradient: Array) -> Array:
        """The caller then writes the step that it took to `last_step`."""
        steps, changes, curvatures, last_step, last_gradient, counts = self.state.values()
        change, room = gradient - last_gradient, len(steps)
        if (curvature := change @ last_step) > _LEAST_CURVATURE:
            place = counts[1] % room
            steps[place], changes[place], curvatures[place] = last_step, change, curvature
            counts[1] += 1
        last_gradient[:], last_step[:] = gradient, 0
        counts[0] += 1

        places = [count % room for count in range(max(0, counts[1] - room), counts[1])]
        direction, shares = -gradient, {}
        for at in reversed(places):
            shares[at] = float(steps[at] @ direction / curvatures[at])
            direction -= shares[at] * changes[at]
        for at in places[-1:]:
            direction *= float(curvatures[at] / (changes[at] @ changes[at]))
        for at in places:
            direction += (shares[at] - float(changes[at] @ direction / curvatures[at])) * steps[at]
        return direction


class _Point(NamedTuple):
    loss: float
    gradient: Array


class LbfgsStep(GradientStep):
    def _prepare_update(self, stage: Stage, engine: Engine) -> None:
        options = stage.options.optimizer
        assert isinstance(options, Lbfgs)
        self._options, self._weights = options, self.blocks.weights
        blocks = [block for own in self.blocks.by_rank for block in own] * (self.group.rank == 0)
        dtype = self._weights.flat.dtype
        ranges = [np.arange(block.weights.start, block.weights.stop) for block in blocks]
        self._places = np.concatenate([np.zeros(0, int), *ranges])

        def by_entry(factors: list[float]) -> Array:
            return np.repeat(np.array(factors, dtype), np.array([*map(len, ranges)], int))

        # Searching in these units scales plain gradient descent by `lr_scale`.
        self._units = by_entry([math.sqrt(block.scales.lr) for block in blocks])
        self._decay = by_entry([options.weight_decay * block.scales.decay for block in blocks])
        pairs = min(options.history_size, stage.steps(len(self.rows)) or 1)
        self._memory = Memory(pairs, len(self._places), dtype.name)
        self.optimizer_state = self._memory.state

    def apply(self, step: int, lr: float) -> None:
        self._commit_buffers()
        weights, start = self._weights, self._weights.flat[self._places]
        here, direction = self._point(), np.zeros_like(start)

        def begin() -> tuple[Trial, float, float]:
            if not np.abs(here.gradient).max() <= self._options.tolerance_grad:
                direction[:] = self._memory.direction(here.gradient)
            is_blind = self._memory.iterations == 1
            first = lr / max(1, float(np.abs(here.gradient).sum())) if is_blind else lr
            reach = float(np.abs(direction).max())
            return Trial(0, here.loss, float(here.gradient @ direction)), first, reach

        def move(length: float) -> None:
            moved = start + length * self._units * direction
            weights.write_on_root(lambda: weights.flat.put(self._places, moved))

        def measure(length: float) -> tuple[float, float]:
            move(length)
            self.compute(step, float(self.feeds.progress[0]))
            there = self._point()
            return self.group.run_on_root(lambda: (there.loss, float(there.gradient @ direction)))

        origin, first, reach = self.group.run_on_root(begin)
        if not math.isfinite(origin.slope):
            move(math.nan)  # as any optimizer would, so that the guard looks for the cause
        elif first and origin.slope < -self._options.tolerance_change:
            reported = self.scores  # trials are no part of the training scores
            self.scores = {shard: scores.fresh() for shard, scores in reported.items()}
            trials, resolution = self._options.max_eval, _RESOLUTION / reach
            length = strong_wolfe(measure, origin, first, most_trials=trials, resolution=resolution)
            self.scores = reported
            move(length)
            self._memory.state["last_step"][:] = length * direction

    def _point(self) -> _Point:
        """The objective with its weight decay, where `compute` last ran."""
        weights = self._weights.flat[self._places]
        pull, total = self._decay * weights, self._totals[len(self.graph.scores.sums)]
        gradient = self.blocks.joined(self.own_gradients()) / self._divisor + pull
        return _Point(float(total / self._divisor + pull @ weights / 2), gradient * self._units)

    def flush_tiny_state(self) -> None:
        """Nothing here decays."""

    def _saved_optimizer(self) -> dict[str, Array]:
        return self.optimizer_state

    def _restore_optimizer(self, saved: Mapping[str, Array]) -> None:
        for name, own in self.optimizer_state.items() if self.group.rank == 0 else ():
            own[: len(saved[name])] = saved[name][: len(own)]  # a longer run has more room


def step_type(stage: Stage) -> type[GradientStep]:
    return LbfgsStep if isinstance(stage.options.optimizer, Lbfgs) else GradientStep
