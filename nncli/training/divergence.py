"""When numbers stop being finite: find the step and the node, and get the last good weights back.

Steps are pure functions of their number, so none of this costs a healthy run anything but a copy
now and then. After a failure, the steps since that copy run again, this time with checks.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from nncli.data.dataset import Rows
from nncli.diagnostics import Diagnostic, NncliError
from nncli.ir.graph import Graph, Value
from nncli.ir.subgraphs import prune
from nncli.ir.types import Array
from nncli.runtime.runner import Feeds, chunks
from nncli.training.nan_trace import NanSource, find_nan_source
from nncli.training.steps.graph import GradientStep

SLOW_DOWN = "lower `train.optimizer.lr`, or set `train.clip`"


class Diverged(NncliError):
    """When this is raised, the weights are the last good ones: those after `good_steps`."""

    def __init__(self, fault: Diagnostic, good_steps: int) -> None:
        super().__init__(fault.message, fault.span, help=fault.help)
        self.good_steps = good_steps


class DivergenceCheck:
    """Every member of the team uses it in step. Member 0 keeps the copies of the weights."""

    def __init__(
        self, train_step: GradientStep, rows: Rows, steps: int, steps_before: int, first: int = 0
    ) -> None:
        self._train_step, self._rows, self._group = train_step, rows, train_step.group
        self._steps, self._steps_before = steps, steps_before
        self._weights = train_step.feeds.runtime.weights
        self._watched = self._weights.flat[: 0 if self._group.rank else None]
        self._live = [self._watched, *train_step.optimizer_state.values()]
        self._saved = [array.copy() for array in self._live]
        self._first = first
        self.rates: list[float] = []
        """The learning rate of each step since the copy. The trainer adds them."""

    def check_weights(self) -> None:
        if not self._are_finite(self._watched):
            raise self.explain()

    def save(self) -> None:
        """Call it between a step's `compute` and `apply`, so the copy has had a finite loss."""
        self.check_weights()
        self._train_step.flush_tiny_state()
        for saved, live in zip(self._saved, self._live, strict=True):
            np.copyto(saved, live)
        self._group.barrier()
        self._first += len(self.rates)
        self.rates.clear()

    def explain(self) -> Diverged:
        train_step, previous = self._train_step, self._saved[0].copy()

        def go_back() -> None:
            self._weights.write_on_root(lambda: np.copyto(self._watched, previous))

        go_back()
        for saved, live in zip(self._saved[1:], self._live[1:], strict=True):
            np.copyto(live, saved)
        for step, lr in enumerate(self.rates, self._first):
            done = self._steps_before + step
            if not math.isfinite(loss := train_step.compute(step, step / self._steps)):
                fault = self._blame(f"the loss is {loss}", step, train_step.graph.scores.sums[:2])
                # If these weights fail on the batch before too, it is they that are bad.
                if step and not math.isfinite(
                    train_step.compute(step - 1, (step - 1) / self._steps)
                ):
                    go_back()
                    done -= 1
                return Diverged(fault, done)
            np.copyto(previous, self._watched)
            if not self._are_finite(train_step.own_gradients()):
                gradients = [*train_step.graph.gradients.values(), train_step.graph.loss]
                return Diverged(self._blame("a gradient is not finite", step, gradients), done)
            train_step.apply(step, lr)
            if not self._are_finite(self._watched):
                break
        go_back()
        message = f"the update of step {done + 1} made the weights infinite or NaN"
        return Diverged(Diagnostic(message, help=SLOW_DOWN), done)

    def _are_finite(self, own: Array) -> bool:
        return all(self._group.all_gather_object(bool(np.isfinite(own).all())))

    def check_validation(self, total: Value, rows: Rows, loss: float, done: int) -> None:
        """A loss is also NaN, and then harmless, where no row has any weight."""
        own, what = self._train_step.feeds, f"the validation loss is {loss} at step {done}"
        for indices, _ in () if math.isfinite(loss) else chunks(len(rows), own.capacity):
            trace = partial(_trace_back, what, [total], Feeds(own.runtime, len(indices)), rows)
            if fault := self._group.run_on_root(partial(trace, indices)):
                raise Diverged(fault, done)

    def _blame(self, what: str, step: int, outputs: Sequence[Value]) -> Diagnostic:
        own, indices = self._train_step.feeds, self._train_step.batches.indices(step)
        feeds = Feeds(own.runtime, len(indices), own.step)
        feeds.progress[:] = own.progress
        what += f" at step {self._steps_before + step + 1}"
        found = self._group.run_on_root(
            lambda: _trace_back(what, outputs, feeds, self._rows, indices)
        )
        return found or Diagnostic(what, help=SLOW_DOWN)  # the engine's order of sums overflowed


def _trace_back(
    what: str, outputs: Sequence[Value], feeds: Feeds, rows: Rows, indices: Array
) -> Diagnostic | None:
    graph = prune(Graph.of(outputs))
    feeds.filler(graph.inputs, len(indices))(rows, indices, 0)
    nan_source = find_nan_source(graph, [feeds[value] for value in graph.inputs], len(indices))
    if nan_source is None:
        return None
    origin = nan_source.node.origin
    subject = f"the gradient of `{origin.path}`" if origin.backward else f"`{origin.path}`"
    message = (
        f"{what}: {subject} is the first to become {'NaN' if nan_source.is_nan else 'infinite'}"
    )
    if nan_source.steps:
        message += f", at position {', '.join(map(str, nan_source.steps))} of its loop"
    if nan_source.row is not None:
        message += f", on {rows.describe(int(indices[nan_source.row]))}"
    return Diagnostic(message, origin.span, help=_advice(nan_source))


def _advice(nan_source: NanSource) -> str:
    node = nan_source.node
    if nan_source.largest_operand > 1e12 or node.op.name in ("exp", "contract"):
        return (
            "it overflowed: lower `train.optimizer.lr`, set `train.clip`, or normalize the inputs"
        )
    return "keep its argument in range, as in `log(maximum(x, 1e-12))`"
