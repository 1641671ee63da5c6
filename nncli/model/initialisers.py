"""Initialisers draw a tensor's first values. Names and formulas are those of `torch.nn.init`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np

from nncli.ir.types import Array, Shape
from nncli.recipe.options import Float, NonNegative, Options, Tagged

if TYPE_CHECKING:
    from numpy.random import Generator


class Initialiser(Options):
    """An `Initialiser` is one choice of the `init` option."""

    def draw(self, shape: Shape, random: Generator) -> Array:
        raise NotImplementedError


class Fill(Initialiser):
    """Every element is `value`."""

    value: Float = 0

    def draw(self, shape: Shape, random: Generator) -> Array:
        return np.full(shape, self.value)


class Ones(Fill):
    """Every element is 1."""

    value: Float = 1


class Uniform(Initialiser):
    """Uniform from `low` to `high`."""

    low: Float = 0
    high: Float = 1

    def draw(self, shape: Shape, random: Generator) -> Array:
        return self.low + (self.high - self.low) * random.random(shape)


class Normal(Initialiser):
    """Normal, with this `mean` and `std`."""

    mean: Float = 0
    std: NonNegative = 1

    def draw(self, shape: Shape, random: Generator) -> Array:
        return random.normal(self.mean, self.std, shape)


class _FanScaled(Initialiser):
    """These draw around 0, with a deviation that follows from fan in and fan out."""

    def deviation(self, fan_in: int, fan_out: int) -> float:
        raise NotImplementedError

    def draw(self, shape: Shape, random: Generator) -> Array:
        outputs, inputs, *kernel = (*shape, 1, 1)
        std = self.deviation(inputs * math.prod(kernel), outputs * math.prod(kernel))
        if isinstance(self, XavierUniform | KaimingUniform):
            return random.uniform(-math.sqrt(3) * std, math.sqrt(3) * std, shape)
        return random.normal(0, std, shape)


class XavierNormal(_FanScaled):
    """Normal, with variance 2 / (fan in + fan out)."""

    gain: NonNegative = 1

    def deviation(self, fan_in: int, fan_out: int) -> float:
        return self.gain * math.sqrt(2 / (fan_in + fan_out))


class XavierUniform(XavierNormal):
    """Uniform, with variance 2 / (fan in + fan out)."""


class KaimingNormal(_FanScaled):
    """Normal, with variance 2 / fan."""

    mode: Literal["fan_in", "fan_out"] = "fan_in"

    def deviation(self, fan_in: int, fan_out: int) -> float:
        return math.sqrt(2 / (fan_in if self.mode == "fan_in" else fan_out))


class KaimingUniform(KaimingNormal):
    """Uniform, with variance 2 / fan."""


class Orthogonal(Initialiser):
    """Orthonormal rows or columns, whichever are fewer."""

    gain: Float = 1

    def draw(self, shape: Shape, random: Generator) -> Array:
        rows, columns = math.prod(shape[:1]), math.prod(shape[1:])
        q, r = np.linalg.qr(random.normal(size=(max(rows, columns), min(rows, columns))))
        q *= np.sign(np.diag(r))  # without this the draw is not uniform over rotations
        return np.reshape(self.gain * (q if rows >= columns else q.T), shape)


INITIALISERS: dict[str, type[Initialiser]] = {
    "zeros": Fill,
    "ones": Ones,
    "constant": Fill,
    "uniform": Uniform,
    "normal": Normal,
    "xavier_uniform": XavierUniform,
    "xavier_normal": XavierNormal,
    "kaiming_uniform": KaimingUniform,
    "kaiming_normal": KaimingNormal,
    "orthogonal": Orthogonal,
}

Init = Annotated[Initialiser, Tagged(INITIALISERS)] | Float
"""An initialiser, or the number to fill with."""


def by_fan_in(fan_in: int) -> Uniform:
    """Return PyTorch's default initialiser for the weights and biases of linear maps."""
    bound = 1 / math.sqrt(fan_in)
    return Uniform(low=-bound, high=bound)
