"""This module defines `dropout`, which adds noise in training and is the identity outside it."""

from typing import Annotated

from nncli.plugin import Layer, Number, Scope, Value, layer, layer_ops

Probability = Annotated[float, Number(at_least=0, at_most=1)]


@layer("dropout")
class Dropout(Layer):
    """Zeroes elements at random in training and scales up the rest, as `torch.nn.Dropout`."""

    rate: Probability = 0.5
    """The chance that an element is zeroed."""

    def build(self, scope: Scope, x: Value) -> Value:
        return layer_ops.dropout(scope, x, self.rate)
