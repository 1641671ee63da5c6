"""The second half of a step: gradients to new weights, in place, on this member's blocks."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from nncli.engine.program import Engine
from nncli.ir.graph import Graph, Input
from nncli.ir.types import FLOAT, ORIGIN, Array, Origin, Type, using
from nncli.training.optimizers import Optimizer
from nncli.training.steps.buckets import ParameterBuckets

_LINE = 4096  # entries; a longer product loses digits, and BLAS would cut it by its threads


def _rates(optimizer: Optimizer, factor: float, lr: float, decay: float, step: int) -> list[float]:
    return [factor, *optimizer.rates(lr, decay, step).values()]


def update_graph(optimizer: Optimizer, dtype: str, terms: int = 1) -> Graph:
    """(weight, *state, *gradients, factor, *rates) to (weight, *state). An entry is a row."""
    entry, number = Type((), dtype, batched=True), Type((), dtype)
    with using(FLOAT, dtype), using(ORIGIN, Origin("optimizer")):
        weight = Input("weight", entry)()
        gradients = [Input(f"gradient{place or ''}", entry)() for place in range(terms)]
        state = {slot: Input(slot, entry)() for slot in optimizer.slots()}
        factor = Input("factor", number)()
        rates = {name: Input(name, number)() for name in optimizer.rates(0, 0, 1)}
        inputs = (weight, *state.values(), *gradients, factor, *rates.values())
        gradient = functools.reduce(operator.add, gradients) * factor
        updated = optimizer.update(weight, gradient, state, rates)
    return Graph(inputs, (updated, *state.values()))


class Update:
    """The gradient of this member's slice is the sum of `terms`. With `clip` there is one."""

    def __init__(
        self,
        optimizer: Optimizer,
        clip: float | None,
        blocks: ParameterBuckets,
        terms: Sequence[Array],
        engine: Engine,
    ) -> None:
        self._optimizer, self._clip = optimizer, clip
        weights, slots = blocks.weights, optimizer.slots()
        dtype = weights.flat.dtype.name
        self.state = {slot: blocks.zeros() for slot in slots}
        """The optimizer's, for this member's slice."""
        for slot, start in slots.items():
            self.state[slot].fill(start)
        largest = max((x.weights.stop - x.weights.start for x in blocks.own), default=1)
        in_place = {place: place for place in range(1 + len(slots))}
        graph = update_graph(optimizer, dtype, len(terms))
        self.program = engine.compile(graph, largest, in_place, [0] * (weights.group.size > 1))

        count = len(_rates(optimizer, 1, 0, 0, 1))
        self._rates = {block.scales: np.zeros(count, dtype) for block in blocks.own}
        self._runs: list[Callable[[], None]] = []
        for scales, place, own in blocks.own:
            changed = [weights.flat[place], *(x[own] for x in self.state.values())]
            inputs = [*changed, *(x[own] for x in terms), *self._rates[scales][:, None]]
            self._runs.append(self.program.bind(inputs, changed, own.stop - own.start))

        self._gradients = [(x.scales.gradient, terms[0][x.gradients]) for x in blocks.own]
        self._squares = np.zeros(max(map(len, blocks.by_rank)))
        self._post = weights.group.all_gather_buffer(len(self._squares), "float64")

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
        squares = [scale**2 * _sum_of_squares(block) for scale, block in self._gradients]
        self._squares[: len(squares)] = squares
        return math.sqrt(sum(self._post(self._squares).ravel().tolist()))  # in block order

    def flush_tiny_state(self) -> None:
        """A moment whose gradient is 0 decays to a denormal and stays there, which is slow."""
        for moments in self.state.values():
            moments *= np.abs(moments) > np.finfo(moments.dtype).tiny * 1e8


def _sum_of_squares(block: Array) -> float:
    whole = len(block) - len(block) % _LINE
    lines, rest = block[:whole].reshape(-1, _LINE), block[whole:]
    total = float(np.vecdot(lines, lines).sum(dtype=np.float64)) + float(rest @ rest)
    # Just the gradients that most need clipping overflow a float32 when they are squared.
    return total if math.isfinite(total) else float(np.square(block, dtype=np.float64).sum())
