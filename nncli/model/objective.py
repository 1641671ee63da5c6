"""Outputs, targets, the loss and metrics."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from nncli.diagnostics import NncliError, Report, Span
from nncli.ir import composites, ops
from nncli.ir.graph import Value
from nncli.ir.types import ShapeError, show
from nncli.model import endings
from nncli.model.modules import ModuleNode
from nncli.model.namespace import Level
from nncli.model.probabilities import check_logits, logits_of
from nncli.model.scope import Scope
from nncli.model.written import Term, Weigher, class_weights
from nncli.recipe.field_spec import FieldSpec
from nncli.recipe.options import Expr, Options
from nncli.recipe.tokens_spec import TokensSpec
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

    @classmethod
    def of_terms(cls, terms: Sequence[Term]) -> Average:
        """One term divides once, at the end. Several each have a divisor of their own."""
        return cls.of(*terms[0]) if len(terms) == 1 else cls.of(_row_sum(terms))


def _row_mean(value: Value, weight: Value | None) -> Value:
    """Give one number a row, whose mean over the batch is the weighted mean of `value`."""
    if weight is None:
        return ops.mean(value)
    weight = ops.broadcast(ops.stop_gradient(ops.real(weight)), value.shape)
    total = ops.sum_rows(ops.reduce_sum(weight))
    scale = ops.sum_rows(ops.constant(1.0)) / ops.where(total > 0, total, 1)
    return ops.reduce_sum(value * weight) * scale


def _row_sum(terms: Sequence[Term]) -> Value:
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


def build_objective(
    scope: Scope,
    specs: Mapping[str, FieldSpec],
    sections: Mapping[str, Item | None],
    is_literal: bool,
) -> Objective:
    """`scope` sees the fields and the top-level nodes. See `Blueprint.is_literal`."""
    builder, objective = scope.builder, Objective()
    outputs = builder.mapping(sections["outputs"], scope.names, "outputs")
    level = Level(scope.visible)
    for name, item in outputs.items():
        inner = detached(scope, f"outputs.{name}")
        with builder.attempt(inner.part.path, item.span):
            value = builder.expression(inner, item)
            if name in specs:
                objective.targets[name] = _target(inner, specs[name], value, is_literal)
            inner.part.value = objective.outputs[name] = value
        if scope.visible.get(name) is None:
            level.add(name, inner.part)

    builder.totals_allowed = True
    default = ModuleNode("target_loss", "built-in", None, None, "result")
    with builder.attempt("loss", sections["outputs"].span if sections["outputs"] else None):
        if objective.targets and len(objective.outputs) == len(outputs):
            default.value = _default_loss(objective)
    if specs.keys() & outputs.keys() and scope.visible.get(default.path) is None:
        level.add(default.path, default)
    scope = replace(scope, visible=level.so_far())

    weigher = Weigher(specs, builder.fields, scope.part, objective.outputs, default.value)
    objective.weigher = None if is_literal else weigher

    def terms(term: Term, path: str, span: Span | None) -> list[Term]:
        if is_literal:
            _warn_of_weights(weigher, term, path, span, builder.report)
            return [term]
        check_logits([term[0]])
        return weigher.terms(*term, balances=path == "loss")

    if (given := sections["loss"]) and given.value is not None:
        objective.loss = None
        with builder.attempt("loss", given.span):
            written = _written_loss(detached(scope, "loss"), given)
            objective.set_loss(terms(written, "loss", given.span))
    for name, item in builder.mapping(sections["metrics"], scope.names, "metrics").items():
        with builder.attempt(path := f"metrics.{name}", item.span):
            if name == "loss" or name in objective.built_in_metrics:
                raise NncliError(f"`{name}` is reported already", item.key_span, help="rename this")
            value = builder.expression(detached(scope, path), item)
            mean = Average.of_terms(terms((value, None), path, item.span))
            if failures := weigher.failures(value):
                mean = replace(mean, total=mean.total + ops.shard_total(failures))
            objective.metrics[name] = mean
    builder.totals_allowed = False
    return objective


def detached(scope: Scope, path: str) -> Scope:
    """For an expression that is no node of the model."""
    return replace(scope, part=ModuleNode(path, "expression", None, kind="result"))


def _target(scope: Scope, spec: FieldSpec, output: Value, is_literal: bool) -> Target:
    known = scope.read(f"{spec.name}.known", None) if spec.masked else None
    actual = scope.visible.get(spec.name)
    assert actual is not None
    if spec.kind == "category" and not is_literal:
        output = logits_of(output)
    target = Target.of(spec, output, scope.value_of(actual), known)
    if isinstance(spec, TokensSpec) and spec.learns_end:
        return replace(target, prediction=endings.ended_by_itself(target.prediction))
    if isinstance(spec, TokensSpec) and spec.aligned_with:
        length = scope.read(f"{spec.aligned_with}.length", None)
        return replace(target, prediction=endings.ended_at(target.prediction, length))
    return target


def _default_loss(objective: Objective) -> Value:
    terms = [(target.losses, target.weights) for target in objective.targets.values()]
    objective.set_loss(terms)
    return _row_sum(terms)


def _written_loss(scope: Scope, item: Item) -> Term:
    loss: Loss = scope.builder.checked(Loss, item, scope.names)
    value = scope.evaluate(loss.value)
    if not loss.weight:
        return value, None
    weight = scope.evaluate(loss.weight)
    try:
        ops.broadcast(weight, value.shape)
    except ShapeError:
        raise NncliError(
            f"a `weight` of shape {show(weight.shape)} does not broadcast to "
            f"the loss's {show(value.shape)}",
            loss.span("weight"),
            help="counting from the last axis, its sizes must equal the loss's or be 1",
        ) from None
    return value, weight


def _warn_of_weights(
    weigher: Weigher, term: Term, path: str, span: Span | None, report: Report
) -> None:
    with Report().catching():  # what cannot be weighted is warned of too
        if weigher.terms(*term, balances=path == "loss") == [term]:
            return
    report.warn(
        f"in this run of format 1, `{path}` counts blanks and padding as 0, and ignores `balance`",
        span,
        help="train its recipe again to weight them as the default loss does",
    )
