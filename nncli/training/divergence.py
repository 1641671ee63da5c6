"""This module finds the step and the node at which training stopped being finite.

A step depends only on its number and the state before it. So a healthy run only takes a snapshot
now and then. After a failure, the steps since the snapshot are replayed with checks.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from nncli.diagnostics import Diagnostic, NncliError
from nncli.ir.graph import Value
from nncli.ir.types import Array
from nncli.runtime.runner import Feeds, RowSource, chunk_rows, chunks
from nncli.training.nan_trace import explain_nan
from nncli.training.steps.graph import StepGraph
from nncli.training.steps.protocol import Batch, StepSetup, TrainStep

_SLOW_DOWN = "lower `train.optimizer.lr`, or set `train.clip`"
_MOST_GROWTH = 1e4  # of the loss, in a run that has not diverged
_UPDATES_PER_COPY = (
    16  # elements that steps update, for each that a snapshot copies of a lazy table
)
_LEAST_STEP = 1 << 17  # any step takes about as long as updating this many elements
_DEVICE_STEPS = 4096  # between snapshots, each of which may take as long as 100 steps on a GPU


class Diverged(NncliError):
    """Training has diverged. The weights are the last finite ones, those after `good_steps`."""

    def __init__(self, error: Diagnostic, good_steps: int) -> None:
        super().__init__(error.message, error.span, help=error.help)
        self.good_steps = good_steps


class DivergenceCheck:
    """A `DivergenceCheck` watches one stage, and raises `Diverged` on all ranks together.

    It starts before step number `first_step`. `steps_before` counts the steps of earlier stages.
    """

    def __init__(
        self, train_step: TrainStep, setup: StepSetup, first_step: int, steps_before: int
    ) -> None:
        self._train_step, self._setup, self._steps_before = train_step, setup, steps_before
        self.learning_rates: list[float] = []
        """The rate of each step since the snapshot. The loop appends one before every step."""
        self._spacing = max(_steps_between_snapshots(x, setup.batches.batch) for x in setup.graphs)
        if setup.runtime.engine.name == "xla":
            self._spacing = max(self._spacing, _DEVICE_STEPS)
        self._skipped: list[int] = []
        """The steps since the snapshot at which another was not yet due."""
        self.restart(first_step)

    def restart(self, step: int) -> None:
        """Take a snapshot before `step`, so that no replay goes further back."""
        self._train_step.save_snapshot()
        self._snapshot_step = step
        self.learning_rates.clear()
        self._skipped.clear()

    def step_with_snapshot(self, batch: Batch, lr: float) -> float:
        """Take a step. If its loss is finite and one is due, take a snapshot before its update."""
        self._train_step.flush_denormals()
        if batch.step - self._snapshot_step < self._spacing:
            self._skipped.append(batch.step)
            return self._train_step.step(batch, lr)
        self.check_weights()

        def take_snapshot() -> None:
            self.restart(batch.step)
            self.learning_rates.append(lr)

        return self._train_step.step(batch, lr, take_snapshot)

    def check_weights(self) -> None:
        if not self._train_step.has_finite_weights():
            raise self.replay()

    def growth_error(self, first_loss: float) -> Diagnostic | None:
        """Return an error if the weights are finite but have blown up the first batch's loss."""
        loss = self._train_step.loss(self._setup.batch(0))
        message = f"the loss of the first batch grew from {first_loss:.4g} to {loss:.4g}"
        has_grown = loss > _MOST_GROWTH * max(1.0, abs(first_loss))
        return Diagnostic(message, help=_SLOW_DOWN) if has_grown else None

    def check_validation(self, total: Value, rows: RowSource, loss: float, step: int) -> None:
        """Raise if a row makes the validation loss not finite. A NaN for lack of weight passes."""
        if math.isfinite(loss):
            return
        what = f"the validation loss is {loss} at step {step}"
        for indices, _ in chunks(len(rows), chunk_rows([total], len(rows), "reference")):
            feeds = Feeds(self._setup.runtime, len(indices))
            trace = partial(explain_nan, what, [total], feeds, rows, indices)
            if error := self._setup.runtime.group.run_on_root(trace):
                raise Diverged(error, step)

    def replay(self) -> Diverged:
        """Find the step that failed, restore the last good weights, and return the error."""
        train_step = self._train_step
        turns = list(zip(train_step.updates(), self._setup.graphs, strict=True))
        self._restore_last_good_snapshot()
        good, done = train_step.copy_weights(), self._steps_before + self._snapshot_step
        for step, lr in enumerate(self.learning_rates, self._snapshot_step):
            batch, done = self._setup.batch(step), self._steps_before + step
            previous, good = good, train_step.copy_weights()
            due = [(update, graph) for update, graph in turns if graph.update.is_due(step)]
            for number, (update, graph) in enumerate(due):
                if not math.isfinite(loss := update.loss(batch)):
                    what = f"the loss is {loss}"
                    error = self._explain(what, batch, graph, graph.metrics.sums[:2])
                    # If these weights also fail on the batch before, the last step spoilt them.
                    is_first = step and not number
                    if is_first and not math.isfinite(update.loss(self._setup.batch(step - 1))):
                        return self._ended(error, previous, done - 1)
                    return self._ended(error, good, done)
                if not update.has_finite_gradients():
                    outputs = [*graph.gradients.values(), graph.loss]
                    error = self._explain("a gradient is not finite", batch, graph, outputs)
                    return self._ended(error, good, done)
                update.step(batch, lr)
                if not train_step.has_finite_weights():
                    return self._ended(_overflow(done + 1), good, done)
        return self._ended(_overflow(done + 1), good, done)

    def _ended(self, error: Diagnostic, weights: Array, good_steps: int) -> Diverged:
        self._train_step.load_weights(weights)
        return Diverged(error, good_steps)

    def _restore_last_good_snapshot(self) -> None:
        """Take the snapshots that were skipped, since a step with all checks is much slower."""
        train_step, batch, rates = self._train_step, self._setup.batch, self.learning_rates
        train_step.restore_snapshot()
        for end in self._skipped:
            steps = range(self._snapshot_step, end)
            losses = map(train_step.step, map(batch, steps), rates)
            is_good = all(map(math.isfinite, losses)) and train_step.has_finite_weights()
            if not (is_good and math.isfinite(train_step.loss(batch(end)))):
                train_step.restore_snapshot()
                return
            train_step.flush_denormals()
            train_step.save_snapshot()
            self._snapshot_step = end
            del rates[: len(steps)]

    def _explain(
        self, what: str, batch: Batch, graph: StepGraph, outputs: Sequence[Value]
    ) -> Diagnostic:
        self._train_step.sync_weights()
        feeds = Feeds(replace(self._setup.runtime, seed=graph.update.seed), len(batch.indices))
        feeds.step[0], feeds.progress[0] = batch.step, batch.progress
        if graph.update.name:
            what += f" in the update `{graph.update.name}`"
        what += f" at step {self._steps_before + batch.step + 1}"
        trace = partial(explain_nan, what, outputs, feeds, self._setup.rows, batch.indices)
        # The trace finds nothing if only the engine's order of sums overflowed.
        return self._setup.runtime.group.run_on_root(trace) or Diagnostic(what, help=_SLOW_DOWN)


def _overflow(step: int) -> Diagnostic:
    return Diagnostic(
        f"the update of step {step} made the weights infinite or NaN", help=_SLOW_DOWN
    )


def _steps_between_snapshots(graph: StepGraph, rows: int) -> float:
    """Space snapshots so that a lazy optimizer's mean step takes the same time for any table."""
    if not graph.update.optimizer.is_lazy:
        return 0
    tables = sum(graph.gradients[path].type.size for path in graph.sparse)
    updated = [*graph.dense.values(), *(x.updates for each in graph.sparse.values() for x in each)]
    elements = sum(math.prod(value.type.array_shape(rows)) for value in updated)
    return _UPDATES_PER_COPY * tables / max(elements, _LEAST_STEP)
