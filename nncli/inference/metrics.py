"""This module accumulates a target's built-in metrics, as running counts and sums in float64."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from nncli.data.encoders import Encoder, IndexEncoder, NumberEncoder, TokensEncoder
from nncli.data.encoders.tokens import UNSEEN
from nncli.data.text.entities import EntityFinder
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.types import Array
from nncli.model.objective.targets import Target
from nncli.recipe.field_spec import FieldSpec, ListSpec, MaskSpec, MultiLabelSpec, predicts_next
from nncli.sources import large

_HIGHER_IS_BETTER = ("accuracy", "f1", "auc", "r2", "iou", "micro_f1", "entity_f1")
_SIDES: tuple[Literal["left", "right"], ...] = "left", "right"
FAILED = -1
"""The predicted class of a row whose logits are NaN or infinite."""


def is_higher_better(name: str) -> bool:
    """Tell whether a built-in score such as `digit.accuracy` or `mask.iou_sky` should rise."""
    return name.rpartition(".")[2] in _HIGHER_IS_BETTER or ".iou_" in name


def observed_values(target: Target) -> dict[str, Value]:
    """Return the values that the metrics need of each row. Every training step copies them."""
    observed = {"actual": target.actual, "predicted": target.prediction}
    if target.spec.kind == "category":
        is_valid = ops.equal(target.losses, target.losses)  # a NaN or +inf logit makes it NaN
        is_labels = isinstance(target.spec, MultiLabelSpec)
        chosen = target.prediction > 0 if is_labels else ops.argmax(target.prediction, -1)
        observed["predicted"] = ops.where(is_valid, chosen, FAILED)
    if target.known and predicts_next(target.spec):  # no other position needs its logits
        predicted = ops.mask(target.known, observed["predicted"])
        observed |= {"predicted": predicted, "losses": target.losses}
    if "auc" in target.metrics:
        negative, positive = (ops.subscript(target.prediction, [..., index]) for index in (0, 1))
        observed["margin"] = positive - negative
    if target.known and isinstance(target.spec, ListSpec):  # padding need not be computed
        observed = {name: ops.mask(target.known, value) for name, value in observed.items()}
    return observed | {"known": target.known} if target.known else observed


class CategoryAccumulator:
    """A `CategoryAccumulator` counts hits by class, for `accuracy`, `f1` and `auc`."""

    def __init__(self, classes: int, unknown: int | None = None) -> None:
        """Predicting the class `unknown` is never a hit, as it stands for many labels."""
        self._unknown = unknown
        self._counts = np.zeros((3, classes))
        self._hits, self._actual, self._predicted = self._counts
        self._margins, self._labels = large.Spool(), large.Spool()
        self._has_margins = False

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
            self._add_margins(scored(margin), actual)

    def _add_margins(self, margins: Array, actual: Array) -> None:
        self._has_margins = True
        for part in large.blocks(large.on_disk(margins)):
            self._margins.append(part)
        for part in large.blocks(large.on_disk(actual)):
            self._labels.append(part.astype(np.uint8))

    def state(self) -> dict[str, Array]:
        state = {"counts": self._counts.copy()}
        if self._has_margins:
            state["margin"] = np.asarray(self._margins.array())
            state["actual"] = np.asarray(self._labels.array())
        return state

    def merge(self, state: Mapping[str, Array]) -> None:
        """Add the `state` of another accumulator to this one."""
        self._counts += state["counts"]
        if "margin" in state:
            self._add_margins(state["margin"], state["actual"])

    @property
    def has_failed(self) -> bool:
        return bool(np.isnan(self._hits).any())

    def result(self) -> dict[str, float]:
        """Return the scores, or none after a failed prediction.

        `f1` averages over the classes that occur or are predicted, as scikit-learn does.
        """
        if self.has_failed:
            return {}
        counts = self._actual + self._predicted
        f1 = 2 * self._hits[counts > 0] / counts[counts > 0]
        scores = {
            "accuracy": _ratio(self._hits.sum(), self._actual.sum()),
            "f1": _ratio(f1.sum(), len(f1)),
        }
        return scores | {"auc": self._auc()} if self._has_margins else scores

    def _auc(self) -> float:
        """Return the chance that a positive row outscores a negative one. Ties count half."""
        margins, actual = self._margins.array(), self._labels.array()
        negatives, positives = np.sort(margins[actual == 0]), np.sort(margins[actual == 1])
        below, up_to = (np.searchsorted(negatives, positives, side) for side in _SIDES)
        return _ratio((below.sum() + up_to.sum()) / 2, len(negatives) * len(positives))


class MaskAccumulator(CategoryAccumulator):
    """A `MaskAccumulator` adds the intersection over union of each class, and their mean."""

    def __init__(self, labels: Sequence[str]) -> None:
        super().__init__(len(labels))
        self._names = [f"iou_{label}" for label in labels]

    def result(self) -> dict[str, float]:
        unions = self._actual + self._predicted - self._hits
        own = zip(self._names, self._hits, unions, strict=True)
        by_class = {name: float(hits / union) for name, hits, union in own if union > 0}
        scores = super().result()
        return scores and scores | by_class | {"iou": _ratio(sum(by_class.values()), len(by_class))}


class _WholesAccumulator(CategoryAccumulator):
    """A `_WholesAccumulator` also counts things that are right only if all their elements are."""

    def __init__(self, classes: int, unknown: int | None = None) -> None:
        super().__init__(classes, unknown)
        self._wholes = np.zeros(2)
        """The numerator and the denominator of their score."""

    def state(self) -> dict[str, Array]:
        return super().state() | {"wholes": self._wholes.copy()}

    def merge(self, state: Mapping[str, Array]) -> None:
        super().merge(state)
        self._wholes += state.get("wholes", 0)  # an older checkpoint of a tagger has none


class EntityAccumulator(_WholesAccumulator):
    """An `EntityAccumulator` adds `entity_f1`, for which type, start and end must all be right."""

    def __init__(self, labels: Sequence[str], unknown: int | None) -> None:
        super().__init__(len(labels), unknown)
        self._finder = EntityFinder(labels)

    def add(
        self,
        actual: Array,
        predicted: Array,
        margin: Array | None = None,
        known: Array | None = None,
    ) -> None:
        super().add(actual, predicted, margin, known)
        assert known is not None
        texts = np.flatnonzero(known) // known.shape[-1]
        true, found = (self._finder.keys(tags[known], texts) for tags in (actual, predicted))
        hits = np.count_nonzero(true[true == found])
        self._wholes += 2 * hits, np.count_nonzero(true) + np.count_nonzero(found)

    def result(self) -> dict[str, float]:
        return (scores := super().result()) and scores | {"entity_f1": _ratio(*self._wholes)}


class MultiLabelAccumulator(_WholesAccumulator):
    """A `MultiLabelAccumulator` counts hits by label. Its `accuracy` is that of whole rows."""

    def add(
        self,
        actual: Array,
        predicted: Array,
        margin: Array | None = None,
        known: Array | None = None,
    ) -> None:
        known = np.ones(actual.shape, bool) if known is None else known
        actual, predicted, known = (
            x.reshape(-1, len(self._hits)) for x in (actual, predicted, known)
        )
        if (predicted[known] == FAILED).any():
            self._hits += math.nan
        true, found = ((x > 0) & known for x in (actual, predicted))
        self._counts += [flags.sum(0) for flags in (true & found, true, found)]
        is_scored = known.any(1)
        self._wholes += (true == found).all(1)[is_scored].sum(), is_scored.sum()

    def result(self) -> dict[str, float]:
        micro = _ratio(2 * self._hits.sum(), self._actual.sum() + self._predicted.sum())
        scores = super().result()
        return scores and scores | {"micro_f1": micro, "accuracy": _ratio(*self._wholes)}


class TokenAccumulator:
    """A `TokenAccumulator` sums over a language model's scored tokens, whatever its vocabulary."""

    def __init__(self) -> None:
        self._sums = np.zeros(3)
        """The count, the hits and the losses."""

    def add(self, actual: Array, predicted: Array, losses: Array, known: Array) -> None:
        self._sums += known.sum(), (actual == predicted)[known].sum(), losses[known].sum(0, float)

    def state(self) -> dict[str, Array]:
        return {"sums": self._sums.copy()}

    def merge(self, state: Mapping[str, Array]) -> None:
        self._sums += state["sums"]

    @property
    def has_failed(self) -> bool:
        return bool(np.isnan(self._sums[2]))

    def result(self) -> dict[str, float]:
        if self.has_failed:
            return {}
        count, hits, losses = self._sums
        with np.errstate(over="ignore"):
            perplexity = float(np.exp(_ratio(losses, count)))
        return {"perplexity": perplexity, "accuracy": _ratio(hits, count)}


