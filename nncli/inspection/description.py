"""This module describes a model's nodes, shapes, sizes and times as plain data, for display."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from nncli.inspection.inspected_model import InspectedModel
from nncli.inspection.node_inputs import NodeInputs
from nncli.inspection.timing import Timings
from nncli.ir.fingerprint import fingerprint
from nncli.ir.primitives.elementwise import unaliased
from nncli.model.core.scope import Mode
from nncli.model.modules import ModuleNode, TensorSpec
from nncli.model.selectors import select
from nncli.sources.mapped_tensors import only_arrays, only_mapped
from nncli.storage.file_format import digest
from nncli.training.plan import Plan


def describe(
    inspected: InspectedModel, selectors: Sequence[str], timings: Timings | None
) -> dict[str, Any]:
    """Return the JSON of `inspect`, with the nodes that `selectors` choose, or else all."""
    stage = inspected.stage
    model = stage.evaluation
    selected, inputs = selected_modules(model.root, selectors), NodeInputs(model)
    nodes = [
        _node(module, stage.frozen, timings) | {"parent": parent, "reads": inputs.of_node(module)}
        for module, parent in _shown(model.root, selected, None)
    ]
    solutions = _solutions(inspected)
    for node in nodes:
        node |= solutions.get(str(node["path"]), {})
    description: dict[str, Any] = {
        **_sizes(model.tensors.values(), stage.frozen),
        "fingerprint": _fingerprint(inspected.plan, inspected.is_run),
        "stage": stage.name or None,
        "fields": [
            {"name": name, "shape": list(module.value.shape), "classes": module.value.type.classes}
            for name, module in model.fields.items()
            if module.value
        ],
        "nodes": nodes,
        "outputs": {
            name: {"shape": list(value.shape), "reads": inputs.of_value(value)}
            for name, value in model.objective.outputs.items()
        },
    }
    if inspected.members:
        description |= _ensemble(inspected)
    if timings:
        in_nodes = sum(sum(_times(module, timings)) for module in model.root.nodes)
        description |= {
            "data_ms": timings.data_ms,
            "nodes_ms": in_nodes,
            "loss_ms": max(0, timings.program_ms - in_nodes),
            "update_ms": timings.update_ms,
            "step_ms": timings.step_ms,
        }
    return description


def _ensemble(inspected: InspectedModel) -> dict[str, Any]:
    """Describe each of an ensemble's members, with the totals and the fingerprint of them all."""
    members: list[dict[str, Any]] = []
    total = sum(weight for _, weight in inspected.members)
    for plan, weight in inspected.members:
        stage = next((x for x in plan.stages if x.name == inspected.stage.name), plan.stages[-1])
        sizes = _sizes(stage.evaluation.tensors.values(), stage.frozen)
        own = {"weight": weight / total, "fold": stage.data and stage.data.split.fold}
        members.append({**own, **sizes, "fingerprint": _fingerprint(plan, is_run=True)})
    totals = {key: sum(member[key] for member in members) for key in sizes}
    joined = digest({}, [[member["fingerprint"], member["weight"]] for member in members])
    return {**totals, "fingerprint": joined, "members": members}


def _solutions(inspected: InspectedModel) -> dict[str, dict[str, Any]]:
    """Return each fitted layer's summary of its solution, such as its spectrum, by path."""
    model, found = inspected.stage.evaluation, {}
    tensors = inspected.plan.initial_tensors(inspected.stage) if model.fit_tasks else {}
    names = model.fitted_tensors()
    for task in model.fit_tasks:
        for owner in task.owners:
            own = {name: np.asarray(tensors[f"{owner}.{name}"]) for name in names.get(owner, ())}
            if "spectrum" not in own or own["spectrum"].any():  # a `load` need not bring it
                found[owner] = {"solution": task.layer.summary(own)}
    return found


def selected_modules(root: ModuleNode, selectors: Sequence[str]) -> set[ModuleNode]:
    """Return the modules that the selectors match and all inside them, or all without any."""
    matches = [module for selector in selectors for module in select(root, selector)]
    return {inner for module in matches or [root] for inner in module.walk()}


def is_frozen(module: ModuleNode, frozen: frozenset[str]) -> bool:
    parameters = module.parameters()
    return bool(parameters) and all(tensor.path in frozen for tensor in parameters)


def _shown(
    module: ModuleNode, selected: set[ModuleNode], above: str | None
) -> Iterator[tuple[ModuleNode, str | None]]:
    """Yield each node to show, with its nearest shown container. A tensor selects its node."""
    for node in module.nodes:
        tensors = (member for member in node.members.values() if member.kind == "tensor")
        if is_shown := not selected.isdisjoint([node, *tensors]):
            yield node, above
        yield from _shown(node, selected, node.path if is_shown else above)


def _node(module: ModuleNode, frozen: frozenset[str], timings: Timings | None) -> dict[str, Any]:
    assert module.value
    forward = backward = own = None
    if timings:
        forward, backward = _times(module, timings)
        own = timings.forward_ms.get(module.path, 0) + timings.backward_ms.get(module.path, 0)
    return {
        "path": module.path,
        "type": module.type,
        "shape": list(module.value.shape),
        **_sizes(module.tensors(), frozen),
        "frozen": is_frozen(module, frozen),
        "shared": module.uses,
        "repeat": module.repeats,
        "tensors": {
            name: list(member.value.shape)
            for name, member in module.members.items()
            if member.kind == "tensor" and member.value
        },
        "activation_bytes": _activation_bytes(module),
        "forward_ms": forward,
        "backward_ms": backward,
        "self_ms": own,
    }


def _sizes(tensors: Collection[TensorSpec], frozen: frozenset[str]) -> dict[str, int]:
    parameters = [tensor for tensor in tensors if tensor.role == "parameter"]
    return {
        "parameters": sum(tensor.size for tensor in parameters),
        "trainable": sum(tensor.size for tensor in parameters if tensor.path not in frozen),
        "buffers": sum(tensor.size for tensor in tensors if tensor.role != "parameter"),
    }


def _activation_bytes(module: ModuleNode) -> int:
    """Return the bytes that one row takes in the node and all inside it, each value once."""
    values = {unaliased(x.value) for x in module.walk() if x.kind == "node" and x.value}
    return sum(value.type.nbytes for value in values if value.type.batched)


def _times(module: ModuleNode, timings: Timings) -> tuple[float, float]:
    """Return the forward and backward milliseconds of the node and all inside it."""
    paths = [inner.path for inner in module.walk() if inner.kind == "node"]
    forward = sum(timings.forward_ms.get(path, 0.0) for path in paths)
    return forward, sum(timings.backward_ms.get(path, 0.0) for path in paths)


def _fingerprint(plan: Plan, is_run: bool) -> str:
    """Hash the graphs of training and evaluation, without freezing, and a run's tensors."""
    graphs = []
    for stage in plan.stages:
        for model in (stage.evaluation, stage.rebuilt(Mode(training=True))):
            objective = model.objective
            values = [value for _, value in sorted(objective.outputs.items())]
            values += [objective.loss.total, objective.loss.weight] if objective.loss else []
            values = values or [node.value for node in model.root.nodes if node.value]
            values += [value for _, value in sorted(model.updates(values).items())]
            graphs.append(fingerprint(values))
    tensors = plan.loaded.tensors if is_run else {}
    base = [f"{path} {x.file.sha256} {x.name}" for path, x in only_mapped(tensors).items()]
    return digest(only_arrays(tensors), [*sorted(set(graphs)), *sorted(base)])
