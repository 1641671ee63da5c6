"""What training showed of a column, and the checks of new rows against it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nncli.data.encoders.base import FieldContext, State
from nncli.data.ranges import Range
from nncli.diagnostics import NncliError
from nncli.sources.chunks import Array, ElementTest, rows_where
from nncli.sources.columns.column import BadCell, Column, Kind
from nncli.sources.columns.notation import Notation
from nncli.wording import counted

_FEWEST_BLANK_ROWS = 2  # a lone row may lack a value by chance


@dataclass(frozen=True)
class ColumnHistory:
    """A column of numbers or dates had this notation and range. A saved model may lack them."""

    notation: Notation = Notation(is_recorded=False)  # noqa: RUF009 (it is frozen)
    range: Range | None = None
    is_pinned: bool = False
    """Whether what never varied in training keeps its training value in all rows."""

    @classmethod
    def fit(
        cls,
        column: Column,
        kind: Kind,
        rows: Array,
        context: FieldContext,
        shape: tuple[int, ...] | None = None,
    ) -> ColumnHistory:
        """`shape` is the one that the model sees the column's entries in, if not flat."""
        found = Range.fit(column.values(kind, rows), rows, shape or ())
        return cls(column.notation(kind), found, not context.is_target)

    def continued(self, values: Array, rows: Array, context: FieldContext) -> ColumnHistory:
        """The result also covers further training, on the same column."""
        fits = self.range is not None and self.range.fits(values[:1].size)
        widened = self.range.widened(values, rows) if self.range and fits else None
        return ColumnHistory(self.notation, widened, self.is_pinned and not context.is_target)

    @property
    def constants(self) -> tuple[float | None, ...]:
        """These take the place of an entry's values, since no weight has learned to use them."""
        return self.range.constants if self.range and self.is_pinned else ()

    def state(self) -> State:
        seen = {"range": self.range.state(), "is_pinned": self.is_pinned} if self.range else {}
        return self.notation.state() | seen

    @classmethod
    def from_state(cls, state: State, width: int | None = None) -> ColumnHistory:
        found = Range.from_state(state["range"]) if "range" in state else None
        if found and width and not found.fits(width):
            raise ValueError(f"the range does not fit {width} entries")
        return cls(Notation.from_state(state), found, bool(state.get("is_pinned")))


def check_filled(
    column: Column, values: Array, rows: Array, is_blank: ElementTest, context: FieldContext
) -> None:
    """This is for a column that had no blank in training."""
    files = column.origin.files
    places = np.cumsum([file.count for file in files[:-1]]).searchsorted(rows, "right")
    is_filled = rows_where(values, rows, lambda batch: ~is_blank(batch))
    for place in np.setdiff1d(places, places[is_filled]).tolist():
        message = (
            f"column `{column.name}` of {files[place].name} has only blanks, "
            "but it had none in training"
        )
        advice = "fill it in; if it holds formulas, save the file again from a spreadsheet program"
        if np.count_nonzero(places == place) >= _FEWEST_BLANK_ROWS:
            raise NncliError(message, help=advice)
        context.warn(f"{message}, so its training mean is used", advice)


def warn_of_strays(
    read: Iterable[tuple[Column, Array, ColumnHistory]], rows: Array, context: FieldContext
) -> None:
    """A prediction names each column whose values are unlike those of training."""
    if not context.predicting:
        return
    far: list[BadCell | None] = []
    ignored: list[BadCell | None] = []
    for column, values, history in read:
        is_pixels = values.dtype == np.uint8 and column.width > 1  # the type bounds them
        if history.range is None or is_pixels:
            continue
        far.append(column.find(values, rows, history.range.is_far))
        if history.range.constants:
            fault = column.find(values, rows, history.range.leaves_constant)
            (ignored if history.constants else far).append(fault)
    if faults := list(filter(None, far)):
        context.warn(
            _message(faults, "is far outside the training range, so the model extrapolates"),
            "check its unit, and leave a cell blank where a code means that it is unknown",
        )
    if faults := list(filter(None, ignored)):
        context.warn(
            _message(faults, "has no effect, as the column was constant in training"),
            "train on rows in which it varies, or leave it out",
        )


def _message(faults: Sequence[BadCell], problem: str) -> str:
    first = replace(faults[0], rows=1).message(problem)
    counts = ", ".join(f"{counted(fault.rows, 'row')} of `{fault.column}`" for fault in faults)
    return f"{first} ({counts})"
