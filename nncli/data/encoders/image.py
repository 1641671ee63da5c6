"""The `image` field."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nncli.data.encoders import base
from nncli.data.encoders.base import Encoder, FieldContext, State
from nncli.data.images import loading, pixels
from nncli.data.images.pixels import Pixels, Size
from nncli.data.images.scale import (
    BYTES,
    COUNTS,
    DARK,
    Levels,
    PixelRange,
    PixelScale,
    ScaleError,
    is_16_bit,
)
from nncli.data.rows import EncodedField
from nncli.diagnostics import NncliError
from nncli.recipe.field_options import ImageOptions
from nncli.recipe.field_spec import FieldSpec
from nncli.sources.chunks import Array, chunks
from nncli.sources.columns.column import Column
from nncli.sources.columns.image_column import ImageColumn
from nncli.unknown import UNKNOWN
from nncli.wording import counted


@dataclass(frozen=True)
class ImageEncoder(Encoder):
    type_name = "image"

    columns: tuple[str, ...]
    size: Size
    channels: int
    scale: PixelScale

    @classmethod
    def declare(
        cls, name: str, options: ImageOptions, scalar_cells: bool, masked: bool
    ) -> FieldSpec:
        size = options.height_and_width or (UNKNOWN, UNKNOWN)
        return FieldSpec(name, "number", (*size, options.channels or UNKNOWN))

    @classmethod
    def blank_rows(cls, column: Column) -> Array:
        return (ImageColumn.of(column) or column).missing()

    @classmethod
    def fit(
        cls, options: ImageOptions, columns: dict[str, Column], rows: Array, context: FieldContext
    ) -> Self:
        (column,), size, channels = columns.values(), options.height_and_width, options.channels
        if files := _files(column, rows, context):
            size = size or loading.common_size(files, rows)
            depth = channels or loading.common_channels(files, rows)
        else:
            height, width, depth = pixels.stored_shape(column, size, channels)
            size = size or (height, width)
        return cls(tuple(columns), size, channels or depth, _learned_scale(column, rows, context))

    def share_with(
        self, options: ImageOptions, columns: dict[str, Column], rows: Array, context: FieldContext
    ) -> Self:
        size, channels = options.height_and_width or self.size, options.channels or self.channels
        (column,), scale = columns.values(), self.scale
        if options.like and tuple(columns) != self.columns:  # a mask's depth may not be its photo's
            own = _learned_scale(column, rows, context)
            scale = scale if own.levels and own.kinds == scale.kinds else own
        return type(self)(tuple(columns), size, channels, scale)

    def transform(
        self, columns: Sequence[Column], rows: Array, context: FieldContext
    ) -> dict[str, EncodedField]:
        (column,) = columns
        if files := _files(column, rows, context):
            piece = loading.decode_files(files, rows, self.size, self.channels, self.scale)
        else:
            piece = self._of_pixels(column, rows, context)
        if context.predicting and self.scale.levels and len(far := piece.far_rows(rows)):
            context.warn(
                f"{column.origin.describe(int(far[0]))}: the pixels are far outside the training "
                f"range, so the model extrapolates ({counted(len(far), 'row')} of `{column.name}`)",
                "check that the pictures were taken and saved as those of training were",
            )
        shape = (*self.size, self.channels)
        return {context.name: EncodedField([piece], shape, context.dtype, per_batch=True)}

    def _of_pixels(self, column: Column, rows: Array, context: FieldContext) -> Pixels:
        shape = pixels.stored_shape(column, self.size, self.channels)
        values = column.values("number", rows)
        levels = self._levels(column, values, rows, context)
        pictures = values.reshape(len(values), *shape)
        if shape[:2] != self.size:
            return loading.resize_pixels(
                pictures, rows, levels, self.size, self.channels, self.scale
            )
        return Pixels(pictures, levels, self.channels)

    def _levels(self, column: Column, values: Array, rows: Array, context: FieldContext) -> Levels:
        if not (self.scale.levels or (self.scale.kinds and is_16_bit(values.dtype))):
            white = _white(column, values, rows, context)
            # Floats that counted to 255 in training still do in pictures too dark to show it.
            is_doubtful = white == 1 and values.dtype.kind == "f" and self.scale.kinds == (COUNTS,)
            is_counted = is_doubtful and _extent(column, values, rows).kind == COUNTS
            return Levels(0, 255 if is_counted else white)
        if values.dtype.kind == "f":
            base.check_blanks(column, values, rows, np.isnan, replace(context, masked=False))
        try:
            levels = self.scale.levels_of(_extent(column, values, rows))
        except ScaleError as error:
            problem, advice = error.args
            place = f"column `{column.name}` of {column.origin.files[0].name}"
            raise NncliError(f"{place} {problem}", help=advice) from None
        return Levels(0, 1) if values.dtype == bool else levels

    def spec(self, name: str, masked: bool) -> FieldSpec:
        return FieldSpec(name, "number", (*self.size, self.channels))

    def state(self) -> State:
        shape = [*self.size, self.channels]
        return {
            "type": self.type_name,
            "columns": list(self.columns),
            "shape": shape,
            **self.scale.state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        (column,), (height, width, channels) = state["columns"], map(int, state["shape"])
        return cls((column,), (height, width), channels, PixelScale.from_state(state))


def _files(column: Column, rows: Array, context: FieldContext) -> ImageColumn | None:
    if files := ImageColumn.of(column):
        base.check_blanks(files, files.missing(), rows, np.asarray, replace(context, masked=False))
    return files


def _learned_scale(column: Column, rows: Array, context: FieldContext) -> PixelScale:
    if files := _files(column, rows, context):
        return loading.common_scale(files, rows)
    values = column.values("number", rows)
    white, is_float = _white(column, values, rows, context), values.dtype.kind == "f"
    is_faint = is_float and all(part.max() < 1 / DARK for part in chunks(values, rows))
    if is_faint or is_16_bit(values.dtype):
        return PixelScale.fit([_extent(column, values, rows)])
    return PixelScale(None, (COUNTS if is_float and white == 255 else BYTES,))


def _extent(column: Column, values: Array, rows: Array) -> PixelRange:
    parts = chunks(values, rows)
    if column.row_shape[2:] == (4,):  # opacity is no count of light
        parts = (part.reshape(-1, 4)[:, :3] for part in parts)
    return PixelRange.of(values.dtype, parts)


def _white(column: Column, values: Array, rows: Array, context: FieldContext) -> int:
    if white := pixels.white_level(values.dtype, chunks(values, rows)):
        return white
    base.check_blanks(column, values, rows, np.isnan, replace(context, masked=False))
    fault = column.find(
        values, rows, lambda batch: pixels.is_not_unit_float(batch) & pixels.is_not_byte(batch)
    ) or column.find(values, rows, pixels.is_not_unit_float)
    assert fault is not None
    raise fault.error(
        "is outside 0..1, and the pixels are not all whole numbers up to 255",
        "scale them to 0..1, save them as uint8 or uint16, or use a `number` field",
    )
