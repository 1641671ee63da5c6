"""This module resolves the updates that take turns in each step of a stage.

A stage that lists none has one, which lowers the stage's loss in all that is not frozen.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from nncli.diagnostics import Report
from nncli.ir.graph import Value, toposort
from nncli.ir.primitives.elementwise import StopGradient
from nncli.model.model import Model
from nncli.model.objective.objective import Objective
from nncli.model.selectors import select_tensors
from nncli.training.optimizers import Muon, Optimizer
from nncli.training.options import TrainOptions, UpdateOptions, selected

STAGE_LOSS = ""
"""The name of the stage's loss among the metrics of the update that reports it."""


class Scales(NamedTuple):
    """`Scales` holds one tensor's factors from `grad_scale`, `lr_scale` and `decay_scale`."""

    gradient: float
    lr: float
    decay: float


@dataclass(frozen=True)
class Update:
    """An `Update` is one loss, with the tensors that one optimizer changes to lower it."""

    name: str
    model: Model
    """The stage's training model, with this update's objective."""
    optimizer: Optimizer
    trainable: dict[str, Scales]
    """The selected parameters that are not frozen and that the loss's gradient reaches."""
    matrices: frozenset[str]
    """Those of them that Muon updates."""
    every: int
    seed: int

    def is_due(self, step: int) -> bool:
        return step % self.every == 0


def resolve_updates(
    options: TrainOptions, model: Model, scales: Mapping[str, Scales], seed: int, report: Report
) -> list[Update]:
    """Return the stage's updates in order. `scales` has the parameters that are not frozen."""
    whole = UpdateOptions.model_construct(optimizer=options.optimizer)
    listed = options.updates or {"": whole}
    objectives = _objectives(model.objective, options.updates or {})
    updates = []
    for number, (name, own) in enumerate(listed.items()):
        objective = objectives.get(name, model.objective)
        only = set(selected(own, "only", partial(select_tensors, model.root), report))
        reached = _reached_by_gradient(objective.loss.total) if objective.loss else set()
        trainable = {
            path: factors
            for path, factors in scales.items()
            if model.tensors[path].value in reached and (path in only or not own.only)
        }
        matrices = frozenset(_matrices(model, own.optimizer, report)).intersection(trainable)
        own_model, own_seed = replace(model, objective=objective), seed ^ (number << 48)
        updates.append(
            Update(name, own_model, own.optimizer, trainable, matrices, own.every, own_seed)
        )
    return updates


def _objectives(stage: Objective, updates: Mapping[str, UpdateOptions]) -> dict[str, Objective]:
    """Return each update's objective. The first that runs in every step has the stage's scores."""
    found = dict(stage.updates) if updates else {}
    first = next((name for name, own in updates.items() if own.every == 1), None)
    if first in found and stage.loss:
        losses = {f"{name}.loss" for name in found}
        metrics = {name: x for name, x in stage.metrics.items() if name not in losses}
        metrics[STAGE_LOSS] = stage.loss
        found[first] = replace(found[first], targets=stage.targets, metrics=metrics)
    return found


def _reached_by_gradient(loss: Value) -> set[Value]:
    reached = {loss}
    for node in reversed(toposort([loss])):
        if not reached.isdisjoint(node.outputs) and not isinstance(node.op, StopGradient):
            reached.update(value for value in node.inputs if value.type.is_float)
    return reached


def _matrices(model: Model, optimizer: Optimizer, report: Report) -> Iterator[str]:
    """Yield the tensors that suit Muon: those of linear maps, and so no table of vectors."""
    if not isinstance(optimizer, Muon):
        return
    excluded = set(selected(optimizer, "exclude", partial(select_tensors, model.root), report))
    for node in model.root.walk():
        tensors = (x.tensor for x in node.members.values() if x.kind == "tensor" and x.tensor)
        for tensor in tensors if node.type != "embedding" else ():
            axes = len(tensor.value.shape)
            if (axes == 2 or (axes > 2 and node.type == "conv")) and tensor.path not in excluded:
                yield tensor.path
