"""This module defines `Encoder`, which fits on the training rows, transforms any, and is saved.

`FieldData` holds the rows that an encoder works on, and has the checks that encoders share.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from pydantic import TypeAdapter

from nncli.data.transforms import ColumnTransform, ElementMap, EncodedField
from nncli.diagnostics import NncliError, Report, Span
from nncli.recipe.field_spec import FieldSpec
from nncli.sources import large
from nncli.sources.chunks import Array, ElementTest, chunks, rows_where
from nncli.sources.columns.column import Column, Notation
from nncli.unknown import UNKNOWN
from nncli.wording import quoted

T = TypeVar("T")
State = dict[str, Any]

_MAX_ERRORS = 5  # for one field, which may have thousands of columns

_MIN_BLANK_ROWS = 2  # a single row may lack a value by chance
_FILL_INPUT = "fill it in or remove the row: a prediction needs this input"
_FILL_OR_DROP = "fill it in, or set `data.blanks` to `drop` such rows, or to `mask` a blank target"


@dataclass(frozen=True)
class FieldData:
    """`FieldData` is what an encoder is fitted to or transforms: some rows of a field's columns."""

    name: str
    names: tuple[str, ...]
    """The names of `columns`, as the recipe spells them."""
    columns: Sequence[Column]
    rows: Array
    dtype: str
    masked: bool
    """Whether blanks are allowed, and marked in `FIELD.known`."""
    predicting: bool
    report: Report
    span: Span
    """The field's key in the recipe, which warnings point at."""
    is_target: bool = False
    example_rows: Array | None = None
    """The training rows that `balance` counts, where the examples hold only a few of them."""
    fold_rows: Array | None = None
    """With folds, the rows of all of them."""
    is_variant: bool = False
    """Whether another field has encoded and checked these cells, for another ensemble member."""
    all_splits: Sequence[FieldData] = ()
    """When fitting, the field's data in every split, for a size that must hold them all.
    The first has all rows of the training source."""
    own_sizes: dict[int, tuple[int, int]] = field(default_factory=dict)
    """Each row's height and width before resizing, which encoding a mask or its picture notes."""

    @property
    def layout_rows(self) -> Array:
        """The rows that decide each column's kind and labels, so that all folds agree on those."""
        return self.rows if self.fold_rows is None else self.fold_rows

    @property
    def column(self) -> Column:
        """The first column, which is the only one of most types of field."""
        return self.columns[0]

    def row_shape(self, is_vector: bool) -> tuple[int, ...]:
        """Return the shape of a row: that of the only column, or all elements as a vector."""
        return (sum(each.width for each in self.columns),) if is_vector else self.column.row_shape

    def warn(self, message: str, help: str) -> None:
        if not self.is_variant:
            self.report.warn(message, self.span, help=help)

    def all_blank_error(self) -> NncliError:
        message = f"`{self.name}` is blank in every training row"
        return NncliError(message, help="check which columns it reads")

    def check_finite(self, column: Column, values: Array) -> bool:
        """Refuse numbers that `dtype` cannot hold, and return whether any row has a blank."""
        if values.dtype.kind != "f":
            return False
        limit = np.float64(min(float(np.finfo(self.dtype).max), 1e150))  # its square is finite too
        is_beyond, has_blanks = _beyond_or_blank(values, self.rows, limit)
        if is_beyond and (cell := column.find(values, self.rows, lambda x: np.abs(x) > limit)):
            problem = f"is infinite, or too large for {self.dtype}"
            raise cell.error(problem, "correct it or leave it blank")
        return has_blanks

    def refuse_blanks(self, column: Column, values: Array, is_blank: ElementTest) -> None:
        """Raise an error that names the first blank cell of the rows, if there is one."""
        if cell := column.find(values, self.rows, is_blank):
            help = _FILL_INPUT if self.predicting else _FILL_OR_DROP
            raise cell.error("is blank", help)

    def refuse_all_blank(self, column: Column, values: Array, is_blank: ElementTest) -> None:
        """Refuse a file of blanks in a column that had none in training. One row only warns."""
        if self.is_variant:
            return
        files = column.origin.files
        file_indices = np.searchsorted(np.cumsum([x.count for x in files[:-1]]), self.rows, "right")
        is_filled = rows_where(values, self.rows, lambda batch: ~is_blank(batch))
        counts, filled = (
            np.bincount(x, None, len(files)) for x in (file_indices, file_indices[is_filled])
        )
        help = "fill it in; if it holds formulas, save the file again from a spreadsheet program"
        for index in np.flatnonzero((counts > 0) & (filled == 0)).tolist():
            where = f"column `{column.name}` of {files[index].name}"
            message = f"{where} has only blanks, but it had none in training"
            if counts[index] >= _MIN_BLANK_ROWS and not files[index].are_independent:
                raise NncliError(message, help=help)
            self.warn(f"{message}, so its training mean is used", help)


@large.cached
def _beyond_or_blank(values: Array, rows: Array, limit: np.float64) -> tuple[bool, bool]:
    """Return whether any of the rows' numbers is beyond `limit`, and else whether any is NaN."""
    has_blanks = False
    for chunk in chunks(values, rows):
        if not (-limit <= chunk.min(initial=0) and chunk.max(initial=0) <= limit):
            if (np.abs(chunk) > limit).any():
                return True, True
            has_blanks = True
    return False, has_blanks


