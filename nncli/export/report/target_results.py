"""Computing each target's predictions, worst rows and baseline, for the report.

The work has a time budget. A split that does not fit it is sampled at random.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from nncli.data.encoders import Encoder, IndexEncoder, NumberEncoder, TokensEncoder
from nncli.inference.metrics import FAILED, CategoryAccumulator, NumberAccumulator, observed_values
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.types import FLOAT, Array, using
from nncli.model.objective.targets import Target
from nncli.runtime.runner import Feeds, RowSource, Runner, Runtime, chunk_rows
from nncli.training.plan import Plan

_MAX_ELEMENTS = 500_000
_WORST = 10


@dataclass(frozen=True)
class WorstRow:
    """A `WorstRow` describes the element with the largest loss in one of the worst rows."""

    location: str
    element: int
    loss: float
    actual: float
    predicted: float
    text: str
    """The row's tokens, if the model reads text."""


@dataclass(frozen=True)
class TargetResult:
    """A `TargetResult` has what the report shows of one target.

    Its arrays are `[rows, elements]`, and hold class indices or values in the column's own units.
    """

    name: str
    split: str
    split_rows: int
    """The size of the whole split, of which the arrays may be a sample."""
    labels: tuple[str, ...] | None
    columns: tuple[str, ...]
    actual: Array
    predicted: Array
    known: Array
    worst: list[WorstRow]
    baseline: dict[str, float]
    baseline_rows: int
    guess: Array
    """The baseline's prediction for every row."""


def target_results(plan: Plan, runtime: Runtime, seconds: float) -> Iterator[TargetResult]:
    """Evaluate each target on the test split, else the validation split, else the training rows."""
    model, splits = plan.model, plan.stages[-1].splits
    split = next(name for name in ("test", "valid", "train") if name in splits)
    rows, targets = splits[split], model.objective.targets
    for name, target in targets.items():
        encoder, budget = plan.encoders[name], seconds / len(targets)
        with using(FLOAT, model.dtype):
            known = target.known or ops.truth(ops.full(target.actual.type, 1))
            truth = {"actual": target.actual, "known": known}
            outcome = {"predicted": observed_values(target)["predicted"], "loss": target.losses}
            _, train = _sample(truth, splits["train"], runtime, budget / 4)
            _, scored = _sample(truth, rows, runtime, budget / 4)
            sampled, found = _sample(truth | outcome, rows, runtime, budget)
        guess, baseline = _baseline(target, encoder, train, scored)
        actual, predicted = (_in_own_units(encoder, found[key]) for key in ("actual", "predicted"))
        counted, losses = (found[key].reshape(actual.shape) for key in ("known", "loss"))
        if target.spec.classes:  # NaN logits give no class
            counted = counted & (predicted != FAILED)
        worst = [
            WorstRow(
                rows.describe(int(sampled[row])),
                element,
                float(losses[row, element]),
                actual[row, element].item(),
                predicted[row, element].item(),
                _row_text(plan, rows, int(sampled[row])),
            )
            for row, element in _worst_elements(losses, counted)
        ]
        labels = encoder.labels if isinstance(encoder, IndexEncoder) else None
        yield TargetResult(
            name=name,
            split=split,
            split_rows=len(rows),
            labels=labels,
            columns=encoder.columns,
            actual=actual,
            predicted=predicted,
            known=counted,
            worst=worst,
            baseline=baseline,
            baseline_rows=len(scored["actual"]),
            guess=_in_own_units(encoder, guess[None])[0],
        )


def _sample(
    wanted: Mapping[str, Value], rows: RowSource, runtime: Runtime, seconds: float
) -> tuple[Array, dict[str, Array]]:
    """Compute `wanted` for as many random rows as time allows, and return their indices too."""
    values = [ops.for_each_row(value) for value in wanted.values()]
    count = min(len(rows), -(-_MAX_ELEMENTS // values[0].type.size))
    order = np.random.default_rng(0).choice(len(rows), count, replace=False)
    size = chunk_rows(values, count)
    runner, parts = Runner(values, Feeds(runtime, size)), []
    deadline = time.perf_counter() + seconds
    for first in range(0, count, size):
        runner.run(rows, indices := np.sort(order[first : first + size]))
        parts.append([indices, *(result[: len(indices)].copy() for result in runner.results)])
        if time.perf_counter() > deadline:
            break
    sampled, *arrays = map(np.concatenate, zip(*parts, strict=True))
    return sampled, dict(zip(wanted, arrays, strict=True))


def _baseline(
    target: Target, encoder: Encoder, train: Mapping[str, Array], scored: Mapping[str, Array]
) -> tuple[Array, dict[str, float]]:
    """Return the training rows' most frequent class or their mean, and the scores of that guess."""
    actual, known = train["actual"], train["known"]
    accumulator: CategoryAccumulator | NumberAccumulator
    if classes := target.spec.classes:
        guess = np.full(actual.shape[1:], np.bincount(actual[known], minlength=1).argmax())
        accumulator = CategoryAccumulator(classes)
    else:
        guess = np.asarray(actual.sum(0, float, where=known) / np.maximum(known.sum(0), 1))
        accumulator = NumberAccumulator(encoder)
    guesses = np.broadcast_to(guess, scored["actual"].shape)
    accumulator.add(scored["actual"], guesses, known=scored["known"])
    return guess, accumulator.result() | ({"auc": 0.5} if "auc" in target.metrics else {})


def _in_own_units(encoder: Encoder, values: Array) -> Array:
    """Convert numbers to the column's own units, and flatten each row."""
    values = encoder.inverse_transform(values) if isinstance(encoder, NumberEncoder) else values
    return values.reshape(len(values), -1)


def _worst_elements(losses: Array, known: Array) -> list[tuple[int, int]]:
    """Return the row and the element of the largest loss in each of the worst rows."""
    losses = np.where(known, np.nan_to_num(losses, nan=np.inf), -np.inf)
    rows = np.argsort(-losses.max(1), kind="stable")[:_WORST]
    return [(int(row), int(losses[row].argmax())) for row in rows if known[row].any()]


def _row_text(plan: Plan, rows: RowSource, row: int) -> str:
    """Return a row's text as the model read it, or nothing if the model reads no text."""
    for name, encoder in plan.encoders.items():
        value = plan.model.fields[name].value
        if isinstance(encoder, TokensEncoder) and value and len(value.shape) == 1:
            rows.gather(name, np.array([row]), tokens := value.type.zeros(1))
            separator = "" if encoder.unit == "char" else " "
            return separator.join(encoder.labels[token] for token in tokens[0] if token)
    return ""
