"""This module defines the optimizers: their options, and their formulas from `torch.optim`.

Each formula is written in the IR, for one element of the weights or one matrix, so every engine
can run it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import model_validator

from nncli.ir import ops
from nncli.ir.graph import Graph, Input, Value
from nncli.ir.types import FLOAT, ORIGIN, Origin, Shape, Type, using
from nncli.recipe.options import (
    Bool,
    Count,
    Float,
    NonNegative,
    Number,
    OneOrMany,
    OptionError,
    Options,
    Share,
    Text,
)

State = dict[str, Value]
Rates = Mapping[str, Value]

_GRAM_ITERATIONS = 5  # each magnifies the rounding of a Gram matrix 12-fold


class Optimizer(Options):
    lr: NonNegative = 1e-3
    """The learning rate."""
    weight_decay: NonNegative = 0.0
    """The share of a weight that is added to its gradient; in `adamw`, taken off the weight."""
    is_lazy: ClassVar[bool] = False
    """Whether a step leaves alone those rows of a table that the batch did not look up."""

    @property
    def elementwise(self) -> Optimizer:
        """The optimizer of the tensors that are updated element by element."""
        return self

    @property
    def state_size(self) -> int:
        """The least memory of its state, as a multiple of the parameters'."""
        return 2 if isinstance(self, Lbfgs) else len(self.elementwise.slots())

    def slots(self) -> dict[str, float]:
        """Return the name and the initial value of each number that it keeps for an element."""
        raise NotImplementedError

    def rates(self, lr: float, decay: float, step: int) -> dict[str, float]:
        """Return the scalars that the formula needs in this step, which counts from 1."""
        return {"lr": lr, "decay": decay}

    def table_rates(self, lr: float, decay: float, step: int) -> dict[str, float]:
        """Return the `rates` for a table whose gradient is sparse."""
        return self.rates(lr, decay, step)

    def update(self, weight: Value, gradient: Value, state: State, rates: Rates) -> Value:
        """Return the new weight, and put the new values of the slots into `state`."""
        if self.weight_decay:
            gradient = gradient + rates["decay"] * weight
        return weight - rates["lr"] * self.direction(gradient, state, rates)

    def direction(self, gradient: Value, state: State, rates: Rates) -> Value:
        """Return what the learning rate multiplies, and update `state`."""
        raise NotImplementedError


def _moving_average(state: State, slot: str, new: Value, keep: float) -> Value:
    state[slot] = state[slot] * keep + new * (1 - keep)
    return state[slot]


class Sgd(Optimizer):
    """Gradient descent, as `torch.optim.SGD`."""

    momentum: NonNegative = 0.0
    dampening: NonNegative = 0.0
    nesterov: Bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.nesterov and (not self.momentum or self.dampening):
            advice = "set `momentum`, such as 0.9, and no `dampening`"
            raise OptionError("`nesterov` needs undamped momentum", "nesterov", advice)
        return self

    def slots(self) -> dict[str, float]:
        return {"momentum_buffer": 0} if self.momentum else {}

    def rates(self, lr: float, decay: float, step: int) -> dict[str, float]:
        return {"lr": lr, "decay": decay, "undamped": 1 if step == 1 else 1 - self.dampening}

    def direction(self, gradient: Value, state: State, rates: Rates) -> Value:
        if not self.momentum:
            return gradient
        velocity = state["momentum_buffer"] * self.momentum + gradient * rates["undamped"]
        state["momentum_buffer"] = velocity
        return gradient + velocity * self.momentum if self.nesterov else velocity


class Adam(Optimizer):
    """As `torch.optim.Adam`."""

    betas: tuple[Share, Share] = (0.9, 0.999)
    eps: NonNegative = 1e-8
    amsgrad: Bool = False

    def slots(self) -> dict[str, float]:
        return {"exp_avg": 0, "exp_avg_sq": 0} | ({"max_exp_avg_sq": 0} if self.amsgrad else {})

    def rates(self, lr: float, decay: float, step: int) -> dict[str, float]:
        # Both bias corrections move into these numbers, which saves a pass over the elements.
        first, second = self.betas
        root = math.sqrt(1 - second**step)
        return {
            "lr": lr * root / (1 - first**step),
            "eps": self.eps * root,
            "decay": decay,
            "undecayed": 1 - lr * decay,
        }

    def direction(self, gradient: Value, state: State, rates: Rates) -> Value:
        mean = _moving_average(state, "exp_avg", gradient, self.betas[0])
        square = _moving_average(state, "exp_avg_sq", gradient * gradient, self.betas[1])
        if self.amsgrad:
            square = state["max_exp_avg_sq"] = ops.maximum(state["max_exp_avg_sq"], square)
        return mean / (ops.sqrt(square) + rates["eps"])


