"""The `image` field."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nncli.data.chunks import Array, chunks
from nncli.data.column import Column
from nncli.data.encoders import base
from nncli.data.encoders.base import Context, Encoder, State
from nncli.data.pictures import loading, pixels
from nncli.data.pictures.files import PictureColumn
from nncli.data.pictures.pixels import Pixels, Size
from nncli.data.rows import Tensor
from nncli.recipe.field_options import ImageOptions
from nncli.recipe.field_spec import FieldSpec
from nncli.unknown import UNKNOWN


@dataclass(frozen=True)
class ImageEncoder(Encoder):
    type_name = "image"

    columns: tuple[str, ...]
    size: Size
    channels: int

    @classmethod
    def declare(
        cls, name: str, options: ImageOptions, scalar_cells: bool, masked: bool
    ) -> FieldSpec:
        size = options.height_and_width or (UNKNOWN, UNKNOWN)
        return FieldSpec(name, "number", (*size, options.channels or UNKNOWN))

    @classmethod
    def blank_rows(cls, column: Column) -> Array:
        return (PictureColumn.of(column) or column).missing()

    @classmethod
    def learn(
        cls, options: ImageOptions, columns: dict[str, Column], rows: Array, context: Context
    ) -> Self:
        (column,), size, channels = columns.values(), options.height_and_width, options.channels
        if files := _files(column, rows, context):
            size = size or loading.common_size(files, rows)
            return cls(tuple(columns), size, channels or loading.common_channels(files, rows))
        height, width, depth = pixels.stored_shape(column, size, channels)
        return cls(tuple(columns), size or (height, width), channels or depth)

    def lend(
        self, options: ImageOptions, columns: dict[str, Column], rows: Array, context: Context
    ) -> Self:
        size, channels = options.height_and_width or self.size, options.channels or self.channels
        return type(self)(tuple(columns), size, channels)

    def encode(self, columns: Sequence[Column], rows: Array, context: Context) -> dict[str, Tensor]:
        (column,) = columns
        if files := _files(column, rows, context):
            piece = loading.decode_files(files, rows, self.size, self.channels)
        else:
            piece = self._of_pixels(column, rows, context)
        shape = (*self.size, self.channels)
        return {context.name: Tensor([piece], shape, context.dtype, per_batch=True)}

    def _of_pixels(self, column: Column, rows: Array, context: Context) -> Pixels:
        shape = pixels.stored_shape(column, self.size, self.channels)
        values = column.values("number", rows)
        white = _white(column, values, rows, context)
        pictures = values.reshape(len(values), *shape)
        if shape[:2] != self.size:
            pictures, white = loading.resize_pixels(pictures, rows, white, self.size), 255
        return Pixels(pictures, white, self.channels)

    def spec(self, name: str, masked: bool) -> FieldSpec:
        return FieldSpec(name, "number", (*self.size, self.channels))

    def state(self) -> State:
        shape = [*self.size, self.channels]
        return {"type": self.type_name, "columns": list(self.columns), "shape": shape}

    @classmethod
    def from_state(cls, state: State) -> Self:
        (column,), (height, width, channels) = state["columns"], map(int, state["shape"])
        return cls((column,), (height, width), channels)


def _files(column: Column, rows: Array, context: Context) -> PictureColumn | None:
    if files := PictureColumn.of(column):
        base.check_blanks(files, files.missing(), rows, np.asarray, replace(context, masked=False))
    return files


def _white(column: Column, values: Array, rows: Array, context: Context) -> int:
    if white := pixels.white_level(values.dtype, chunks(values, rows)):
        return white
    base.check_blanks(column, values, rows, np.isnan, replace(context, masked=False))
    fault = column.find(
        values, rows, lambda batch: pixels.is_no_share(batch) & pixels.is_no_byte(batch)
    ) or column.find(values, rows, pixels.is_no_share)
    assert fault is not None
    raise fault.error(
        "is outside 0..1, and the pixels are not all whole numbers up to 255",
        "scale them to 0..1, save them as uint8 or uint16, or use a `number` field",
    )
