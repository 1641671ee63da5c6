"""An `Objective` holds a model's outputs, targets, loss and metrics as graph values.

`build_objective` makes it from the recipe's `outputs`, `loss`, `penalty` and `metrics`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from nncli.diagnostics import NncliError, Report, Span
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.types import ShapeError, show
from nncli.model.batch_rows import seeing_rows
from nncli.model.core.reading import checked, section_entries
from nncli.model.core.scope import Scope
from nncli.model.modules import ModuleNode
from nncli.model.objective.batch_terms import for_any_batch, mixed
from nncli.model.objective.probabilities import check_logits
from nncli.model.objective.targets import Target
from nncli.model.objective.weighting import FieldWeighting, Term
from nncli.recipe.options import Expr, Options
from nncli.recipe.tree import Item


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


@dataclass
class Objective:
    """An `Objective` holds what a model computes for prediction, training and evaluation."""

    outputs: dict[str, Value] = field(default_factory=dict)
    targets: dict[str, Target] = field(default_factory=dict)
    loss: Average | None = None
    summed_loss: Value | None = None
    """The value that `reduce: sum` minimises."""
    penalty: Value | None = None
    """What training adds to the loss, and no score includes. It may differ between rows."""
    row_weight: Value | None = None
    """A row's part of the loss's weight."""
    metrics: dict[str, Average] = field(default_factory=dict)
    weighting: FieldWeighting | None = None
    """The weighting of written expressions. A run of format 1 has none."""
    updates: dict[str, Objective] = field(default_factory=dict)
    """The loss and penalty of each of the stage's `updates`. `metrics` has those losses too."""

    def set_loss(self, terms: Sequence[Term]) -> None:
        self.loss = Average.of_terms(terms)
        value, weight = terms[0] if len(terms) == 1 else (ops.constant(1.0), None)
        weight = ops.stop_gradient(ops.real(weight)) if weight else ops.constant(1.0)
        self.row_weight = ops.reduce_sum(ops.broadcast(weight, value.shape))
        totals = [Average.of(*x).total for x in terms] if len(terms) > 1 else [self.loss.total]
        self.summed_loss = reduce(ops.add, totals)

    def minimised(self, is_summed: bool) -> Value:
        """Return a shard's part of what training lowers, before dividing by the loss's weight."""
        assert self.loss and self.summed_loss and self.row_weight
        loss = self.summed_loss if is_summed else self.loss.total
        if (penalty := self.penalty) is None:
            return loss
        if is_summed:
            one = ops.constant(1.0)
            return loss + ops.shard_total(penalty * (one / ops.sum_rows(one)))
        if penalty.type.batched:
            return loss + ops.shard_total(penalty * self.row_weight)
        return loss + penalty * self.loss.weight

    def without_blanks(self, value: Value) -> Value:
        """Return `value` for summing over rows, with 0 where it reads a blank or padding."""
        if self.weighting is None:
            return value
        return reduce(ops.add, (x.value for x in self.weighting.terms(Term(value), balances=False)))

    @property
    def scored(self) -> list[Value]:
        """The values that the losses, penalties and metrics are computed from."""
        means = filter(None, [self.loss, *self.metrics.values()])
        penalties = filter(None, [x.penalty for x in (self, *self.updates.values())])
        losses = (target.losses for target in self.targets.values())
        return [*(x for mean in means for x in (mean.total, mean.weight)), *penalties, *losses]

    @property
    def built_in_metrics(self) -> list[str]:
        return [
            f"{name}.{each}" for name, target in self.targets.items() for each in target.metrics
        ]


class LossOptions(Options):
    """What training lowers: the weighted mean of `value` over all elements of all rows."""

    shorthand = "value"

    value: Expr
    weight: Expr | None = None
    """Broadcast to the shape of `value`. It carries no gradient."""


