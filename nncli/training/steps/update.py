"""This module implements a step of SGD, Adam and the like: clip the gradient, and then update.

The optimizer's formula is compiled like any graph, and runs in place on this rank's buckets.
"""

from __future__ import annotations

import functools
import math
import operator
import struct
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nncli.ir.graph import Graph, Input
from nncli.ir.types import FLOAT, ORIGIN, Array, Origin, Type, using
from nncli.training.optimizers import Optimizer
from nncli.training.steps.host import HostStep
from nncli.training.steps.protocol import Batch, StepSetup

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


class GradientStep(HostStep):
    """A `GradientStep` applies an optimizer such as SGD or Adam, each rank to its own slice."""

    def __init__(self, setup: StepSetup) -> None:
        super().__init__(setup)
        self._optimizer = optimizer = setup.stage.options.optimizer
        self._clip, weights, buckets = setup.stage.options.clip, self._weights, self._buckets
        self._optimizer_state = state = {slot: buckets.zeros() for slot in optimizer.slots()}
        for slot, start in optimizer.slots().items():
            state[slot].fill(start)
        # The kernel has the same operands for any number of ranks, so that it rounds the same.
        terms = self._reducer.operands(most=1 if self._clip else 2)
        largest = max((bucket.size for bucket in buckets.own), default=1)
        in_place = {index: index for index in range(1 + len(state))}
        graph = update_graph(optimizer, weights.dtype, len(terms))
        engine = replace(setup.runtime.engine, timed=False)
        program = engine.compile(graph, largest, in_place, [0] if self.group.size > 1 else [])

        count = 1 + len(optimizer.rates(0, 0, 1))
        by_scales = {bucket.scales: np.zeros(count, weights.dtype) for bucket in buckets.own}
        self._scalars = [(*scales, array.data) for scales, array in by_scales.items()]
        self._pack = struct.Struct(weights.flat.dtype.char * count).pack_into  # quicker than NumPy
        self._runs: list[Callable[[], None]] = []
        for bucket in buckets.own:
            own, scalars = bucket.gradients, by_scales[bucket.scales][:, None]
            changed = [weights.flat[bucket.weights], *(x[own] for x in state.values())]
            inputs = [*changed, *(x[own] for x in terms), *scalars]
            self._runs.append(program.bind(inputs, changed, bucket.size))

        self._gradients = [(x.scales.gradient, terms[0][x.gradients]) for x in buckets.own]
        self._squares = np.zeros(max(map(len, buckets.by_rank)))
        self._gather_squares = self.group.all_gather_buffer(len(self._squares), "float64")

    def update(self, batch: Batch, lr: float) -> None:
        if self._is_unsharded:
            self._apply(lr, batch.step + 1)
            return
        started = self._reducer.busy_clock()
        self._reducer.presum()
        self._apply(lr, batch.step + 1)
        self._buckets.all_gather_weights()
        self.group.bytes_received += self._buckets.foreign_bytes
        self._reducer.seconds += self._reducer.busy_clock() - started

    def _flush_denormals(self) -> None:
        # A moment whose gradient is 0 decays to a denormal and stays there, which is slow.
        for moments in self._optimizer_state.values():
            moments *= np.abs(moments) > np.finfo(moments.dtype).tiny * 1e8

    def _apply(self, lr: float, step: int) -> None:
        """Update this rank's buckets. `step` counts from 1."""
        factor, optimizer = 1 / self._divisor, self._optimizer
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
