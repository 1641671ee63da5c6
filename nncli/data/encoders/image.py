"""The encoder of an `image` field, which reads image files or pixel arrays as floats in 0..1."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from nncli.data.encoders import checks
from nncli.data.encoders.base import Columns, Encoder, FieldContext, State, to_state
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
    """An `ImageEncoder` brings every image to one `shape`, and scales its pixels."""

    type_name = "image"

    columns: tuple[str]
    shape: tuple[int, int, int]
    """Height, width and channels."""
    scale: Annotated[PixelScale, Field(exclude=True)] = field(default_factory=PixelScale)
    """The pixel values that are black and white."""

    @property
    def size(self) -> Size:
        return self.shape[:2]

    @property
    def channels(self) -> int:
        return self.shape[2]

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
        cls, options: ImageOptions, columns: Columns, rows: Array, context: FieldContext
    ) -> Self:
        ((name, column),) = columns.items()
        size, channels = options.height_and_width, options.channels
        if files := _files(column, rows, context):
            size = size or loading.common_size(files, rows)
            depth = channels or loading.common_channels(files, rows)
        else:
            height, width, depth = pixels.stored_shape(column, size, channels)
            size = size or (height, width)
        return cls((name,), (*size, channels or depth), _fit_scale(column, rows, context))

    def share_with(
        self, options: ImageOptions, columns: Columns, rows: Array, context: FieldContext
    ) -> Self:
        size, channels = options.height_and_width or self.size, options.channels or self.channels
        ((name, column),), scale = columns.items(), self.scale
        if options.like and (name,) != self.columns:  # a mask's depth may not be its photo's
            own = _fit_scale(column, rows, context)
            scale = scale if own.levels and own.kinds == scale.kinds else own
        return type(self)((name,), (*size, channels), scale)

    def transform(
        self, columns: Sequence[Column], rows: Array, context: FieldContext
    ) -> dict[str, EncodedField]:
        (column,) = columns
        if files := _files(column, rows, context):
            images = loading.decode_files(files, rows, self.size, self.channels, self.scale)
        else:
            images = self._from_arrays(column, rows, context)
        if context.predicting and self.scale.levels and len(far := images.far_rows(rows)):
            context.warn(
                f"{column.origin.describe(int(far[0]))}: the pixels are far outside the training "
                f"range, so the model extrapolates ({counted(len(far), 'row')} of `{column.name}`)",
                "check that the images were taken and saved as those of training were",
            )
        return {context.name: EncodedField([images], self.shape, context.dtype, per_batch=True)}

    def _from_arrays(self, column: Column, rows: Array, context: FieldContext) -> Pixels:
        """Read a column of pixel arrays, and resize them if necessary."""
        shape = pixels.stored_shape(column, self.size, self.channels)
        values = column.values("number", rows)
        levels = self._levels(column, values, rows, context)
        images = values.reshape(len(values), *shape)
        if shape[:2] != self.size:
            return loading.resize_pixels(images, rows, levels, self.size, self.channels, self.scale)
        return Pixels(images, levels, self.channels)

    def _levels(self, column: Column, values: Array, rows: Array, context: FieldContext) -> Levels:
        """Return the values of black and white in a column of pixel arrays."""
        if not (self.scale.levels or (self.scale.kinds and is_16_bit(values.dtype))):
            white = _white(column, values, rows, context)
            # Floats that ran to 255 in training still do in images too dark to show it.
            is_ambiguous = white == 1 and values.dtype.kind == "f" and self.scale.kinds == (COUNTS,)
            is_counted = is_ambiguous and _pixel_range(column, values, rows).kind == COUNTS
            return Levels(0, 255 if is_counted else white)
        if values.dtype.kind == "f":
            checks.refuse_blanks(column, values, rows, np.isnan, context)
        try:
            levels = self.scale.levels_of(_pixel_range(column, values, rows))
        except ScaleError as error:
            problem, advice = error.args
            where = f"column `{column.name}` of {column.origin.files[0].name}"
            raise NncliError(f"{where} {problem}", help=advice) from None
        return Levels(0, 1) if values.dtype == bool else levels

    def spec(self, name: str, masked: bool) -> FieldSpec:
        return FieldSpec(name, "number", self.shape)

    def state(self) -> State:
        """Store the scale whenever it records `kinds`, although `==` ignores those."""
        scale = {"levels": None} | to_state(self.scale)
        return super().state() | ({"scale": scale} if self.scale.kinds else {})


def _files(column: Column, rows: Array, context: FieldContext) -> ImageColumn | None:
    """Return the column as image files, none of them blank, or None if it holds pixel arrays."""
    if files := ImageColumn.of(column):
        checks.refuse_blanks(files, files.missing(), rows, np.asarray, context)
    return files


def _fit_scale(column: Column, rows: Array, context: FieldContext) -> PixelScale:
    if files := _files(column, rows, context):
        return loading.common_scale(files, rows)
    values = column.values("number", rows)
    white, is_float = _white(column, values, rows, context), values.dtype.kind == "f"
    is_faint = is_float and all(part.max() < 1 / DARK for part in chunks(values, rows))
    if is_faint or is_16_bit(values.dtype):
        return PixelScale.fit([_pixel_range(column, values, rows)])
    return PixelScale(None, (COUNTS if is_float and white == 255 else BYTES,))


def _pixel_range(column: Column, values: Array, rows: Array) -> PixelRange:
    """Return the range of the colour channels of `rows`."""
    parts = chunks(values, rows)
    if column.row_shape[2:] == (4,):  # leave out the alpha channel
        parts = (part.reshape(-1, 4)[:, :3] for part in parts)
    return PixelRange.of(values.dtype, parts)


def _white(column: Column, values: Array, rows: Array, context: FieldContext) -> int:
    """Return the value of white, 1 or 255, or name a pixel that fits neither."""
    if white := pixels.white_level(values.dtype, chunks(values, rows)):
        return white
    checks.refuse_blanks(column, values, rows, np.isnan, context)
    cell = column.find(
        values, rows, lambda batch: pixels.is_not_unit_float(batch) & pixels.is_not_byte(batch)
    ) or column.find(values, rows, pixels.is_not_unit_float)
    assert cell is not None
    raise cell.error(
        "is outside 0..1, and the pixels are not all whole numbers up to 255",
        "scale them to 0..1, save them as uint8 or uint16, or use a `number` field",
    )