class AdamW(Adam):
    """Adam with decoupled weight decay, as `torch.optim.AdamW`."""

    weight_decay: NonNegative = 0.01
    """Each step takes `lr * weight_decay` of a weight off it."""

    def update(self, weight: Value, gradient: Value, state: State, rates: Rates) -> Value:
        decayed = weight * rates["undecayed"]
        return decayed - rates["lr"] * self.direction(gradient, state, rates)


class SparseAdam(Adam):
    """As `torch.optim.SparseAdam` for tables that are only looked up, and `adam` for the rest."""

    is_lazy = True

    def table_rates(self, lr: float, decay: float, step: int) -> dict[str, float]:
        # PyTorch's has no decay, and adds `eps` before it corrects the second moment's bias.
        return self.rates(lr, 0, step) | {"eps": self.eps}


class RmsProp(Optimizer):
    """As `torch.optim.RMSprop`."""

    lr: NonNegative = 0.01
    """The learning rate."""
    alpha: Share = 0.99
    eps: NonNegative = 1e-8
    momentum: NonNegative = 0.0
    centered: Bool = False

    def slots(self) -> dict[str, float]:
        needed = {"square_avg": True, "grad_avg": self.centered, "momentum_buffer": self.momentum}
        return {slot: 0 for slot, is_needed in needed.items() if is_needed}

    def direction(self, gradient: Value, state: State, rates: Rates) -> Value:
        variance = _moving_average(state, "square_avg", gradient * gradient, self.alpha)
        if self.centered:
            variance = variance - _moving_average(state, "grad_avg", gradient, self.alpha) ** 2
        scaled = gradient / (ops.sqrt(variance) + self.eps)
        if self.momentum:
            scaled = state["momentum_buffer"] = state["momentum_buffer"] * self.momentum + scaled
        return scaled


class Adagrad(Optimizer):
    """As `torch.optim.Adagrad`."""

    lr: NonNegative = 0.01
    """The learning rate."""
    lr_decay: NonNegative = 0.0
    initial_accumulator_value: NonNegative = 0.0
    eps: NonNegative = 1e-10

    def slots(self) -> dict[str, float]:
        return {"sum": self.initial_accumulator_value}

    def rates(self, lr: float, decay: float, step: int) -> dict[str, float]:
        return {"lr": lr / (1 + (step - 1) * self.lr_decay), "decay": decay}

    def direction(self, gradient: Value, state: State, rates: Rates) -> Value:
        state["sum"] = state["sum"] + gradient * gradient
        return gradient / (ops.sqrt(state["sum"]) + self.eps)


