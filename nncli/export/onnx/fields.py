"""This module adds the encoders' scaling to the graph, so that an ONNX file takes raw values.

What a graph cannot do, such as looking up labels, is described in the file's metadata.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nncli.data.encoders import (
    CategoryEncoder,
    Encoder,
    FeaturesEncoder,
    ImageEncoder,
    IndexEncoder,
    MaskEncoder,
    MultiLabelEncoder,
    NumberEncoder,
    TokenizerEncoder,
    TokensEncoder,
)
from nncli.data.encoders.features import Feature
from nncli.data.encoders.numeric_feature import NumericFeature
from nncli.data.encoders.text_feature import TextFeature
from nncli.data.statistics import SQUASH, Scaling
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.types import Shape, Type

HOLDS = {
    "number": "values",
    "features": "features",
    "category": "indices",
    "tokens": "indices",
    "pretrained_tokens": "indices",
    "language": "indices",
    "image": "pixels",
    "mask": "indices",
    "labels": "flags",
}
"""What an input holds, by its field's type."""
_FAR = 4096
"""Beyond this many deviations from zero, float32 blurs a value by over 1e-4 of a deviation."""


def raw_type(encoder: Encoder, type: Type) -> Type:
    """Return the type of a field in the file, given the `type` that the model sees.

    Dates, and numbers that are far from zero for their spread, need float64.
    """
    shape, scalings, has_dates = type.shape, [], False
    if isinstance(encoder, NumberEncoder):
        scalings = [encoder.scaling]
    elif isinstance(encoder, FeaturesEncoder):
        scalings = [x.scaling for x in encoder.features if isinstance(x, NumericFeature)]
        has_dates = any(feature.kind == "date" for feature in encoder.features)
        shape = (*shape[:-1], sum(map(_raw_width, encoder.features)))
    is_far = any((np.abs(x.offset) > _FAR * np.array(x.scale)).any() for x in scalings)
    return Type(shape, "float64" if is_far or has_dates else type.dtype, True, type.classes)


def transform(encoder: Encoder, raw: Value, dtype: str, masked: bool) -> Value:
    """Turn an input of the file into the field that the model sees."""
    if isinstance(encoder, FeaturesEncoder):
        return ops.cast(_nan_to_zero(_features(encoder, raw)), dtype)
    if isinstance(encoder, NumberEncoder):
        raw = _with_constants(raw, encoder.constants, encoder.shape)
        raw = raw if encoder.log_shift is None else ops.log(raw + encoder.log_shift)
        scaled = _scaled(raw, encoder.scaling, encoder.shape)
        return ops.cast(_nan_to_zero(scaled) if masked else scaled, dtype)
    if isinstance(encoder, ImageEncoder) and (own := encoder.preprocessor):
        return (raw - ops.constant(own.mean, dtype)) / ops.constant(own.deviation, dtype)
    if isinstance(encoder, MultiLabelEncoder):
        constants = [0 if at in encoder.constants else None for at in range(len(encoder.labels))]
        return _with_constants(raw, constants, raw.shape[-1:])
    return raw


def inverse_transform(encoder: NumberEncoder, prediction: Value) -> Value:
    """Convert a prediction from the model's units to those of the columns."""
    dtype = raw_type(encoder, prediction.type).dtype
    offset, scale = encoder.scaling.arrays(encoder.shape)
    value = ops.cast(prediction, dtype) * ops.constant(scale, dtype) + ops.constant(offset, dtype)
    return value if encoder.log_shift is None else ops.exp(value) - encoder.log_shift


def part(encoder: FeaturesEncoder, name: str, raw: Value, dtype: str) -> Value:
    """Compute the field's `quantiles` or `labels` from its input in the file."""
    found = list((_quantiles if name == "quantiles" else _labels)(encoder, raw))
    zero = ops.full(Type((*raw.shape[:-1], 1), dtype, True), 0)
    return ops.cast(ops.concat(found, -1), dtype) if found else zero