def build_objective(
    scope: Scope, sections: Mapping[str, Item | None], updates: Mapping[str, Item]
) -> Objective:
    """Build the objective's `sections`, and the stage's `updates`. `scope` sees the top nodes."""
    state, objective = scope.state, Objective()
    outputs = section_entries(sections["outputs"], scope.names, "outputs", state.report)
    named: dict[str, ModuleNode] = {}
    for name, item in outputs.items():
        inner = scope.detached(f"outputs.{name}")
        named[name] = inner.module
        with inner.attempt(item.span):
            value = inner.expression(item)
            if name in state.fields:
                objective.targets[name] = Target.of(inner, name, value)
            inner.module.value = objective.outputs[name] = value

    default = ModuleNode("target_loss", "built-in", None, None, "result")
    with scope.detached("loss").attempt(sections["outputs"].span if sections["outputs"] else None):
        if objective.targets and len(objective.outputs) == len(outputs):
            terms = [Term(target.losses, target.weights) for target in objective.targets.values()]
            objective.set_loss(mixed(scope, terms))
            default.value = row_sum(terms)
    if state.fields.keys() & outputs.keys():
        named[default.path] = default
    new = {name: module for name, module in named.items() if scope.visible.get(name) is None}
    scope = seeing_rows(replace(scope.seeing(new), allows_totals=True))

    weighting = FieldWeighting(
        state.specs, state.fields, scope.module, objective.outputs, default.value
    )
    objective.weighting = None if state.is_format_1 else weighting
    _set_written(objective, scope, weighting, sections["loss"], sections["penalty"])
    _add_updates(objective, scope, weighting, updates)
    metrics = section_entries(sections["metrics"], scope.names, "metrics", state.report)
    for name, item in metrics.items():
        inner = scope.detached(f"metrics.{name}")
        with inner.attempt(item.span):
            if name in ("loss", *objective.built_in_metrics, *objective.metrics):
                raise NncliError(f"`{name}` is reported already", item.key_span, help="rename this")
            objective.metrics[name] = _metric(inner, weighting, item)
    return objective


def _metric(scope: Scope, weighting: FieldWeighting, item: Item) -> Average:
    """Return the mean of a written metric, which is NaN if the metric compares a NaN."""
    values: list[Value] = []

    def terms(each: Scope) -> list[Term]:
        values.append(each.expression(item))
        return _terms(each, weighting, Term(values[-1]), item.span)

    mean = Average.of_terms(for_any_batch(scope, terms))
    if nans := weighting.hidden_nans(values[0]):
        return replace(mean, total=mean.total + ops.shard_total(nans))
    return mean


def _set_written(
    objective: Objective,
    scope: Scope,
    weighting: FieldWeighting,
    loss: Item | None,
    penalty: Item | None,
) -> None:
    """Replace the objective's loss and its penalty, if the recipe writes them."""
    if loss and loss.value is not None:
        objective.loss, inner = None, scope.detached("loss")
        with inner.attempt(loss.span):
            terms = for_any_batch(
                inner, lambda each: _terms(each, weighting, _written_loss(each, loss), loss.span)
            )
            objective.set_loss(mixed(scope, terms))
    if penalty and penalty.value is not None:
        with (inner := scope.detached("penalty")).attempt(penalty.span):
            (term,) = for_any_batch(
                inner, lambda each: [Term(ops.reduce_sum(ops.real(each.expression(penalty))))]
            )
            objective.penalty = term.value


def _add_updates(
    objective: Objective, scope: Scope, weighting: FieldWeighting, updates: Mapping[str, Item]
) -> None:
    """Build what each update lowers. A stage without a loss of its own takes the first one's."""
    shared = replace(objective, targets={}, metrics={}, updates={})
    for name, item in updates.items():
        own = objective.updates[name] = replace(shared)
        _set_written(own, scope, weighting, item.get("loss"), item.get("penalty"))
        if own.loss:
            objective.metrics[f"{name}.loss"] = own.loss
            objective.loss = objective.loss or own.loss


def _written_loss(scope: Scope, item: Item) -> Term:
    """Evaluate the `loss` section: its value, and its own weight if it has one."""
    loss: LossOptions = checked(LossOptions, item, scope.names)
    value = scope.evaluate(loss.value)
    if not loss.weight:
        return Term(value)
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
    return Term(value, weight)


def _terms(scope: Scope, weighting: FieldWeighting, written: Term, span: Span) -> list[Term]:
    """Weight a written loss or metric by its fields. A run of format 1 keeps it as written."""
    balances = scope.path == "loss"
    if not scope.state.is_format_1:
        check_logits(written.value)
        return weighting.terms(written, balances=balances)
    with Report().catching():  # a term that cannot be weighted gets the warning too
        if weighting.terms(written, balances=balances) == [written]:
            return [written]
    scope.state.report.warn(
        f"in this run of format 1, `{scope.path}` counts blanks and padding as 0, "
        "and ignores `balance`",
        span,
        help="train its recipe again to weight them as the default loss does",
    )
    return [written]
