"""Building the `Objective` from a recipe's `outputs`, `loss` and `metrics` sections."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from nncli.diagnostics import NncliError, Report, Span
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.types import ShapeError, show
from nncli.model.core.reading import checked, section_entries
from nncli.model.core.scope import Scope
from nncli.model.modules import ModuleNode
from nncli.model.objective.endings import ended_at, ended_by_itself
from nncli.model.objective.objective import Average, Objective, Target, row_sum
from nncli.model.objective.probabilities import check_logits, logits_of
from nncli.model.objective.weighting import FieldWeighting, Term
from nncli.recipe.options import Expr, Options
from nncli.recipe.tokens_spec import TokensSpec
from nncli.recipe.tree import Item


class LossOptions(Options):
    """What training lowers: the weighted mean of `value` over all elements of all rows."""

    shorthand = "value"

    value: Expr
    weight: Expr | None = None
    """Broadcast to the shape of `value`. It carries no gradient."""


def build_objective(scope: Scope, sections: Mapping[str, Item | None]) -> Objective:
    """Build the `outputs`, `loss` and `metrics` sections. `scope` sees the top-level nodes."""
    state, objective = scope.state, Objective()
    outputs = section_entries(sections["outputs"], scope.names, "outputs", state.report)
    named: dict[str, ModuleNode] = {}
    for name, item in outputs.items():
        inner = scope.detached(f"outputs.{name}")
        named[name] = inner.module
        with state.attempt(inner.path, item.span):
            value = inner.expression(item)
            if name in state.fields:
                objective.targets[name] = _target(inner, name, value)
            inner.module.value = objective.outputs[name] = value

    default = ModuleNode("target_loss", "built-in", None, None, "result")
    with state.attempt("loss", sections["outputs"].span if sections["outputs"] else None):
        if objective.targets and len(objective.outputs) == len(outputs):
            terms = [Term(target.losses, target.weights) for target in objective.targets.values()]
            objective.set_loss(terms)
            default.value = row_sum(terms)
    if state.fields.keys() & outputs.keys():
        named[default.path] = default
    new = {name: module for name, module in named.items() if scope.visible.get(name) is None}
    scope = replace(scope.seeing(new), allows_totals=True)

    weighting = FieldWeighting(
        state.specs, state.fields, scope.module, objective.outputs, default.value
    )
    objective.weighting = None if state.is_format_1 else weighting
    if (given := sections["loss"]) and given.value is not None:
        objective.loss, inner = None, scope.detached("loss")
        with state.attempt(inner.path, given.span):
            objective.set_loss(_terms(inner, weighting, _written_loss(inner, given), given.span))
    for name, item in section_entries(
        sections["metrics"], scope.names, "metrics", state.report
    ).items():
        inner = scope.detached(f"metrics.{name}")
        with state.attempt(inner.path, item.span):
            if name == "loss" or name in objective.built_in_metrics:
                raise NncliError(f"`{name}` is reported already", item.key_span, help="rename this")
            value = inner.expression(item)
            mean = Average.of_terms(_terms(inner, weighting, Term(value), item.span))
            if nans := weighting.hidden_nans(value):
                mean = replace(mean, total=mean.total + ops.shard_total(nans))
            objective.metrics[name] = mean
    return objective


def _target(scope: Scope, name: str, output: Value) -> Target:
    """Pair an output with the field of the same name."""
    actual, spec = scope.value_of(scope.state.fields[name]), scope.state.specs[name]
    known = scope.read(f"{name}.known", None) if spec.masked else None
    if spec.kind == "category" and not scope.state.is_format_1:
        output = logits_of(output)
    target = Target.of(spec, output, actual, known)
    if isinstance(spec, TokensSpec) and spec.learns_end:
        return replace(target, prediction=ended_by_itself(target.prediction))
    if isinstance(spec, TokensSpec) and spec.aligned_with:
        length = scope.read(f"{spec.aligned_with}.length", None)
        return replace(target, prediction=ended_at(target.prediction, length))
    return target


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