class NumberAccumulator:
    """A `NumberAccumulator` sums errors in the target's own units, for `rmse`, `mae` and `r2`."""

    def __init__(self, encoder: Encoder | None = None, spec: FieldSpec | None = None) -> None:
        self._width = math.prod(spec.shape[1:]) if isinstance(spec, ListSpec) and spec.shape else 0
        """In a list, the size of an element, as `r2` takes all positions together."""
        self._unscale = (
            encoder.inverse_transform if isinstance(encoder, NumberEncoder) else np.float64
        )
        self._origin: Array | None = None  # moments about a nearby point do not cancel
        self._sums: Array = np.zeros((5, 1))
        """For each element: the count, squared and absolute errors, offsets and their squares."""

    def add(self, actual: Array, predicted: Array, known: Array | None = None) -> None:
        rows = actual.size // self._width if self._width else len(actual)
        actual, predicted = (np.reshape(self._unscale(x), (rows, -1)) for x in (actual, predicted))
        counted = np.ones(actual.shape, bool) if known is None else known.reshape(actual.shape)
        if self._origin is None:
            self._origin = actual[counted.argmax(0), np.arange(actual.shape[1])]
        error, offset = predicted - actual, actual - self._origin
        terms = (counted, error * error, np.abs(error), offset, offset * offset)
        self._sums = self._sums + [term.sum(0, where=counted) for term in terms]

    def state(self) -> dict[str, Array]:
        return {} if self._origin is None else {"origin": self._origin, "sums": self._sums}

    def merge(self, state: Mapping[str, Array]) -> None:
        """Add the `state` of another accumulator to this one, shifting it to this one's origin."""
        if not state:
            return
        if self._origin is None:
            self._origin = state["origin"]
        count, squares, absolutes, offsets, offset_squares = state["sums"]
        shift = np.where(count > 0, state["origin"] - self._origin, 0)
        offset_squares = offset_squares + shift * (2 * offsets + count * shift)
        shifted = [count, squares, absolutes, offsets + count * shift, offset_squares]
        self._sums = self._sums + np.stack(shifted)

    @property
    def has_failed(self) -> bool:
        return not np.isfinite(self._sums[2]).all()

    def result(self) -> dict[str, float]:
        """Return the scores. `r2` compares the errors with each element's own variation."""
        if self.has_failed:
            return {}
        count, squares, absolutes, offsets, offset_squares = self._sums
        variation = (offset_squares - offsets**2 / np.maximum(count, 1)).sum()
        return {
            "rmse": math.sqrt(_ratio(squares.sum(), count.sum())),
            "mae": _ratio(absolutes.sum(), count.sum()),
            "r2": 1 - _ratio(squares.sum(), variation),
        }


def new_accumulator(
    spec: FieldSpec, encoder: Encoder
) -> CategoryAccumulator | NumberAccumulator | TokenAccumulator:
    """Return an empty accumulator that suits a target."""
    if predicts_next(spec):
        return TokenAccumulator()
    if spec.classes is None:
        return NumberAccumulator(encoder, spec)
    if isinstance(spec, MultiLabelSpec):
        return MultiLabelAccumulator(spec.classes)
    if isinstance(spec, MaskSpec):
        return MaskAccumulator(spec.labels)
    is_text = isinstance(encoder, TokensEncoder) and (encoder.learns_end or encoder.aligned_with)
    if spec.marks_spans and isinstance(encoder, IndexEncoder):
        return EntityAccumulator(encoder.labels, UNSEEN if is_text else None)
    return CategoryAccumulator(spec.classes, UNSEEN if is_text else None)


def _ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else math.nan
