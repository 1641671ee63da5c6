"""Outputs, targets, the loss and metrics."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from nncli.diagnostics import NncliError, Span
from nncli.ir import composites, ops
from nncli.ir.graph import Value, upstream
from nncli.ir.types import ShapeError, show
from nncli.model.namespace import Level
from nncli.model.parts import Part
from nncli.model.scope import Scope
from nncli.recipe.field_spec import FieldSpec
from nncli.recipe.options import Expr, Options
from nncli.recipe.tree import Item


class Loss(Options):
    """What training lowers: the weighted mean of `value` over all entries of all rows."""

    shorthand = "value"

    value: Expr
    weight: Expr | None = None
    """Broadcast to the shape of `value`. It carries no gradient."""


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
        if spec.class_weights:
            balance = ops.lookup(ops.constant(np.array(spec.class_weights)), actual)
            weights = balance * weights if weights else balance
        logits = ops.real(output)
        return cls(spec, logits, actual, known, composites.cross_entropy(logits, actual), weights)

    @property
    def metrics(self) -> list[str]:
        if self.spec.kind == "number":
            return ["rmse", "mae", "r2"]
        return ["accuracy", "f1", *(["auc"] if self.spec.classes == 2 else [])]

    def row_loss(self) -> Value:
        """One number a row, whose mean over the batch is this target's loss."""
        if self.weights is None:
            return ops.mean(self.losses)
        total = ops.sum_rows(ops.reduce_sum(self.weights))
        scale = ops.sum_rows(ops.constant(1.0)) / ops.where(total > 0, total, 1)
        return ops.reduce_sum(self.losses * self.weights) * scale


@dataclass
class Objective:
    outputs: dict[str, Value] = field(default_factory=dict)
    targets: dict[str, Target] = field(default_factory=dict)
    loss: Average | None = None
    summed_loss: Value | None = None
    """What `reduce: sum` descends on."""
    metrics: dict[str, Average] = field(default_factory=dict)

    @property
    def built_in_metrics(self) -> list[str]:
        return [
            f"{name}.{each}" for name, target in self.targets.items() for each in target.metrics
        ]


def build_objective(
    scope: Scope, specs: Mapping[str, FieldSpec], sections: Mapping[str, Item | None]
) -> Objective:
    """`scope` sees the fields and the top-level nodes."""
    builder, objective = scope.builder, Objective()
    outputs = builder.mapping(sections["outputs"], scope.names, "outputs")
    level = Level(scope.visible)
    for name, item in outputs.items():
        inner = detached(scope, f"outputs.{name}")
        with builder.attempt(inner.part.path, item.span):
            value = builder.expression(inner, item)
            if name in specs:
                objective.targets[name] = _target(inner, specs[name], value)
            inner.part.value = objective.outputs[name] = value
        if scope.visible.get(name) is None:
            level.add(name, inner.part)

    builder.totals_allowed = True
    default = Part("target_loss", "built-in", None, None, "result")
    with builder.attempt("loss", sections["outputs"].span if sections["outputs"] else None):
        if objective.targets and len(objective.outputs) == len(outputs):
            default.value = _default_loss(objective)
    if specs.keys() & outputs.keys() and scope.visible.get(default.path) is None:
        level.add(default.path, default)
    scope = replace(scope, visible=level.so_far())

    def check_blanks(total: Value, path: str, span: Span | None) -> None:
        for name in _unmasked_targets(total, objective, default.value):
            builder.report.warn(
                f"`{path}` reads `{name}` but not `{name}.known`, so a blank counts as 0",
                span,
                help=f"weight it by `{name}.known`, which is false at a blank",
            )

    if (given := sections["loss"]) and given.value is not None:
        objective.loss = None
        with builder.attempt("loss", given.span):
            objective.loss = _custom_loss(detached(scope, "loss"), given)
            objective.summed_loss = objective.loss.total
            check_blanks(objective.loss.total, "loss", given.span)
    for name, item in builder.mapping(sections["metrics"], scope.names, "metrics").items():
        with builder.attempt(path := f"metrics.{name}", item.span):
            if name == "loss" or name in objective.built_in_metrics:
                raise NncliError(f"`{name}` is reported already", item.key_span, help="rename this")
            objective.metrics[name] = Average.of(builder.expression(detached(scope, path), item))
            check_blanks(objective.metrics[name].total, path, item.span)
    builder.totals_allowed = False
    return objective


def detached(scope: Scope, path: str) -> Scope:
    """For an expression that is no node of the model."""
    return replace(scope, part=Part(path, "expression", None, kind="result"))


def _target(scope: Scope, spec: FieldSpec, output: Value) -> Target:
    known = scope.read(f"{spec.name}.known", None) if spec.masked else None
    actual = scope.visible.get(spec.name)
    assert actual is not None
    return Target.of(spec, output, scope.value_of(actual), known)


def _unmasked_targets(total: Value, objective: Objective, default: Value | None) -> list[str]:
    """Those whose blanks enter it unmarked. Padding is left out, as it may be meant to count."""
    read = set(upstream([total], [*objective.outputs.values(), *filter(None, [default])]))
    return [
        name
        for name, target in objective.targets.items()
        if target.known and not target.spec.padded
        if target.actual.node in read and target.known.node not in read
    ]


def _default_loss(objective: Objective) -> Value:
    targets = list(objective.targets.values())
    each = [Average.of(target.losses, target.weights) for target in targets]
    first, *others = (target.row_loss() for target in targets)
    row_loss = sum(others, first)
    # One target divides once, at the end. Several may each have a divisor of their own.
    objective.loss = Average.of(row_loss) if others else each[0]
    objective.summed_loss = sum((average.total for average in each[1:]), each[0].total)
    return row_loss


def _custom_loss(scope: Scope, item: Item) -> Average:
    loss: Loss = scope.builder.checked(Loss, item, scope.names)
    value = scope.evaluate(loss.value)
    weight = scope.evaluate(loss.weight) if loss.weight else None
    try:
        return Average.of(value, weight)
    except ShapeError:
        assert weight is not None
        raise NncliError(
            f"a `weight` of shape {show(weight.shape)} does not broadcast to "
            f"the loss's {show(value.shape)}",
            loss.span("weight"),
            help="counting from the last axis, its sizes must equal the loss's or be 1",
        ) from None
