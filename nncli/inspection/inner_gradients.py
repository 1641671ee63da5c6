"""The gradients of nodes inside loops, cases and clones, noted as the backward pass goes by.

From outside, such a node is a stack, through which only a part of its gradient passes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nncli.inspection.probe import Probe
from nncli.ir import ops
from nncli.ir.graph import Graph, Value
from nncli.ir.interpreter import interpret
from nncli.ir.primitives.elementwise import Copy
from nncli.ir.subgraphs import prune
from nncli.ir.types import IN_TRAINING_GRADIENT, Array
from nncli.model.core.scope import Scope
from nncli.model.model import Model
from nncli.training.stage import Stage

Note = Callable[[Array], None]


@dataclass(frozen=True)
class _Noting(Copy, name="_noting"):
    note: Note

    def compute(self, out: Array, *operands: Array) -> None:
        super().compute(out, *operands)
        self.note(out.flatten())


@dataclass(frozen=True)
class _Watched(Copy, name="_watched"):
    note: Note

    def gradient(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        return (_Noting(self.note)(dy) if IN_TRAINING_GRADIENT.get() else dy,)


def inner_gradients(
    stage: Stage, paths: set[str], probe: Probe, backward: Callable[[Model], Sequence[Value]]
) -> dict[str, Array]:
    """Flat, over the rows and steps that were computed. `backward` gives a model's gradients."""
    noted = defaultdict[str, list[Array]](list)

    def watch(scope: Scope, value: Value) -> Value:
        if scope.module.path not in paths or scope.copies or not value.type.is_float:
            return value
        watched = _Watched(noted[scope.module.path].append)(value)
        is_masked = scope.alive and value.type.batched
        return ops.where(scope.alive or True, watched, value) if is_masked else watched

    model = stage.rebuilt(replace(stage.training.mode, watch=watch))
    graph = prune(Graph.of(backward(model)))
    interpret(graph, probe.inputs(graph), len(probe.indices))
    return {path: np.concatenate(arrays) for path, arrays in noted.items() if arrays}
