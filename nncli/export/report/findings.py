"""What the kept weights, and a trivial baseline, make of a split's rows.

The work has a budget of time. A split that does not fit it is sampled at random.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from nncli.data.encoders import CategoryEncoder, Encoder, NumberEncoder, TokensEncoder
from nncli.inference.metrics import FAILED, CategoryAccumulator, NumberAccumulator, observed_values
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.types import FLOAT, Array, using
from nncli.model.objective.objective import Target
from nncli.runtime.runner import Feeds, RowSource, Runner, Runtime, chunk_rows
from nncli.training.plan import Plan

_MOST_ENTRIES = 500_000
_WORST = 10


@dataclass(frozen=True)
class Miss:
    """A row's worst entry."""

    place: str
    entry: int
    loss: float
    actual: float
    predicted: float
    text: str
    """What the model read of the row, if it reads text."""


@dataclass(frozen=True)
class Finding:
    """One target. Arrays are [rows, entries], of class indices or in the column's own units."""

    name: str
    split: str
    split_rows: int
    labels: tuple[str, ...] | None
    columns: tuple[str, ...]
    actual: Array
    predicted: Array
    known: Array
    worst: list[Miss]
    baseline: dict[str, float]
    baseline_rows: int
    guess: Array
    """What the baseline always says."""


def findings(plan: Plan, runtime: Runtime, seconds: float) -> Iterator[Finding]:
    model, splits = plan.model, plan.stages[-1].splits
    split = next(name for name in ("test", "valid", "train") if name in splits)
    rows, targets = splits[split], model.objective.targets
    for name, target in targets.items():
        encoder, budget = plan.encoders[name], seconds / len(targets)
        with using(FLOAT, model.dtype):
            known = target.known or ops.truth(ops.full(target.actual.type, 1))
            truth = {"actual": target.actual, "known": known}
            outcome = {"predicted": observed_values(target)["predicted"], "loss": target.losses}
            _, taught = _sample(truth, splits["train"], runtime, budget / 4)
            _, scored = _sample(truth, rows, runtime, budget / 4)
            places, found = _sample(truth | outcome, rows, runtime, budget)
        guess, baseline = _baseline(target, encoder, taught, scored)
        actual, predicted = (_restored(encoder, found[key]) for key in ("actual", "predicted"))
        counted, losses = (found[key].reshape(actual.shape) for key in ("known", "loss"))
        if target.spec.classes:  # NaN logits give no class
            counted = counted & (predicted != FAILED)
        worst = [
            Miss(
                rows.describe(int(places[row])),
                entry,
                float(losses[row, entry]),
                actual[row, entry].item(),
                predicted[row, entry].item(),
                _text_read(plan, rows, int(places[row])),
            )
            for row, entry in _worst_entries(losses, counted)
        ]
        labels = encoder.labels if isinstance(encoder, CategoryEncoder | TokensEncoder) else None
        yield Finding(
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
            guess=_restored(encoder, guess[None])[0],
        )


def _sample(
    wanted: Mapping[str, Value], rows: RowSource, runtime: Runtime, seconds: float
) -> tuple[Array, dict[str, Array]]:
    """The rows that there was time for, and these values of them."""
    values = [ops.for_each_row(value) for value in wanted.values()]
    most = min(len(rows), -(-_MOST_ENTRIES // values[0].type.size))
    order = np.random.default_rng(0).choice(len(rows), most, replace=False)
    size = chunk_rows(values, most)
    runner, parts = Runner(values, Feeds(runtime, size)), []
    deadline = time.perf_counter() + seconds
    for first in range(0, most, size):
        runner.run(rows, indices := np.sort(order[first : first + size]))
        parts.append([indices, *(result[: len(indices)].copy() for result in runner.results)])
        if time.perf_counter() > deadline:
            break
    places, *arrays = map(np.concatenate, zip(*parts, strict=True))
    return places, dict(zip(wanted, arrays, strict=True))


def _baseline(
    target: Target, encoder: Encoder, taught: Mapping[str, Array], scored: Mapping[str, Array]
) -> tuple[Array, dict[str, float]]:
    """The training rows' most frequent class, or their mean; and how that scores."""
    actual, known = taught["actual"], taught["known"]
    tally: CategoryAccumulator | NumberAccumulator
    if classes := target.spec.classes:
        guess = np.full(actual.shape[1:], np.bincount(actual[known], minlength=1).argmax())
        tally = CategoryAccumulator(classes)
    else:
        guess = np.asarray(actual.sum(0, float, where=known) / np.maximum(known.sum(0), 1))
        tally = NumberAccumulator(encoder)
    guesses = np.broadcast_to(guess, scored["actual"].shape)
    tally.add(scored["actual"], guesses, known=scored["known"])
    return guess, tally.result() | ({"auc": 0.5} if "auc" in target.metrics else {})


def _restored(encoder: Encoder, values: Array) -> Array:
    values = encoder.inverse_transform(values) if isinstance(encoder, NumberEncoder) else values
    return values.reshape(len(values), -1)


def _worst_entries(losses: Array, known: Array) -> list[tuple[int, int]]:
    losses = np.where(known, np.nan_to_num(losses, nan=np.inf), -np.inf)
    rows = np.argsort(-losses.max(1), kind="stable")[:_WORST]
    return [(int(row), int(losses[row].argmax())) for row in rows if known[row].any()]


def _text_read(plan: Plan, rows: RowSource, row: int) -> str:
    for name, encoder in plan.encoders.items():
        value = plan.model.fields[name].value
        if isinstance(encoder, TokensEncoder) and value and len(value.shape) == 1:
            rows.gather(name, np.array([row]), tokens := value.type.zeros(1))
            between = "" if encoder.unit == "char" else " "
            return between.join(encoder.labels[token] for token in tokens[0] if token)
    return ""
