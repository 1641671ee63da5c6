"""What stands between a file's inputs and outputs and the model's: scaling, and a description."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from nncli.data.encoders import (
    CategoryEncoder,
    Encoder,
    FeaturesEncoder,
    NumberEncoder,
    TokensEncoder,
)
from nncli.data.encoders.features import Feature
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


def _features(encoder: FeaturesEncoder, raw: Value) -> Value:
    """The whole vector is scaled at once, and each date's waves are then put in behind it."""
    offset, scale = np.zeros(raw.shape[-1]), np.ones(raw.shape[-1])
    waves = {}
    for feature, start in _starts(encoder):
        place = slice(start, start + _raw_width(feature))
        offset[place], scale[place] = feature.scaling.offset, feature.scaling.scale
        if feature.periods:
            waves[place.stop] = _waves(ops.slice_axis(raw, -1, place), feature.periods)
    scaled = _scaled(raw, Scaling(tuple(offset), tuple(scale)), raw.shape[-1:])
    parts, done = [], 0
    for stop, added in waves.items():
        parts += [ops.slice_axis(scaled, -1, slice(done, stop)), added]
        done = stop
    if done < raw.shape[-1]:
        parts.append(ops.slice_axis(scaled, -1, slice(done, None)))
    return ops.concat(parts, -1) if waves else scaled


def _waves(days: Value, periods: tuple[float, ...]) -> Value:
    turns = ops.expand_dims(days, -1) / ops.constant(periods, days.type.dtype)
    angles = ops.remainder(turns, 1) * (2 * math.pi)
    pairs = ops.stack([ops.sin(angles), ops.cos(angles)], -1)
    return ops.reshape(pairs, (*days.shape[:-1], -1))
