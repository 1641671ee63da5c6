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
    updates = []
    for number, (name, own) in enumerate(listed.items()):
        own_model, own_seed = _model_of(name, model, options), seed ^ (number << 48)
        only = set(selected(own, "only", partial(select_tensors, model.root), report))
        loss = own_model.objective.loss
        reached = _reached_by_gradient(loss.total) if loss else set()
        trainable = {
            path: factors
            for path, factors in scales.items()
            if model.tensors[path].value in reached and (path in only or not own.only)
        }
        matrices = frozenset(_matrices(model, own.optimizer, report)).intersection(trainable)
        updates.append(
            Update(name, own_model, own.optimizer, trainable, matrices, own.every, own_seed)
        )
    return updates


def _model_of(name: str, model: Model, options: TrainOptions) -> Model:
    """Return an update's model. Only the main one has the stage's scores and advances a `state`."""
    stage = model.objective
    if (own := stage.updates.get(name)) is None:
        return model
    if name != options.main_update or not stage.loss:
        triggered = [each for each in model.buffer_updates if each.trigger]
        return replace(model, objective=own, buffer_updates=triggered)
    losses = {f"{each}.loss" for each in stage.updates}
    metrics = {key: x for key, x in stage.metrics.items() if key not in losses}
    metrics[STAGE_LOSS] = stage.loss
    return replace(model, objective=replace(own, targets=stage.targets, metrics=metrics))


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
