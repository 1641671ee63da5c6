"""This module adapts the terms of a loss or metric that read other rows, or mixed targets."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nncli.ir import ops
from nncli.ir.graph import Value, substitutions
from nncli.model.batch_rows import in_any_batch, reads_rows
from nncli.model.core.scope import Scope
from nncli.model.objective.weighting import Term


def for_any_batch(scope: Scope, build: Callable[[Scope], list[Term]]) -> list[Term]:
    """Return the terms that `build` makes, in a form that holds for a short batch too."""
    terms = build(scope)
    if not reads_rows(scope, [x for term in terms for x in term if x]):
        return terms
    values = in_any_batch(scope, lambda each: [x for term in build(each) for x in _by_row(term)])
    return list(map(Term, values[::2], values[1::2]))


def _by_row(term: Term) -> list[Value]:
    """Return a term's mean and weight in each row, whose shapes don't depend on the batch."""
    weight = _full_weight(term)
    total = ops.reduce_sum(weight)
    mean = ops.reduce_sum(term.value * weight) / ops.where(ops.equal(total, 0), 1, total)
    return [ops.for_each_row(mean), ops.for_each_row(total)]


def mixed(scope: Scope, terms: Sequence[Term]) -> Sequence[Term]:
    """Blend each term of a loss with its value for the targets that `mixup` has blended in."""
    if (mixture := scope.state.mixture) is None:
        return terms
    new = substitutions([x for term in terms for x in term if x], mixture.others)

    def blended(own: Term) -> Term:
        other = Term(new.get(own.value, own.value), own.weight and new.get(own.weight, own.weight))
        if other == own:
            return own
        weights = _full_weight(own) * mixture.share, _full_weight(other) * (1 - mixture.share)
        return Term(ops.stack([own.value, other.value]), ops.stack(weights))

    return list(map(blended, terms))


def _full_weight(term: Term) -> Value:
    return ops.broadcast(ops.stop_gradient(ops.real(term.weight or 1)), term.value.shape)