def _quantiles(encoder: FeaturesEncoder, raw: Value) -> Iterator[Value]:
    """Yield all elements' quantiles, as the sum of how far each has got through each bin."""
    elements = [
        (span.start + at, edges, feature.offset[at])
        for feature, span in _raw_spans(encoder)
        if isinstance(feature, NumericFeature)
        for at, edges in enumerate(feature.edges)
        if edges
    ]
    if not elements:
        return
    positions, all_edges, offsets = zip(*elements, strict=True)
    shape, dtype = (len(elements), max(map(len, all_edges)) - 1), raw.type.dtype
    lows, widths, weights = np.zeros(shape), np.ones(shape), np.zeros(shape)
    for row, (edges, offset) in enumerate(zip(all_edges, offsets, strict=True)):
        count = len(edges) - 1
        lows[row, :count], widths[row, :count] = np.subtract(edges[:-1], offset), np.diff(edges)
        weights[row, :count] = 1 / count
    x = ops.subscript(raw, [..., ops.constant(positions)])
    x = _nan_to_zero(_scaled(x, Scaling(offsets, (1.0,) * len(offsets)), x.shape[-1:]))
    through = (ops.expand_dims(x, -1) - ops.constant(lows, dtype)) / ops.constant(widths, dtype)
    yield ops.reduce_sum(ops.minimum(ops.relu(through), 1) * ops.constant(weights, dtype), -1)


def _labels(encoder: FeaturesEncoder, raw: Value) -> Iterator[Value]:
    """Yield each embedded column's index among all labels. The file has that among its own."""
    *starts, other = encoder.label_starts
    spans = (span for feature, span in _raw_spans(encoder) if _is_index(feature))
    for feature, span, start in zip(encoder.embedded, spans, starts, strict=True):
        index = ops.slice_axis(raw, -1, span)
        yield ops.where(
            ops.logical_and(index >= 0, index < len(feature.labels)), index + start, other
        )


def _is_index(feature: Feature) -> bool:
    return isinstance(feature, TextFeature) and feature.is_embedded


def description(encoder: Encoder) -> dict[str, Any]:
    """Describe the preprocessing that the file leaves to its user, for the metadata."""
    found: dict[str, Any] = {"type": encoder.type_name, "columns": list(encoder.columns)}
    if isinstance(encoder, IndexEncoder | MultiLabelEncoder):
        found["labels"] = list(encoder.labels)
    if isinstance(encoder, NumberEncoder | CategoryEncoder) and encoder.lists:
        found["aligned_with"] = encoder.lists.aligned_with
    if isinstance(encoder, CategoryEncoder | MultiLabelEncoder):
        found["unknown"] = len(encoder.labels) - 1 if encoder.unknown else None
    if isinstance(encoder, CategoryEncoder) and len(encoder.classes) > 1:
        found["labels_per_column"] = list(map(len, encoder.classes))
    notations = {column: encoder.notation(column) for column in encoder.columns}
    if units := {column: each.unit for column, each in notations.items() if each and each.unit}:
        found["units"] = units
    if isinstance(encoder, ImageEncoder) and encoder.scale.levels:
        found["levels"] = list(encoder.scale.levels)
        if encoder.scale.has_hot_pixels:
            found["has_hot_pixels"] = True
    if isinstance(encoder, ImageEncoder) and encoder.stretches:
        found["stretches"] = True
    if isinstance(encoder, MaskEncoder):
        found["values"] = list(encoder.values)
    if isinstance(encoder, NumberEncoder) and encoder.log_shift is not None:
        found["above"] = 0 - encoder.log_shift  # only such values have a logarithm
    if isinstance(encoder, TokensEncoder):
        found["unit"] = encoder.unit
    if isinstance(encoder, TokenizerEncoder):
        found["pad_id"] = encoder.tokenizer.pad_id
    if isinstance(encoder, ImageEncoder) and (own := encoder.preprocessor):
        found |= {"resize": own.resize, "resample": own.resample}
    if isinstance(encoder, FeaturesEncoder):
        found["features"] = [
            {"column": feature.column, "kind": "index" if _is_index(feature) else feature.kind}
            | {"start": span.start, "width": _raw_width(feature)}
            | ({"labels": list(feature.labels)} if feature.kind == "text" else {})
            for feature, span in _raw_spans(encoder)
        ]
    return found


def _raw_width(feature: Feature) -> int:
    """Return a column's width in the file's input, where a date or an index is one number."""
    is_one_hot = isinstance(feature, TextFeature) and not feature.is_embedded
    return feature.width if is_one_hot else math.prod(feature.shape)


def _raw_spans(encoder: FeaturesEncoder) -> Iterator[tuple[Feature, slice]]:
    """Pair each feature with its span of the file's input."""
    stop = 0
    for feature in encoder.features:
        start, stop = stop, stop + _raw_width(feature)
        yield feature, slice(start, stop)


def _scaled(x: Value, scaling: Scaling, shape: Shape) -> Value:
    """Subtract the offset in two parts, because `x`'s dtype may be too coarse to hold it."""
    dtype, (offset, scale) = x.type.dtype, scaling.arrays(shape)
    rounded = offset.astype(dtype)
    centred = x - ops.constant(rounded, dtype) - ops.constant(offset - rounded, dtype)
    return centred / ops.constant(scale, dtype)


