"""What all fitted layers share. One declares its statistics, how two sets merge, how to solve."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from nncli.diagnostics import NncliError, Span
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.types import Array, show
from nncli.model.directions import Directions, rounding, varying
from nncli.model.registry import Layer
from nncli.model.statistics import Moments, Sample, Statistics
from nncli.recipe.options import Bool, Expr
from nncli.recipe.syntax import Name

if TYPE_CHECKING:
    from nncli.model.scope import Scope

Solution = dict[str, Array]


@dataclass(frozen=True, eq=False)
class FitTask:
    """A fitted layer in a model, with all its copies."""

    layer: FittedLayer
    owners: tuple[str, ...]
    """The path of each copy."""
    family: str
    span: Span | None
    values: Mapping[str, Value]
    """What it gathers from, by the names of `Sample`: `[copies, pooled slices, entries]`."""
    classes: int | None = None
    field: str | None = None
    """The field that is its target, if one is."""

    @property
    def name(self) -> str:
        return self.owners[0] if len(self.owners) == 1 else self.family

    @property
    def width(self) -> int:
        return self.values["x"].shape[2]


@dataclass(frozen=True)
class Problem:
    """One copy, about to be solved."""

    site: FitTask
    path: str
    dtype: str
    units: int | None
    """How many components its tensors have. None asks how many the data gives."""
    labels: Sequence[str] = ()

    def error(self, message: str, help: str) -> NncliError:
        return NncliError(f"`{self.path}` {message}", self.site.span, help=help)

    def label(self, number: int) -> str:
        return f"`{self.labels[number] if number < len(self.labels) else number}`"

    def check_rows(self, moments: Moments) -> None:
        if moments.count < 2:
            message = f"needs at least 2 training rows, but has {moments.count:.0f}"
            raise self.error(message, "give it more data")

    def directions(self, moments: Moments, units: int | None = None) -> Directions:
        self.check_rows(moments)
        varies, noise = varying(moments, self.dtype), rounding(moments, self.dtype)
        found = Directions.of(moments.covariance, varies, noise)
        if found.rank < (units or 1):
            wanted = f"{units} units" if (units or 1) > 1 else "an input that varies"
            cause = "constant columns, and those that others determine, add nothing"
            if moments.count <= len(moments.mean):
                cause = f"there are only {moments.count:.0f} training rows"
            raise self.error(
                f"needs {wanted}, but its input has rank {found.rank}",
                f"lower `units` to {found.rank}: {cause}" if found.rank else cause,
            )
        return found


class FittedLayer(Layer):
    """`build` calls `observe`, and makes its tensors with `scope.fitted`."""

    online: Bool = False
    """Whether to solve it again at each epoch's end, from the rows of that epoch's batches."""

    reads_time: ClassVar[bool] = False
    """Whether its samples come with the row before them."""
    optional: ClassVar[tuple[str, ...]] = ("spectrum", "inverse")
    """Tensors that a `load` need not bring."""

    def statistics(self, sample: Sample, site: FitTask) -> Statistics:
        return (Moments.of(sample.x),)

    def entries(self, site: FitTask) -> int:
        """About how many numbers one copy's statistics are."""
        return site.width**2

    def merge(self, a: Statistics, b: Statistics) -> Statistics:
        """The default serves if all are `Moments`."""
        return tuple(map(Moments.merged, a, b))

    def solve(self, statistics: Statistics, problem: Problem) -> Solution:
        """One copy's tensors, by name."""
        raise NotImplementedError

    def completed(self, loaded: Solution) -> Solution:
        """The `optional` tensors that follow from the others."""
        return {}

    def summary(self, tensors: Solution) -> dict[str, Any]:
        """What `inspect` tells of the solution."""
        return {}

    def observe(self, scope: Scope, x: Value, target: Target | None = None) -> None:
        """All axes of `x` but the last are pooled. A `use` only applies what was solved."""
        if scope.owner != scope.part.path:
            return
        if scope.enclosure:
            raise NncliError(
                f"`{scope.part.path}` is a fitted layer, which cannot be in a {scope.enclosure}",
                help=f"it is solved from all rows: put it before the {scope.enclosure}",
            )
        values = {"x": ops.real(x)} | (target.spread_over(x) if target else {})
        pooled = math.prod(x.shape[:-1])
        values = {
            name: ops.for_each_row(ops.reshape(value, (1, pooled, value.shape[-1])))
            for name, value in values.items()
        }
        site = FitTask(self, (scope.owner,), scope.family, scope.part.span, values)
        if target:
            site = replace(site, classes=target.classes, field=target.field)
        scope.builder.fit_tasks.append(site)


def vector(x: Value) -> Value:
    """A scalar counts as one entry."""
    return ops.real(ops.reshape(x, x.shape or (1,)))


@dataclass(frozen=True)
class Target:
    """Its first axes are those that its layer pools, or else it serves every place along them."""

    value: Value
    known: Value | None
    field: str | None

    @classmethod
    def of(cls, scope: Scope, expression: Expr) -> Target:
        """A field is in reach from anywhere, even from a named block."""
        name = expression.path if isinstance(expression, Name) else ""
        field = scope.builder.fields.get(name)
        if field is None or scope.visible.get(name) not in (field, None):
            return cls(scope.evaluate(expression), None, None)
        known = field.members.get("known")
        return cls(scope.value_of(field), known.value if known else None, name)

    @property
    def classes(self) -> int | None:
        return self.value.type.classes

    def own_shape(self, x: Value) -> tuple[int, ...]:
        """What is left of its shape at each place of `x`."""
        places, shape = x.shape[:-1], self.value.shape
        return shape[len(places) :] if shape[: len(places)] == places else shape

    def check_category(self, scope: Scope, x: Value, span: Span) -> int:
        if self.classes is None or self.own_shape(x):
            found = "numbers" if self.classes is None else f"indices {show(self.value.shape)}"
            raise NncliError(
                f"the `target` of `{scope.part.path}` must be one class a row, but is {found}",
                span,
                help="name a field of `type: category`",
            )
        return self.classes

    def spread_over(self, x: Value) -> dict[str, Value]:
        places, size = x.shape[:-1], math.prod(self.own_shape(x))

        def spread(value: Value) -> Value:
            outer = value.shape[: len(value.shape) - len(self.own_shape(x))]
            return ops.broadcast(ops.reshape(value, (*outer, size)), (*places, size))

        known = {"known": spread(self.known)} if self.known else {}
        return {"target": spread(self.value), **known}
