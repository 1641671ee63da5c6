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
from nncli.training.nan_trace import Culprit, find_culprit
from nncli.training.train_step import Descent

SLOW_DOWN = "lower `train.optimizer.lr`, or set `train.clip`"


class Diverged(NncliError):
    """When this is raised, the weights are the last good ones: those after `good_steps`."""

    def __init__(self, fault: Diagnostic, good_steps: int) -> None:
        super().__init__(fault.message, fault.span, help=fault.help)
        self.good_steps = good_steps


class Guard:
    """Every member of the team uses it in step. Member 0 keeps the copies of the weights."""

    def __init__(
        self, descent: Descent, rows: Rows, steps: int, steps_before: int, first: int = 0
    ) -> None:
        self._descent, self._rows, self._team = descent, rows, descent.team
        self._steps, self._steps_before = steps, steps_before
        self._weights = descent.feeds.runtime.weights
        self._watched = self._weights.flat[: 0 if self._team.rank else None]
        self._live = [self._watched, *descent.optimizer_state.values()]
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
        self._descent.flush_tiny_state()
        for saved, live in zip(self._saved, self._live, strict=True):
            np.copyto(saved, live)
        self._team.wait()
        self._first += len(self.rates)
        self.rates.clear()

    def explain(self) -> Diverged:
        descent, previous = self._descent, self._saved[0].copy()

        def go_back() -> None:
            self._weights.alter(lambda: np.copyto(self._watched, previous))

        go_back()
        for saved, live in zip(self._saved[1:], self._live[1:], strict=True):
            np.copyto(live, saved)
        for step, lr in enumerate(self.rates, self._first):
            done = self._steps_before + step
            if not math.isfinite(loss := descent.compute(step, step / self._steps)):
                fault = self._blame(f"the loss is {loss}", step, descent.graph.scores.sums[:2])
                # If these weights fail on the batch before too, it is they that are bad.
                if step and not math.isfinite(descent.compute(step - 1, (step - 1) / self._steps)):
                    go_back()
                    done -= 1
                return Diverged(fault, done)
            np.copyto(previous, self._watched)
            if not self._are_finite(descent.own_gradients()):
                gradients = [*descent.graph.gradients.values(), descent.graph.loss]
                return Diverged(self._blame("a gradient is not finite", step, gradients), done)
            descent.apply(step, lr)
            if not self._are_finite(self._watched):
                break
        go_back()
        message = f"the update of step {done + 1} made the weights infinite or NaN"
        return Diverged(Diagnostic(message, help=SLOW_DOWN), done)

    def _are_finite(self, own: Array) -> bool:
        return all(self._team.gather(bool(np.isfinite(own).all())))

    def check_validation(self, total: Value, rows: Rows, loss: float, done: int) -> None:
        """A loss is also NaN, and then harmless, where no row has any weight."""
        own, what = self._descent.feeds, f"the validation loss is {loss} at step {done}"
        for indices, _ in () if math.isfinite(loss) else chunks(len(rows), own.capacity):
            trace = partial(_trace_back, what, [total], Feeds(own.runtime, len(indices)), rows)
            if fault := self._team.once(partial(trace, indices)):
                raise Diverged(fault, done)

    def _blame(self, what: str, step: int, outputs: Sequence[Value]) -> Diagnostic:
        own, indices = self._descent.feeds, self._descent.batches.indices(step)
        feeds = Feeds(own.runtime, len(indices), own.step)
        feeds.progress[:] = own.progress
        what += f" at step {self._steps_before + step + 1}"
        found = self._team.once(lambda: _trace_back(what, outputs, feeds, self._rows, indices))
        return found or Diagnostic(what, help=SLOW_DOWN)  # the engine's order of sums overflowed


def _trace_back(
    what: str, outputs: Sequence[Value], feeds: Feeds, rows: Rows, indices: Array
) -> Diagnostic | None:
    graph = prune(Graph.of(outputs))
    feeds.filler(graph.inputs, len(indices))(rows, indices, 0)
    culprit = find_culprit(graph, [feeds[value] for value in graph.inputs], len(indices))
    if culprit is None:
        return None
    origin = culprit.node.origin
    subject = f"the gradient of `{origin.path}`" if origin.backward else f"`{origin.path}`"
    message = f"{what}: {subject} is the first to become {'NaN' if culprit.is_nan else 'infinite'}"
    if culprit.steps:
        message += f", at position {', '.join(map(str, culprit.steps))} of its loop"
    if culprit.row is not None:
        message += f", on {rows.describe(int(indices[culprit.row]))}"
    return Diagnostic(message, origin.span, help=_advice(culprit))


def _advice(culprit: Culprit) -> str:
    node = culprit.node
    if culprit.largest_operand > 1e12 or node.op.name in ("exp", "contract"):
        return (
            "it overflowed: lower `train.optimizer.lr`, set `train.clip`, or normalize the inputs"
        )
    return "keep its argument in range, as in `log(maximum(x, 1e-12))`"
