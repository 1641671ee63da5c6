"""This module encodes an `image` field, reading files or pixel arrays as floats in 0..1."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from nncli.data.encoders.base import Encoder, FieldData, State, to_state
from nncli.data.images import loading, pixels
from nncli.data.images.pixels import Pixels, PixelScale
from nncli.data.images.preprocessor import Preprocessor, read_preprocessor
from nncli.data.transforms import ElementMap, EncodedField
from nncli.diagnostics import NncliError
from nncli.recipe.field_options import ImageOptions
from nncli.recipe.field_spec import FieldSpec, StandardisedImageSpec
from nncli.sources.chunks import Array, chunks
from nncli.sources.columns.column import Column
from nncli.sources.columns.image_column import ImageColumn
from nncli.unknown import UNKNOWN
from nncli.wording import counted


@dataclass(frozen=True)
class ImageEncoder(Encoder):
    """An `ImageEncoder` brings every image to one `shape`, and scales its pixels."""

    type_name = "image"

    columns: Annotated[tuple[str, ...], Field(min_length=1, max_length=1)]
    shape: tuple[int, int, int]
    """Height, width and channels."""
    scale: Annotated[PixelScale, Field(exclude=True)] = field(default_factory=PixelScale)
    """The pixel values that are black and white."""
    preprocessor: Preprocessor | None = None
    """A pretrained model's own resizing and standardising."""
    stretches: bool = False
    """Whether nothing is cropped, because a mask has a class for every pixel."""

    @classmethod
    def declare(cls, name: str, options: ImageOptions, scalar_cells: bool) -> FieldSpec:
        size = options.height_and_width or (UNKNOWN, UNKNOWN)
        return FieldSpec(
            name, "number", (*size, 3 if options.preprocessor else options.channels or UNKNOWN)
        )

    @classmethod
    def blank_rows(cls, column: Column) -> Array:
        return (ImageColumn.of(column) or column).missing()

    @classmethod
    def fit(cls, options: ImageOptions, data: FieldData) -> Self:
        if options.preprocessor:
            preprocessor = read_preprocessor(options.preprocessor)
            fitted = cls(data.names, (*preprocessor.size, 3), _fit_scale(data), preprocessor)
            return fitted.share_with(options, data)
        size, channels = options.height_and_width, options.channels
        if files := _files(data):
            size = size or loading.common_size(files, data.rows)
            depth = channels or loading.common_channels(files, data.rows)
        else:
            height, width, depth = pixels.stored_shape(data.column, size, channels)
            size = size or (height, width)
        return cls(data.names, (*size, channels or depth), _fit_scale(data)).share_with(
            options, data
        )

    def share_with(self, options: ImageOptions, data: FieldData) -> Self:
        size, scale = options.height_and_width or self.shape[:2], self.scale
        if options.like and data.names != self.columns:  # a mask's depth may not be its photo's
            own = _fit_scale(data)
            scale = scale if own.levels and own.kinds == scale.kinds else own
        shared = replace(self, columns=data.names, scale=scale, stretches=options.has_aligned)
        if not (steps := self.preprocessor):
            return replace(shared, shape=(*size, options.channels or self.shape[2]))
        steps = replace(steps, resize=steps.size) if shared.stretches else steps
        return replace(shared, preprocessor=steps)

    def transform(self, data: FieldData) -> dict[str, EncodedField]:
        if files := _files(data):
            images = loading.decode_files(
                files, data.rows, self.shape, self.scale, self.preprocessor, self.stretches
            )
        else:
            images = self._from_arrays(data)
        if data.predicting and self.scale.levels and len(far := images.far_rows(data.rows)):
            row, count = data.column.origin.describe(int(far[0])), counted(len(far), "row")
            data.warn(
                f"{row}: the pixels are far outside the training range, "
                f"so the model extrapolates ({count} of `{data.column.name}`)",
                "check that the images were taken and saved as those of training were",
            )
        tensors = {data.name: EncodedField([images], self.shape, data.dtype, per_batch=True)}
        return tensors | self._originals(data, files) if self.stretches else tensors

    def _originals(self, data: FieldData, files: ImageColumn | None) -> dict[str, EncodedField]:
        """Return each image's own size and file, which a predicted mask takes on."""
        rows, count = data.rows.tolist(), data.column.origin.count
        if files:
            data.own_sizes.update(loading.own_sizes(files, data.rows))
        else:
            shape = pixels.stored_shape(data.column, self.shape[:2], self.shape[2])
            data.own_sizes.update(dict.fromkeys(rows, shape[:2]))
        sizes = np.zeros((count, 2), np.int64)
        sizes[rows] = [data.own_sizes[row] for row in rows]
        paths = np.array(files.paths if files else [""] * count, object)
        return {
            f"{data.name}.{key}": EncodedField(
                [ElementMap(values, np.asarray)], values.shape[1:], values.dtype.name, False
            )
            for key, values in {"own_size": sizes, "file": paths}.items()
        }

    def _from_arrays(self, data: FieldData) -> Pixels:
        """Read a column of pixel arrays, and resize them if necessary."""
        size, channels = self.shape[:2], self.shape[2]
        shape = pixels.stored_shape(data.column, size, channels)
        values = data.column.values("number", data.rows)
        images = Pixels(values.reshape(len(values), *shape), self._levels(values, data), channels)
        if self.preprocessor:
            return loading.preprocessed(images, data.rows, self.preprocessor)
        if shape[:2] == size:
            return images
        return loading.resized(images, data.rows, size, self.scale, self.stretches)

    def _levels(self, values: Array, data: FieldData) -> pixels.Levels:
        """Return the values of black and white in a column of pixel arrays."""
        if not (self.scale.levels or (self.scale.kinds and pixels.is_16_bit(values.dtype))):
            white = _white(values, data)
            # Floats that ran to 255 in training still do in images too dark to show it.
            is_ambiguous = (
                white == 1 and values.dtype.kind == "f" and self.scale.kinds == (pixels.COUNTS,)
            )
            is_counted = is_ambiguous and _pixel_range(values, data).kind == pixels.COUNTS
            return pixels.Levels(0, 255 if is_counted else white)
        if values.dtype.kind == "f":
            data.refuse_blanks(data.column, values, np.isnan)
        try:
            levels = self.scale.levels_of(_pixel_range(values, data))
        except pixels.ScaleError as error:
            problem, advice = error.args
            where = f"column `{data.column.name}` of {data.column.origin.files[0].name}"
            raise NncliError(f"{where} {problem}", help=advice) from None
        return pixels.Levels(0, 1) if values.dtype == bool else levels

    def spec(self, name: str) -> FieldSpec:
        if own := self.preprocessor:
            return StandardisedImageSpec(
                name, "number", self.shape, mean=own.mean, deviation=own.deviation
            )
        return FieldSpec(name, "number", self.shape)

    def state(self) -> State:
        """Store the scale whenever it records `kinds`, although `==` ignores those."""
        scale = {"levels": None} | to_state(self.scale)
        return super().state() | ({"scale": scale} if self.scale.kinds else {})


