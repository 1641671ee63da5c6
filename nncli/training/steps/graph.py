"""This module builds the graph of a training step: the loss, its gradients and the metrics."""

from __future__ import annotations

from collections.abc import Mapping

from nncli.data.encoders import Encoder
from nncli.diagnostics import NncliError
from nncli.inference.evaluator import MetricAccumulator
from nncli.ir import ops
from nncli.ir.autodiff import vjp
from nncli.ir.graph import toposort
from nncli.ir.primitives.reductions import AcrossShards
from nncli.ir.types import FLOAT, IN_TRAINING_GRADIENT, ORIGIN, Origin, using
from nncli.runtime.weights import FlatLayout
from nncli.training.optimizers import Lbfgs
from nncli.training.stage import Stage


class StepGraph:
    """A `StepGraph` holds all that one shard computes. Frozen tensors get no gradient.

    A shard writes the values `summed` into one flat message: the gradients, and then a short
    trailer whose regions `trailer` names.
    """

    def __init__(self, stage: Stage, encoders: Mapping[str, Encoder]) -> None:
        model, objective = stage.training, stage.training.objective
        self.metrics = metrics = MetricAccumulator(model, encoders)
        with using(FLOAT, model.dtype), using(ORIGIN, Origin("penalty")):
            self.loss = objective.minimised(stage.options.reduce == "sum")
        tensors = {path: model.tensors[path].value for path in stage.trainable}
        origin = Origin("loss", backward=True)
        with using(FLOAT, model.dtype), using(IN_TRAINING_GRADIENT, True), using(ORIGIN, origin):
            found = vjp([(self.loss, ops.full(self.loss.type, 1))], list(tensors.values()))
        self.gradients = {path: found[value] for path, value in tensors.items() if value in found}
        if not self.gradients:
            raise NncliError(
                "there is nothing to train: no gradient reaches a parameter",
                stage.options.key_span(),
                help="`stop_gradient`, `argmax` and comparisons pass none",
            )
        buffers = model.updates([*metrics.sums, *metrics.observed])
        self.buffers = FlatLayout({path: value.type.size for path, value in buffers.items()})
        """The layout of the new running statistics and counters, within their region."""
        searched = [self.loss] if isinstance(stage.options.optimizer, Lbfgs) else []
        self.summed = [*self.gradients.values(), *metrics.sums, *searched, *buffers.values()]
        sizes = {"metrics": len(metrics.sums), "objective": len(searched)}
        self.trailer = FlatLayout(sizes | {"buffers": self.buffers.size, "pause": 1})
        self.outputs = [*self.summed, *metrics.observed]
        statistics = [x for x in toposort(self.outputs) if x.op == AcrossShards(in_layer=True)]
        self.exchanges = len(statistics) if stage.data and stage.data.rules > 1 else 0
        """How often shards synchronise in mid-step. Under data rules 1, each has its own batch."""
