"""This module compares the engine's gradients with central differences, for `--gradcheck`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np

from nncli.diagnostics import NncliError
from nncli.engine.threads import thread_limit
from nncli.inspection.description import selected_modules
from nncli.inspection.inspected_model import InspectedModel, SampleBatch
from nncli.inspection.timing import StepBenchmark
from nncli.ir.graph import Graph, Node, Primitive, Value
from nncli.ir.interpreter import interpret
from nncli.ir.primitives.elementwise import StopGradient
from nncli.ir.subgraphs import Control, prune
from nncli.ir.types import Array, Type

TOLERANCE = 1e-5
_ROWS = 4
_DIRECTIONS = 3
_STEPS = (1e-5, 1e-6, 1e-7, 1e-8, 1e-4)  # a step across a kink is wrong, so others are tried
_ROUNDING = 1e-9  # of a difference quotient, for a loss of 1
_JITTER = 1e-3


def check_gradients(
    inspected: InspectedModel, *, selectors: Sequence[str] = (), rows: Sequence[range] = ()
) -> dict[str, Any]:
    """Check each tensor on the `rows` of the training split, or on a few of the first batch."""
    if inspected.plan.recipe.dtype != "float64":
        advice = "open it with the setting `dtype=float64`"
        raise NncliError("differences need float64", help=advice)
    stage, benchmark = inspected.stage, StepBenchmark(inspected)
    if not benchmark.graphs:
        advice = "it needs a loss that depends on a parameter that is not frozen"
        raise NncliError("there is no gradient to check", help=advice)
    selected = {module.tensor for module in selected_modules(stage.training.root, selectors)}
    tensors = [tensor for tensor in stage.training.root.parameters() if tensor in selected]
    batch, random = SampleBatch(inspected, benchmark.engine, rows, _ROWS), np.random.default_rng(0)
    # A zero weight or bias may sit exactly on a kink, or hide the gradients before it.
    for path in stage.trainable:
        weight = batch.weights[path]
        weight += _JITTER * (np.abs(weight).mean() or 1) * random.standard_normal(weight.shape)

    results: dict[str, list[dict[str, Any]]] = {tensor.path: [] for tensor in tensors}
    with thread_limit(benchmark.threads):
        for step in benchmark.graphs:
            computed = batch.compute([*step.outputs, *step.gradients.values()])
            loss = _LossFunction(step.loss, batch)
            total_weight = computed[step.metrics.sums[1]].item() or 1
            divisor = total_weight if stage.options.reduce == "mean" else 1
            for tensor in tensors:
                if gradient := step.gradients.get(tensor.path):
                    result = _compare(loss, tensor.value, computed[gradient], random)
                    results[tensor.path].append(result | {"norm": result["norm"] / abs(divisor)})
    records = []
    for tensor in tensors:
        status = "frozen" if tensor.path in stage.frozen else "no gradient"
        unchecked = {"status": status, "norm": None, "error": None, "cut": False}
        # A tensor that several updates change is reported by its worst gradient.
        worst = max(results[tensor.path], key=itemgetter("error"), default=unchecked)
        records.append({"path": tensor.path, "shape": list(tensor.value.shape), **worst})
    return {
        "passed": all(record["status"] != "failed" for record in records),
        "stage": stage.name or None,
        "engine": benchmark.engine.name,
        "tolerance": TOLERANCE,
        **batch.description(),
        "tensors": records,
    }


class _Replay(Primitive, name="_replay", eq=False, frozen=False):
    """`_Replay` replaces a `stop_gradient`: each later run repeats the first run's values."""

    def __init__(self) -> None:
        self._recorded: list[Array] = []
        self._replay: Iterator[Array] | None = None

    def rewind(self) -> None:
        self._replay = iter(self._recorded)

    def infer(self, x: Type) -> Type:
        return x

    def compute(self, out: Array, x: Array) -> None:
        if self._replay is None:
            self._recorded.append(x.copy())
        held = next(self._replay or iter(()), x)
        out[...] = held if held.shape == x.shape else np.nan  # a row took another case


class _LossFunction:
    """A `_LossFunction` interprets the unoptimised loss, as a function of the tensors."""

    def __init__(self, loss: Value, batch: SampleBatch) -> None:
        self._whole, self._rows = prune(Graph.of([loss])), len(batch.indices)
        self._inputs = dict(zip(self._whole.inputs, batch.inputs(self._whole), strict=True))
        self._held: list[_Replay] = []
        self._holding = self._whole.rewritten(self._hold)
        at_start = interpret(self._holding, list(self._inputs.values()), self._rows)[0]
        self.rounding = _ROUNDING * abs(at_start.item())

    def _hold(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        """Copy a node, replacing each `stop_gradient` in it by a `_Replay`."""
        op = node.op
        if isinstance(op, Control):
            op = replace(op, body=op.body.rewritten(self._hold))
        elif isinstance(op, StopGradient):
            self._held.append(op := _Replay())
        return Node(op, inputs).outputs

    def slope(self, tensor: Value, direction: Array, step: float, *, holding: bool) -> float:
        """Return the central difference of the loss as `tensor` moves along `direction`.

        `holding` fixes what passes `stop_gradient` at its value, as the gradient assumes.
        """
        graph, start = self._holding if holding else self._whole, self._inputs[tensor]

        def loss(distance: float) -> float:
            for each in self._held:
                each.rewind()
            inputs = self._inputs | {tensor: start + distance * direction}
            return float(interpret(graph, list(inputs.values()), self._rows)[0].item())

        step *= max(1, float(np.abs(start).max()))
        return (loss(step) - loss(-step)) / (2 * step)


def _compare(
    loss: _LossFunction, tensor: Value, gradient: Array, random: np.random.Generator
) -> dict[str, Any]:
    """Compare a tensor's `gradient` with the loss's slopes in a few random directions."""
    norm = float(np.linalg.norm(gradient))
    # The slope in a random direction may be near 0 by chance, so errors are relative to its usual
    # size. A true gradient of 0, as of a bias before `batch_norm`, is measured against rounding.
    floor = max(norm / math.sqrt(gradient.size), loss.rounding / TOLERANCE) or 1

    def error(direction: Array, *, holding: bool = True) -> float:
        expected, least = float(np.vdot(gradient, direction)), math.inf
        for step in _STEPS:
            slope = loss.slope(tensor, direction, step, holding=holding)
            least = min(least, abs(slope - expected) / max(floor, abs(slope)))  # NaN stays inf
            if least < TOLERANCE:
                break
        return least

    drawn = random.standard_normal((_DIRECTIONS, *gradient.shape))
    directions = [each / np.linalg.norm(each) for each in drawn]
    worst = max(map(error, directions))
    is_right = worst < TOLERANCE
    return {
        "status": "ok" if is_right else "failed",
        "norm": norm,
        "error": worst,
        "cut": is_right and error(directions[0], holding=False) >= TOLERANCE,
    }
