"""This module defines the learning rate schedules, with the formulas of `torch.optim`."""

from __future__ import annotations

import math
from typing import Annotated, NamedTuple

from nncli.recipe.options import Count, Natural, NonNegative, Number, Options


class ScheduleState(NamedTuple):
    """A `ScheduleState` holds the peak rate, and what `plateau` remembers of the monitor."""

    lr: float
    best: float = math.inf
    bad_evaluations: int = 0


class Schedule(Options):
    """The optimizer's `lr` throughout."""

    warmup: Natural = 0
    """Steps over which the rate first rises in a line, from `lr / warmup` to `lr`."""

    def rate(self, lr: float, step: int, steps: int) -> float:
        """Return the rate of `step`, counted from 0 among `steps`, for the peak rate `lr`."""
        if step < self.warmup:
            return lr * (step + 1) / self.warmup
        return self.after_warmup(lr, step - self.warmup, steps - self.warmup)

    def after_warmup(self, lr: float, step: int, steps: int) -> float:
        """Return the rate, with `step` and `steps` counted from the end of the warm-up."""
        return lr

    def observe(self, state: ScheduleState, value: float) -> ScheduleState:
        """Return the state after an evaluation gave `value`, of which lower is better."""
        return state


def _cosine(start: float, end: float, fraction: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * fraction)) / 2


class _Decaying(Schedule):
    min_lr: NonNegative = 0.0
    """The lowest rate."""


class Cosine(_Decaying):
    """Half a cosine from `lr` to `min_lr`, as `CosineAnnealingLR`."""

    def after_warmup(self, lr: float, step: int, steps: int) -> float:
        return _cosine(lr, self.min_lr, step / steps)


class Linear(_Decaying):
    """A line from `lr` to `min_lr`, as `LinearLR`."""

    def after_warmup(self, lr: float, step: int, steps: int) -> float:
        return lr + (self.min_lr - lr) * step / steps


class Stepped(_Decaying):
    """Multiplies the rate by `factor` at even intervals, as `StepLR`."""

    every: Count | None = None
    """The interval, in steps. Default: a third of the stage."""
    factor: Annotated[float, Number(above=0, at_most=1)] = 0.1

    def after_warmup(self, lr: float, step: int, steps: int) -> float:
        return max(lr * self.factor ** (step // (self.every or -(-steps // 3))), self.min_lr)


class OneCycle(Schedule):
    """Up from `lr / 25` for 30% of the steps, then down, as `OneCycleLR` without its momentum.

    A `warmup` takes the place of the rise.
    """

    min_lr: NonNegative | None = None
    """The last rate. Default: `lr / 250000`."""

    def after_warmup(self, lr: float, step: int, steps: int) -> float:
        top = -1 if self.warmup else 0.3 * steps - 1
        if step < top:
            return _cosine(lr / 25, lr, step / top)
        last = lr / 25e4 if self.min_lr is None else self.min_lr
        return _cosine(lr, last, (step - top) / (steps - 1 - top))


class Plateau(_Decaying):
    """Multiplies the rate by `factor` when `monitor` stops improving, as `ReduceLROnPlateau`."""

    factor: Annotated[float, Number(above=0, below=1)] = 0.1
    patience: Natural = 10
    """How many evaluations without a gain of 0.01% to wait for."""

    def observe(self, state: ScheduleState, value: float) -> ScheduleState:
        lr, best, bad_evaluations = state
        if math.isinf(best) or value < best - 1e-4 * abs(best):
            return ScheduleState(lr, value)
        if bad_evaluations < self.patience:
            return ScheduleState(lr, best, bad_evaluations + 1)
        lower = max(lr * self.factor, self.min_lr)
        return ScheduleState(lower if lr - lower > 1e-8 else lr, best)


SCHEDULES: dict[str, type[Schedule]] = {
    "constant": Schedule,
    "cosine": Cosine,
    "linear": Linear,
    "step": Stepped,
    "one_cycle": OneCycle,
    "plateau": Plateau,
}
