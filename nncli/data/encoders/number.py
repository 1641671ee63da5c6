"""This module encodes a `number` field: it reshapes the columns, and may normalise them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import Self

import numpy as np

from nncli.data.encoders.base import Encoder, FieldData, check_shape, declared_shape, map_checked
from nncli.data.encoders.column_stats import ColumnStats, NumericColumn, warn_of_outliers
from nncli.data.encoders.lists import ListLayout, declared_lists, training_elements
from nncli.data.statistics import Scaling
from nncli.data.transforms import ElementMap, EncodedField, ScaledNumbers
from nncli.diagnostics import NncliError
from nncli.recipe.field_options import NumberOptions
from nncli.recipe.field_spec import FieldSpec
from nncli.sources import large
from nncli.sources.chunks import Array, any_row, is_filled
from nncli.sources.columns.column import Column, Notation
from nncli.sources.source import normalized_name


@dataclass(frozen=True)
class NumberEncoder(Encoder):
    """A `NumberEncoder` gives the model `(value - offset) / scale`, in rows of `shape`."""

    type_name = "number"
    can_mask = True

    columns: tuple[str, ...]
    shape: tuple[int, ...]
    source_shape: tuple[int, ...]
    """A row's shape before the `shape` option was applied."""
    offset: tuple[float, ...]
    scale: tuple[float, ...]
    histories: tuple[ColumnStats, ...] = field(default=(), compare=False)
    """The record of each column. A model of format 1 has none."""
    log_shift: float | None = None
    """With `log`, the value is `log(cell + log_shift)`."""
    lists: ListLayout | None = None
    """If a cell is a list, how it is padded. The other attributes describe one element."""

    def __post_init__(self) -> None:
        if not self.scaling.fits(math.prod(self.shape)) or len(self.stats) != len(self.columns):
            raise ValueError("the scaling or the ranges do not fit the columns")

    @property
    def scaling(self) -> Scaling:
        return Scaling(self.offset, self.scale)

    @property
    def stats(self) -> tuple[ColumnStats, ...]:
        """The record of each column, which is empty in a model of format 1."""
        return self.histories or (ColumnStats(),) * len(self.columns)

    @classmethod
    def declare(cls, name: str, options: NumberOptions, scalar_cells: bool) -> FieldSpec:
        shape = _reshaped(declared_shape(options.columns, scalar_cells), options)
        return declared_lists(FieldSpec(name, "number", shape), options)

    @classmethod
    def blank_rows(cls, column: Column) -> Array:
        return column.missing()

    @classmethod
    def fit(cls, options: NumberOptions, data: FieldData) -> Self:
        cells, data = data, training_elements(options, data)
        arrays = map_checked(lambda column: column.values("number", data.rows), data.columns)
        if data.masked and not any(any_row(values, data.rows, is_filled) for values in arrays):
            raise data.all_blank_error()
        parts, shift = [Scaling()], None
        if options.log:
            has_zeros = (any_row(x, data.layout_rows, np.logical_not) for x in arrays)
            shift = float(any(has_zeros))
            arrays = map_checked(partial(_logarithm, shift, data), data.columns, arrays)
        if (method := options.normalize) != "none":
            parts = [Scaling.fit(values, data.rows, method) for values in arrays]
        offset = tuple(x for part in parts for x in part.offset)
        scale = tuple(x for part in parts for x in part.scale)
        unbound = cls((), (len(offset),), (), offset, scale, log_shift=shift)
        return unbound.share_with(options, cells)  # which records the columns

    def share_with(self, options: NumberOptions, data: FieldData) -> Self:
        is_own = self.columns == data.names or not options.like
        lists = ListLayout.of(options, data, self.lists if is_own else None)
        data = training_elements(options, data)
        known = dict(zip(map(normalized_name, self.columns), self.stats, strict=True))

        def column_stats(column: Column) -> ColumnStats:
            if earlier := known.get(normalized_name(column.name)):
                return earlier.widened(column, "number", data)
            shape = options.shape or (() if options.columns else column.row_shape)
            shape = shape if math.prod(shape) == column.width else ()  # only if it fills the row
            return ColumnStats().recorded(column, "number", data, shape)

        stats = tuple(map_checked(column_stats, data.columns))
        source_shape = data.row_shape(bool(options.columns))
        shape = _reshaped(source_shape, options) or ()
        if not self.scaling.fits(math.prod(shape)):
            raise NncliError(
                f"`{data.name}` has the shape {list(shape)}, "
                f"but the scaling that it shares is for {list(self.shape)}",
                help="give it as many elements, or a `normalize` of its own",
            )
        own = replace(self, columns=data.names, shape=shape, histories=stats, lists=lists)
        return replace(own, source_shape=source_shape)

    def with_options(self, options: object) -> Self:
        return replace(self, lists=self.lists.with_options(options)) if self.lists else self

    @property
    def constants(self) -> tuple[float | None, ...]:
        """The `ColumnStats.constants` of all the columns, as one row."""
        if len(self.stats) == 1 or not any(stats.constants for stats in self.stats):
            return self.stats[0].constants
        ranges = [stats.range for stats in self.stats if stats.range]
        row = tuple(x for each in ranges for x in each.constants or [None] * len(each.low))
        return row if len(row) == math.prod(self.shape) else ()

    def notation(self, column: str) -> Notation:
        return self.stats[self._column_indices[column]].trained_notation

    def pinned(self, is_pinned: bool) -> Self:
        return replace(self, histories=tuple(stats.pinned(is_pinned) for stats in self.histories))

    def _encoding_key(self) -> object:
        return self, [stats.encoding_key for stats in self.stats]

    def transform(self, data: FieldData) -> dict[str, EncodedField]:
        if self.lists:
            return self.lists.transform(replace(self, lists=None), data)
        parsed: list[NumericColumn] = []

        def scaled(column: Column, stats: ColumnStats, end: int) -> ScaledNumbers:
            if stats.range and not stats.range.fits(column.width):
                raise NncliError(
                    f"column `{column.name}` has {column.width} elements a row, "
                    f"but it had {len(stats.range.low)} in training",
                    help="give rows of the same shape",
                )
            values = column.values("number", data.rows, stats.trained_notation)
            has_blanks = data.check_finite(column, values)
            if has_blanks and not data.masked:
                data.refuse_blanks(column, values, np.isnan)
            parsed.append((column, values, stats))
            scaling, constants = self.scaling.sliced(end - column.width, end), stats.constants
            if (shift := self.log_shift) is not None:
                values = _logarithm(shift, data, column, values)
                constants = tuple(x if x is None else math.log(x + shift) for x in constants)
            transform = ScaledNumbers(values, scaling, constants, has_blanks=has_blanks)
            return transform.of_column(column.name)

        check_shape(data.columns, self.source_shape, self.shape)
        ends = accumulate(column.width for column in data.columns)
        transforms = map_checked(scaled, data.columns, self.stats, ends)
        warn_of_outliers(parsed, data)
        known = [ElementMap(x.values, np.isfinite, column=x.column) for x in transforms]
        return self._encoded_fields(data, transforms, known)

    def inverse_transform(self, values: Array) -> Array:
        """Convert rows from the model's units back to those of the columns, as float64."""
        offset, scale = self.scaling.arrays(self.shape)
        unscaled = np.asarray(values, np.float64) * scale + offset
        return np.asarray(unscaled if self.log_shift is None else np.exp(unscaled) - self.log_shift)

    def spec(self, name: str) -> FieldSpec:
        spec = FieldSpec(name, "number", self.shape)
        return self.lists.spec(spec) if self.lists else spec


def _logarithm(shift: float, data: FieldData, column: Column, values: Array) -> Array:
    if cell := column.find(values, data.rows, lambda batch: batch <= -shift):
        raise cell.error("has no logarithm", f"correct it, or remove `log` from `{data.name}`")
    return large.rowwise(partial(_shifted_log, shift), values)


def _shifted_log(shift: float, values: Array) -> Array:
    with np.errstate(all="ignore"):  # other rows may hold anything
        return np.asarray(np.log(values + np.float64(shift)))


def _reshaped(found: tuple[int, ...] | None, options: NumberOptions) -> tuple[int, ...] | None:
    if options.shape is None:
        return found
    if found is not None and math.prod(found) != math.prod(options.shape):
        raise NncliError(
            f"`shape` {list(options.shape)} needs {math.prod(options.shape)} elements a row, "
            f"but the data has {math.prod(found)}",
            options.span("shape"),
            help="change `shape`, or the field's columns",
        )
    return options.shape