class Muon(Optimizer):
    """As `torch.optim.Muon` for the matrices of layers, and `adamw` for the other tensors."""

    weight_decay: NonNegative = 0.1
    """Each step takes `lr * weight_decay` of a matrix off it."""
    momentum: Share = 0.95
    nesterov: Bool = True
    ns_coefficients: tuple[Float, Float, Float] = (3.4445, -4.775, 2.0315)
    eps: NonNegative = 1e-7
    ns_steps: Annotated[int, Number(whole=True, at_least=1, at_most=99)] = 5
    adjust_lr_fn: Literal["original", "match_rms_adamw"] = "original"
    exclude: OneOrMany[Text] = ()
    """Selectors: matrices to leave to `adamw`, such as the output layer's."""
    adamw: AdamW = AdamW.model_construct()
    """The options for the other tensors."""

    @property
    def elementwise(self) -> Optimizer:
        return self.adamw

    def slots(self) -> dict[str, float]:
        return {"exp_avg": 0}  # the momentum, which takes the matrix's part of AdamW's slot

    def rates(self, lr: float, decay: float, step: int) -> dict[str, float]:
        return {"lr": lr, "undecayed": 1 - lr * decay}

    def update(self, weight: Value, gradient: Value, state: State, rates: Rates) -> Value:
        direction = _moving_average(state, "exp_avg", gradient, self.momentum)
        if self.nesterov:
            direction = direction * self.momentum + gradient * (1 - self.momentum)
        x = direction / ops.maximum(ops.sqrt(ops.reduce_sum(direction * direction)), self.eps)
        rows, columns = x.shape
        is_oblong = max(rows, columns) >= 2 * min(rows, columns)
        at_once = _GRAM_ITERATIONS if is_oblong else 1
        for done in range(0, self.ns_steps, at_once):
            x = self._newton_schulz(x, min(at_once, self.ns_steps - done))
        is_original = self.adjust_lr_fn == "original"
        ratio = math.sqrt(max(1, rows / columns) if is_original else 0.04 * max(rows, columns))
        return weight * rates["undecayed"] - rates["lr"] * ratio * x

    def _newton_schulz(self, x: Value, iterations: int) -> Value:
        """Map each singular value `s` to `a * s + b * s**3 + c * s**5`, that many times.

        Each iteration multiplies `x` by a polynomial of its Gram matrix. These factors are
        multiplied with each other first, as they are smaller than an oblong `x`.
        """
        (a, b, c), is_tall = self.ns_coefficients, x.shape[0] > x.shape[1]

        def times(left: Value, right: Value) -> Value:
            """Multiply, in reverse for a tall `x`, which then needs no transposing."""
            return ops.matmul(right, left) if is_tall else ops.matmul(left, right)

        gram = times(x, ops.transpose(x))
        index = ops.arange(gram.shape[0])
        diagonal = ops.real(ops.equal(ops.expand_dims(index, -1), index)) * a
        product = factor = diagonal + gram * b + times(gram, gram) * c
        for _ in range(iterations - 1):
            gram = times(times(factor, gram), factor)
            factor = diagonal + gram * b + times(gram, gram) * c
            product = times(factor, product)
        return times(product, x)


class Lbfgs(Optimizer):
    """As `torch.optim.LBFGS` with `max_iter=1` and a strong Wolfe line search."""

    lr: NonNegative = 1.0
    """The length that each line search tries first."""
    history_size: Count = 100
    """How many past steps to keep. Each takes twice the parameters' memory."""
    max_eval: Count = 25
    """The most evaluations in one line search."""
    tolerance_grad: NonNegative = 1e-7
    """A step changes nothing if no element of the gradient is larger."""
    tolerance_change: NonNegative = 1e-9
    """A step changes nothing if the loss falls more slowly along its direction."""
    line_search_fn: Literal["strong_wolfe"] = "strong_wolfe"


OPTIMIZERS: dict[str, type[Optimizer]] = {
    "sgd": Sgd,
    "adam": Adam,
    "adamw": AdamW,
    "sparse_adam": SparseAdam,
    "rmsprop": RmsProp,
    "adagrad": Adagrad,
    "muon": Muon,
    "lbfgs": Lbfgs,
}


def update_graph(optimizer: Optimizer, dtype: str, terms: int = 1, matrix: Shape = ()) -> Graph:
    """Build the graph from (weight, *state, *gradients, factor, *rates) to (weight, *state).

    Each element of the weights is a row of this graph, unless it is for a whole `matrix` of that
    shape. Without `terms`, the gradient is 0.
    """
    element, scalar = Type(matrix, dtype, batched=not matrix), Type((), dtype)
    with using(FLOAT, dtype), using(ORIGIN, Origin("optimizer")):
        weight = Input("weight", element)()
        gradients = [Input(f"gradient{index or ''}", element)() for index in range(terms)]
        state = {slot: Input(slot, element)() for slot in optimizer.slots()}
        factor = Input("factor", scalar)()
        rates = {name: Input(name, scalar)() for name in optimizer.rates(0, 0, 1)}
        inputs = (weight, *state.values(), *gradients, factor, *rates.values())
        gradient = sum(gradients[1:], gradients[0]) * factor if terms else ops.constant(0.0)
        updated = optimizer.update(weight, gradient, state, rates)
    return Graph(inputs, (updated, *state.values()))
