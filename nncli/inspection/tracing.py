"""This module gathers statistics of each value and gradient in one step, for `inspect --trace`."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nncli.engine.threads import thread_limit
from nncli.inspection.description import is_frozen, selected_modules
from nncli.inspection.inspected_model import InspectedModel, SampleBatch
from nncli.ir import ops
from nncli.ir.autodiff import active_values, vjp
from nncli.ir.graph import Graph, Value, toposort
from nncli.ir.interpreter import interpret
from nncli.ir.primitives.elementwise import Copy
from nncli.ir.subgraphs import prune
from nncli.ir.types import FLOAT, IN_TRAINING_GRADIENT, Array, using
from nncli.model.core.scope import Scope
from nncli.model.model import Model
from nncli.training.stage import Stage

Recorder = Callable[[Array], None]


def trace(
    inspected: InspectedModel, *, selectors: Sequence[str] = (), rows: Sequence[range] = ()
) -> dict[str, Any]:
    """Trace the stage's first step, or the `rows` of the training split."""
    stage, model = inspected.stage, inspected.stage.training
    selected = selected_modules(model.root, selectors)
    modules = [] if selectors else list(model.fields.values())
    modules += [module for module in model.root.walk() if module in selected]
    values = {module: module.value for module in modules if module.value}
    enclosed = {module.path for module in modules if module.is_enclosed and module.kind == "node"}
    gradients = _gradients(stage, model, list(values.values()))
    loss = model.objective.loss
    sums = [loss.total, loss.weight] if loss else []

    batch = SampleBatch(inspected, inspected.plain_engine, rows)  # kept values cannot be fused
    with thread_limit():
        arrays = batch.compute([*values.values(), *gradients.values(), *sums])
        by_path = {x.path: arrays[gradients[y]] for x, y in values.items() if y in gradients}
        if enclosed and gradients:
            by_path |= _inner_gradients(stage, enclosed, batch)
        records = [
            {
                "path": module.path,
                "kind": module.tensor.role if module.tensor else module.kind,
                "shape": list(value.shape),
                "value": statistics(arrays[value]),
                "gradient": statistics(by_path[module.path]) if module.path in by_path else None,
                "frozen": is_frozen(module, stage.frozen),
            }
            for module, value in values.items()
        ]
        mean_loss = (arrays[sums[0]] / arrays[sums[1]]).item() if sums else None
    return {"stage": stage.name or None, "loss": mean_loss, **batch.description(), "parts": records}


def _gradients(stage: Stage, model: Model, values: Sequence[Value] = ()) -> dict[Value, Value]:
    """Return the gradients of those `values` that lie between a trainable tensor and the loss.

    `values` defaults to the trainable tensors. Of several updates, the first that has one gives it.
    """
    found: dict[Value, Value] = {}
    for update in stage.updates:
        objective = model.objective.updates.get(update.name, model.objective)
        if not (objective.loss and objective.summed_loss):
            continue
        is_summed = stage.options.reduce == "sum"
        loss, weight = (
            objective.summed_loss if is_summed else objective.loss.total,
            objective.loss.weight,
        )
        trained = [model.tensors[path].value for path in update.trainable]
        live = active_values(trained, toposort([loss]))
        with using(FLOAT, model.dtype), using(IN_TRAINING_GRADIENT, True):
            seed = (
                ops.constant(1.0) if is_summed else 1 / ops.where(ops.equal(weight, 0), 1, weight)
            )
            cotangents = vjp([(loss, seed)], [*trained, *live.intersection(values)])
        found = {x: cotangents[x] for x in values or trained if x in cotangents} | found
    return found


def statistics(array: Array) -> dict[str, float]:
    """Summarise the finite elements, so one NaN hides nothing. `zeros` is a share of all."""
    finite = array[np.isfinite(array)].astype(np.float64)
    moments = ("mean", "std", "min", "max")
    summary = {
        name: float(getattr(finite, name)()) if finite.size else math.nan for name in moments
    }
    return summary | {"zeros": float(np.mean(array == 0)), "non_finite": array.size - finite.size}


class _Record(Copy, name="_record"):
    """`_Record` is the identity, and passes every array that it computes to `record`."""

    record: Recorder

    def compute(self, out: Array, *operands: Array) -> None:
        super().compute(out, *operands)
        self.record(out.flatten())


class _RecordGradient(Copy, name="_recordgradient"):
    """`_RecordGradient` is the identity, and passes its gradient to `record`."""

    record: Recorder

    def gradient(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (_Record(self.record)(dy) if IN_TRAINING_GRADIENT.get() else dy,)


def _inner_gradients(stage: Stage, paths: set[str], batch: SampleBatch) -> dict[str, Array]:
    """Record the gradients of the nodes at `paths`, which are inside loops, cases or clones.

    From outside, such a node is a stack of its values, which gets only a part of their gradient.
    Each result is flat over the computed rows and steps.
    """
    recorded = defaultdict[str, list[Array]](list)

    def watch(scope: Scope, value: Value) -> Value:
        if scope.module.path not in paths or scope.copies or not value.type.is_float:
            return value
        watched = _RecordGradient(recorded[scope.module.path].append)(value)
        if scope.alive and value.type.batched:
            return ops.where(scope.alive, watched, value)
        return watched

    model = stage.rebuilt(replace(stage.training.mode, watch=watch))
    graph = prune(Graph.of([*_gradients(stage, model).values()]))
    interpret(graph, batch.inputs(graph), len(batch.indices))
    return {path: np.concatenate(arrays) for path, arrays in recorded.items() if arrays}
