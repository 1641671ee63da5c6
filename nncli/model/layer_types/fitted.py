"""This module defines the base class of layers solved from the training rows, such as `pca`."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from nncli.diagnostics import NncliError, Span
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.types import show
from nncli.model.core.scope import Scope
from nncli.model.estimators import Estimator, FitTask
from nncli.model.layer_types.base import Layer
from nncli.recipe.options import Expr
from nncli.recipe.syntax import Name
from nncli.unknown import UNKNOWN


class FittedLayer(Estimator, Layer):
    """A subclass's `build` calls `observe`, and declares its tensors with `scope.fitted`."""

    def observe(self, scope: Scope, x: Value, target: FitTarget | None = None) -> None:
        """Declare `x` as the input to fit. Each position along its leading axes is a sample.

        A `use` of the layer only applies the solution, so it declares nothing.
        """
        if scope.owner != scope.path:
            return
        if scope.enclosure:
            raise NncliError(
                f"`{scope.path}` is a fitted layer, which cannot be in a {scope.enclosure}",
                help=f"it is solved from all rows: put it before the {scope.enclosure}",
            )
        values = {"x": ops.real(x)} | (target.broadcast_to(x) if target else {})
        pooled = math.prod(x.shape[:-1])
        values = {
            name: ops.for_each_row(ops.reshape(value, (1, pooled, value.shape[-1])))
            for name, value in values.items()
        }
        task = FitTask(self, (scope.owner,), scope.family, scope.module.span, values)
        if target:
            task = replace(task, classes=target.classes, field=target.field)
        scope.state.fit_tasks.append(task)

    def solved_units(self, scope: Scope) -> int:
        """Return the number of components that the data gave, or `UNKNOWN` until it is solved."""
        return scope.state.sizes.get(scope.family, UNKNOWN)


@dataclass(frozen=True)
class FitTarget:
    """A `FitTarget` is the target of a supervised fitted layer.

    Either its shape starts with the leading axes of the input, or it applies to every position.
    """

    value: Value
    known: Value | None
    """The mask of a field with blanks."""
    field: str | None

    @classmethod
    def of(cls, scope: Scope, expression: Expr) -> FitTarget:
        """Evaluate a layer's `target`. A field is found even from inside a named block."""
        name = expression.path if isinstance(expression, Name) else ""
        field = scope.state.fields.get(name)
        if field is None or scope.visible.get(name) not in (field, None):
            return cls(scope.evaluate(expression), None, None)
        known = field.members.get("known")
        return cls(scope.value_of(field), known.value if known else None, name)

    @property
    def classes(self) -> int | None:
        return self.value.type.classes

    def own_shape(self, x: Value) -> tuple[int, ...]:
        """Return the shape of the target at one position of `x`."""
        positions, shape = x.shape[:-1], self.value.shape
        return shape[len(positions) :] if shape[: len(positions)] == positions else shape

    def check_category(self, scope: Scope, x: Value, span: Span) -> int:
        """Return the number of classes, or raise an error if this is not one class a sample."""
        if self.classes is None or self.own_shape(x):
            found = "numbers" if self.classes is None else f"indices {show(self.value.shape)}"
            raise NncliError(
                f"the `target` of `{scope.path}` must be one class a row, but is {found}",
                span,
                help="name a field of `type: category`",
            )
        return self.classes

    def broadcast_to(self, x: Value) -> dict[str, Value]:
        """Return the target and its mask with one vector for each position of `x`."""
        positions, size = x.shape[:-1], math.prod(self.own_shape(x))

        def broadcast(value: Value) -> Value:
            outer = value.shape[: len(value.shape) - len(self.own_shape(x))]
            return ops.broadcast(ops.reshape(value, (*outer, size)), (*positions, size))

        known = {"known": broadcast(self.known)} if self.known else {}
        return {"target": broadcast(self.value), **known}
