"""This module checks that loaded weights get the columns and classes that they were trained on."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from nncli.data.encoders import Encoder, FeaturesEncoder
from nncli.data.encoders.features import PARTS
from nncli.data.encoders.label_index import LabelIndex
from nncli.diagnostics import Report
from nncli.ir.graph import Input, Node, Value, inputs_of, toposort
from nncli.model.feeds import Feed, FeedKind
from nncli.model.model import Model
from nncli.sources.source import normalized_name
from nncli.storage.model_file import ModelFile
from nncli.training.loading import Load
from nncli.wording import some

_ADVICE = "add `preprocessing: true` beside `source`"


def check_loaded_fields(
    load: Load,
    file: ModelFile,
    loaded: Collection[str],
    model: Model,
    encoders: Mapping[str, Encoder],
    trains: bool,
    report: Report,
) -> None:
    """Compare each field with the run's. `loaded` names the tensors that came from it.

    Training adapts weights to another scaling, but cannot notice that a class has moved.
    """
    span, rescaled = load.span("source"), []
    for name, own in encoders.items():
        alike = (each for each in file.encoders.values() if each.columns == own.columns)
        theirs = file.encoders.get(name) or next(alike, own)
        if own.columns == theirs.columns and _encoding(own) == _encoding(theirs):
            continue
        tensors = [path for path in nearest_tensors(model, name) if path in loaded]
        layers = ", ".join(dict.fromkeys(path.rpartition(".")[0] or path for path in tensors))
        advice = f"to take that run's, {_ADVICE}; to start afresh, add `skip: [{layers}]`"
        if tensors and (change := _other_meaning(own, theirs)):
            message = f"`{name}` has {change} in {load.source}, so {some(tensors)} would be misread"
            report.error(message, span, help=advice)
        elif name in file.encoders and _encoding(own) != _encoding(theirs):
            if tensors and not trains:
                message = (
                    f"`{name}` is encoded differently in {load.source}, and nothing is trained"
                )
                report.error(message, span, help=advice)
            else:
                rescaled.append(name)
    if rescaled:
        message = f"the scaling or classes of {some(rescaled)} differ from those of {load.source}"
        report.warn(message, span, help=f"to take that run's, {_ADVICE}")


def _encoding(encoder: Encoder) -> list[object]:
    """List what decides the value of each element. A longer row of such elements is alike."""
    units = [found.unit for name in encoder.columns if (found := encoder.notation(name))]
    kept = [
        getattr(encoder, key, None)
        for key in ("scaling", "log_shift", "scale", "labels", "features", "preprocessor")
    ]
    return [*kept, [unit for unit in units if unit]]


def _other_meaning(own: Encoder, theirs: Encoder) -> str | None:
    """Describe the first index of a field that stands for something else in the loaded run."""
    names, their_names = (
        [normalized_name(name) for name in each.columns] for each in (own, theirs)
    )
    if set(names) & set(their_names):  # wholly other columns are another task, as the user knows
        for name, other in zip(names, their_names, strict=False):
            if name != other and (name in their_names or other in names):
                return f"the column `{name}` where `{other}` stands"
    for labels, others in zip(_label_lists(own), _label_lists(theirs), strict=False):
        for index, their_index in enumerate(LabelIndex(others).find(labels)[: len(others)]):
            if their_index != index:
                return f"`{labels[index]}` where `{others[index]}` stands"
    return None


def _label_lists(encoder: Encoder) -> list[tuple[str, ...]]:
    if isinstance(encoder, FeaturesEncoder):
        return [feature.labels for feature in encoder.features]
    return [getattr(encoder, "labels", ())]


def nearest_tensors(model: Model, field: str) -> list[str]:
    """Find the tensors that first read a field, or that last write its prediction."""
    objective = model.objective
    predictions = [target.prediction for target in objective.targets.values()]
    nodes = toposort([*predictions, *(module.value for module in model.root.nodes if module.value)])
    is_data: dict[Node, bool] = {}
    readers: dict[Node, list[Node]] = {node: [] for node in nodes}
    starts = []
    for node in nodes:
        feed = Feed.of(node.outputs[0]) if isinstance(node.op, Input) else None
        is_field = feed is not None and feed.kind is FeedKind.FIELD
        is_data[node] = is_field or any(is_data[x.node] for x in node.inputs)
        if feed and is_field and feed.name in (field, *(f"{field}.{part}" for part in PARTS)):
            starts.append(node)
        for value in node.inputs:
            readers[value.node].append(node)

    def weights(node: Node) -> list[Value]:
        found = inputs_of(value for value in node.inputs if not is_data[value.node])
        return [value for value in found if Feed.of(value).kind is FeedKind.TENSOR]

    writers = {node: [x.node for x in node.inputs if is_data[x.node]] for node in nodes}
    ends = [target.prediction.node] if (target := objective.targets.get(field)) else []
    found: dict[str, None] = {}
    for pending, following in ((starts, readers), (ends, writers)):
        visited = set()
        while pending:
            if (node := pending.pop()) not in visited:
                visited.add(node)
                found |= dict.fromkeys(Feed.of(value).name for value in weights(node))
                if all(len(value.shape) < 2 for value in weights(node)):  # no matrix mixes them yet
                    pending += following[node]
    return list(found)
