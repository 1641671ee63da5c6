"""This module lists the columns that a model reads, each with its kind and its JSON Schema."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from nncli.data.encoders import (
    CategoryEncoder,
    Encoder,
    FeaturesEncoder,
    ImageEncoder,
    LanguageEncoder,
    MaskEncoder,
    MultiLabelEncoder,
    NumberEncoder,
    PretrainedTokensEncoder,
    TokensEncoder,
)
from nncli.data.encoders.column_stats import ColumnStats
from nncli.data.encoders.label_index import BLANK_LABEL
from nncli.data.encoders.text_feature import TextFeature
from nncli.inference.saved_model import SavedModel
from nncli.sources.source import normalized_name

Schema = dict[str, Any]
CellKind = Literal["number", "date", "text", "picture", "other"]

PICTURE: Schema = {"type": "string", "contentEncoding": "base64", "contentMediaType": "image/*"}

_LISTS = "A list, or a text that parts its elements as the training data did"
_MOST_LISTED = 1000  # classes in a schema
_PLAIN_NUMBER = r"([+-]?[0-9]{1,15}(\.[0-9]{0,15})?([eE][+-]?[0-9])?)"
_LOCAL_TIME = (  # JSON Schema's `date-time` needs a zone
    "^([1-9][0-9]{3}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)"
    "|(0[13578]|1[02])-31)|([1-9][0-9](0[48]|[2468][048]|[13579][26])|2000)-02-29)"
    r"[T ]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9](\.[0-9]{1,9})?)?$"
)
_LABEL: Schema = {"type": ["string", "number", "boolean", "null"]}


@dataclass(frozen=True)
class RequestColumn:
    """A `RequestColumn` says how a request gives the cells of one column."""

    name: str
    kind: CellKind
    """`other` cells go to the encoders as they are, and never with those of another request."""
    schema: Schema
    example: Any = None
    is_scalar: bool = True
    size: tuple[int, ...] = ()
    """The height and width to which a picture is resized."""


def input_columns(
    saved: SavedModel, fields: Collection[str], is_series: bool
) -> list[RequestColumn]:
    """Return the columns that `fields` read, and for a series those that group and order it."""
    columns = [
        column
        for name, encoder in saved.encoders.items()
        if name in fields
        for column in _columns_of(encoder, saved, name)
    ]
    found: dict[str, RequestColumn] = {}
    for column in columns:
        if found.setdefault(key := normalized_name(column.name), column).kind != column.kind:
            found[key] = _other(column.name)
    for name, meaning in ((saved.data.group, "series"), (saved.data.order, "time")):
        if is_series and name is not None:
            schema = {"type": ["string", "number"], "description": f"The row's {meaning}"}
            found.setdefault(normalized_name(name), RequestColumn(name, "other", schema, 1))
    return list(found.values())


def prompt_column(encoder: LanguageEncoder) -> RequestColumn:
    """Return the column of a language model's prompts."""
    if encoder.form != "chat":
        filled = {"type": _LABEL["type"][:-1], "minLength": 1}
        schema = _LABEL if encoder.form == "document" else filled
        return RequestColumn(encoder.columns[0], "text", schema, "Hi")
    keys = {"role": {"enum": ["system", "user", "assistant"]}, "content": {"type": "string"}}
    message = {"type": "object", "properties": keys, "required": list(keys)}
    question = {"properties": {"role": {"not": {"const": "assistant"}}}}
    schema = {"type": "array", "items": message, "contains": question}
    example = [{"role": "user", "content": "Hi"}]
    return RequestColumn(encoder.columns[0], "other", schema, example, is_scalar=False)


