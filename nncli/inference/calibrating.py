"""This module measures a model's errors on its validation rows, for prediction intervals.

The result depends only on the model and the rows, so a model file's bytes stay reproducible.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from nncli.data.cache import DataCache
from nncli.data.encoders import CategoryEncoder, FeaturesEncoder, NumberEncoder
from nncli.data.rows import Rows
from nncli.diagnostics import NncliError, Report
from nncli.engine.threads import thread_limit
from nncli.inference.error_scale import blocks_of, fit_scale
from nncli.inference.fold_spread import averaging_factor, fold_spreads
from nncli.inference.intervals import PROBABILITIES, Intervals, gathered, input_tensors
from nncli.inference.own_splits import SplitParts, read_own_split
from nncli.inference.predictor import Predictor
from nncli.inference.sampling import RowSubset, affordable_rows, sampled_indices
from nncli.inference.saved_model import SavedModel
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.types import Array
from nncli.storage.model_statistics import Calibration, ScaleTerm

_SECONDS = 0.04  # as the cost model estimates them, for predicting
_MIN_ROWS, _MAX_ROWS = 3000, 10_000  # 3,000 rows fix a coverage of 90% to about half a point
_MAX_ELEMENTS = 4096  # of a target, and of the inputs that the scale may depend on
_MAX_CELLS = 1 << 20
_MAX_SCALES = 8
_MIN_ERRORS_OF_STEP = 100  # a step of a window with fewer also counts those of its neighbours


class _HeldOutErrors(NamedTuple):
    """`_HeldOutErrors` has rows as matrices. An error is NaN where the target is blank."""

    predicted: Array
    errors: Array
    inputs: Array


def intervals_of(predictor: Predictor, level: float) -> Intervals:
    """Return the intervals of every number target, or raise an error that says why there are none.

    A model without a stored calibration is calibrated now, on the run's validation rows.
    """
    saved = predictor.saved
    if not 0 < level < 1:
        raise NncliError(f"an interval cannot have the level {level:g}", help="give 0.9 for 90%")
    if not (names := calibrated_targets(saved)):
        raise NncliError(
            "an interval needs a number target, and the model has no suitable one",
            help=f"a target may have up to {_MAX_ELEMENTS:,} elements, and no lists; "
            "for a category, `--probabilities` tells how sure the model is",
        )
    if "valid" not in saved.data.split_names and not predictor.calibrations:
        raise NncliError(
            "an interval needs validation rows, and the run has none",
            help="train it with `data.split.valid` or `data.split.folds`",
        )
    with predictor.lock:
        if not predictor.calibrations.keys() >= set(names):
            try:
                read = partial(read_own_split, predictor, report=Report(), cache=DataCache())
                (_, parts), (_, [(_, train)]) = read("valid"), read("train")
                predictor.calibrations = calibrate(saved, parts, train)
            except NncliError as error:
                cause = error.diagnostics[0].message
                raise NncliError(
                    f"the model holds no calibration, and its validation rows give none: {cause}",
                    help="restore the run's data, or train it again",
                ) from None
    return Intervals(level, predictor.calibrations)


def calibrated_targets(saved: SavedModel) -> list[str]:
    """Return the names of the targets that can have intervals."""
    return [
        name
        for name, target in saved.model.objective.targets.items()
        if isinstance(encoder := saved.encoders[name], NumberEncoder)
        and not encoder.lists
        and target.actual.type.size <= _MAX_ELEMENTS
    ]


def calibrate(saved: SavedModel, parts: SplitParts, train: Rows) -> dict[str, Calibration]:
    """Calibrate each number target on the validation rows, which have a part for each fold.

    The folds' models are compared on the inputs of `train`, but no error is measured there.
    """
    if not (names := calibrated_targets(saved)):
        return {}
    with thread_limit(1):  # the rounding of a product may depend on its threads
        parts = [(Predictor(predictor.saved.uncompiled()), rows) for predictor, rows in parts]
        spreads = fold_spreads(saved, [predictor for predictor, _ in parts], names, train)
        return {name: _calibrate(parts, name, spreads[name]) for name in names}


def _calibrate(parts: SplitParts, name: str, spread: Array) -> Calibration:
    saved = parts[0][0].saved
    target, encoder = saved.model.objective.targets[name], saved.encoders[name]
    tensors = _scale_inputs([predictor.saved for predictor, _ in parts], name)
    elements = [(tensor, at) for tensor, x in tensors.items() for at in range(x.type.size)]
    count = max(_MIN_ROWS, affordable_rows([target.prediction], _SECONDS))
    count = min(count, _MAX_ROWS, 4 * _MAX_CELLS // (len(elements) + 4 * target.actual.type.size))
    samples = [
        _sample(predictor, rows, name, indices, tensors)
        for (predictor, rows), indices in zip(parts, sampled_indices(parts, count), strict=True)
    ]
    sample = _HeldOutErrors(*map(np.concatenate, zip(*samples, strict=True)))

    width = math.prod(encoder.spec(name).shape or ())
    groups = width if width <= _MAX_SCALES else 1
    predicted, errors = (x.reshape(len(x), -1, groups) for x in sample[:2])
    scales, scaled = [], np.empty_like(errors)
    for group in range(groups):
        own = _HeldOutErrors(predicted[..., group], errors[..., group], sample.inputs)
        terms, scaled[..., group] = _scaled_errors(own, elements, _MAX_ROWS // min(groups, 4))
        scales.append(terms)
        scaled[..., group] *= averaging_factor(spread.reshape(-1, groups)[:, group], own.errors)
    quantiles, counts = _quantiles(scaled.reshape(len(scaled), -1, width))
    actual = np.nan_to_num(predicted + errors).reshape(-1, groups).T
    is_nonnegative = tuple(bool(x.min() >= -1e-6 * x.max()) for x in actual)  # 0 comes back rounded
    return Calibration(tuple(scales), quantiles, counts, is_nonnegative)


def _scale_inputs(models: list[SavedModel], name: str) -> dict[str, Value]:
    """Return the tabular inputs of a target. A series has none, so that forecasts need none."""
    saved, found, room = models[0], {}, _MAX_ELEMENTS
    first, *others = (input_tensors(model, name) for model in models)
    for tensor, value in sorted(first.items()):
        field = tensor.partition(".")[0]
        encoder = saved.encoders[field]
        is_tabular = isinstance(encoder, FeaturesEncoder | NumberEncoder | CategoryEncoder)
        is_tabular &= len(value.shape) <= 1 and not saved.data.is_series
        is_tabular &= not getattr(encoder, "lists", None)
        is_shared = all(tensor in own and own[tensor].type == value.type for own in others)
        is_variant = saved.data.original(field) != field
        if is_tabular and is_shared and not is_variant and value.type.size <= room:
            found[tensor], room = value, room - value.type.size
    return found


def _sample(
    predictor: Predictor, rows: Rows, name: str, indices: Array, tensors: Mapping[str, Value]
) -> _HeldOutErrors:
    target, encoder = predictor.saved.model.objective.targets[name], predictor.saved.encoders[name]
    assert isinstance(encoder, NumberEncoder)
    wanted = filter(None, (target.prediction, target.actual, target.known))
    arrays = predictor.compute(tuple(map(ops.for_each_row, wanted)), RowSubset(rows, indices))
    predicted, actual = (encoder.inverse_transform(x).reshape(len(x), -1) for x in arrays[:2])
    is_known = arrays[2].reshape(actual.shape) if target.known else True
    errors = np.where(is_known & np.isfinite(actual - predicted), actual - predicted, np.nan)
    inputs = [gathered(rows, key, x, indices, slice(None)) for key, x in tensors.items()]
    return _HeldOutErrors(predicted, errors, np.hstack([np.zeros((len(indices), 0)), *inputs]))


def _scaled_errors(
    sample: _HeldOutErrors, elements: list[tuple[str, int]], limit: int
) -> tuple[tuple[ScaleTerm, ...], Array]:
    """Fit a scale to at most `limit` errors. Divide each error by a fit that never saw its row."""
    rows, steps = np.nonzero(~np.isnan(sample.errors))
    if not len(rows):
        return (), sample.errors
    if len(rows) > limit:
        kept = np.sort(np.random.default_rng(0).choice(len(rows), limit, replace=False))
        rows, steps = rows[kept], steps[kept]
    blocks = blocks_of(len(sample.errors))
    features = np.column_stack([sample.predicted[rows, steps], sample.inputs[rows]])
    fit = fit_scale(features, np.abs(sample.errors[rows, steps]), blocks[rows])

    terms, log_scale = [], np.zeros_like(sample.errors)
    for feature, knots in fit.knots.items():
        x = sample.inputs[:, feature - 1, None] if feature else sample.predicted
        *held_out, values = fit.values[feature]
        for block, own in enumerate(held_out):
            log_scale[blocks == block] += np.interp(x[blocks == block], knots, own)
        tensor, element = elements[feature - 1] if feature else (None, 0)
        terms.append(ScaleTerm(tensor, element, _rounded(knots, 12), _rounded(values, 5)))
    return tuple(terms), sample.errors * np.exp(-log_scale)


def _quantiles(scaled: Array) -> tuple[tuple[tuple[float, ...], ...], tuple[int, ...]]:
    """Return the quantiles and the count of each element of `scaled`: `[rows, steps, width]`."""
    _, steps, width = scaled.shape
    before = np.vstack([np.zeros(width), (~np.isnan(scaled)).sum(axis=0).cumsum(axis=0)])
    quantiles, counts = [], []
    for step, element in np.ndindex(steps, width):
        known, reach = before[:, element], np.arange(steps)
        first, last = np.maximum(step - reach, 0), np.minimum(step + reach + 1, steps)
        at = min(np.searchsorted(known[last] - known[first], _MIN_ERRORS_OF_STEP), steps - 1)
        errors = scaled[:, first[at] : last[at], element]
        errors = np.sort(errors[~np.isnan(errors)])
        counts.append(len(errors))
        positions = PROBABILITIES * (len(errors) - 1)
        found = np.interp(positions, np.arange(len(errors)), errors) if len(errors) else ()
        quantiles.append(_rounded(found, 4))
    return tuple(quantiles), tuple(counts)


def _rounded(values: Iterable[float], digits: int) -> tuple[float, ...]:
    return tuple(float(f"{value:.{digits}g}") for value in values)
