"""The `Objective` of a built model: its outputs, targets, loss and metrics as graph values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

from nncli.ir import composites, ops
from nncli.ir.graph import Value
from nncli.ir.types import ShapeError, show
from nncli.model.objective.weighting import FieldWeighting, Term, class_weights
from nncli.recipe.field_spec import FieldSpec


@dataclass(frozen=True)
class Average:
    """An `Average` is a weighted mean held as two sums, so that shards and batches add up."""

    total: Value
    weight: Value

    @classmethod
    def of(cls, value: Value, weight: Value | None = None) -> Average:
        """Return the mean of `value` over all elements and rows. `weight` has no gradient."""
        if weight is None:
            return cls(ops.shard_total(value), ops.shard_total(ops.constant(value.type.size)))
        weight = ops.broadcast(ops.stop_gradient(ops.real(weight)), value.shape)
        return cls(ops.shard_total(value * weight), ops.shard_total(weight))

    @classmethod
    def of_terms(cls, terms: Sequence[Term]) -> Average:
        """Return the sum of the terms' means. A single term needs no total over the batch."""
        return cls.of(*terms[0]) if len(terms) == 1 else cls.of(row_sum(terms))


def _row_mean(value: Value, weight: Value | None) -> Value:
    """Return one number a row, whose mean over the batch is the weighted mean of `value`."""
    if weight is None:
        return ops.mean(value)
    weight = ops.broadcast(ops.stop_gradient(ops.real(weight)), value.shape)
    total = ops.sum_rows(ops.reduce_sum(weight))
    scale = ops.sum_rows(ops.constant(1.0)) / ops.where(total > 0, total, 1)
    return ops.reduce_sum(value * weight) * scale


def row_sum(terms: Sequence[Term]) -> Value:
    """Return one number a row, whose mean over the batch is the sum of the terms' means."""
    return reduce(ops.add, [_row_mean(*term) for term in terms])


@dataclass(frozen=True)
class Target:
    """A `Target` pairs an output with the field that it predicts, and has its default loss."""

    spec: FieldSpec
    prediction: Value
    """The logits of a category, or the normalised numbers in the field's shape."""
    actual: Value
    known: Value | None
    """The mask of the elements that are scored, if some are blanks or padding."""
    losses: Value
    weights: Value | None
    """The weight of each of the `losses`, from the mask and `balance`."""

    @classmethod
    def of(cls, spec: FieldSpec, output: Value, actual: Value, known: Value | None) -> Target:
        """Check the output against its field, and compute the default loss of each element."""
        weights = ops.real(known) if known else None
        if spec.kind == "number":
            prediction = ops.reshape(composites.paired(output, actual)[0], actual.shape)
            losses = composites.mse(prediction, actual)
            return cls(spec, prediction, actual, known, losses, weights)
        if output.shape != (wanted := (*actual.shape, spec.classes or 0)):
            raise ShapeError(
                f"the category `{spec.name}` needs logits of shape {show(wanted)}, "
                f"but got {show(output.shape)}",
                help=f"end with a layer of `units: ${spec.name}.classes`",
            )
        if balance := class_weights(spec, actual):
            weights = balance * weights if weights else balance
        logits = ops.real(output)
        return cls(spec, logits, actual, known, composites.cross_entropy(logits, actual), weights)

    @property
    def metrics(self) -> list[str]:
        """The names of the built-in metrics that suit the target."""
        if self.spec.kind == "number":
            return ["rmse", "mae", "r2"]
        return ["accuracy", "f1", *(["auc"] if self.spec.classes == 2 else [])]


@dataclass
class Objective:
    """An `Objective` holds what a model computes for prediction, training and evaluation."""

    outputs: dict[str, Value] = field(default_factory=dict)
    targets: dict[str, Target] = field(default_factory=dict)
    loss: Average | None = None
    summed_loss: Value | None = None
    """The value that `reduce: sum` minimises."""
    metrics: dict[str, Average] = field(default_factory=dict)
    weighting: FieldWeighting | None = None
    """The weighting of written expressions. A run of format 1 has none."""

    def set_loss(self, terms: Sequence[Term]) -> None:
        self.loss = Average.of_terms(terms)
        totals = [Average.of(*x).total for x in terms] if len(terms) > 1 else [self.loss.total]
        self.summed_loss = reduce(ops.add, totals)

    def without_blanks(self, value: Value) -> Value:
        """Return `value` for summing over rows, with 0 where it reads a blank or padding."""
        if self.weighting is None:
            return value
        return reduce(ops.add, (x.value for x in self.weighting.terms(Term(value), balances=False)))

    @property
    def built_in_metrics(self) -> list[str]:
        return [
            f"{name}.{each}" for name, target in self.targets.items() for each in target.metrics
        ]