def _nan_to_zero(x: Value) -> Value:
    return ops.mask(ops.equal(x, x), x)


def _with_constants(x: Value, constants: Sequence[float | None], shape: Shape) -> Value:
    """Replace each element of `x` by its constant, unless that is None."""
    if all(each is None for each in constants):
        return x
    given = np.array(constants, float).reshape(shape if len(constants) > 1 else ())
    fixed = ops.constant(np.nan_to_num(given), x.type.dtype)
    return ops.where(ops.constant(np.isnan(given)), x, fixed)


def _features(encoder: FeaturesEncoder, raw: Value) -> Value:
    """Scale the whole vector at once, then replace the spans of all but plain numbers."""
    offset, scale = np.zeros(raw.shape[-1]), np.ones(raw.shape[-1])
    constants, limits = np.full(raw.shape[-1], None), np.tile([-np.inf, np.inf], (raw.shape[-1], 1))
    for feature, span in _raw_spans(encoder):
        if isinstance(feature, NumericFeature):
            offset[span], scale[span] = feature.offset, feature.scale
            constants[span], limits[span] = (
                feature.constants or None,
                feature.limits or limits[span],
            )
    scaled = _with_constants(raw, constants.tolist(), raw.shape[-1:])
    scaled = _squashed(
        _scaled(scaled, Scaling(tuple(offset), tuple(scale)), raw.shape[-1:]), limits
    )
    parts: list[Value] = []
    done = 0
    for feature, span in _raw_spans(encoder):
        own = ops.slice_axis(raw, -1, span)
        if isinstance(feature, TextFeature):
            if not (feature.is_pinned or feature.is_embedded):
                continue
            replaced = [] if feature.is_embedded else [_one_hot(feature, own)]
        elif feature.periods or feature.has_flags:
            replaced = [
                _date(feature, own) if feature.periods else ops.slice_axis(scaled, -1, span)
            ]
            if feature.has_flags:
                replaced.append(ops.cast(ops.logical_not(ops.equal(own, own)), own.type.dtype))
        else:
            continue
        if done < span.start:
            parts.append(ops.slice_axis(scaled, -1, slice(done, span.start)))
        parts, done = parts + replaced, span.stop
    if done < raw.shape[-1]:
        parts.append(ops.slice_axis(scaled, -1, slice(done, None)))
    return ops.concat(parts or [ops.full(Type((*raw.shape[:-1], 1), raw.type.dtype, True), 0)], -1)


def _squashed(x: Value, limits: ArrayLike) -> Value:
    """Clip and squash the elements whose `limits` are finite. A NaN stays one."""
    if not np.isfinite(limits).any():
        return x
    low, high = (ops.constant(each, x.type.dtype) for each in np.transpose(limits))
    x = ops.where(x > high, high, ops.where(x < low, low, x))
    return ops.where(high < math.inf, x / ops.sqrt(1 + x * x / SQUASH**2), x)


def _one_hot(feature: TextFeature, raw: Value) -> Value:
    """Put the fallback in place of a one-hot vector that names no label of the training rows."""
    fallback, dtype = feature.fallback, raw.type.dtype
    one_hot = ops.reshape(_nan_to_zero(raw), (*raw.shape[:-1], *fallback.shape))
    one_hot = one_hot * ops.constant(feature.is_trained, dtype)
    rest = 1 - ops.reduce_sum(one_hot, -1, keepdims=True)
    return ops.reshape(one_hot + rest * ops.constant(fallback, dtype), raw.shape)


def _date(feature: NumericFeature, days: Value) -> Value:
    """Expand day counts into their scaled value, and a sine and a cosine for each period."""
    dtype, shape = days.type.dtype, days.shape[-1:]
    if feature.pinned_time is not None:
        days = days - ops.remainder(days, 1) + ops.constant(feature.pinned_time, dtype)
    trend = _scaled(_with_constants(days, feature.constants, shape), feature.scaling, shape)
    trend = _squashed(trend, feature.limits)
    given = ops.expand_dims(days, -1)
    fixed = [feature.pinned_phases.get(period) for period in feature.periods]
    by_period = _with_constants(given, fixed, (len(fixed),))
    if feature.range and feature.range.has_blanks:
        by_period = ops.where(ops.equal(given, given), by_period, given)
    angles = ops.remainder(by_period / ops.constant(feature.periods, dtype), 1) * (2 * math.pi)
    pairs = ops.stack([ops.sin(angles), ops.cos(angles)], -1)
    return ops.concat([trend, ops.reshape(pairs, (*days.shape[:-1], -1))], -1)
