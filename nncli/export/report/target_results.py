"""Computing each target's predictions, worst rows and baseline, for the report.

The work has a time budget. A split that does not fit it is sampled at random.
"""

from __future__ import annotations

import time
from collections.abc import Mapping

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


class TargetResult:
    """A `TargetResult` evaluates the target `name`, for about `seconds`.

    It uses the test split, else the validation split, else the training rows. `actual`,
    `predicted`, `known` and `losses` are `[rows, elements]`, for the rows in `sampled`. The first
    two hold class indices, or values in the column's own units. `guess` is the baseline's
    prediction for every row, and `baseline` has its scores on `baseline_rows` rows.
    """

    def __init__(self, plan: Plan, name: str, runtime: Runtime, seconds: float) -> None:
        target, encoder = plan.model.objective.targets[name], plan.encoders[name]
        splits = plan.stages[-1].splits
        self._plan, self.name, self.columns = plan, name, encoder.columns
        self.labels = encoder.labels if isinstance(encoder, IndexEncoder) else None
        self.split = next(split for split in ("test", "valid", "train") if split in splits)
        self.rows = splits[self.split]
        with using(FLOAT, plan.model.dtype):
            known = target.known or ops.truth(ops.full(target.actual.type, 1))
            truth = {"actual": target.actual, "known": known}
            outcome = {"predicted": observed_values(target)["predicted"], "loss": target.losses}
            _, train = _sample(truth, splits["train"], runtime, seconds / 4)
            _, scored = _sample(truth, self.rows, runtime, seconds / 4)
            self.sampled, found = _sample(truth | outcome, self.rows, runtime, seconds)
        guess, self.baseline = _baseline(target, encoder, train, scored)
        self.baseline_rows = len(scored["actual"])
        self.guess = _in_own_units(encoder, guess[None])[0]
        self.actual = _in_own_units(encoder, found["actual"])
        self.predicted = _in_own_units(encoder, found["predicted"])
        self.losses = found["loss"].reshape(self.actual.shape)
        self.known = found["known"].reshape(self.actual.shape)
        if target.spec.classes:  # NaN logits give no class
            self.known &= self.predicted != FAILED

    def worst(self) -> tuple[Array, Array]:
        """Return the worst rows, as indices into `sampled`, and the worst element of each."""
        losses = np.where(self.known, np.nan_to_num(self.losses, nan=np.inf), -np.inf)
        rows = np.argsort(-losses.max(1), kind="stable")[:_WORST]
        rows = rows[self.known[rows].any(1)]
        return rows, losses[rows].argmax(1)

    def text(self, row: int) -> str:
        """Return a row's text as the model read it, or nothing if the model reads no text."""
        for name, encoder in self._plan.encoders.items():
            value = self._plan.model.fields[name].value
            if isinstance(encoder, TokensEncoder) and value and len(value.shape) == 1:
                self.rows.gather(name, np.array([row]), tokens := value.type.zeros(1))
                separator = "" if encoder.unit == "char" else " "
                return separator.join(encoder.labels[token] for token in tokens[0] if token)
        return ""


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
