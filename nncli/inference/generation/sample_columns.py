"""This module turns a sample back into its field's columns and units, or into pictures."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nncli.data.encoders import (
    CategoryEncoder,
    Encoder,
    FeaturesEncoder,
    ImageEncoder,
    NumberEncoder,
    TokensEncoder,
)
from nncli.data.encoders.numeric_feature import DAY, NumericFeature
from nncli.data.statistics import SQUASH, Scaling, ValueRange
from nncli.inference.saved_model import SavedModel
from nncli.ir.types import Array, Shape
from nncli.model.samples import is_picture
from nncli.sources import large

_Convert = Callable[[Array], Array]
"""A function from a column's encoded elements, along the last axis, to those of its cell."""

_SECONDS_A_DAY = 86_400
_DAYS = -719_162, 2_932_896  # the years 1 to 9999, counted from 1970


@dataclass(frozen=True)
class _EncodedColumn:
    """An `_EncodedColumn` is `width` consecutive elements of its field."""

    name: str
    width: int
    cell: Shape
    convert: _Convert
    range: ValueRange | None = None


class SampleDecoder:
    """A `SampleDecoder` decodes the rows of one sample. One that is no field stays as computed."""

    def __init__(self, saved: SavedModel, name: str, shape: Shape) -> None:
        self.name, self.shape = name, shape
        encoder, spec = saved.encoders.get(name), saved.model_spec.specs.get(name)
        self._window = spec.window_shape if spec else ()
        own = spec.shape if spec and spec.shape is not None else shape
        self._columns = list(_columns(name, encoder, own[len(self._window) :]))
        self._width = math.prod(own[len(self._window) :])
        self.classes = spec.classes if spec and spec.kind == "category" else None
        is_numbers = not self.classes and all(x.width == math.prod(x.cell) for x in self._columns)
        pictures = [x for x in (shape, own) if is_picture(x) and is_numbers]
        self.picture_shape = pictures[0] if pictures else None
        """The height, width and channels, if the sample or its field has such a shape."""

    def columns(self, rows: Array) -> list[tuple[str, Array]]:
        """Return each column's name and cells. Large `rows` are converted as they are read."""
        found, start = [], 0
        for column in self._columns:
            cells = partial(_cells, (*self._window, self._width), start, column)
            found.append((column.name, large.rowwise(cells, rows)))
            start += column.width
        return found

    def pictures(self, rows: Array) -> Array:
        """Return uint8 pictures. The training rows' range, or else 0..1, is black to white."""
        assert self.picture_shape
        cells = [x.reshape(len(rows), *self._window, -1) for _, x in self.columns(rows)]
        ranges = [column.range for column in self._columns if column.range]
        black = min((min(each.low) for each in ranges), default=0)
        white = max((max(each.high) for each in ranges), default=1)
        shades = (np.concatenate(cells, -1, dtype=float) - black) / (white - black or 1)
        pixels: Array = np.rint(255 * shades.clip(0, 1)).astype(np.uint8)
        return pixels.reshape(-1, *self.picture_shape)


def _cells(layout: Shape, start: int, column: _EncodedColumn, rows: Array) -> Array:
    elements = rows.reshape(len(rows), *layout)[..., start : start + column.width]
    with np.errstate(all="ignore"):
        return column.convert(elements).reshape(*elements.shape[:-1], *column.cell)


def _columns(name: str, encoder: Encoder | None, shape: Shape) -> Iterator[_EncodedColumn]:
    size = math.prod(shape)
    if isinstance(encoder, NumberEncoder):
        yield from _number_columns(name, encoder)
    elif isinstance(encoder, FeaturesEncoder):
        for x in (feature for feature in encoder.features if feature.width):
            if isinstance(x, NumericFeature):
                yield _EncodedColumn(x.column, x.width, x.shape, partial(_feature, x), x.range)
            else:
                yield _EncodedColumn(
                    x.column, x.width, x.shape, partial(_hottest, np.array(x.labels))
                )
    elif isinstance(encoder, CategoryEncoder | TokensEncoder):
        for own, cell in _cell_shapes(name, encoder.columns, shape):
            yield _EncodedColumn(own, math.prod(cell), cell, np.array(encoder.labels).take)
    elif isinstance(encoder, ImageEncoder) and (given := encoder.preprocessor):
        offset, scale = (x * (size // len(x)) for x in (given.mean, given.deviation))
        convert = partial(_numbers, Scaling(offset, scale), None)
        yield _EncodedColumn(encoder.columns[0], size, shape, convert)
    else:
        own = encoder.columns[0] if isinstance(encoder, ImageEncoder) else name
        yield _EncodedColumn(own, size, shape, np.asarray)


def _cell_shapes(field: str, columns: Sequence[str], shape: Shape) -> list[tuple[str, Shape]]:
    """Divide a row among its columns. Several that hold arrays stay together, as their field."""
    if len(columns) == math.prod(shape):
        return [(name, ()) for name in columns]
    return [(columns[0] if len(columns) == 1 else field, shape)]


def _number_columns(field: str, encoder: NumberEncoder) -> Iterator[_EncodedColumn]:
    cells = _cell_shapes(field, encoder.columns, encoder.source_shape)
    for at, ((name, cell), stats) in enumerate(zip(cells, encoder.stats, strict=False)):
        width = math.prod(cell)
        convert = partial(_numbers, encoder.scaling.sliced(at, at + width), encoder.log_shift)
        yield _EncodedColumn(name, width, cell, convert, stats.range)


def _numbers(scaling: Scaling, log_shift: float | None, elements: Array) -> Array:
    offset, scale = scaling.arrays((-1,))
    numbers = elements.astype(np.float64) * scale + offset
    return np.asarray(numbers if log_shift is None else np.exp(numbers) - log_shift)


def _feature(feature: NumericFeature, elements: Array) -> Array:
    """Return a feature's numbers or dates, with a blank where its flag is set."""
    size = math.prod(feature.shape)
    scaled = elements[..., :size].astype(np.float64)
    if feature.limits:
        unsquashed = scaled / np.sqrt(np.maximum(1 - np.square(scaled / SQUASH), 0))
        scaled = np.clip(unsquashed, *np.transpose(feature.limits))
    numbers = _numbers(feature.scaling, None, scaled)
    if feature.has_flags:
        numbers[elements[..., -size:] > 0.5] = np.nan
    if feature.kind == "number":
        return numbers
    unit, a_day = ("s", _SECONDS_A_DAY) if DAY in feature.periods else ("D", 1)
    return np.asarray(np.rint(numbers.clip(*_DAYS) * a_day).astype(f"datetime64[{unit}]"))


def _hottest(labels: Array, elements: Array) -> Array:
    """Return the label with the greatest element in each one-hot vector."""
    *outer, width = elements.shape
    vectors = elements.reshape(*outer, width // len(labels), len(labels))
    return np.asarray(labels.take(vectors.argmax(-1)))
