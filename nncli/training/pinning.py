"""This module chooses the fields whose constant columns are pinned to their training values.

Training cannot set the weight of a column that never varied, so another value there would have a
random effect. Such a column is pinned, but only in a field that a trained weight acts on.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from nncli.data.encoders import Encoder
from nncli.ir.graph import Node, toposort
from nncli.ir.primitives.elementwise import Add, Subtract
from nncli.ir.primitives.views import Concat
from nncli.model.model import Model
from nncli.training.stage import Stage


def pinned_encoders(
    encoders: Mapping[str, Encoder], stages: Sequence[Stage], loads_a_run: bool
) -> dict[str, Encoder]:
    """Return the encoders, each marked with whether it pins its constant columns.

    A target, a field that only the loss reads and a plain factor are not pinned. Nor is the input
    of imported weights, which these rows never train.
    """
    model = stages[-1].evaluation
    trained = {path for stage in stages if stage.steps() for path in stage.trainable}
    trained |= {path for path, x in model.tensors.items() if loads_a_run or x.role == "fitted"}
    weighted = _weighted_fields(model, trained).difference(model.objective.targets)
    return {name: encoder.pinned(name in weighted) for name, encoder in encoders.items()}


def _weighted_fields(model: Model, trained: Collection[str]) -> set[str]:
    """Return the fields that are combined with a `trained` tensor other than by addition."""
    fields: dict[Node, set[str]] = {
        module.value.node: {name} for name, module in model.fields.items() if module.value
    }
    weights = {tensor.value.node for path, tensor in model.tensors.items() if path in trained}
    named = [module.value for module in model.root.walk() if module.kind == "node" and module.value]
    weighted: set[str] = set()
    for node in toposort([*named, *model.objective.outputs.values()]):
        read = set().union(*(fields.get(value.node, ()) for value in node.inputs))
        has_weight = any(value.node in weights for value in node.inputs)
        if read:
            fields[node] = read
            if has_weight and not isinstance(node.op, Add | Subtract | Concat):
                weighted |= read
        elif has_weight:
            weights.add(node)
    return weighted