def _columns_of(encoder: Encoder, saved: SavedModel, field: str) -> Iterator[RequestColumn]:
    names, dtype = encoder.columns, saved.recipe.dtype
    masked = saved.data.masks(saved.data.original(field), field in saved.model.objective.targets)
    reads_lists = getattr(encoder, "lists", None) or getattr(encoder, "marks_words", False)
    if reads_lists or (isinstance(encoder, MultiLabelEncoder) and encoder.separator is not None):
        schema: Schema = {"type": ["array", "string", "null"], "description": _LISTS}
        yield RequestColumn(names[0], "other", schema, [], is_scalar=False)
    elif isinstance(encoder, MultiLabelEncoder) and len(names) == len(encoder.labels):
        flags = {"enum": [0, 1, False, True, *[None] * masked]}
        yield from (RequestColumn(name, "text", flags, 0) for name in names)
    elif isinstance(encoder, FeaturesEncoder):
        for each in encoder.features:
            if isinstance(each, TextFeature):
                column = RequestColumn(each.column, "text", _LABEL, (*each.labels, None)[0])
            elif each.kind == "date":
                column = _date(each.column, each)
            else:
                column = _number(each.column, each, dtype, may_be_blank=True)
            yield _shaped(column, each.shape)
    elif isinstance(encoder, NumberEncoder):
        for name, stats in zip(names, encoder.stats, strict=True):
            column = _number(name, stats, dtype, masked)
            yield _shaped(column, _cell_shape(len(names), encoder.source_shape))
    elif isinstance(encoder, CategoryEncoder):
        for at, name in enumerate(names):
            column = _category(name, encoder, at, masked)
            yield _shaped(column, _cell_shape(len(names), encoder.shape))
    elif isinstance(encoder, TokensEncoder | PretrainedTokensEncoder):
        yield from (RequestColumn(name, "text", _LABEL, "some text") for name in names)
    elif isinstance(encoder, ImageEncoder | MaskEncoder):
        pixels = {"type": "array", "description": "Pixels: [height, width] or with channels"}
        size = encoder.size if isinstance(encoder, MaskEncoder) else encoder.shape[:2]
        schema = {"anyOf": [PICTURE, pixels]}
        yield RequestColumn(names[0], "picture", schema, is_scalar=False, size=size)
    else:
        yield from map(_other, names)


def _other(name: str) -> RequestColumn:
    return RequestColumn(name, "other", {}, is_scalar=False)


def _number(name: str, stats: ColumnStats, dtype: str, may_be_blank: bool) -> RequestColumn:
    notation, blank = stats.trained_notation, ["null"] if may_be_blank else []
    if notation.needs_unit:
        description = f"An amount with its unit, which was `{notation.unit}` in training"
        return RequestColumn(
            name, "number", {"type": ["string", *blank], "description": description}
        )
    limit = min(float(np.finfo(dtype).max), 1e150)
    schema = {"type": ["number", "string", "boolean", *blank], "minimum": -limit, "maximum": limit}
    pattern = _PLAIN_NUMBER.replace(r"\.", ",") if notation.decimal == "," else _PLAIN_NUMBER
    pattern = f"^{pattern}{'?' * may_be_blank}$"
    example = (stats.range.low[0] + stats.range.high[0]) / 2 if stats.range else 0
    return RequestColumn(name, "number", schema | {"pattern": pattern}, float(f"{example:.6g}"))


def _date(name: str, stats: ColumnStats) -> RequestColumn:
    description = "A date or a time, in ISO 8601 or as the training data wrote it"
    zone = stats.trained_notation.zone
    forms: list[Schema] = [{"format": "date"}, {"pattern": _LOCAL_TIME}, {"format": "date-time"}]
    forms = forms[::2] if zone == "offset" else forms if zone == "utc" else forms[:2]
    each_form = [*({"type": "string"} | form for form in forms), {"enum": ["", None]}]
    schema = {"anyOf": each_form, "description": description}
    day = np.datetime64(int(stats.range.high[0]) if stats.range else 0, "D")
    return RequestColumn(name, "date", schema, str(day))


def _category(name: str, encoder: CategoryEncoder, at: int, masked: bool) -> RequestColumn:
    labels = encoder.classes[min(at, len(encoder.classes) - 1)]
    known: list[Any] = [x for x in labels if x != BLANK_LABEL]
    may_be_blank, example = masked or encoder.has_blank, (*known, None)[0]
    if encoder.unknown or len(known) > _MOST_LISTED:
        types = _LABEL["type"] if may_be_blank else _LABEL["type"][:-1]
        return RequestColumn(name, "text", {"type": types}, example)
    known += [int(x) for x in known if x.isascii() and x.isdigit() and str(int(x)) == x]
    known += [x == "true" for x in ("false", "true") if x in labels]
    return RequestColumn(name, "text", {"enum": [*known, None] if may_be_blank else known}, example)


def _cell_shape(columns: int, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return the shape of a cell of a field's columns, or None if the row's does not tell it."""
    if columns == 1:
        return None if shape == (1,) else shape
    return () if math.prod(shape) == columns else None


def _shaped(column: RequestColumn, shape: tuple[int, ...] | None) -> RequestColumn:
    """Return the column whose cells are arrays of the scalars that `column` has."""
    if shape == ():
        return column
    schema, example = column.schema, column.example
    for size in reversed(shape or ()):
        schema = {"type": "array", "items": schema, "minItems": size, "maxItems": size}
        example = [example] * size
    if shape is None:
        schema = {"anyOf": [schema, {"type": "array"}]}
    kind: CellKind = "number" if column.kind == "number" else "other"
    return RequestColumn(column.name, kind, schema, example, is_scalar=False)
