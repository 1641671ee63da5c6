"""The second half of a step: summed gradients to new weights, in place, on flat arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

from nncli.engine.memory import aligned_zeros
from nncli.engine.program import Engine
from nncli.ir.graph import Graph, Input
from nncli.ir.types import FLOAT, ORIGIN, Array, Origin, Type, using
from nncli.runs.weights import Weights
from nncli.training.optimizers import Optimizer
from nncli.training.stage import Scales

_BLOCK = 1 << 15  # entries; NumPy's passes over one block stay in the cache


def _rates(optimizer: Optimizer, factor: float, lr: float, decay: float, step: int) -> list[float]:
    return [factor, *optimizer.rates(lr, decay, step).values()]


def update_graph(optimizer: Optimizer, dtype: str) -> Graph:
    """(weight, *state, gradient, factor, *rates) to (weight, *state). An entry is a row."""
    entry, number = Type((), dtype, batched=True), Type((), dtype)
    with using(FLOAT, dtype), using(ORIGIN, Origin("optimizer")):
        weight, gradient = Input("weight", entry)(), Input("gradient", entry)()
        state = {slot: Input(slot, entry)() for slot in optimizer.slots()}
        factor = Input("factor", number)()
        rates = {name: Input(name, number)() for name in optimizer.rates(0, 0, 1)}
        inputs = (weight, *state.values(), gradient, factor, *rates.values())
        updated = optimizer.update(weight, gradient * factor, state, rates)
    return Graph(inputs, (updated, *state.values()))


class Update:
    """`gradients` holds those of the `trainable` tensors, one after another."""

    def __init__(
        self,
        optimizer: Optimizer,
        clip: float | None,
        trainable: Mapping[str, Scales],
        weights: Weights,
        gradients: Array,
        engine: Engine,
    ) -> None:
        self._optimizer, self._clip = optimizer, clip
        dtype, slots = gradients.dtype.name, optimizer.slots()
        self.state = {slot: aligned_zeros(len(gradients), dtype) for slot in slots}
        for slot, start in slots.items():
            self.state[slot].fill(start)
        in_place = {place: place for place in range(1 + len(slots))}
        self.program = engine.compile(update_graph(optimizer, dtype), _BLOCK, in_place)

        count = len(_rates(optimizer, 1, 0, 0, 1))
        self._rates = {scales: np.zeros(count, dtype) for scales in trainable.values()}
        self._blocks: list[tuple[float, Array]] = []
        self._runs: list[Callable[[], None]] = []
        done = 0
        for scales, place in _stretches(trainable, weights):
            for start in range(place.start, place.stop, _BLOCK):
                size = min(_BLOCK, place.stop - start)
                own = slice(done, done := done + size)
                changed = [
                    weights.flat[start : start + size],
                    *(x[own] for x in self.state.values()),
                ]
                inputs = [*changed, gradients[own], *self._rates[scales][:, None]]
                self._runs.append(self.program.bind(inputs, changed, size))
                self._blocks.append((scales.gradient, gradients[own]))

    def __call__(self, divisor: float, lr: float, step: int) -> None:
        """`step` counts from 1."""
        factor, optimizer = 1 / divisor, self._optimizer
        if self._clip:
            factor *= min(1, self._clip / (abs(factor) * self._norm() + 1e-6))
        for (gradient, rate, decay), rates in self._rates.items():
            decay *= optimizer.weight_decay
            rates[:] = _rates(optimizer, factor * gradient, lr * rate, decay, step)
        for run in self._runs:
            run()

    def _norm(self) -> float:
        return math.sqrt(sum(scale**2 * _sum_of_squares(block) for scale, block in self._blocks))

    def flush_tiny_state(self) -> None:
        """A moment whose gradient is 0 decays to a denormal and stays there, which is slow."""
        for moments in self.state.values():
            moments *= np.abs(moments) > np.finfo(moments.dtype).tiny * 1e8


def _sum_of_squares(block: Array) -> float:
    total = float(block @ block)
    # Just the gradients that most need clipping overflow a float32 when they are squared.
    return total if math.isfinite(total) else float(np.square(block, dtype=np.float64).sum())


def _stretches(trainable: Mapping[str, Scales], weights: Weights) -> list[tuple[Scales, slice]]:
    """Neighbouring tensors with equal scales, joined."""
    found: list[tuple[Scales, slice]] = []
    for path, scales in trainable.items():
        place = weights.places[path]
        if found and found[-1][0] == scales and found[-1][1].stop == place.start:
            place = slice(found.pop()[1].start, place.stop)
        found.append((scales, place))
    return found
