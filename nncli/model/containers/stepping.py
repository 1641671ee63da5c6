"""What loops, switches and the layers on sequences share."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import PrivateAttr

from nncli.diagnostics import AlreadyReported, NncliError
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.primitives.constant import number_in
from nncli.ir.primitives.indexing import CheckIndex
from nncli.ir.types import ORIGIN, show
from nncli.model.core.namespace import Namespace
from nncli.model.core.scope import Scope
from nncli.model.layer_types.registry import Layer
from nncli.model.modules import ModuleNode
from nncli.recipe.options import Expr, Options
from nncli.recipe.syntax import Expression
from nncli.recipe.tree import Item


def one_number(scope: Scope, expression: Expression, key: str) -> Value:
    value = scope.evaluate(expression)
    if value.type.size != 1:
        raise NncliError(
            f"`{key}` must be one number a row, but `{expression.text}` is {show(value.shape)}",
            expression.span,
            help="reduce it with `max`, `min` or `sum`, or index it",
        )
    return ops.reshape(value, ())


def row_lengths(scope: Scope, expression: Expression, steps: int) -> Value:
    """Whole numbers from 0 to `steps`, checked now if they are known, else on each row."""
    lengths = one_number(scope, expression, "lengths")
    if lengths.type.classes is not None and not lengths.type.classes > steps + 1:
        return lengths
    check = CheckIndex(steps + 1, False, replace(ORIGIN.get(), span=expression.span), "length")
    if (known := number_in(lengths)) is not None and (known > steps or known < 0 or known % 1):
        raise check.error(known)
    return check(lengths)


class RaggedLayer(Layer):
    """A layer with the option `lengths`, which a `use` on another sequence may give again."""

    if TYPE_CHECKING:  # each describes its own
        lengths: Expression | None
    _site: Namespace | None = PrivateAttr(None)

    def reused(self, changes: Item, site: Scope) -> Layer:
        if (others := changes.without("lengths")).value:
            return super().reused(others, site)
        lengths = site.builder.checked(_Lengths, changes, site.names).lengths
        copy = self.model_copy(update={"lengths": lengths})
        copy._site = site.visible
        return copy

    def row_lengths(self, scope: Scope, steps: int) -> Value | None:
        if self.lengths is None:
            return None
        return row_lengths(replace(scope, visible=self._site or scope.visible), self.lengths, steps)


class _Lengths(Options):
    lengths: Expr | None = None


def steps_taken(scope: Scope, lengths: Value | None, steps: int) -> Value | None:
    """A row that an enclosing loop has ended takes none."""
    if scope.alive is None:
        return lengths
    return ops.mask(scope.alive, lengths or ops.constant(steps))


def inner_parts(containers: Iterable[ModuleNode]) -> list[ModuleNode]:
    """Those with a value for each step or case. A tensor is the same everywhere."""
    parts = [inner for part in containers for inner in part.walk()]
    if any(part.value is None for part in parts):
        raise AlreadyReported()
    return [part for part in parts if part.tensor is None]


def values_of(parts: Iterable[ModuleNode]) -> list[Value]:
    return [part.value for part in parts if part.value]


def seen_from_outside(parts: Iterable[ModuleNode], values: Iterable[Value]) -> None:
    for part, value in zip(parts, values, strict=True):
        part.inner_values += values_of([part])
        part.value, part.is_enclosed = value, True
