"""What every type of field does: learn from the training rows, encode any rows, and be saved."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from nncli.data.rows import EncodedField
from nncli.data.transforms import ColumnTransform, Known
from nncli.diagnostics import NncliError, Report, Span
from nncli.recipe.field_spec import FieldSpec
from nncli.sources.chunks import Array, ElementTest, chunks
from nncli.sources.columns.column import Column
from nncli.sources.columns.notation import Notation
from nncli.unknown import UNKNOWN
from nncli.wording import quoted

T = TypeVar("T")
State = dict[str, Any]

_MOST_ERRORS = 5  # of one field, which may have thousands of columns


@dataclass(frozen=True)
class FieldContext:
    """The field at hand."""

    name: str
    dtype: str
    masked: bool
    predicting: bool
    report: Report
    span: Span
    example_rows: Array | None = None
    """The training rows that `balance` counts, where the examples hold only a few of them."""
    is_target: bool = False
    """A target keeps its values, even in a column that was constant in training."""

    def warn(self, message: str, help: str) -> None:
        self.report.warn(message, self.span, help=help)


class Encoder(ABC):
    """Subclasses are frozen dataclasses of plain values, so equal states make equal encoders."""

    type_name: ClassVar[str]
    columns: tuple[str, ...]

    @classmethod
    @abstractmethod
    def declare(cls, name: str, options: Any, scalar_cells: bool, masked: bool) -> FieldSpec:
        """What the options alone tell. `scalar_cells`: the source can hold no array columns."""

    @classmethod
    @abstractmethod
    def blank_rows(cls, column: Column) -> Array | None:
        """Which rows `blanks: drop` drops; None if the field copes with blanks."""

    @classmethod
    @abstractmethod
    def fit(
        cls, options: Any, columns: dict[str, Column], rows: Array, context: FieldContext
    ) -> Self: ...

    @abstractmethod
    def share_with(
        self, options: Any, columns: dict[str, Column], rows: Array, context: FieldContext
    ) -> Self:
        """An encoder for another field's columns, with this one's classes or scaling."""

    @abstractmethod
    def transform(
        self, columns: Sequence[Column], rows: Array, context: FieldContext
    ) -> dict[str, EncodedField]:
        """Check `rows`, and give the field's tensors by name."""

    def notation(self, column: str) -> Notation | None:
        """The result is how the training rows wrote one of `columns`, if as numbers or dates."""
        return None

    def pinned(self, is_pinned: bool) -> Self:
        """If the result is pinned, what never varied in training has no effect in other rows."""
        return self

    def encodes_as(self, other: Encoder) -> bool:
        """Whether the two turn a source into the same values."""
        return self == other

    @abstractmethod
    def spec(self, name: str, masked: bool) -> FieldSpec: ...

    @abstractmethod
    def state(self) -> State:
        """Plain data for a saved model. Later releases must read it, so only ever add keys."""

    @classmethod
    @abstractmethod
    def from_state(cls, state: State) -> Self: ...


def map_checked(function: Callable[..., T], *arguments: Iterable[Any]) -> list[T]:
    """Like `map`, but it goes on past an error and raises the first few together."""
    found = Report()
    results = []
    for values in zip(*arguments, strict=True):
        with found.catching():
            results.append(function(*values))
        if len(found.errors) >= _MOST_ERRORS:
            break
    found.raise_errors()
    return results


def declared_shape(columns: tuple[str, ...] | None, scalar_cells: bool) -> tuple[int, ...] | None:
    if columns:
        return (len(columns) if scalar_cells else UNKNOWN,)
    return () if scalar_cells else None


def natural_shape(columns: Iterable[Column], is_vector: bool) -> tuple[int, ...]:
    first, *others = columns
    return (
        (sum(map_checked.width for map_checked in (first, *others)),)
        if is_vector
        else first.row_shape
    )


def check_shape(columns: Sequence[Column], *shapes: tuple[int, ...]) -> None:
    """The columns must hold one of `shapes`, perhaps flat. `[3, 8]` for `[8, 3]` is a mistake."""

    def long_axes(shape: tuple[int, ...]) -> list[int]:
        return [size for size in shape if size != 1]

    found = natural_shape(columns, len(columns) > 1)
    allowed = [*shapes, (math.prod(shapes[0]),)]
    if long_axes(found) not in map(long_axes, allowed):
        names = quoted(column.name for column in columns[:5])
        raise NncliError(
            f"the rows of {names} in {columns[0].origin.files[0].name} have the shape "
            f"{list(found)}, but the training rows have {list(shapes[0])}",
            help="give rows of the same shape",
        )


def check_finite(column: Column, values: Array, rows: Array, dtype: str) -> bool:
    """Refuse what `dtype` cannot hold, and tell whether any of `rows` has a blank."""
    if values.dtype.kind != "f":
        return False
    limit = np.float64(min(float(np.finfo(dtype).max), 1e150))  # its square must be finite too
    if all(-limit <= x.min(initial=0) and x.max(initial=0) <= limit for x in chunks(values, rows)):
        return False
    if fault := column.find(values, rows, lambda batch: np.abs(batch) > limit):
        raise fault.error(f"is infinite, or too large for {dtype}", "correct it or leave it blank")
    return True


def check_blanks(
    column: Column, values: Array, rows: Array, is_blank: ElementTest, context: FieldContext
) -> None:
    if not context.masked and (fault := column.find(values, rows, is_blank)):
        advice = "fill it in, or set `data.blanks` to `drop` such rows, or to `mask` a blank target"
        if context.predicting:
            advice = "fill it in or remove the row: a prediction needs this input"
        raise fault.error("is blank", advice)


def nothing_to_learn(context: FieldContext) -> NncliError:
    return NncliError(
        f"`{context.name}` is blank in every training row", help="check which columns it reads"
    )


def tensors(
    columns: Sequence[Column],
    spec: FieldSpec,
    context: FieldContext,
    pieces: Sequence[ColumnTransform],
    known: Sequence[Known] = (),
) -> dict[str, EncodedField]:
    shape, mapped = spec.shape or (), any(column.mapped for column in columns)
    dtype = "int64" if spec.kind == "category" else context.dtype
    found = {spec.name: EncodedField(pieces, shape, dtype, mapped)}
    if spec.masked:
        found[f"{spec.name}.known"] = EncodedField(known, shape, "bool", mapped)
    return found
