"""This module decides which of the classes without training rows really have untrained weights.

The encoders record the classes and tokens without training rows, and `embedding` and `one_hot`
give those the average of the others. That would be wrong where something else has set their
weights: another field that reads the same table, or a loaded file.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nncli.data.encoders import CategoryEncoder, Encoder, IndexEncoder
from nncli.diagnostics import Report
from nncli.storage.model_file import ModelFile
from nncli.training.loaded_fields import nearest_tensors
from nncli.training.loading import Load
from nncli.training.stage import Stage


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
