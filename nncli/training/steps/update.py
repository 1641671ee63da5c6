"""This module implements a step of SGD, Adam and the like: clip the gradient, and then update.

The optimizer's formula is compiled like any graph, and runs in place on this rank's buckets.
Under Muon, a bucket that is a matrix has its own formula.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np

from nncli.engine.program import Program
from nncli.ir.types import Array, Shape
from nncli.runtime.weights import FlatLayout
from nncli.training.optimizers import Optimizer, update_graph
from nncli.training.steps.buckets import pieces
from nncli.training.steps.graph import StepGraph
from nncli.training.steps.host import HostStep
from nncli.training.steps.protocol import Batch, StepSetup
from nncli.training.steps.sparse_update import SparseUpdate
from nncli.training.updates import Scales

_DOT_LENGTH = 4096  # a longer dot product loses digits, and BLAS would split it by its threads


class GradientStep(HostStep):
    """A `GradientStep` applies an optimizer such as SGD or Adam, each rank to its own slice."""

    def __init__(self, setup: StepSetup, graph: StepGraph) -> None:
        super().__init__(setup, graph)
        optimizer, self._every = graph.update.optimizer.elementwise, graph.update.every
        self._lr_ratio = setup.stage.lr_ratio(optimizer)
        self._clip, weights, buckets = setup.stage.options.clip, self._weights, self._buckets
        self._layout = FlatLayout({path: x.type.size for path, x in graph.gradients.items()})
        """The layout of each slot in a checkpoint, as if every gradient were dense."""
        # Ranks on one host share their state in that layout, so that saving it takes no copy.
        self._is_shared = is_shared = len(set(self.group.all_gather_object(self.group.host))) == 1
        whole = partial(self.group.zeros, self._layout.size, weights.dtype)
        state = {slot: whole() if is_shared else buckets.zeros() for slot in optimizer.slots()}
        self._state = state
        # The kernel has the same operands for any number of ranks, so that it rounds the same.
        terms = self._reducer.operands(most=1 if self._clip else 2)
        largest = max((bucket.size for bucket in buckets.own if not bucket.matrix), default=1)
        engine = replace(setup.runtime.engine, timed=False)
        shared = [0] if self._bypasses_cache else []

        @cache
        def program(matrix: Shape) -> Program:
            formula = graph.update.optimizer if matrix else optimizer
            in_place = {index: index for index in range(1 + len(formula.slots()))}
            built = update_graph(formula, weights.dtype, len(terms), matrix)
            return engine.compile(built, 1 if matrix else largest, in_place, shared)

        self._scalars: list[tuple[Optimizer, float, float, float, Callable[..., None]]] = []
        """For each formula and scales: the factors on the gradient and on `lr`, and the decay."""

        @cache
        def scalars(scales: Scales, is_matrix: bool) -> Array:
            formula = graph.update.optimizer if is_matrix else optimizer
            array = np.zeros(1 + len(formula.rates(0, 0, 1)), weights.dtype)
            packer = struct.Struct(array.dtype.char * len(array))  # quicker than NumPy
            lr = scales.lr * setup.stage.lr_ratio(formula)
            decay = scales.decay * formula.weight_decay
            write = partial(packer.pack_into, array.data, 0)
            self._scalars.append((formula, scales.gradient, lr, decay, write))
            return array[:, None]

        self._runs: list[Callable[[], None]] = []
        self._optimizer_state = {}
        for bucket in buckets.own:
            own, matrix = bucket.gradients, bucket.matrix
            span = self._in_layout(own) if is_shared else own
            slots = (graph.update.optimizer if matrix else optimizer).slots()
            for slot, start in slots.items():
                self._optimizer_state[f"{slot}/{own.start}"] = state[slot][span]
                state[slot][span] = start
            changed = [weights.flat[bucket.weights], *(state[slot][span] for slot in slots)]
            inputs = [*changed, *(x[own] for x in terms), *scalars(bucket.scales, bool(matrix))]
            self._runs.append(program(matrix).bind(inputs, changed, 1 if matrix else bucket.size))

        self._gradients = [(x.scales.gradient, terms[0][x.gradients]) for x in buckets.own]
        self._squares = np.zeros(max(map(len, buckets.by_rank)))
        self._gather_squares = self.group.all_gather_buffer(len(self._squares), "float64")

        self._tables: dict[str, SparseUpdate] = {}
        self._decaying = [*self._optimizer_state.values()]
        for path, gradient in self._sparse.items():
            given = {slot: self._layout.view(x, path) for slot, x in state.items() if is_shared}
            scales = setup.stage.trainable[path]
            table = SparseUpdate(path, gradient, scales, optimizer, setup.runtime, given)
            self._tables[path] = table
            self._decaying += [] if optimizer.is_lazy else table.state.values()
            self._optimizer_state |= {f"{slot}/table/{path}": x for slot, x in table.state.items()}

    def _in_layout(self, own: slice) -> slice:
        """Convert a bucket's span in this rank's dense gradients to its span in `_layout`."""
        first = self._buckets.slice.start
        bucket = slice(first + own.start, first + own.stop)
        for table in (self._layout.slices[path] for path in self._sparse):
            assert not bucket.start < table.start < bucket.stop
            shift = table.stop - table.start if table.start <= bucket.start else 0
            bucket = slice(bucket.start + shift, bucket.stop + shift)
        return bucket

    def update(self, batch: Batch, lr: float) -> None:
        turn = batch.step // self._every + 1
        if self._is_unsharded:
            self._apply(lr, turn)
            return
        started = self._reducer.busy_clock()
        self._reducer.presum()
        self._apply(lr, turn)
        self._buckets.all_gather_weights()
        self.group.bytes_received += self._buckets.foreign_bytes
        self._reducer.seconds += self._reducer.busy_clock() - started

    def flush_denormals(self) -> None:
        # A moment whose gradient is 0 decays to a denormal and stays there, which is slow.
        for moments in pieces(self._decaying):
            moments *= np.abs(moments) > np.finfo(moments.dtype).tiny * 1e8

    def _apply(self, lr: float, step: int) -> None:
        """Update this rank's buckets. `step` counts from 1."""
        factor = 1 / self._divisor
        if self._clip:
            factor *= min(1, self._clip / (abs(factor) * self._norm() + 1e-6))
        for formula, gradient_scale, lr_scale, decay, write in self._scalars:
            write(factor * gradient_scale, *formula.rates(lr * lr_scale, decay, step).values())
        for run in self._runs:
            run()
        for table in self._tables.values():
            table.apply(factor, lr * self._lr_ratio, step)

    def _norm(self) -> float:
        """Return the norm of all ranks' scaled gradients, summed in bucket order."""
        squares = [scale**2 * _sum_of_squares(gradient) for scale, gradient in self._gradients]
        self._squares[: len(squares)] = squares
        total = sum(self._gather_squares(self._squares).ravel().tolist())
        for table in self._tables.values():
            total += table.scales.gradient**2 * _sum_of_squares(table.gradient.rows.ravel())
        return math.sqrt(total)

    def _gathered_optimizer_state(self) -> dict[str, Array]:
        """Return each slot for all tensors in order, as if every gradient were dense."""
        if self._is_shared:
            return self._state
        gathered = {slot: self._buckets.gather(own) for slot, own in self._state.items()}
        layout = FlatLayout({path: x.type.size for path, x in self._graph.dense.items()})
        for slot, dense in gathered.items() if self._tables else ():
            parts = [np.zeros(0, dense.dtype)]
            for path in self._graph.gradients:
                table = self._tables.get(path)
                parts += table.gathered(slot) if table else [layout.view(dense, path)]
            gathered[slot] = np.concatenate(parts)
        return gathered

    def _load_optimizer_state(self, saved: Mapping[str, Array]) -> None:
        for slot, own in self._state.items():
            if self._is_shared:
                self.group.write_on_root(own, partial(np.copyto, own, saved[slot]))
                continue
            dense = [self._layout.view(saved[slot], path) for path in self._graph.dense]
            own[:] = np.concatenate([own[:0], *dense])[self._buckets.slice]
            for path, table in self._tables.items():
                table.load(slot, self._layout.view(saved[slot], path))


def _sum_of_squares(x: Array) -> float:
    whole = len(x) - len(x) % _DOT_LENGTH
    lines, rest = x[:whole].reshape(-1, _DOT_LENGTH), x[whole:]
    total = float(np.vecdot(lines, lines).sum(dtype=np.float64)) + float(rest @ rest)
    # The gradients that most need clipping overflow a float32 when they are squared.
    return total if math.isfinite(total) else float(np.square(x, dtype=np.float64).sum())
