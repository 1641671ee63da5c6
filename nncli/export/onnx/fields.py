"""This module adds the encoders' scaling to the graph, so that an ONNX file takes raw values.

What a graph cannot do, such as looking up labels, is described in the file's metadata.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nncli.data.encoders import (
    CategoryEncoder,
    Encoder,
    FeaturesEncoder,
    ImageEncoder,
    IndexEncoder,
    NumberEncoder,
    TokensEncoder,
)
from nncli.data.encoders.column_stats import NumericFeature
from nncli.data.encoders.features import Feature, TextFeature
from nncli.data.statistics import Scaling
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.types import Shape, Type

HOLDS = {
    "number": "values",
    "features": "features",
    "category": "indices",
    "tokens": "indices",
    "image": "pixels",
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
        scaled = _scaled(raw, encoder.scaling, encoder.shape)
        return ops.cast(_nan_to_zero(scaled) if masked else scaled, dtype)
    return raw


def inverse_transform(encoder: NumberEncoder, prediction: Value) -> Value:
    """Convert a prediction from the model's units to those of the columns."""
    dtype = raw_type(encoder, prediction.type).dtype
    offset, scale = encoder.scaling.arrays(encoder.shape)
    return ops.cast(prediction, dtype) * ops.constant(scale, dtype) + ops.constant(offset, dtype)


def description(encoder: Encoder) -> dict[str, Any]:
    """Describe the preprocessing that the file leaves to its user, for the metadata."""
    found: dict[str, Any] = {"type": encoder.type_name, "columns": list(encoder.columns)}
    if isinstance(encoder, IndexEncoder):
        found["labels"] = list(encoder.labels)
    if isinstance(encoder, CategoryEncoder):
        found["unknown"] = len(encoder.labels) - 1 if encoder.unknown else None
        if len(encoder.classes) > 1:
            found["labels_per_column"] = list(map(len, encoder.classes))
    notations = {column: encoder.notation(column) for column in encoder.columns}
    if units := {column: each.unit for column, each in notations.items() if each and each.unit}:
        found["units"] = units
    if isinstance(encoder, ImageEncoder) and encoder.scale.levels:
        found["levels"] = list(encoder.scale.levels)
        if encoder.scale.has_hot_pixels:
            found["has_hot_pixels"] = True
    if isinstance(encoder, TokensEncoder):
        found["unit"] = encoder.unit
    if isinstance(encoder, FeaturesEncoder):
        found["features"] = [
            {"column": feature.column, "kind": feature.kind, "start": span.start}
            | {"width": _raw_width(feature)}
            | ({"labels": list(feature.labels)} if feature.kind == "text" else {})
            for feature, span in _raw_spans(encoder)
        ]
    return found


def _raw_width(feature: Feature) -> int:
    """Return a column's width in the file's input, where a date is still one number."""
    return feature.width if isinstance(feature, TextFeature) else math.prod(feature.shape)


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
    """Scale the whole vector at once, then replace the spans of dates and one-hot columns."""
    offset, scale = np.zeros(raw.shape[-1]), np.ones(raw.shape[-1])
    constants = np.full(raw.shape[-1], None)
    replaced = []
    for feature, span in _raw_spans(encoder):
        if isinstance(feature, NumericFeature):
            offset[span], scale[span] = feature.offset, feature.scale
            constants[span] = feature.constants or None
            if feature.periods:
                replaced.append((span, _date(feature, ops.slice_axis(raw, -1, span))))
        elif feature.is_pinned:
            replaced.append((span, _one_hot(feature, ops.slice_axis(raw, -1, span))))
    raw = _with_constants(raw, constants.tolist(), raw.shape[-1:])
    scaled = _scaled(raw, Scaling(tuple(offset), tuple(scale)), raw.shape[-1:])
    parts, done = [], 0
    for span, part in replaced:
        if done < span.start:
            parts.append(ops.slice_axis(scaled, -1, slice(done, span.start)))
        parts.append(part)
        done = span.stop
    if done < raw.shape[-1]:
        parts.append(ops.slice_axis(scaled, -1, slice(done, None)))
    return ops.concat(parts, -1)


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
    given = ops.expand_dims(days, -1)
    fixed = [feature.pinned_phases.get(period) for period in feature.periods]
    by_period = _with_constants(given, fixed, (len(fixed),))
    if feature.range and feature.range.has_blanks:
        by_period = ops.where(ops.equal(given, given), by_period, given)
    angles = ops.remainder(by_period / ops.constant(feature.periods, dtype), 1) * (2 * math.pi)
    pairs = ops.stack([ops.sin(angles), ops.cos(angles)], -1)
    return ops.concat([trend, ops.reshape(pairs, (*days.shape[:-1], -1))], -1)
