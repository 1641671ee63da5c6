"""Layers that add noise in training, and are the identity outside it."""

from typing import Annotated

from nncli.ir import noise, ops
from nncli.ir.graph import Value
from nncli.model.registry import Layer, layer
from nncli.model.scope import Scope
from nncli.recipe.options import Number

Probability = Annotated[float, Number(at_least=0, at_most=1)]


@layer("dropout")
class Dropout(Layer):
    """Zeroes entries at random in training and scales up the rest, as `torch.nn.Dropout`."""

    rate: Probability = 0.5
    """The chance that an entry is zeroed."""

    def build(self, scope: Scope, x: Value) -> Value:
        if not scope.training or self.rate == 0:
            return x
        kept = noise.uniform(scope.fresh_key(), x.shape) >= self.rate
        return ops.mask(kept, x * (1 / (1 - self.rate) if self.rate < 1 else 0.0))
