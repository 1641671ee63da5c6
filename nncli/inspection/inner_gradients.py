"""Recording the gradients of nodes inside loops, cases and clones during the backward pass.

From outside, such a node is a stack of its values, which gets only a part of their gradient.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nncli.inspection.sample_batch import SampleBatch
from nncli.ir import ops
from nncli.ir.graph import Graph, Value
from nncli.ir.interpreter import interpret
from nncli.ir.primitives.elementwise import Copy
from nncli.ir.subgraphs import prune
from nncli.ir.types import IN_TRAINING_GRADIENT, Array
from nncli.model.core.scope import Scope
from nncli.model.model import Model
from nncli.training.stage import Stage

Recorder = Callable[[Array], None]


class _Record(Copy, name="_record"):
    """`_Record` is the identity, and passes every array that it computes to `record`."""

    record: Recorder

    def compute(self, out: Array, *operands: Array) -> None:
        super().compute(out, *operands)
        self.record(out.flatten())


class _RecordGradient(Copy, name="_recordgradient"):
    """`_RecordGradient` is the identity, and passes its gradient to `record`."""

    record: Recorder

    def gradient(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (_Record(self.record)(dy) if IN_TRAINING_GRADIENT.get() else dy,)


def inner_gradients(
    stage: Stage, paths: set[str], batch: SampleBatch, backward: Callable[[Model], Sequence[Value]]
) -> dict[str, Array]:
    """Return the gradient of each node in `paths`, flat over the computed rows and steps.

    `backward` builds a model's gradients, which are run so that the recording happens.
    """
    recorded = defaultdict[str, list[Array]](list)

    def watch(scope: Scope, value: Value) -> Value:
        if scope.module.path not in paths or scope.copies or not value.type.is_float:
            return value
        watched = _RecordGradient(recorded[scope.module.path].append)(value)
        if scope.alive and value.type.batched:
            return ops.where(scope.alive, watched, value)
        return watched

    model = stage.rebuilt(replace(stage.training.mode, watch=watch))
    graph = prune(Graph.of(backward(model)))
    interpret(graph, batch.inputs(graph), len(batch.indices))
    return {path: np.concatenate(arrays) for path, arrays in recorded.items() if arrays}
