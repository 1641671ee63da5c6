"""This module chooses the trials of an ensemble and their weights, from their validation errors.

The criterion is the prediction loss: the log loss of each category, plus the squared error of each
number as a share of its variance. It does not depend on a trial's own loss or scaling.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from nncli.data.encoders import NumberEncoder
from nncli.data.rows import Rows
from nncli.inference.predictor import Predictor
from nncli.ir import ops
from nncli.ir.types import FLOAT, Array, using

Errors = Mapping[str, Array]
"""For each target, a vector over its validation elements that averages as the predictions do.

That is `probability/NAME`, the probability of the actual class, or else `residual/NAME`.
"""

_ROUNDS = 20


def validation_errors(predictor: Predictor, rows: Rows) -> dict[str, Array]:
    """Return the `Errors` of a model on `rows`."""
    saved, errors = predictor.saved, {}
    for name, target in saved.model.objective.targets.items():
        is_category = target.spec.kind == "category"
        with using(FLOAT, saved.model.dtype):
            known = target.known or ops.truth(ops.full(target.actual.type, 1))
            wanted = known, target.actual, target.losses if is_category else target.prediction
            values = tuple(map(ops.for_each_row, wanted))
        is_known, actual, found = predictor.compute(values, rows)
        if is_category:
            errors[f"probability/{name}"] = np.exp(-found[is_known])
            continue
        if isinstance(encoder := saved.encoders[name], NumberEncoder):
            actual, found = map(encoder.inverse_transform, (actual, found))
        # A target that is constant in these rows still varies by rounding.
        deviation = np.ma.filled(np.ma.masked_array(actual, ~is_known).std(0), 0)
        deviation = np.where(deviation > 1e-6 * np.abs(actual).max(0), deviation, 1)
        errors[f"residual/{name}"] = ((found - actual) / deviation)[is_known].astype(np.float32)
    return errors


def joined_errors(folds: Sequence[Errors]) -> dict[str, Array]:
    return {key: np.concatenate([fold[key] for fold in folds]) for key in folds[0]}


def prediction_loss(errors: Errors) -> float:
    return float(sum(_losses(key, x).mean(dtype=float) for key, x in errors.items() if len(x)))


def _losses(key: str, errors: Array) -> Array:
    if key.startswith("residual/"):
        return errors * errors
    return np.asarray(-np.log(np.maximum(errors, np.finfo(np.float32).tiny)))


def greedy_weights(
    candidates: Mapping[int, Errors], costs: Mapping[int, float], limit: float
) -> dict[int, float]:
    """Return the weights of some candidates, by forward selection with replacement (Caruana, 2004).

    It starts from the first candidate, adds the one that helps most in each round, and keeps the
    round that was best. It adds no new candidate that takes the sum of their `costs` over `limit`.
    """
    first, total = next(iter(candidates.items()))
    chosen, best, lowest = [first], [first], prediction_loss(total)
    for size in range(2, _ROUNDS + 1):
        left = limit - sum(costs[number] for number in {*chosen})
        losses = {
            number: prediction_loss({key: (x + errors[key]) / size for key, x in total.items()})
            for number, errors in candidates.items()
            if number in chosen or costs[number] <= left
        }
        chosen.append(added := min(losses, key=losses.__getitem__))
        total = {key: x + candidates[added][key] for key, x in total.items()}
        if losses[added] < lowest * (1 - 1e-4):  # a smaller gain is not worth a member
            best, lowest = [*chosen], losses[added]
    return {number: count / len(best) for number, count in Counter(best).items()}
