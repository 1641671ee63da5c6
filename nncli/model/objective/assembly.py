"""Outputs, targets, the loss and metrics."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from nncli.diagnostics import NncliError, Report, Span
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.types import ShapeError, show
from nncli.model.core.namespace import Level
from nncli.model.core.scope import Scope
from nncli.model.modules import ModuleNode
from nncli.model.objective import endings
from nncli.model.objective.objective import Average, Objective, Target, row_sum
from nncli.model.objective.probabilities import check_logits, logits_of
from nncli.model.objective.weighting import Term, Weigher
from nncli.recipe.field_spec import FieldSpec
from nncli.recipe.options import Expr, Options
from nncli.recipe.tokens_spec import TokensSpec
from nncli.recipe.tree import Item


class LossOptions(Options):
    """What training lowers: the weighted mean of `value` over all entries of all rows."""

    shorthand = "value"

    value: Expr
    weight: Expr | None = None
    """Broadcast to the shape of `value`. It carries no gradient."""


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
        with builder.attempt(inner.module.path, item.span):
            value = builder.expression(inner, item)
            if name in specs:
                objective.targets[name] = _target(inner, specs[name], value, is_literal)
            inner.module.value = objective.outputs[name] = value
        if scope.visible.get(name) is None:
            level.add(name, inner.module)

    builder.totals_allowed = True
    default = ModuleNode("target_loss", "built-in", None, None, "result")
    with builder.attempt("loss", sections["outputs"].span if sections["outputs"] else None):
        if objective.targets and len(objective.outputs) == len(outputs):
            default.value = _default_loss(objective)
    if specs.keys() & outputs.keys() and scope.visible.get(default.path) is None:
        level.add(default.path, default)
    scope = replace(scope, visible=level.so_far())

    weigher = Weigher(specs, builder.fields, scope.module, objective.outputs, default.value)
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
    return replace(scope, module=ModuleNode(path, "expression", None, kind="result"))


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
    return row_sum(terms)


def _written_loss(scope: Scope, item: Item) -> Term:
    loss: LossOptions = scope.builder.checked(LossOptions, item, scope.names)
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
