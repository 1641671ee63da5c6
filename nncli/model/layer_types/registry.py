"""The layer types. A layer is one pydantic model: its schema, its manual and its builder."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, ClassVar, Literal, TypeVar

from pydantic import Field

from nncli.diagnostics import AlreadyReported, NncliError
from nncli.ir.graph import Value
from nncli.model.expressions.functions import ACTIVATIONS
from nncli.model.layer_types.plugins import blaming
from nncli.recipe.options import Count, Options, Raw
from nncli.recipe.tree import Item

if TYPE_CHECKING:
    from nncli.model.core.scope import Scope
    from nncli.model.modules import ModuleNode

    Activation = str
else:
    Activation = Literal[tuple(ACTIVATIONS)]


class Layer(Options):
    """Subclasses define `build(self, scope, *inputs) -> Value`, for one row."""

    from_: Raw | None = Field(None, alias="from")
    """Its input: an expression, or a list for several. Default: the node above."""
    repeat: Count | None = None
    """Chain this many instances, each with its own parameters."""

    input_counts: ClassVar[tuple[int, ...]] = (1,)
    if TYPE_CHECKING:
        build: ClassVar[Callable[..., Value]]

    def accepts(self) -> tuple[int, ...]:
        """How many inputs it can take."""
        return self.input_counts

    def reused(self, changes: Item, site: Scope) -> Layer:
        """The layer with the options that a `use` at `site` gives it again."""
        key, entry = next(iter(changes.value.items()))
        raise NncliError(f"only a `use` of a loop takes `{key}`", entry.key_span, help="remove it")

    def invert(self, part: ModuleNode, y: Value) -> Value | None:
        """The input that `part` would turn into `y`, or the nearest. None without an inverse."""
        return None

    def apply(self, scope: Scope, inputs: Sequence[Value | None]) -> Value:
        """An input is None if it failed. A container goes on, to check its body."""
        if None in inputs:
            raise AlreadyReported()
        if (module := type(self).__module__).startswith("nncli."):
            return self.build(scope, *inputs)
        with blaming(f"the plug-in layer of `{scope.module.path}`", module):
            if not isinstance(value := self.build(scope, *inputs), Value):
                raise TypeError(f"`build` must return a Value, not {type(value).__name__}")
        return value


class ActivatedLayer(Layer):
    activation: Activation | None = None
    """A function of one argument to apply last, such as `relu`."""

    def apply(self, scope: Scope, inputs: Sequence[Value | None]) -> Value:
        y = super().apply(scope, inputs)
        return ACTIVATIONS[self.activation](y) if self.activation else y


LAYERS: dict[str, type[Layer]] = {}


def layer_types() -> dict[str, type[Layer]]:
    """Return the registry. The built-in layers register themselves as a plug-in would."""
    import_module("nncli.layers")
    return LAYERS


L = TypeVar("L", bound=type[Layer])


def layer(name: str) -> Callable[[L], L]:
    if not isinstance(name, str):
        raise TypeError('name the type, as in `@layer("scale")`')

    def register(cls: L) -> L:
        if not issubclass(cls, Layer):
            raise TypeError(f"`{cls.__name__}` must derive from `Layer`")
        if LAYERS.get(name, cls).__module__ != cls.__module__:  # its own module may be run again
            raise ValueError(f"there is a layer `{name}` already")
        LAYERS[name] = cls
        return cls

    return register
