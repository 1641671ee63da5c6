"""The `features` field: a table's columns as one vector, each encoded as suits its cells."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from nncli.data.chunks import Array
from nncli.data.column import Column, Fault, Kind
from nncli.data.encoders import base
from nncli.data.encoders.base import Context, Encoder, State
from nncli.data.encoders.labels import class_indices, learn_labels
from nncli.data.pieces import Cycles, OneHot, Piece, Scaled
from nncli.data.rows import Tensor
from nncli.data.scaling import Scaling
from nncli.data.sources.source import folded
from nncli.diagnostics import NncliError, suggest
from nncli.recipe.field_options import FeaturesOptions
from nncli.recipe.field_spec import FieldSpec
from nncli.unknown import UNKNOWN
from nncli.wording import quoted

MOST_LABELS = 20_000
YEAR, WEEK, DAY = 365.2425, 7.0, 1.0


@dataclass(frozen=True)
class Feature:
    """What one column adds to the vector."""

    kind: Kind
    shape: tuple[int, ...]
    scaling: Scaling = Scaling()  # noqa: RUF009 (it is frozen)
    periods: tuple[float, ...] = ()
    """In days. A date gives its scaled day count, then a sine and a cosine for each period."""
    labels: tuple[str, ...] = ()
    day_first: bool | None = field(default=None, compare=False)
    """How the training file wrote its dates, for a file that has too few to show it."""

    @property
    def width(self) -> int:
        spread = len(self.labels) if self.kind == "text" else 1 + 2 * len(self.periods)
        return math.prod(self.shape) * spread

    def state(self) -> State:
        state = {"kind": self.kind, "shape": list(self.shape)}
        if self.kind == "text":
            return state | {"labels": list(self.labels)}
        periods = {"periods": list(self.periods)} if self.kind == "date" else {}
        order = {} if self.day_first is None else {"day_first": self.day_first}
        return state | self.scaling.state() | periods | order

    @classmethod
    def from_state(cls, state: State) -> Feature:
        shape = tuple(map(int, state["shape"]))
        if state["kind"] == "text":
            return cls("text", shape, labels=tuple(map(str, state["labels"])))
        scaling = Scaling.from_state(state, math.prod(shape))
        if state["kind"] == "number":
            return cls("number", shape, scaling)
        periods = tuple(map(float, state["periods"]))
        return cls("date", shape, scaling, periods, day_first=state.get("day_first"))


@dataclass(frozen=True)
class FeaturesEncoder(Encoder):
    type_name = "features"

    columns: tuple[str, ...]
    features: tuple[Feature, ...]

    @classmethod
    def declare(
        cls, name: str, options: FeaturesOptions, scalar_cells: bool, masked: bool
    ) -> FieldSpec:
        return FieldSpec(name, "number", (UNKNOWN,))

    @classmethod
    def blank_rows(cls, column: Column) -> None:
        return None

    @classmethod
    def learn(
        cls, options: FeaturesOptions, columns: dict[str, Column], rows: Array, context: Context
    ) -> Self:
        for place, name in enumerate(options.categories):
            if folded(name) not in map(folded, columns):
                raise NncliError(
                    f"`categories` names `{name}`, which is not a column of `{context.name}`",
                    options.span("categories", place),
                    help=suggest(name, columns),
                )
        as_text = set(map(folded, options.categories))

        def feature(column: Column) -> Feature:
            is_chosen = folded(column.name) in as_text
            kind = "text" if is_chosen else column.kind(rows)
            if kind != "text":
                return _learn_numbers(column, kind, rows)
            if not is_chosen and (share := column.numeric_share(rows)) > 0.5:
                context.warn(
                    f"column `{column.name}` is read as text, though {share:.0%} of it "
                    "looks like numbers",
                    "make every cell a plain number or a blank, or name it in `categories`",
                )
            return _learn_text(column, rows, context)

        features = tuple(base.each(feature, columns.values()))
        if not any(feature.width for feature in features):
            raise base.nothing_to_learn(context)
        return cls(tuple(columns), features)

    def lend(
        self, options: FeaturesOptions, columns: dict[str, Column], rows: Array, context: Context
    ) -> Self:
        if len(columns) != len(self.columns):
            raise NncliError(
                f"`{context.name}` shares the encoding of {len(self.columns)} columns, "
                f"but reads {len(columns)}",
                help="list as many `columns`, in the same order",
            )
        return type(self)(tuple(columns), self.features)

    def encode(self, columns: Sequence[Column], rows: Array, context: Context) -> dict[str, Tensor]:
        unseen: list[Fault] = []

        def pieces(feature: Feature, column: Column) -> list[Piece]:
            base.check_shape([column], feature.shape)
            if feature.kind == "text":
                labels = column.labels
                table = class_indices(labels.texts, feature.labels)
                is_unseen = labels.among((table < 0) & ~labels.is_blank)
                if feature.labels and (fault := column.find(labels.values, rows, is_unseen)):
                    unseen.append(fault)
                return [OneHot(labels, table, spread=len(feature.labels))]
            values = column.values(feature.kind, rows, feature.day_first)
            has_blanks = base.check_finite(column, values, rows, context.dtype)
            scaled = Scaled(values, feature.scaling, has_blanks=has_blanks)
            return [scaled, Cycles(values, feature.periods)] if feature.periods else [scaled]

        found = [piece for part in base.each(pieces, self.features, columns) for piece in part]
        if unseen:
            others = quoted(fault.column for fault in unseen[1:])
            context.warn(
                unseen[0].message("was never seen in training, so it is encoded as zeros")
                + (f"; so is some text in {others}" if others else ""),
                "check the spelling, or train on rows that hold it",
            )
        return base.tensors(columns, self.spec(context.name, False), context, found)

    def spec(self, name: str, masked: bool) -> FieldSpec:
        return FieldSpec(name, "number", (sum(feature.width for feature in self.features),))

    def state(self) -> State:
        pairs = zip(self.columns, self.features, strict=True)
        return {
            "type": self.type_name,
            "features": [{"column": column, **feature.state()} for column, feature in pairs],
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        columns = tuple(each["column"] for each in state["features"])
        return cls(columns, tuple(map(Feature.from_state, state["features"])))


def _learn_numbers(column: Column, kind: Kind, rows: Array) -> Feature:
    values = column.values(kind, rows)
    scaling = Scaling.learn(values, rows, "standard")
    if kind == "number":
        return Feature(kind, column.row_shape, scaling)
    periods = (YEAR, WEEK, DAY) if np.any(values[rows] % 1 > 0) else (YEAR, WEEK)
    return Feature(kind, column.row_shape, scaling, periods, day_first=column.day_first)


def _learn_text(column: Column, rows: Array, context: Context) -> Feature:
    labels = learn_labels(column, rows, context)
    variety = f"column `{column.name}` has {len(labels):,} different texts in {len(rows):,} rows"
    advice = "leave it out with `exclude`, or make it a `category` field for an `embedding`"
    if len(labels) > MOST_LABELS:
        raise NncliError(f"{variety}, too many to give each an entry in every row", help=advice)
    if len(labels) >= max(20, 0.8 * len(rows)):
        context.warn(f"{variety}, like an identifier", advice)
    if not labels:
        context.warn(
            f"column `{column.name}` is blank in every training row, so it adds nothing",
            "leave it out with `exclude`",
        )
    return Feature("text", column.row_shape, labels=labels)
