"""This module prepares the weights as a stage starts: it applies `copies`, `reset` and `fit`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from nncli.diagnostics import Report
from nncli.engine.cost_model import Work
from nncli.engine.program import Engine
from nncli.ir.graph import Graph
from nncli.ir.primitives.contract import Contract
from nncli.ir.types import FLOAT, Array, using
from nncli.model.copies import recopied, tied
from nncli.model.layer_types.fitted import FittedLayer
from nncli.model.model import Model
from nncli.parallel.process_group import SINGLE_PROCESS, ProcessGroup
from nncli.runtime.engine_choice import xla_engine
from nncli.runtime.runner import chunk_rows
from nncli.runtime.weights import Weights
from nncli.sources.mapped_tensors import Tensor
from nncli.training.events import Callback
from nncli.training.fitting.passes import Fitter
from nncli.training.plan import Plan
from nncli.training.stage import Stage
from nncli.unknown import Unknown


def fitting_works(plan: Plan) -> list[Work]:
    """Estimate the work of fitting, for choosing threads: the products that gather statistics."""
    model, rows = plan.stages[0].evaluation, len(plan.stages[0].splits.get("train", ()))
    inputs = [task.values["x"] for task in model.fit_tasks]
    if not (inputs and rows):
        return []
    with using(FLOAT, model.dtype):
        products = [Contract("csa", "csb", "cab", rows=True)(x, x) for x in inputs]
    block = chunk_rows(inputs, rows)
    return [Work(Graph.of(products), block, -(-rows // block))]


def _unfitted_layers(plan: Plan) -> set[str]:
    """Return the paths of the layers to fit before the first stage."""
    stage = plan.stages[0]
    model = stage.evaluation
    filled = recopied(plan.loaded.tensors, plan.start.tensors, model.tensors)
    missing = [
        f"{owner}.{name}"
        for owner, names in model.fitted_tensors().items()
        for name in names
        if f"{owner}.{name}" not in filled and name not in FittedLayer.optional
    ]
    return _owners([*missing, *stage.fit, *tied(plan.start.tensors, model.tensors)])


def fitted(plan: Plan, callback: Callback, group: ProcessGroup = SINGLE_PROCESS) -> Plan:
    """Return the plan with its first stage's layers fitted, and so with every size known."""
    if not (wanted := _unfitted_layers(plan)):
        return plan

    def first_tensors() -> dict[str, Tensor]:
        return plan.initial_tensors(plan.stages[0]) | _reset_tensors(plan, 0)

    def resized(sizes: dict[str, int]) -> Model:
        nonlocal plan
        plan = plan.resized(sizes, report := Report())
        report.raise_errors()
        tensors.update(first_tensors())
        return plan.stages[0].evaluation

    stage, tensors = plan.stages[0], first_tensors()
    solved = _fitter(plan, stage, group, callback).fit(stage.evaluation, tensors, wanted, resized)
    return replace(plan, solved=solved)


def begin_stage(plan: Plan, number: int, weights: Weights, callback: Callback) -> Weights:
    """Prepare the weights for stage `number`. They are new if the stage changes `copies`."""
    stage, old = plan.stages[number], weights
    model = stage.evaluation
    if model.tensors.keys() != old.tensors.keys():
        weights = Weights(model.tensors, model.dtype, old.group, old.mapped)
        weights.load({} if old.group.rank else tensors_for(model, old))
    weights.write_on_root(lambda: weights.assign(_reset_tensors(plan, number)))
    if number and (wanted := _owners([*stage.fit, *tied(old.tensors, model.tensors)])):
        solved = _fitter(plan, stage, weights.group, callback).fit(model, weights.saved(), wanted)
        weights.write_on_root(lambda: weights.assign(solved))
    return weights


def tensors_for(model: Model, weights: Weights) -> Mapping[str, Tensor]:
    """Return the tensors as `model` has them, whose clones may have other `copies`."""
    return recopied(weights.saved(), weights.tensors, model.tensors)


def _reset_tensors(plan: Plan, number: int) -> dict[str, Array]:
    """Draw the tensors that stage `number` resets, except those of unknown size."""
    stage = plan.stages[number]
    tensors = (stage.evaluation.tensors[path] for path in stage.reset)
    sized = (tensor for tensor in tensors if not isinstance(tensor.size, Unknown))
    return {tensor.path: tensor.draw(plan.recipe.seed, number + 1) for tensor in sized}


def _fitter(plan: Plan, stage: Stage, group: ProcessGroup, callback: Callback) -> Fitter:
    # Fitting never uses `fused`, so the engine that `auto` picks cannot change its result.
    engine = Engine("reference" if plan.recipe.engine == "reference" else "numpy")
    if plan.recipe.needs_xla:
        works = fitting_works(plan) if plan.model.is_sized else []
        engine = replace(xla_engine(plan.recipe, works, 1) or engine, precision="float32")
    seed, shards = plan.recipe.seed, plan.parallel.shards or 1
    return Fitter(stage.splits["train"], plan.encoders, engine, seed, shards, group, callback)


def _owners(paths: Collection[str]) -> set[str]:
    """Return the paths of the layers that own these tensors."""
    return {path.rpartition(".")[0] for path in paths}
