"""This module finds the inputs whose weights training never sets, and tells their encoders.

A column that never varied in training is pinned to its value there, as another would have a random
effect. A class without training rows gets the average weights of the others, unless another field
that reads the same table, or a loaded file, has set its own.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from nncli.data.encoders import CategoryEncoder, Encoder, IndexEncoder
from nncli.diagnostics import Report
from nncli.ir.graph import Node, toposort
from nncli.ir.primitives.elementwise import Add, Subtract
from nncli.ir.primitives.views import Concat
from nncli.model.feeds import FeedKind, fed_inputs
from nncli.model.model import Model
from nncli.model.modules import values_of
from nncli.storage.model_file import ModelFile
from nncli.training.loaded_fields import nearest_tensors
from nncli.training.loading import Load
from nncli.training.stage import Stage


def pinned_encoders(
    encoders: Mapping[str, Encoder], stages: Sequence[Stage], loads_a_run: bool
) -> dict[str, Encoder]:
    """Return the encoders, each marked with whether it pins its constant columns.

    A target, a field that only the loss reads and a plain factor are not pinned. Nor is the input
    of imported weights, which these rows never train, or of a `pretrained` node.
    """
    model = stages[-1].evaluation
    trained = {path for stage in stages if stage.steps() for path in stage.trainable}
    trained |= {path for path, x in model.tensors.items() if loads_a_run or x.role == "fitted"}
    weighted = _weighted_fields(model, trained).difference(model.objective.targets)
    pretrained = values_of(x for x in model.root.walk() if x.type == "pretrained")
    weighted.difference_update(fed_inputs(pretrained, FeedKind.FIELD))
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


def with_untrained_classes(
    encoders: Mapping[str, Encoder],
    stages: Sequence[Stage],
    files: Sequence[tuple[Load, ModelFile]],
) -> dict[str, Encoder]:
    """Narrow each input's `unseen` indices to those whose weights nothing has trained."""
    model, result = stages[-1].evaluation, dict(encoders)
    inputs = {
        name: encoder
        for name, encoder in encoders.items()
        if isinstance(encoder, IndexEncoder) and name not in model.objective.targets
    }
    if not files and not any(encoder.unseen for encoder in inputs.values()):
        return result
    tables = {name: set(nearest_tensors(model, name)) for name in inputs}
    trains = any(stage.steps() for stage in stages)
    for name, encoder in inputs.items():
        others = [inputs[other].unseen for other in inputs if tables[name] & tables[other]]
        for load, file in files:
            loaded = load.wanted(model, Report()).intersection(map(load.renamed, file.tensors))
            if not tables[name] & loaded:
                continue
            theirs = file.encoders.get(name)
            if not (isinstance(theirs, IndexEncoder) and theirs.labels == encoder.labels):
                others.append(())
            elif trains:
                others.append(theirs.unseen)
            else:  # these rows change no weight
                encoder = replace(encoder, unseen=theirs.unseen, counts=theirs.counts)
                others = [theirs.unseen]
        untrained = set(encoder.unseen).intersection(*others) if tables[name] else set()
        if isinstance(encoder, CategoryEncoder) and encoder.unknown:
            untrained.add(len(encoder.labels) - 1)  # `unknown: true` asks for the average
        result[name] = encoder.with_unseen_among(untrained)
    return result
