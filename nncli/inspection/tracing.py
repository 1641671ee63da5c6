"""`inspect --trace`: statistics of every value and gradient in one training step."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nncli.engine.threads import thread_limit
from nncli.inspection.description import is_frozen, selected_modules
from nncli.inspection.inner_gradients import inner_gradients
from nncli.inspection.inspected_model import InspectedModel
from nncli.inspection.sample_batch import SampleBatch
from nncli.ir import ops
from nncli.ir.autodiff import active_values, vjp
from nncli.ir.graph import Value, toposort
from nncli.ir.types import FLOAT, IN_TRAINING_GRADIENT, Array, using
from nncli.model.model import Model
from nncli.training.stage import Stage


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
            by_path |= inner_gradients(
                stage, enclosed, batch, lambda model: [*_gradients(stage, model).values()]
            )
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
        cotangents = vjp([(loss, seed)], [*trained, *live.intersection(values)])
    return {value: cotangents[value] for value in values or trained if value in cotangents}


def statistics(array: Array) -> dict[str, float]:
    """Summarise the finite elements, so one NaN hides nothing. `zeros` is a share of all."""
    finite = array[np.isfinite(array)].astype(np.float64)
    moments = ("mean", "std", "min", "max")
    summary = {
        name: float(getattr(finite, name)()) if finite.size else math.nan for name in moments
    }
    return summary | {"zeros": float(np.mean(array == 0)), "non_finite": array.size - finite.size}