class Encoder(ABC):
    """An `Encoder` is the fitted preprocessing of one field, like a scikit-learn transformer.

    Subclasses are frozen dataclasses, which pydantic saves in the model file. Their attribute
    names, and those of the dataclasses they hold, are therefore stored keys: never rename one.
    An attribute that has its default value is not stored, so never change a default either.
    """

    type_name: ClassVar[str]
    """The name that is stored: the field's `type` in a recipe, unless it has a `tokenizer`."""
    can_mask: ClassVar[bool] = False
    """Whether `blanks: mask` applies to a target of this type."""
    columns: tuple[str, ...]

    @classmethod
    @abstractmethod
    def declare(cls, name: str, options: Any, scalar_cells: bool) -> FieldSpec:
        """Return the spec as far as the options fix it. `scalar_cells` rules out array columns."""

    @classmethod
    def blank_rows(cls, column: Column) -> Array | None:
        """Flag the rows that `blanks: drop` drops. None means that the field can encode blanks."""
        return None

    @classmethod
    @abstractmethod
    def fit(cls, options: Any, data: FieldData) -> Self:
        """Return an encoder that is fitted to the training rows."""

    @abstractmethod
    def share_with(self, options: Any, data: FieldData) -> Self:
        """Return an encoder with these classes or this scaling, for other training rows.

        They are those of a field that is `like` this one, of a later stage, or of a loading run.
        """

    @abstractmethod
    def transform(self, data: FieldData) -> dict[str, EncodedField]:
        """Check the rows, and return the field by name, with any `.known` and `.length`."""

    @abstractmethod
    def spec(self, name: str) -> FieldSpec:
        """Describe one encoded row to the model builder."""

    def notation(self, column: str) -> Notation | None:
        """Return how the training rows wrote the numbers or dates of one of `columns`."""
        return None

    @cached_property
    def _column_indices(self) -> dict[str, int]:
        return {name: index for index, name in reversed(list(enumerate(self.columns)))}

    def with_options(self, options: object) -> Self:
        """Follow the options that a trained model may be given anew."""
        return self

    def pinned(self, is_pinned: bool) -> Self:
        """Set whether an element that was constant in training keeps that value in all rows."""
        return self

    def encodes_as(self, other: Encoder) -> bool:
        """Return whether both turn a source into the same values."""
        return self is other or self._encoding_key() == other._encoding_key()

    def _encoding_key(self) -> object:
        """Return everything that the encoded values depend on. No two types have equal keys."""
        return self

    def state(self) -> State:
        """Return the JSON data that a model file holds. Later releases must be able to read it."""
        return {"type": self.type_name} | to_state(self)

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Read back what `state` gave. Damaged data raises a `ValueError`."""
        encoder: Self = _adapter(cls).validate_python(state)
        return encoder

    def _encoded_fields(
        self, data: FieldData, parts: Sequence[ColumnTransform], known: Sequence[ElementMap] = ()
    ) -> dict[str, EncodedField]:
        """Join `parts`, the columns' transforms, into the result of `transform`."""
        spec = self.spec(data.name)
        shape = spec.shape or ()
        per_batch = data.is_variant or any(column.mapped for column in data.columns)
        dtype = "int64" if spec.kind == "category" else data.dtype
        fields = {spec.name: EncodedField(parts, shape, dtype, per_batch)}
        if data.masked and self.can_mask:
            fields[f"{spec.name}.known"] = EncodedField(known, shape, "bool", per_batch)
        return fields


_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)  # each is built on first use


def to_state(value: object) -> State:
    """Return a dataclass as JSON data, without the attributes that have their defaults."""
    state: State = _adapter(type(value)).dump_python(value, mode="json", exclude_defaults=True)
    return state


def map_checked(function: Callable[..., T], *arguments: Iterable[Any]) -> list[T]:
    """Apply `function` as `map` does, but go on past errors and raise the first few together."""
    diagnostics, results = [], []
    for values in zip(*arguments, strict=True):
        try:
            results.append(function(*values))
        except NncliError as error:
            diagnostics += error.diagnostics
        if len(diagnostics) >= _MAX_ERRORS:
            break
    if diagnostics:
        raise NncliError.of(dict.fromkeys(diagnostics))
    return results


def declared_shape(columns: tuple[str, ...] | None, scalar_cells: bool) -> tuple[int, ...] | None:
    """Return a row's shape as far as the `columns` option fixes it, or None for any rank."""
    if columns:
        return (len(columns) if scalar_cells else UNKNOWN,)
    return () if scalar_cells else None


def check_shape(columns: Sequence[Column], *shapes: tuple[int, ...]) -> None:
    """Require rows of one of `shapes`, or flat ones. `[3, 8]` does not pass for `[8, 3]`."""

    def squeezed(shape: tuple[int, ...]) -> list[int]:
        return [size for size in shape if size != 1]

    found = (sum(each.width for each in columns),) if len(columns) > 1 else columns[0].row_shape
    if squeezed(found) not in map(squeezed, [*shapes, (math.prod(shapes[0]),)]):
        names = quoted(column.name for column in columns[:5])
        raise NncliError(
            f"the rows of {names} in {columns[0].origin.files[0].name} have the shape "
            f"{list(found)}, but the training rows have {list(shapes[0])}",
            help="give rows of the same shape",
        )
