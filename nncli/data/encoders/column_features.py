"""What one column adds to the vector of a `features` field."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from nncli.data.date_cycles import DAY, fixed_parts
from nncli.data.encoders.base import FieldContext, State
from nncli.data.encoders.column_stats import ColumnHistory
from nncli.data.encoders.labels import class_indices
from nncli.data.scaling import Scaling
from nncli.sources.chunks import Array, chunks
from nncli.sources.columns.column import Column, Kind


@dataclass(frozen=True)
class Feature:
    """Two features are equal when their entries have the same layout and scaling."""

    kind: Kind
    shape: tuple[int, ...]
    scaling: Scaling = Scaling()  # noqa: RUF009 (it is frozen)
    periods: tuple[float, ...] = ()
    """In days. A date gives its scaled day count, then a sine and a cosine for each period."""
    labels: tuple[str, ...] = ()
    history: ColumnHistory = field(default=ColumnHistory(), compare=False)
    fixed: Mapping[float, float] = field(default_factory=dict, compare=False)
    """Each period along which the training dates never moved has one of those dates."""
    shares: tuple[float, ...] = field(default=(), compare=False)
    """The one-hot entries have these means over the training rows."""

    @property
    def width(self) -> int:
        spread = len(self.labels) if self.kind == "text" else 1 + 2 * len(self.periods)
        return math.prod(self.shape) * spread

    @property
    def pinned_parts(self) -> Mapping[float, float]:
        return self.fixed if self.history.is_pinned else {}

    @property
    def pinned_shares(self) -> tuple[float, ...]:
        return self.shares if self.history.is_pinned else ()

    @property
    def pinned_time(self) -> float | None:
        """Every training date had this time of day. Summer time could shift it over midnight."""
        is_local = self.history.notation.zone != "offset"
        return self.fixed[DAY] % 1 if DAY in self.pinned_parts and is_local else None

    @property
    def reading(self) -> tuple[object, ...]:
        """Equal features turn a column into the same values if this is equal too."""
        return self.history.notation, self.history.constants, self.pinned_parts, self.pinned_shares

    def pinned(self, is_pinned: bool) -> Feature:
        return replace(self, history=replace(self.history, is_pinned=is_pinned))

    @property
    def fallback(self) -> Array:
        """A text that sets no one-hot entry gets this row of the result, by its place in the cell.

        That is the mean, unless blanks in training taught the model what zeros mean.
        """
        shares = np.reshape(self.shares, (-1, len(self.labels)))
        return np.asarray(shares * (shares.sum(axis=1, keepdims=True) > 1 - 1e-9))

    def observed(self, column: Column, rows: Array, context: FieldContext) -> Feature:
        """The result knows what the training `rows` of a new column hold."""
        if self.kind == "text":
            shares = self._shares(column, rows) if self.labels else ()
            return replace(self, shares=shares).pinned(not context.is_target)
        fixed = fixed_parts(column.values("date", rows)[rows]) if self.kind == "date" else {}
        return replace(
            self, history=ColumnHistory.fit(column, self.kind, rows, context), fixed=fixed
        )

    def continued(self, column: Column, rows: Array, context: FieldContext) -> Feature:
        """The result also covers further training, on the same column."""
        if self.kind == "text":
            return self.pinned(False) if context.is_target else self
        values = column.values(self.kind, rows, self.history.notation)
        fixed = fixed_parts(values[rows], self.fixed) if self.fixed else {}
        return replace(self, history=self.history.continued(values, rows, context), fixed=fixed)

    def _shares(self, column: Column, rows: Array) -> tuple[float, ...]:
        table, counts = class_indices(column.labels.texts, self.labels), np.zeros(self.width)
        starts = np.arange(column.width) * len(self.labels)
        for chunk in chunks(column.labels.values, rows):
            indices = table[column.labels.indices(chunk)]
            counts += np.bincount((starts + indices)[indices >= 0], minlength=self.width)
        return tuple((counts / len(rows)).tolist())

    def state(self) -> State:
        state: State = {"kind": self.kind, "shape": list(self.shape)}
        if self.kind == "text":
            seen = {"shares": list(self.shares), "is_pinned": self.history.is_pinned}
            return state | {"labels": list(self.labels)} | (seen if self.shares else {})
        if self.kind == "date":
            state["periods"] = list(self.periods)
        if self.fixed:
            state["fixed"] = list(map(list, self.fixed.items()))
        return state | self.scaling.state() | self.history.state()

    @classmethod
    def from_state(cls, state: State) -> Feature:
        shape = tuple(map(int, state["shape"]))
        if state["kind"] == "text":
            labels, shares = tuple(map(str, state["labels"])), state.get("shares", ())
            if len(shares) not in (0, math.prod(shape) * len(labels)):
                raise ValueError("the shares do not fit the labels")
            found = cls("text", shape, labels=labels, shares=tuple(map(float, shares)))
            return found.pinned(bool(state.get("is_pinned")))
        scaling = Scaling.from_state(state, math.prod(shape))
        history = ColumnHistory.from_state(state, math.prod(shape))
        if state["kind"] == "number":
            return cls("number", shape, scaling, history=history)
        periods = tuple(map(float, state["periods"]))
        fixed = {float(period): float(day) for period, day in state.get("fixed", ())}
        return cls("date", shape, scaling, periods, history=history, fixed=fixed)
