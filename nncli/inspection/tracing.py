"""Statistics of every value and gradient in one training step."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nncli.engine.program import Engine
from nncli.engine.threads import thread_limit
from nncli.inspection.description import chosen_parts, is_frozen
from nncli.inspection.inner_gradients import inner_gradients
from nncli.inspection.probe import Probe
from nncli.inspection.subject import Subject
from nncli.ir import ops
from nncli.ir.autodiff import active_values, vjp
from nncli.ir.graph import Value, toposort
from nncli.ir.types import FLOAT, IN_TRAINING_GRADIENT, Array, using
from nncli.model.model import Model
from nncli.training.stage import Stage


def trace(subject: Subject, selectors: Sequence[str], rows: Sequence[range]) -> dict[str, Any]:
    stage, model = subject.stage, subject.stage.training
    chosen = chosen_parts(model.root, selectors)
    parts = [] if selectors else list(model.fields.values())
    parts += [part for part in model.root.walk() if part in chosen]
    values = {part: part.value for part in parts if part.value}
    enclosed = {part.path for part in parts if part.is_enclosed and part.kind == "node"}
    gradients = _gradients(stage, model, list(values.values()))
    loss = model.objective.loss
    sums = [loss.total, loss.weight] if loss else []

    # Every value is kept, so there is nothing to fuse and no reason to wait for a compiler.
    is_reference = subject.plan.recipe.engine == "reference"
    probe = Probe(subject, Engine("reference" if is_reference else "numpy"), rows)
    with thread_limit():
        arrays = probe.compute([*values.values(), *gradients.values(), *sums])
        found = {x.path: arrays[gradients[y]] for x, y in values.items() if y in gradients}
        if enclosed and gradients:
            found |= inner_gradients(
                stage, enclosed, probe, lambda model: [*_gradients(stage, model).values()]
            )
        entries = [
            {
                "path": part.path,
                "kind": part.tensor.role if part.tensor else part.kind,
                "shape": list(value.shape),
                "value": statistics(arrays[value]),
                "gradient": statistics(found[part.path]) if part.path in found else None,
                "frozen": is_frozen(part, stage.frozen),
            }
            for part, value in values.items()
        ]
        mean_loss = (arrays[sums[0]] / arrays[sums[1]]).item() if sums else None
    return {"stage": stage.name or None, "loss": mean_loss, **probe.described(), "parts": entries}


def _gradients(stage: Stage, model: Model, values: Sequence[Value] = ()) -> dict[Value, Value]:
    """Only those that training computes, which lie between a trainable tensor and the loss.

    `values` defaults to the trainable tensors.
    """
    objective = model.objective
    if not (objective.loss and objective.summed_loss):
        return {}
    is_summed = stage.options.reduce == "sum"
    loss = objective.summed_loss if is_summed else objective.loss.total
    trained = [model.tensors[path].value for path in stage.trainable]
    live = active_values(trained, toposort([loss]))
    with using(FLOAT, model.dtype), using(IN_TRAINING_GRADIENT, True):
        weight = objective.loss.weight
        seed = ops.constant(1.0) if is_summed else 1 / ops.where(ops.equal(weight, 0), 1, weight)
        found = vjp([(loss, seed)], [*trained, *live.intersection(values)])
    return {value: found[value] for value in values or trained if value in found}


def statistics(array: Array) -> dict[str, float]:
    """Of the finite entries, so that one NaN does not hide the rest. `zeros` is a share of all."""
    finite = array[np.isfinite(array)].astype(np.float64)
    moments = ("mean", "std", "min", "max")
    found = {name: float(getattr(finite, name)()) if finite.size else math.nan for name in moments}
    return found | {"zeros": float(np.mean(array == 0)), "non_finite": array.size - finite.size}
