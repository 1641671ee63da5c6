"""What stands between a file's inputs and outputs and the model's: scaling, and a description."""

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
    NumberEncoder,
    TokensEncoder,
)
from nncli.data.encoders.column_features import Feature
from nncli.data.scaling import Scaling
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
    """A field's type in the column's own units, from the `type` that the model sees."""
    shape, scalings, has_dates = type.shape, [], False
    if isinstance(encoder, NumberEncoder):
        scalings = [encoder.scaling]
    elif isinstance(encoder, FeaturesEncoder):
        scalings = [feature.scaling for feature in encoder.features]
        has_dates = any(feature.kind == "date" for feature in encoder.features)
        shape = (*shape[:-1], sum(map(_raw_width, encoder.features)))
    is_far = any((np.abs(x.offset) > _FAR * np.array(x.scale)).any() for x in scalings)
    return Type(shape, "float64" if is_far or has_dates else type.dtype, True, type.classes)


def encoded(encoder: Encoder, raw: Value, dtype: str, masked: bool) -> Value:
    if isinstance(encoder, FeaturesEncoder):
        return ops.cast(_without_blanks(_features(encoder, raw)), dtype)
    if isinstance(encoder, NumberEncoder):
        raw = _with_constants(raw, encoder.constants, encoder.shape)
        scaled = _scaled(raw, encoder.scaling, encoder.shape)
        return ops.cast(_without_blanks(scaled) if masked else scaled, dtype)
    return raw


def restored(encoder: NumberEncoder, prediction: Value) -> Value:
    dtype, scaling = raw_type(encoder, prediction.type).dtype, encoder.scaling
    shape = encoder.shape if len(scaling.offset) > 1 else ()
    scale, offset = (np.reshape(x, shape) for x in (scaling.scale, scaling.offset))
    return ops.cast(prediction, dtype) * ops.constant(scale, dtype) + ops.constant(offset, dtype)


def description(encoder: Encoder) -> dict[str, Any]:
    """All that is left for the file's user to know."""
    found: dict[str, Any] = {"type": encoder.type_name, "columns": list(encoder.columns)}
    if isinstance(encoder, CategoryEncoder | TokensEncoder):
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
    if isinstance(encoder, TokensEncoder):
        found["unit"] = encoder.unit
    if isinstance(encoder, FeaturesEncoder):
        found["features"] = [
            {"column": column, "kind": feature.kind, "start": start, "width": _raw_width(feature)}
            | ({"labels": list(feature.labels)} if feature.kind == "text" else {})
            for column, (feature, start) in zip(encoder.columns, _starts(encoder), strict=True)
        ]
    return found


def _raw_width(feature: Feature) -> int:
    return feature.width if feature.kind == "text" else math.prod(feature.shape)


def _starts(encoder: FeaturesEncoder) -> Iterator[tuple[Feature, int]]:
    start = 0
    for feature in encoder.features:
        yield feature, start
        start += _raw_width(feature)


def _scaled(x: Value, scaling: Scaling, shape: Shape) -> Value:
    dtype, shape = x.type.dtype, shape if len(scaling.offset) > 1 else ()
    offset, scale = np.reshape(scaling.offset, shape), np.reshape(scaling.scale, shape)
    near = offset.astype(dtype)  # the rest of it is taken off a difference, which has room for it
    centred = x - ops.constant(near, dtype) - ops.constant(offset - near, dtype)
    return centred / ops.constant(scale, dtype)


def _without_blanks(x: Value) -> Value:
    return ops.mask(ops.equal(x, x), x)


def _with_constants(x: Value, constants: Sequence[float | None], shape: Shape) -> Value:
    if all(each is None for each in constants):
        return x
    given = np.array(constants, float).reshape(shape if len(constants) > 1 else ())
    fixed = ops.constant(np.nan_to_num(given), x.type.dtype)
    return ops.where(ops.constant(np.isnan(given)), x, fixed)


def _features(encoder: FeaturesEncoder, raw: Value) -> Value:
    """The whole vector is scaled at once, and each date or text then takes its own place in it."""
    offset, scale = np.zeros(raw.shape[-1]), np.ones(raw.shape[-1])
    constants = np.full(raw.shape[-1], None)
    own = []
    for feature, start in _starts(encoder):
        place = slice(start, start + _raw_width(feature))
        offset[place], scale[place] = feature.scaling.offset, feature.scaling.scale
        constants[place] = feature.history.constants or None
        if feature.periods or feature.pinned_shares:
            encode = _date if feature.periods else _one_hot
            own.append((place, encode(feature, ops.slice_axis(raw, -1, place))))
    raw = _with_constants(raw, constants.tolist(), raw.shape[-1:])
    scaled = _scaled(raw, Scaling(tuple(offset), tuple(scale)), raw.shape[-1:])
    parts, done = [], 0
    for place, part in own:
        if done < place.start:
            parts.append(ops.slice_axis(scaled, -1, slice(done, place.start)))
        parts.append(part)
        done = place.stop
    if done < raw.shape[-1]:
        parts.append(ops.slice_axis(scaled, -1, slice(done, None)))
    return ops.concat(parts, -1)


def _one_hot(feature: Feature, raw: Value) -> Value:
    fallback, dtype = feature.fallback, raw.type.dtype
    is_used = ops.constant(np.reshape(feature.shares, fallback.shape) > 0, dtype)
    entries = ops.reshape(_without_blanks(raw), (*raw.shape[:-1], *fallback.shape)) * is_used
    rest = 1 - ops.reduce_sum(entries, -1, keepdims=True)
    return ops.reshape(entries + rest * ops.constant(fallback, dtype), raw.shape)


def _date(feature: Feature, days: Value) -> Value:
    history, dtype, shape = feature.history, days.type.dtype, days.shape[-1:]
    if feature.pinned_time is not None:
        days = days - ops.remainder(days, 1) + ops.constant(feature.pinned_time, dtype)
    trend = _scaled(_with_constants(days, history.constants, shape), feature.scaling, shape)
    each = ops.expand_dims(days, -1)
    fixed = [feature.pinned_parts.get(period) for period in feature.periods]
    placed = _with_constants(each, fixed, (len(fixed),))
    if history.range and history.range.has_blanks:
        placed = ops.where(ops.equal(each, each), placed, each)
    angles = ops.remainder(placed / ops.constant(feature.periods, dtype), 1) * (2 * math.pi)
    pairs = ops.stack([ops.sin(angles), ops.cos(angles)], -1)
    return ops.concat([trend, ops.reshape(pairs, (*days.shape[:-1], -1))], -1)
