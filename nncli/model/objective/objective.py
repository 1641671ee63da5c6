"""The objective of a built model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from nncli.ir import composites, ops
from nncli.ir.graph import Value
from nncli.ir.types import ShapeError, show
from nncli.model.objective.weighting import Term, Weigher, class_weights
from nncli.recipe.field_spec import FieldSpec


@dataclass(frozen=True)
class Average:
    """A mean as two sums over the rows at hand, so that shards and batches add up exactly."""

    total: Value
    weight: Value

    @classmethod
    def of(cls, value: Value, weight: Value | None = None) -> Average:
        if weight is None:
            return cls(ops.shard_total(value), ops.shard_total(ops.constant(value.type.size)))
        weight = ops.broadcast(ops.stop_gradient(ops.real(weight)), value.shape)
        return cls(ops.shard_total(value * weight), ops.shard_total(weight))

    @classmethod
    def of_terms(cls, terms: Sequence[Term]) -> Average:
        """One term divides once, at the end. Several each have a divisor of their own."""
        return cls.of(*terms[0]) if len(terms) == 1 else cls.of(row_sum(terms))


def _row_mean(value: Value, weight: Value | None) -> Value:
    """Give one number a row, whose mean over the batch is the weighted mean of `value`."""
    if weight is None:
        return ops.mean(value)
    weight = ops.broadcast(ops.stop_gradient(ops.real(weight)), value.shape)
    total = ops.sum_rows(ops.reduce_sum(weight))
    scale = ops.sum_rows(ops.constant(1.0)) / ops.where(total > 0, total, 1)
    return ops.reduce_sum(value * weight) * scale


def row_sum(terms: Sequence[Term]) -> Value:
    first, *others = (_row_mean(*term) for term in terms)
    return sum(others, first)


@dataclass(frozen=True)
class Target:
    """An output that is named after a field."""

    spec: FieldSpec
    prediction: Value
    """Logits for a category; for a number, in the field's shape and normalised units."""
    actual: Value
    known: Value | None
    losses: Value
    weights: Value | None

    @classmethod
    def of(cls, spec: FieldSpec, output: Value, actual: Value, known: Value | None) -> Target:
        weights = known and ops.real(known)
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
        if self.spec.kind == "number":
            return ["rmse", "mae", "r2"]
        return ["accuracy", "f1", *(["auc"] if self.spec.classes == 2 else [])]


@dataclass
class Objective:
    outputs: dict[str, Value] = field(default_factory=dict)
    targets: dict[str, Target] = field(default_factory=dict)
    loss: Average | None = None
    summed_loss: Value | None = None
    """What `reduce: sum` descends on."""
    metrics: dict[str, Average] = field(default_factory=dict)
    weigher: Weigher | None = None

    def set_loss(self, terms: Sequence[Term]) -> None:
        self.loss = Average.of_terms(terms)
        first, *others = [Average.of(*x).total for x in terms] if terms[1:] else [self.loss.total]
        self.summed_loss = sum(others, first)

    def without_blanks(self, value: Value) -> Value:
        """Give a value to add up over rows, with 0 where it would read a blank or padding."""
        terms = self.weigher.terms(value, balances=False) if self.weigher else [(value, None)]
        first, *others = (term for term, _ in terms)
        return sum(others, first)

    @property
    def built_in_metrics(self) -> list[str]:
        return [
            f"{name}.{each}" for name, target in self.targets.items() for each in target.metrics
        ]