def _files(data: FieldData) -> ImageColumn | None:
    """Return the column as image files, none of them blank, or None if it holds pixel arrays."""
    if files := ImageColumn.of(data.column):
        data.refuse_blanks(files, files.missing(), np.asarray)
    return files


def _fit_scale(data: FieldData) -> PixelScale:
    if files := _files(data):
        return loading.common_scale(files, data.rows)
    values = data.column.values("number", data.rows)
    white, is_float = _white(values, data), values.dtype.kind == "f"
    is_faint = is_float and all(part.max() < 1 / pixels.DARK for part in chunks(values, data.rows))
    if is_faint or pixels.is_16_bit(values.dtype):
        return PixelScale.fit([_pixel_range(values, data)])
    return PixelScale(None, (pixels.COUNTS if is_float and white == 255 else pixels.BYTES,))


def _pixel_range(values: Array, data: FieldData) -> pixels.PixelRange:
    """Return the range of the colour channels of the rows."""
    parts = chunks(values, data.rows)
    if data.column.row_shape[2:] == (4,):  # leave out the alpha channel
        parts = (part.reshape(-1, 4)[:, :3] for part in parts)
    return pixels.PixelRange.of(values.dtype, parts)


def _white(values: Array, data: FieldData) -> int:
    """Return the value of white, 1 or 255, or name a pixel that fits neither."""
    if white := pixels.white_level(values.dtype, chunks(values, data.rows)):
        return white
    data.refuse_blanks(data.column, values, np.isnan)
    find = partial(data.column.find, values, data.rows)
    cell = find(lambda batch: pixels.is_not_unit_float(batch) & pixels.is_not_byte(batch))
    cell = cell or find(pixels.is_not_unit_float)
    assert cell is not None
    raise cell.error(
        "is outside 0..1, and the pixels are not all whole numbers up to 255",
        "scale them to 0..1, save them as uint8 or uint16, or use a `number` field",
    )
