"""This module joins a stage's updates and the average of its weights into one `TrainStep`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from nncli.inference.evaluator import score_names
from nncli.ir.types import Array
from nncli.storage.checkpoint import AVERAGE_WEIGHTS, UPDATES_PREFIX, prefixed, under
from nncli.training.optimizers import Lbfgs
from nncli.training.steps.average import WeightAverage
from nncli.training.steps.graph import StepGraph
from nncli.training.steps.host import HostStep
from nncli.training.steps.lbfgs import LbfgsStep
from nncli.training.steps.protocol import Batch, StepSetup, TrainStep
from nncli.training.steps.update import GradientStep
from nncli.training.updates import STAGE_LOSS

if TYPE_CHECKING:
    from nncli.training.steps.xla.weights import DeviceAverage


def make_step(setup: StepSetup) -> TrainStep:
    """Return the kind of step that the stage needs."""
    options, graphs = setup.stage.options, setup.graphs
    steps: Sequence[TrainStep]
    average: WeightAverage | DeviceAverage | None
    if setup.runtime.engine.name == "xla":
        from nncli.training.steps.xla.step import device_steps  # JAX is an extra

        steps, average = device_steps(setup)
    else:
        steps = [host_step(setup, graph) for graph in graphs]
        average = None if options.ema is None else WeightAverage(setup, options.ema)
    return CompositeStep(setup, steps, average) if options.updates or average else steps[0]


def host_step(setup: StepSetup, graph: StepGraph) -> HostStep:
    """Return the kind of step that one update's optimizer needs."""
    is_lbfgs = isinstance(graph.update.optimizer, Lbfgs)
    return LbfgsStep(setup, graph) if is_lbfgs else GradientStep(setup, graph)


class CompositeStep(TrainStep):
    """A `CompositeStep` lets the updates that are due take turns on a batch, and then averages.

    The loss that it returns is that of the first update that runs in every step.
    """

    def __init__(
        self,
        setup: StepSetup,
        steps: Sequence[TrainStep],
        average: WeightAverage | DeviceAverage | None,
    ) -> None:
        self._stage, self._steps, self._average = setup.stage, steps, average
        self._is_root = setup.runtime.group.rank == 0
        self._turns = [(x.update, y) for x, y in zip(setup.graphs, self._steps, strict=True)]
        self._main = next(each for update, each in self._turns if update.every == 1)

    def step(self, batch: Batch, lr: float, before: Callable[[], None] | None = None) -> float:
        for update, each in self._turns:
            if update.is_due(batch.step):
                if not math.isfinite(loss := each.step(batch, lr, before)):
                    return loss
                before = None
                if each is self._main:
                    main_loss = loss
        if self._average:
            self._average.update()
        return main_loss

    def loss(self, batch: Batch) -> float:
        return self._main.loss(batch)

    def updates(self) -> Sequence[TrainStep]:
        return self._steps

    def state_dict(self) -> dict[str, Array]:
        state = {AVERAGE_WEIGHTS: self._average.saved()} if self._average else {}
        for number, each in enumerate(self._steps):
            state |= prefixed(f"{UPDATES_PREFIX}/{number}", each.state_dict())
        return state

    def load_state_dict(self, state: Mapping[str, Array]) -> None:
        for number, each in enumerate(self._steps):
            each.load_state_dict(under(f"{UPDATES_PREFIX}/{number}", state))
        if self._average and self._is_root:
            self._average.load(state[AVERAGE_WEIGHTS])

    def metrics(self) -> dict[str, float]:
        found = self._main.metrics()
        if not self._stage.options.updates:
            return found
        found["loss"] = found[STAGE_LOSS]
        found |= {f"{update.name}.loss": each.metrics()["loss"] for update, each in self._turns}
        return {name: found[name] for name in score_names(self._stage.training.objective)}

    def reset_metrics(self) -> None:
        for each in self._steps:
            each.reset_metrics()

    def sync_weights(self) -> None:
        self._main.sync_weights()

    def reload_weights(self) -> None:
        self._main.reload_weights()

    def swap_average(self) -> None:
        if self._average:
            self._average.swap()

    def copy_weights(self) -> Array:
        return self._main.copy_weights()

    def load_weights(self, flat: Array) -> None:
        self._main.load_weights(flat)

    def flush_denormals(self) -> None:
        for each in self._steps:
            each.flush_denormals()

    def save_snapshot(self) -> None:
        for each in self._steps:
            each.save_snapshot()

    def restore_snapshot(self) -> None:
        """Leave the average as it is, since a replay ends the run and saves the plain weights."""
        for each in self._steps:
            each.restore_snapshot()

    def has_finite_weights(self) -> bool:
        return self._main.has_finite_weights()

    def has_finite_gradients(self) -> bool:
        return self._main.has_finite_gradients()

    def exchange_seconds(self) -> float:
        return sum(each.exchange_seconds() for each in self._steps)
