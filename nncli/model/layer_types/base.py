"""This module defines the base classes of layer types, and the registry that `@layer` fills.

A layer is one pydantic model, which holds its options, its manual and its code.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeVar

from pydantic import Field, PrivateAttr

from nncli.diagnostics import AlreadyReported, NncliError
from nncli.ir.graph import Value
from nncli.ir.primitives.constant import number_in
from nncli.ir.primitives.indexing import CheckIndex
from nncli.ir.types import ORIGIN
from nncli.model.core.namespace import Namespace
from nncli.model.core.reading import checked
from nncli.model.core.scope import Inputs, Scope
from nncli.model.expressions.functions import ACTIVATIONS
from nncli.model.layer_types.plugins import reporting_exceptions
from nncli.model.modules import ModuleNode
from nncli.recipe.options import Count, Expr, Options, Raw
from nncli.recipe.syntax import Expression
from nncli.recipe.tree import Item


class Layer(Options):
    """A subclass defines `build(self, scope, *inputs) -> Value`, its forward pass for one row."""

    from_: Raw | None = Field(None, alias="from")
    """Its input: an expression, or a list for several. Default: the node above."""
    repeat: Count | None = None
    """Chain this many instances, each with its own parameters."""

    input_counts: ClassVar[tuple[int, ...]] = (1,)
    if TYPE_CHECKING:
        build: ClassVar[Callable[..., Value]]

    def accepts(self) -> tuple[int, ...]:
        """Return the numbers of inputs that the layer can take."""
        return self.input_counts

    def reused(self, changes: Item, scope: Scope) -> Layer:
        """Return this layer with the options that a `use` in `scope` gives again."""
        key, entry = next(iter(changes.value.items()))
        raise NncliError(f"only a `use` of a loop takes `{key}`", entry.key_span, help="remove it")

    def invert(self, module: ModuleNode, y: Value) -> Value | None:
        """Return the input that `module` maps to `y`, or the nearest. None means no inverse."""
        return None

    def apply(self, scope: Scope, inputs: Inputs) -> Value:
        """Check the inputs and call `build`. Containers override this, to check their bodies."""
        if None in inputs:
            raise AlreadyReported()
        if (module := type(self).__module__).startswith("nncli."):
            return self.build(scope, *inputs)
        with reporting_exceptions(f"the plug-in layer of `{scope.path}`", module):
            if not isinstance(value := self.build(scope, *inputs), Value):
                raise TypeError(f"`build` must return a Value, not {type(value).__name__}")
        return value


class ActivatedLayer(Layer):
    """An `ActivatedLayer` has the `activation` option."""

    activation: Literal[tuple(ACTIVATIONS)] | None = None  # type: ignore[valid-type]
    """A function of one argument to apply last, such as `relu`."""

    def apply(self, scope: Scope, inputs: Inputs) -> Value:
        y = super().apply(scope, inputs)
        return ACTIVATIONS[self.activation](y) if self.activation else y


class RaggedLayer(Layer):
    """A `RaggedLayer` declares the option `lengths`, which a `use` may give again."""

    if TYPE_CHECKING:  # each subclass documents its own
        lengths: Expression | None
    _namespaces: dict[int, Namespace] = PrivateAttr(default_factory=dict)
    """The names that each expression given by a `use` sees, by the expression's id."""

    def reused(self, changes: Item, scope: Scope) -> Layer:
        if (others := changes.without("lengths")).value:
            return super().reused(others, scope)
        lengths = checked(_Lengths, changes, scope.names).lengths
        return self._updated({"lengths": lengths}, [lengths], scope)

    def _updated(self, options: dict[str, Any], new: list[Expression | None], scope: Scope) -> Self:
        """Return a copy with these options, whose `new` expressions see the names of `scope`."""
        copy = self.model_copy(update=options)
        copy._namespaces = self._namespaces | {id(each): scope.visible for each in new if each}
        return copy

    def _scope_of(self, scope: Scope, expression: Expression) -> Scope:
        """Return `scope` with the names that were visible where `expression` was written."""
        return replace(scope, visible=self._namespaces.get(id(expression), scope.visible))

    def row_lengths(self, scope: Scope, steps: int) -> Value | None:
        """Return the value of `lengths`, which must be whole and from 0 to `steps`, or None."""
        if self.lengths is None:
            return None
        lengths = self._scope_of(scope, self.lengths).scalar(self.lengths, "lengths")
        if lengths.type.classes is not None and not lengths.type.classes > steps + 1:
            return lengths
        origin = replace(ORIGIN.get(), span=self.lengths.span)
        check = CheckIndex(steps + 1, False, origin, "length")
        if (known := number_in(lengths)) is not None and (known > steps or known < 0 or known % 1):
            raise check.error(known)
        return check(lengths)


class _Lengths(Options):
    """`_Lengths` validates the one option that a `use` may give again."""

    lengths: Expr | None = None


LAYERS: dict[str, type[Layer]] = {}
L = TypeVar("L", bound=type[Layer])


def layer_types() -> dict[str, type[Layer]]:
    """Return the registry, after loading the built-in layers as if they were a plug-in."""
    import_module("nncli.layers")
    return LAYERS


def layer(name: str) -> Callable[[L], L]:
    """Return a decorator that registers a `Layer` subclass as the type `name`."""
    if not isinstance(name, str):
        raise TypeError('name the type, as in `@layer("scale")`')

    def register(cls: L) -> L:
        if not issubclass(cls, Layer):
            raise TypeError(f"`{cls.__name__}` must derive from `Layer`")
        # The built-in layers take their names before any plug-in.
        taken = LAYERS if cls.__module__.startswith("nncli.") else layer_types()
        if taken.get(name, cls).__module__ != cls.__module__:  # its own module may be run again
            raise ValueError(f"there is a layer `{name}` already")
        LAYERS[name] = cls
        return cls

    return register
