"""This module is the last part of a step: it clips the gradient and applies the optimizer.

The optimizer's formula is compiled like any graph, and runs in place on this rank's buckets.
"""

from __future__ import annotations

import functools
import math
import operator
import struct
from collections.abc import Callable, Sequence

import numpy as np

from nncli.engine.program import Engine
from nncli.ir.graph import Graph, Input
from nncli.ir.types import FLOAT, ORIGIN, Array, Origin, Type, using
from nncli.training.optimizers import Optimizer
from nncli.training.steps.buckets import ParameterBuckets

_DOT_LENGTH = 4096  # a longer dot product loses digits, and BLAS would split it by its threads


def update_graph(optimizer: Optimizer, dtype: str, terms: int = 1) -> Graph:
    """Build the graph from (weight, *state, *gradients, factor, *rates) to (weight, *state).

    Each element of the weights is a row of this graph.
    """
    element, scalar = Type((), dtype, batched=True), Type((), dtype)
    with using(FLOAT, dtype), using(ORIGIN, Origin("optimizer")):
        weight = Input("weight", element)()
        gradients = [Input(f"gradient{index or ''}", element)() for index in range(terms)]
        state = {slot: Input(slot, element)() for slot in optimizer.slots()}
        factor = Input("factor", scalar)()
        rates = {name: Input(name, scalar)() for name in optimizer.rates(0, 0, 1)}
        inputs = (weight, *state.values(), *gradients, factor, *rates.values())
        gradient = functools.reduce(operator.add, gradients) * factor
        updated = optimizer.update(weight, gradient, state, rates)
    return Graph(inputs, (updated, *state.values()))


class OptimizerUpdate:
    """An `OptimizerUpdate` updates this rank's slice of the weights, with the sum of `terms`.

    With `clip` there must be just one term.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        clip: float | None,
        buckets: ParameterBuckets,
        terms: Sequence[Array],
        engine: Engine,
    ) -> None:
        self._optimizer, self._clip = optimizer, clip
        weights, slots = buckets.weights, optimizer.slots()
        self.state = {slot: buckets.zeros() for slot in slots}
        """The optimizer's state for this rank's slice."""
        for slot, start in slots.items():
            self.state[slot].fill(start)
        largest = max((bucket.size for bucket in buckets.own), default=1)
        in_place = {index: index for index in range(1 + len(slots))}
        graph = update_graph(optimizer, weights.dtype, len(terms))
        program = engine.compile(graph, largest, in_place, [0] if weights.group.size > 1 else [])

        count = 1 + len(optimizer.rates(0, 0, 1))
        by_scales = {bucket.scales: np.zeros(count, weights.dtype) for bucket in buckets.own}
        self._scalars = [(*scales, array.data) for scales, array in by_scales.items()]
        self._pack = struct.Struct(weights.flat.dtype.char * count).pack_into  # quicker than NumPy
        self._runs: list[Callable[[], None]] = []
        for bucket in buckets.own:
            own, scalars = bucket.gradients, by_scales[bucket.scales][:, None]
            changed = [weights.flat[bucket.weights], *(x[own] for x in self.state.values())]
            inputs = [*changed, *(x[own] for x in terms), *scalars]
            self._runs.append(program.bind(inputs, changed, bucket.size))

        self._gradients = [(x.scales.gradient, terms[0][x.gradients]) for x in buckets.own]
        self._squares = np.zeros(max(map(len, buckets.by_rank)))
        self._gather_squares = weights.group.all_gather_buffer(len(self._squares), "float64")

    def apply(self, divisor: float, lr: float, step: int) -> None:
        """Apply the gradient divided by `divisor`. `step` counts from 1."""
        factor, optimizer = 1 / divisor, self._optimizer
        if self._clip:
            factor *= min(1, self._clip / (abs(factor) * self._norm() + 1e-6))
        for gradient_scale, lr_scale, decay_scale, scalars in self._scalars:
            rates = optimizer.rates(lr * lr_scale, decay_scale * optimizer.weight_decay, step)
            self._pack(scalars, 0, factor * gradient_scale, *rates.values())
        for run in self._runs:
            run()

    def _norm(self) -> float:
        """Return the norm of all ranks' scaled gradients, summed in bucket order."""
        squares = [scale**2 * _sum_of_squares(gradient) for scale, gradient in self._gradients]
        self._squares[: len(squares)] = squares
        return math.sqrt(sum(self._gather_squares(self._squares).ravel().tolist()))


def _sum_of_squares(x: Array) -> float:
    whole = len(x) - len(x) % _DOT_LENGTH
    lines, rest = x[:whole].reshape(-1, _DOT_LENGTH), x[whole:]
    total = float(np.vecdot(lines, lines).sum(dtype=np.float64)) + float(rest @ rest)
    # The gradients that most need clipping overflow a float32 when they are squared.
    return total if math.isfinite(total) else float(np.square(x, dtype=np.float64).sum())
