"""This module builds the graph of a training step: the loss, its gradients and the metrics."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

from nncli.data.encoders import Encoder
from nncli.diagnostics import NncliError
from nncli.inference.evaluator import MetricAccumulator
from nncli.ir import ops
from nncli.ir.autodiff import vjp
from nncli.ir.graph import Value, toposort
from nncli.ir.primitives.elementwise import Add
from nncli.ir.primitives.indexing import ScatterAdd
from nncli.ir.primitives.reductions import AcrossShards
from nncli.ir.types import FLOAT, IN_TRAINING_GRADIENT, ORIGIN, Origin, using
from nncli.runtime.weights import FlatLayout
from nncli.training.optimizers import Lbfgs, Optimizer
from nncli.training.stage import Stage
from nncli.training.updates import Update

_LARGE_TABLE = 1 << 20  # elements; a smaller one's dense gradient costs less than sorting indices


class Lookup(NamedTuple):
    """A `Lookup` is one term of a table's gradient: `updates` to add at the rows `indices`."""

    indices: Value
    updates: Value

    def size(self, rows: int) -> int:
        """Return how many indices that many rows of data have."""
        return math.prod(self.indices.type.array_shape(rows))


class StepGraph:
    """A `StepGraph` holds all that one shard computes for one update, by default the first.

    A shard writes the values `summed` into one flat message: the gradients, and then a short
    trailer whose regions `trailer` names. The tables in `sparse` send their lookups apart.
    """

    def __init__(
        self, stage: Stage, encoders: Mapping[str, Encoder], update: Update | None = None
    ) -> None:
        self.update = update = update or stage.updates[0]
        model, objective = update.model, update.model.objective
        self.metrics = metrics = MetricAccumulator(model, encoders)
        with using(FLOAT, model.dtype), using(ORIGIN, Origin("penalty")):
            self.loss = objective.minimised(stage.options.reduce == "sum")
        tensors = {path: model.tensors[path].value for path in update.trainable}
        origin = Origin("loss", backward=True)
        with using(FLOAT, model.dtype), using(IN_TRAINING_GRADIENT, True), using(ORIGIN, origin):
            found = vjp([(self.loss, ops.full(self.loss.type, 1))], list(tensors.values()))
        self.gradients = {path: found[value] for path, value in tensors.items() if value in found}
        if not self.gradients:
            raise NncliError(
                "there is nothing to train: no gradient reaches a parameter",
                stage.options.key_span(*(("updates", update.name) if update.name else ())),
                help="`stop_gradient`, `argmax` and comparisons pass none",
            )
        terms = {
            path: _sparse_terms(gradient, update.optimizer, stage.options.batch)
            for path, gradient in self.gradients.items()
            if path not in update.matrices
        }
        self.sparse = {path: lookups for path, lookups in terms.items() if lookups}
        self.dense = {path: x for path, x in self.gradients.items() if path not in self.sparse}
        buffers = model.updates([*metrics.sums, *metrics.observed])
        self.buffers = FlatLayout({path: value.type.size for path, value in buffers.items()})
        """The layout of the new running statistics and counters, within their region."""
        searched = [self.loss] if isinstance(update.optimizer, Lbfgs) else []
        self.summed = [*self.dense.values(), *metrics.sums, *searched, *buffers.values()]
        sizes = {"metrics": len(metrics.sums), "objective": len(searched)}
        self.trailer = FlatLayout(sizes | {"buffers": self.buffers.size, "pause": 1})
        looked_up = [x for lookups in self.sparse.values() for each in lookups for x in each]
        self.outputs = [*self.summed, *looked_up, *metrics.observed]
        statistics = [x for x in toposort(self.outputs) if x.op == AcrossShards(in_layer=True)]
        self.exchanges = len(statistics) if stage.data and stage.data.rules > 1 else 0
        """How often shards synchronise in mid-step. Under data rules 1, each has its own batch."""


def graphs_of(stage: Stage, encoders: Mapping[str, Encoder]) -> list[StepGraph]:
    """Build the graph of each of the stage's updates that has something to train."""
    return [StepGraph(stage, encoders, update) for update in stage.updates if update.trainable]


def _sparse_terms(
    gradient: Value, optimizer: Optimizer, batch: int | Literal["all"]
) -> list[Lookup]:
    """Return the terms of a gradient if all come from lookups, and it is better kept sparse."""
    lookups, pending = [], [gradient]
    while pending:
        term = pending.pop()
        if term.op == Add():
            pending += reversed(term.node.inputs)
        elif isinstance(term.op, ScatterAdd) and term.type == gradient.type:
            updates, index = term.node.inputs
            if updates.type.batched != index.type.batched:
                return []
            lookups.append(Lookup(index, updates))
        else:
            return []
    if optimizer.is_lazy:
        return lookups
    if isinstance(optimizer, Lbfgs) or batch == "all":
        return []
    is_long = gradient.shape[0] >= sum(each.size(batch) for each in lookups)
    return lookups if is_long and gradient.type.size >= _LARGE_TABLE else []
