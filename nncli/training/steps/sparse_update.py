"""This module applies an optimizer to a table whose gradient is sparse.

The rows that have a gradient are copied out, updated and copied back. Unless the optimizer is lazy,
one pass with a gradient of 0 updates all the others, as a dense gradient would.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nncli.engine.arena import aligned_zeros
from nncli.engine.program import Program
from nncli.ir.types import Array
from nncli.runtime.runner import Runtime
from nncli.training.optimizers import Optimizer, update_graph
from nncli.training.steps.buckets import LARGEST_BUCKET
from nncli.training.steps.sparse_gradient import SparseGradient
from nncli.training.updates import Scales


class SparseUpdate:
    """A `SparseUpdate` updates this rank's range of a table's rows.

    The ranks of each host divide all the rows among them, so hosts need not exchange the table.
    """

    def __init__(
        self,
        path: str,
        gradient: SparseGradient,
        scales: Scales,
        optimizer: Optimizer,
        runtime: Runtime,
        shared: Mapping[str, Array],
    ) -> None:
        """`shared` has each slot's flat array for the whole table, if all ranks share one."""
        self.gradient, self.scales, self._optimizer = gradient, scales, optimizer
        self._group, self._engine = runtime.group, replace(runtime.engine, timed=False)
        table, hosts = runtime.weights[path], runtime.group.all_gather_object(runtime.group.host)
        place = hosts[: self._group.rank].count(self._group.host)
        ranks = hosts.count(self._group.host)
        self._is_on_first_host, self._dtype = self._group.host == hosts[0], table.dtype.name
        self._first, self._end = (len(table) * (place + x) // ranks for x in (0, 1))
        self._width = table.size // len(table)
        own = table.reshape(-1, self._width)[self._first : self._end]
        self._span = span = slice(self._first * self._width, self._end * self._width)
        self.state = {
            slot: shared[slot][span] if shared else aligned_zeros(own.size, self._dtype)
            for slot in optimizer.slots()
        }
        """The optimizer's numbers for this rank's rows, flat."""
        for slot, start in optimizer.slots().items():
            self.state[slot].fill(start)
        self._arrays = [own, *(x.reshape(own.shape) for x in self.state.values())]

        shape = gradient.capacity, self._width
        self._copies = [
            aligned_zeros(math.prod(shape), self._dtype).reshape(shape) for _ in self._arrays
        ]
        self._scalars = np.zeros((1 + len(optimizer.rates(0, 0, 1)), 1), self._dtype)
        self._with_gradient = self._compiled(self._copies[0].size, terms=1)
        self._passes: list[Callable[[], None]] = []
        if not optimizer.is_lazy and (self.state or optimizer.weight_decay * scales.decay):
            chunk = max(1, own.size) if self._engine.name == "fused" else LARGEST_BUCKET
            program = self._compiled(chunk, terms=0)
            for start in range(0, own.size, chunk):
                parts = [x.reshape(-1)[start : start + chunk] for x in self._arrays]
                self._passes.append(self._bound(program, parts))

    def _compiled(self, elements: int, terms: int) -> Program:
        in_place = {index: index for index in range(len(self._arrays))}
        graph = update_graph(self._optimizer, self._dtype, terms)
        return self._engine.compile(graph, elements, in_place)

    def _bound(
        self, program: Program, changed: Sequence[Array], *gradients: Array
    ) -> Callable[[], None]:
        return program.bind([*changed, *gradients, *self._scalars], changed, changed[0].size)

    def apply(self, factor: float, lr: float, step: int) -> None:
        """Update the rows, with the gradient multiplied by `factor`. `step` counts from 1."""
        optimizer, scales, gradient = self._optimizer, self.scales, self.gradient
        rates = optimizer.table_rates(lr * scales.lr, optimizer.weight_decay * scales.decay, step)
        self._scalars[:, 0] = factor * scales.gradient, *rates.values()
        own = slice(*np.searchsorted(gradient.indices, (self._first, self._end)))
        indices = gradient.indices[own] - self._first
        copies = [
            array.take(indices, 0, copy[: len(indices)], "clip")
            for array, copy in zip(self._arrays, self._copies, strict=True)
        ]
        self._bound(self._with_gradient, copies, gradient.rows[own])()
        for run in self._passes:
            run()
        for array, copy in zip(self._arrays, copies, strict=True):
            array[indices] = copy

    def gathered(self, slot: str) -> list[Array]:
        """Return the parts of a slot's state for the whole table, in order, on rank 0."""
        own = self.state[slot]
        return self._group.gather_object(own if self._is_on_first_host else own[:0])

    def load(self, slot: str, whole: Array) -> None:
        """Take this rank's part of a slot's state for the whole table."""
        self.state[slot][:] = whole[self._span]
