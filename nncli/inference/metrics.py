"""A target's built-in metrics, from running counts and sums in float64."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from nncli.data.encoders import Encoder, NumberEncoder
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.types import Array
from nncli.model.objective.objective import Target

HIGHER_IS_BETTER = ("accuracy", "f1", "auc", "r2")
FAILED = -1
"""It stands for the predicted class where the logits give no probabilities."""


def observed_values(target: Target) -> dict[str, Value]:
    """What the metrics need of each row. It is little, as every training step copies it."""
    observed = {"actual": target.actual, "predicted": target.prediction}
    if target.spec.kind == "category":
        is_sound = ops.equal(target.losses, target.losses)  # a NaN or +inf logit makes it NaN
        observed["predicted"] = ops.where(is_sound, ops.argmax(target.prediction, -1), FAILED)
    if "auc" in target.metrics:
        negative, positive = (ops.subscript(target.prediction, [..., place]) for place in (0, 1))
        observed["margin"] = positive - negative
    return observed | ({"known": target.known} if target.known else {})


class CategoryAccumulator:
    def __init__(self, classes: int, unknown: int | None = None) -> None:
        """`unknown` is a class that stands for many labels, so that to predict it is no hit."""
        self._unknown = unknown
        self._hits, self._actual, self._predicted = np.zeros((3, classes))
        self._margins: list[tuple[Array, Array]] = []

    def add(
        self,
        actual: Array,
        predicted: Array,
        margin: Array | None = None,
        known: Array | None = None,
    ) -> None:
        def scored(array: Array) -> Array:
            return array.ravel() if known is None else array[known]

        actual, predicted, classes = scored(actual), scored(predicted), len(self._hits)
        if (predicted == FAILED).any():
            self._hits += math.nan
            predicted = np.maximum(predicted, 0)
        hits = actual[actual == predicted]
        self._hits += np.bincount(hits[hits != self._unknown], minlength=classes)
        self._actual += np.bincount(actual, minlength=classes)
        self._predicted += np.bincount(predicted, minlength=classes)
        if margin is not None:
            self._margins.append((scored(margin), actual))

    def state(self) -> dict[str, Array]:
        found = {"counts": np.stack([self._hits, self._actual, self._predicted])}
        if self._margins:
            found["margin"], found["actual"] = map(np.concatenate, zip(*self._margins, strict=True))
        return found

    def absorb(self, state: Mapping[str, Array]) -> None:
        hits, actual, predicted = state["counts"]
        self._hits += hits
        self._actual += actual
        self._predicted += predicted
        if "margin" in state:
            self._margins.append((state["margin"], state["actual"]))

    @property
    def has_failed(self) -> bool:
        return bool(np.isnan(self._hits).any())

    def result(self) -> dict[str, float]:
        """`f1` averages the classes that occur or are predicted, as scikit-learn does.

        There are no scores after a failed prediction.
        """
        if self.has_failed:
            return {}
        counts = self._actual + self._predicted
        f1 = 2 * self._hits[counts > 0] / counts[counts > 0]
        scores = {
            "accuracy": _ratio(self._hits.sum(), self._actual.sum()),
            "f1": _ratio(f1.sum(), len(f1)),
        }
        return scores | ({"auc": self._auc()} if self._margins else {})

    def _auc(self) -> float:
        """The chance that a row of the second class outscores one of the first; ties count half."""
        margins, actual = map(np.concatenate, zip(*self._margins, strict=True))
        negatives, positives = np.sort(margins[actual == 0]), np.sort(margins[actual == 1])
        below, up_to = negatives.searchsorted(positives), negatives.searchsorted(positives, "right")
        return _ratio((below.sum() + up_to.sum()) / 2, len(negatives) * len(positives))


class NumberAccumulator:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._origin: Array | None = None  # moments about a nearby point do not cancel
        self._sums: Array = np.zeros((5, 1))

    def add(self, actual: Array, predicted: Array, known: Array | None = None) -> None:
        restore = (
            self._encoder.inverse_transform
            if isinstance(self._encoder, NumberEncoder)
            else np.float64
        )
        actual, predicted = (np.reshape(restore(x), (len(x), -1)) for x in (actual, predicted))
        counted = np.ones(actual.shape, bool) if known is None else known.reshape(actual.shape)
        if self._origin is None:
            self._origin = actual[counted.argmax(0), np.arange(actual.shape[1])]
        error, offset = predicted - actual, actual - self._origin
        terms = (counted, error * error, np.abs(error), offset, offset * offset)
        self._sums = self._sums + [term.sum(0, where=counted) for term in terms]

    def state(self) -> dict[str, Array]:
        return {} if self._origin is None else {"origin": self._origin, "sums": self._sums}

    def absorb(self, state: Mapping[str, Array]) -> None:
        if not state:
            return
        if self._origin is None:
            self._origin = state["origin"]
        count, squares, sizes, offsets, offset_squares = state["sums"]
        shift = np.where(count > 0, state["origin"] - self._origin, 0)
        offset_squares = offset_squares + shift * (2 * offsets + count * shift)
        moved = [count, squares, sizes, offsets + count * shift, offset_squares]
        self._sums = self._sums + np.stack(moved)

    @property
    def has_failed(self) -> bool:
        return not np.isfinite(self._sums[2]).all()

    def result(self) -> dict[str, float]:
        """With several entries, `r2` sets all the errors against each entry's own mean."""
        if self.has_failed:
            return {}
        count, squares, sizes, offsets, offset_squares = self._sums
        spread = (offset_squares - offsets**2 / np.maximum(count, 1)).sum()
        return {
            "rmse": math.sqrt(_ratio(squares.sum(), count.sum())),
            "mae": _ratio(sizes.sum(), count.sum()),
            "r2": 1 - _ratio(squares.sum(), spread),
        }


def _ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else math.nan
