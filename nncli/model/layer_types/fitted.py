"""What all fitted layers share. One declares its statistics, how two sets merge, how to solve."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from nncli.diagnostics import NncliError, Span
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.types import show
from nncli.model.estimators.estimator import FitProblem, FitTask, Solution
from nncli.model.estimators.statistics import Moments, Sample, Statistics
from nncli.model.layer_types.registry import Layer
from nncli.recipe.options import Bool, Expr
from nncli.recipe.syntax import Name

if TYPE_CHECKING:
    from nncli.model.core.scope import Scope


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

    def statistics_size(self, site: FitTask) -> int:
        """About how many numbers one copy's statistics are."""
        return site.width**2

    def merge(self, a: Statistics, b: Statistics) -> Statistics:
        """The default serves if all are `Moments`."""
        return tuple(map(Moments.merged, a, b))

    def solve(self, statistics: Statistics, problem: FitProblem) -> Solution:
        """One copy's tensors, by name."""
        raise NotImplementedError

    def completed(self, loaded: Solution) -> Solution:
        """The `optional` tensors that follow from the others."""
        return {}

    def summary(self, tensors: Solution) -> dict[str, Any]:
        """What `inspect` tells of the solution."""
        return {}

    def observe(self, scope: Scope, x: Value, target: FitTarget | None = None) -> None:
        """All axes of `x` but the last are pooled. A `use` only applies what was solved."""
        if scope.owner != scope.module.path:
            return
        if scope.enclosure:
            raise NncliError(
                f"`{scope.module.path}` is a fitted layer, which cannot be in a {scope.enclosure}",
                help=f"it is solved from all rows: put it before the {scope.enclosure}",
            )
        values = {"x": ops.real(x)} | (target.spread_over(x) if target else {})
        pooled = math.prod(x.shape[:-1])
        values = {
            name: ops.for_each_row(ops.reshape(value, (1, pooled, value.shape[-1])))
            for name, value in values.items()
        }
        site = FitTask(self, (scope.owner,), scope.family, scope.module.span, values)
        if target:
            site = replace(site, classes=target.classes, field=target.field)
        scope.builder.fit_tasks.append(site)


def vector(x: Value) -> Value:
    """A scalar counts as one entry."""
    return ops.real(ops.reshape(x, x.shape or (1,)))


@dataclass(frozen=True)
class FitTarget:
    """Its first axes are those that its layer pools, or else it serves every place along them."""

    value: Value
    known: Value | None
    field: str | None

    @classmethod
    def of(cls, scope: Scope, expression: Expr) -> FitTarget:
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
                f"the `target` of `{scope.module.path}` must be one class a row, but is {found}",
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
