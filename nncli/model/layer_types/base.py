"""The base classes of layer types. A layer is one pydantic model: its options, manual and code."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import Field

from nncli.diagnostics import AlreadyReported, NncliError
from nncli.ir.graph import Value
from nncli.model.core.scope import Inputs, Scope
from nncli.model.expressions.functions import ACTIVATIONS
from nncli.model.layer_types.plugins import reporting_exceptions
from nncli.model.modules import ModuleNode
from nncli.recipe.options import Count, Options, Raw
from nncli.recipe.tree import Item

if TYPE_CHECKING:
    Activation = str
else:
    Activation = Literal[tuple(ACTIVATIONS)]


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

    activation: Activation | None = None
    """A function of one argument to apply last, such as `relu`."""

    def apply(self, scope: Scope, inputs: Inputs) -> Value:
        y = super().apply(scope, inputs)
        return ACTIVATIONS[self.activation](y) if self.activation else y
