"""The `number` field."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Self

import numpy as np

from nncli.data.encoders import base
from nncli.data.encoders.base import Encoder, FieldContext, State
from nncli.data.encoders.column_stats import ColumnHistory, warn_of_strays
from nncli.data.rows import EncodedField
from nncli.data.scaling import Scaling
from nncli.data.transforms import Known, Scaled
from nncli.diagnostics import NncliError
from nncli.recipe.field_options import NumberOptions
from nncli.recipe.field_spec import FieldSpec
from nncli.sources.chunks import Array, rows_where
from nncli.sources.columns.column import Column
from nncli.sources.columns.notation import Notation
from nncli.sources.source import normalized_name


@dataclass(frozen=True)
class NumberEncoder(Encoder):
    type_name = "number"

    columns: tuple[str, ...]
    shape: tuple[int, ...]
    source_shape: tuple[int, ...]
    """A row's shape before the `shape` option was applied."""
    scaling: Scaling
    histories: tuple[ColumnHistory, ...] = field(compare=False)
    """There is one for each column."""

    @classmethod
    def declare(
        cls, name: str, options: NumberOptions, scalar_cells: bool, masked: bool
    ) -> FieldSpec:
        shape = _reshaped(base.declared_shape(options.columns, scalar_cells), options)
        return FieldSpec(name, "number", shape, masked=masked)

    @classmethod
    def blank_rows(cls, column: Column) -> Array:
        return column.missing()

    @classmethod
    def fit(
        cls, options: NumberOptions, columns: dict[str, Column], rows: Array, context: FieldContext
    ) -> Self:
        values = base.map_checked(lambda column: column.values("number", rows), columns.values())
        if context.masked and not any(
            rows_where(each, rows, lambda batch: ~np.isnan(batch)).any() for each in values
        ):
            raise base.nothing_to_learn(context)
        scaling = Scaling()
        if (method := options.normalize) != "none":
            scaling = Scaling.joined(Scaling.fit(each, rows, method) for each in values)
        histories = [_history(column, options, rows, context) for column in columns.values()]
        return cls._over(options, columns, scaling, histories)

    def share_with(
        self, options: NumberOptions, columns: dict[str, Column], rows: Array, context: FieldContext
    ) -> Self:
        known = dict(zip(map(normalized_name, self.columns), self.histories, strict=True))

        def history(column: Column) -> ColumnHistory:
            if earlier := known.get(normalized_name(column.name)):
                values = column.values("number", rows, earlier.notation)
                return earlier.continued(values, rows, context)
            return _history(column, options, rows, context)

        other = self._over(
            options, columns, self.scaling, base.map_checked(history, columns.values())
        )
        if len(self.scaling.offset) not in (1, math.prod(other.shape)):
            raise NncliError(
                f"`{context.name}` has the shape {list(other.shape)}, "
                f"but the scaling that it shares is for {list(self.shape)}",
                help="give it as many entries, or a `normalize` of its own",
            )
        return other

    @classmethod
    def _over(
        cls,
        options: NumberOptions,
        columns: dict[str, Column],
        scaling: Scaling,
        histories: Sequence[ColumnHistory],
    ) -> Self:
        source_shape = base.natural_shape(columns.values(), bool(options.columns))
        shape = _reshaped(source_shape, options) or ()
        return cls(tuple(columns), shape, source_shape, scaling, tuple(histories))

    @property
    def constants(self) -> tuple[float | None, ...]:
        """These are `ColumnHistory.constants` of the whole row."""
        if len(self.histories) == 1 or not any(each.constants for each in self.histories):
            return self.histories[0].constants
        ranges = [each.range for each in self.histories if each.range]
        found = tuple(x for each in ranges for x in each.constants or [None] * len(each.low))
        return found if len(found) == math.prod(self.shape) else ()

    def notation(self, column: str) -> Notation:
        return self.histories[self.columns.index(column)].notation

    def pinned(self, is_pinned: bool) -> Self:
        histories = tuple(replace(each, is_pinned=is_pinned) for each in self.histories)
        return replace(self, histories=histories)

    def encodes_as(self, other: Encoder) -> bool:
        return (
            isinstance(other, NumberEncoder)
            and (self, self.constants) == (other, other.constants)
            and [x.notation for x in self.histories] == [x.notation for x in other.histories]
        )

    def transform(
        self, columns: Sequence[Column], rows: Array, context: FieldContext
    ) -> dict[str, EncodedField]:
        def piece(column: Column, history: ColumnHistory, end: int) -> Scaled:
            if history.range and not history.range.fits(column.width):
                raise NncliError(
                    f"column `{column.name}` has {column.width} entries a row, "
                    f"but it had {len(history.range.low)} in training",
                    help="give rows of the same shape",
                )
            values = column.values("number", rows, history.notation)
            if has_blanks := base.check_finite(column, values, rows, context.dtype):
                base.check_blanks(column, values, rows, np.isnan, context)
            scaling = self.scaling.of_entries(end - column.width, end)
            return Scaled(values, scaling, history.constants, has_blanks=has_blanks)

        base.check_shape(columns, self.source_shape, self.shape)
        ends = accumulate(column.width for column in columns)
        pieces = base.map_checked(piece, columns, self.histories, ends)
        values = [each.values for each in pieces]
        warn_of_strays(zip(columns, values, self.histories, strict=True), rows, context)
        known = [Known(each.values, np.isnan) for each in pieces]
        spec = self.spec(context.name, context.masked)
        return base.tensors(columns, spec, context, pieces, known)

    def inverse_transform(self, values: Array) -> Array:
        """Rows in the model's units, back in the column's own, as float64."""
        shape = self.shape if len(self.scaling.offset) > 1 else ()
        offset, scale = (
            np.reshape(self.scaling.offset, shape),
            np.reshape(self.scaling.scale, shape),
        )
        return np.asarray(np.asarray(values, np.float64) * scale + offset)

    def spec(self, name: str, masked: bool) -> FieldSpec:
        return FieldSpec(name, "number", self.shape, masked=masked)

    def state(self) -> State:
        histories = [history.state() for history in self.histories]
        return {
            "type": self.type_name,
            "columns": list(self.columns),
            "shape": list(self.shape),
            "source_shape": list(self.source_shape),
            **self.scaling.state(),
            **({"histories": histories} if any(histories) else {}),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        shape, source_shape = (tuple(map(int, state[key])) for key in ("shape", "source_shape"))
        scaling = Scaling.from_state(state, math.prod(shape))
        columns = tuple(state["columns"])
        saved = zip(columns, state.get("histories", [{}] * len(columns)), strict=True)
        histories = tuple(ColumnHistory.from_state(each) for _, each in saved)
        return cls(columns, shape, source_shape, scaling, histories)


def _history(
    column: Column, options: NumberOptions, rows: Array, context: FieldContext
) -> ColumnHistory:
    shape = options.shape or (() if options.columns else column.row_shape)
    is_whole_row = math.prod(shape) == column.width
    return ColumnHistory.fit(column, "number", rows, context, shape if is_whole_row else None)


def _reshaped(found: tuple[int, ...] | None, options: NumberOptions) -> tuple[int, ...] | None:
    if options.shape is None:
        return found
    if found is not None and math.prod(found) != math.prod(options.shape):
        raise NncliError(
            f"`shape` {list(options.shape)} needs {math.prod(options.shape)} entries a row, "
            f"but the data has {math.prod(found)}",
            options.span("shape"),
            help="change `shape`, or the field's columns",
        )
    return options.shape
