"""The `lengths` option of loops and sequence layers, for rows that are padded to one length."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import PrivateAttr

from nncli.ir.graph import Value
from nncli.ir.primitives.constant import number_in
from nncli.ir.primitives.indexing import CheckIndex
from nncli.ir.types import ORIGIN
from nncli.model.core.namespace import Namespace
from nncli.model.core.reading import checked
from nncli.model.core.scope import Scope
from nncli.model.layer_types.base import Layer
from nncli.recipe.options import Expr, Options
from nncli.recipe.syntax import Expression
from nncli.recipe.tree import Item


class RaggedLayer(Layer):
    """A `RaggedLayer` declares the option `lengths`, which a `use` may give again."""

    if TYPE_CHECKING:  # each subclass documents its own
        lengths: Expression | None
    _namespace: Namespace | None = PrivateAttr(None)
    """The names that `lengths` sees, if a `use` gave it."""

    def reused(self, changes: Item, scope: Scope) -> Layer:
        if (others := changes.without("lengths")).value:
            return super().reused(others, scope)
        lengths = checked(_Lengths, changes, scope.names).lengths
        copy = self.model_copy(update={"lengths": lengths})
        copy._namespace = scope.visible
        return copy

    def row_lengths(self, scope: Scope, steps: int) -> Value | None:
        """Return the value of `lengths`, checked against `steps`, or None if it is not set."""
        if self.lengths is None:
            return None
        scope = replace(scope, visible=self._namespace or scope.visible)
        return checked_lengths(scope, self.lengths, steps)


class _Lengths(Options):
    """`_Lengths` validates the one option that a `use` may give again."""

    lengths: Expr | None = None


def checked_lengths(scope: Scope, expression: Expression, steps: int) -> Value:
    """Evaluate lengths, which must be whole and from 0 to `steps`. Constants are checked now."""
    lengths = scope.scalar(expression, "lengths")
    if lengths.type.classes is not None and not lengths.type.classes > steps + 1:
        return lengths
    check = CheckIndex(steps + 1, False, replace(ORIGIN.get(), span=expression.span), "length")
    if (known := number_in(lengths)) is not None and (known > steps or known < 0 or known % 1):
        raise check.error(known)
    return check(lengths)
