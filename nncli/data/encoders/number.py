"""The `number` field."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import numpy as np

from nncli.data.chunks import Array, rows_where
from nncli.data.column import Column
from nncli.data.encoders import base
from nncli.data.encoders.base import Context, Encoder, State
from nncli.data.pieces import Known, Scaled
from nncli.data.rows import Tensor
from nncli.data.scaling import Scaling
from nncli.diagnostics import NncliError
from nncli.recipe.field_options import NumberOptions
from nncli.recipe.field_spec import FieldSpec


@dataclass(frozen=True)
class NumberEncoder(Encoder):
    type_name = "number"

    columns: tuple[str, ...]
    shape: tuple[int, ...]
    source_shape: tuple[int, ...]
    """A row's shape before the `shape` option was applied."""
    scaling: Scaling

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
    def learn(
        cls, options: NumberOptions, columns: dict[str, Column], rows: Array, context: Context
    ) -> Self:
        values = base.each(lambda column: column.values("number", rows), columns.values())
        if context.masked and not any(
            rows_where(each, rows, lambda batch: ~np.isnan(batch)).any() for each in values
        ):
            raise base.nothing_to_learn(context)
        if (method := options.normalize) == "none":
            return cls._over(options, columns, Scaling())
        scaling = Scaling.joined(Scaling.learn(each, rows, method) for each in values)
        return cls._over(options, columns, scaling)

    def lend(
        self, options: NumberOptions, columns: dict[str, Column], rows: Array, context: Context
    ) -> Self:
        other = self._over(options, columns, self.scaling)
        if len(self.scaling.offset) not in (1, math.prod(other.shape)):
            raise NncliError(
                f"`{context.name}` has the shape {list(other.shape)}, "
                f"but the scaling that it shares is for {list(self.shape)}",
                help="give it as many entries, or a `normalize` of its own",
            )
        return other

    @classmethod
    def _over(cls, options: NumberOptions, columns: dict[str, Column], scaling: Scaling) -> Self:
        source_shape = base.natural_shape(columns.values(), bool(options.columns))
        return cls(tuple(columns), _reshaped(source_shape, options) or (), source_shape, scaling)

    def encode(self, columns: Sequence[Column], rows: Array, context: Context) -> dict[str, Tensor]:
        def piece(column: Column, end: int) -> Scaled:
            values = column.values("number", rows)
            if has_blanks := base.check_finite(column, values, rows, context.dtype):
                base.check_blanks(column, values, rows, np.isnan, context)
            scaling = self.scaling.of_entries(end - column.width, end)
            return Scaled(values, scaling, has_blanks=has_blanks)

        base.check_shape(columns, self.source_shape, self.shape)
        pieces = base.each(piece, columns, accumulate(column.width for column in columns))
        known = [Known(each.values, np.isnan) for each in pieces]
        spec = self.spec(context.name, context.masked)
        return base.tensors(columns, spec, context, pieces, known)

    def restore(self, values: Array) -> Array:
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
        return {
            "type": self.type_name,
            "columns": list(self.columns),
            "shape": list(self.shape),
            "source_shape": list(self.source_shape),
            **self.scaling.state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        shape, source_shape = (tuple(map(int, state[key])) for key in ("shape", "source_shape"))
        scaling = Scaling.from_state(state, math.prod(shape))
        return cls(tuple(state["columns"]), shape, source_shape, scaling)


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
