"""A model as plain data: nodes with their shapes, sizes, states and times."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nncli.inspection.subject import Subject
from nncli.inspection.timing import Timings
from nncli.inspection.wiring import Wiring
from nncli.ir.fingerprint import fingerprint
from nncli.ir.primitives.elementwise import unaliased
from nncli.model.core.scope import Mode
from nncli.model.modules import ModuleNode
from nncli.model.selectors import select
from nncli.storage.file_format import digest


def describe(subject: Subject, selectors: Sequence[str], timings: Timings | None) -> dict[str, Any]:
    stage = subject.stage
    model = stage.evaluation
    parameters = model.root.parameters()
    chosen, wiring = chosen_parts(model.root, selectors), Wiring(model)
    nodes = [
        _node(part, stage.frozen, timings) | {"parent": parent, "reads": wiring.of_node(part)}
        for part, parent in _shown(model.root, chosen, None)
    ]
    solutions = _solutions(subject)
    for node in nodes:
        node |= solutions.get(str(node["path"]), {})
    description = {
        "parameters": sum(tensor.size for tensor in parameters),
        "trainable": sum(tensor.size for tensor in parameters if tensor.path not in stage.frozen),
        "buffers": sum(t.size for t in model.tensors.values() if t.role != "parameter"),
        "fingerprint": _fingerprint(subject),
        "stage": stage.name or None,
        "fields": [
            {"name": name, "shape": list(part.value.shape), "classes": part.value.type.classes}
            for name, part in model.fields.items()
            if part.value
        ],
        "nodes": nodes,
        "outputs": {
            name: {"shape": list(value.shape), "reads": wiring.of_value(value)}
            for name, value in model.objective.outputs.items()
        },
    }
    if timings:
        in_nodes = sum(sum(_times(part, timings)) for part in model.root.nodes)
        description |= {
            "data_ms": timings.data_ms,
            "nodes_ms": in_nodes,
            "loss_ms": max(0, sum(timings.by_origin.values()) - in_nodes),
            "update_ms": timings.update_ms,
            "step_ms": timings.step_ms,
        }
    return description


def _solutions(subject: Subject) -> dict[str, dict[str, Any]]:
    """What each fitted layer tells of itself, such as its spectrum."""
    model, found = subject.stage.evaluation, {}
    tensors = subject.plan.initial_tensors(subject.stage) if model.fit_tasks else {}
    names = model.fitted_tensors()
    for site in model.fit_tasks:
        for owner in site.owners:
            own = {name: tensors[f"{owner}.{name}"] for name in names.get(owner, ())}
            if "spectrum" not in own or own["spectrum"].any():  # a `load` need not bring it
                found[owner] = {"solution": site.layer.summary(own)}
    return found


def chosen_parts(root: ModuleNode, selectors: Sequence[str]) -> set[ModuleNode]:
    """What the selectors match and all inside it; without any, everything."""
    matches = [part for selector in selectors for part in select(root, selector)]
    return {inner for part in matches or [root] for inner in part.walk()}


def is_frozen(part: ModuleNode, frozen: frozenset[str]) -> bool:
    parameters = part.parameters()
    return bool(parameters) and all(tensor.path in frozen for tensor in parameters)


def _shown(
    part: ModuleNode, chosen: set[ModuleNode], above: str | None
) -> Iterator[tuple[ModuleNode, str | None]]:
    """Each with the nearest container that is shown too. A chosen tensor shows its node."""
    for node in part.nodes:
        tensors = (member for member in node.members.values() if member.kind == "tensor")
        if is_shown := not chosen.isdisjoint([node, *tensors]):
            yield node, above
        yield from _shown(node, chosen, node.path if is_shown else above)


def _node(part: ModuleNode, frozen: frozenset[str], timings: Timings | None) -> dict[str, Any]:
    assert part.value
    sizes = Counter[bool]()
    for tensor in part.tensors():
        sizes[tensor.role == "parameter"] += tensor.size
    parameters = part.parameters()
    described = {
        "path": part.path,
        "type": part.type,
        "shape": list(part.value.shape),
        "parameters": sizes[True],
        "trainable": sum(tensor.size for tensor in parameters if tensor.path not in frozen),
        "buffers": sizes[False],
        "frozen": is_frozen(part, frozen),
        "shared": part.uses,
        "repeat": part.repeats,
        "tensors": {
            name: list(member.value.shape)
            for name, member in part.members.items()
            if member.kind == "tensor" and member.value
        },
        "activation_bytes": _activation_bytes(part),
        "forward_ms": None,
        "backward_ms": None,
        "self_ms": None,
    }
    if timings:
        forward, backward = _times(part, timings)
        own = sum(timings.by_origin.get((part.path, each), 0) for each in (False, True))
        described |= {"forward_ms": forward, "backward_ms": backward, "self_ms": own}
    return described


def _activation_bytes(part: ModuleNode) -> int:
    """For one row: the values of the node and of all inside it, each once."""
    values = {unaliased(x.value) for x in part.walk() if x.kind == "node" and x.value}
    types = (value.type for value in values if value.type.batched)
    return sum(type.size * np.dtype(type.dtype).itemsize for type in types)


def _times(part: ModuleNode, timings: Timings) -> tuple[float, float]:
    paths = [inner.path for inner in part.walk() if inner.kind == "node"]
    forward, backward = (
        sum(timings.by_origin.get((path, each), 0.0) for path in paths) for each in (False, True)
    )
    return forward, backward


def _fingerprint(subject: Subject) -> str:
    """It covers the graphs of training and evaluation, but not what a stage freezes."""
    graphs = []
    for stage in subject.plan.stages:
        for model in (stage.evaluation, stage.rebuilt(Mode(training=True))):
            objective = model.objective
            values = [value for _, value in sorted(objective.outputs.items())]
            values += [objective.loss.total, objective.loss.weight] if objective.loss else []
            values = values or [node.value for node in model.root.nodes if node.value]
            values += [value for _, value in sorted(model.updates(values).items())]
            graphs.append(fingerprint(values))
    tensors = subject.plan.loaded.tensors if subject.is_run else {}
    return digest(tensors, sorted(set(graphs)))
