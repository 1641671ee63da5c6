"""This module adds up the gradients and sums that the shards of a training step have computed.

Gradients are reduce-scattered, so each rank sums only the slice that it will update. The short
trailers are all-reduced. Every sum is in shard order, so the number of ranks cannot change a bit.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence

import numpy as np

from nncli.ir.types import Array
from nncli.runtime.runner import Shard
from nncli.runtime.weights import Weights
from nncli.training.steps.buckets import ParameterBuckets
from nncli.training.steps.graph import StepGraph
from nncli.training.steps.protocol import PauseRequest
from nncli.training.steps.sparse_gradient import SparseGradient


class GradientReducer:
    """A `GradientReducer` sums shards in rounds: rank `s % size` sends shard `s`."""

    def __init__(
        self,
        graph: StepGraph,
        buckets: ParameterBuckets,
        sparse: Sequence[SparseGradient],
        shards: int,
        pause: PauseRequest,
    ) -> None:
        weights, layout = buckets.weights, graph.trailer
        self._group = group = weights.group
        self._sparse, self._shards, self._pause = sparse, shards, pause
        size = buckets.size + layout.size
        self._exchange = group.all_to_all_buffer(size, weights.dtype, buckets.borders)
        self.message = self._exchange.own
        """The array into which this rank computes a shard."""
        self._trailer = trailer = self.message[buckets.size :]
        self._gather_trailers = group.all_gather_buffer(layout.size, weights.dtype)
        self._pause_index = layout.slices["pause"].start
        self._totals = totals = trailer if shards == group.size == 1 else np.zeros_like(trailer)
        self._metric_sums = layout.view(totals, "metrics")
        self.objective = layout.view(totals, "objective")
        """The summed loss that the gradients belong to. Only L-BFGS's graph has it."""

        self._sent_buffers = _buffer_pairs(graph, weights, trailer)
        self.new_buffers = _buffer_pairs(graph, weights, totals) if group.is_host_root else []
        """Each buffer in the weights with its new value, on the rank that writes them."""

        self._sum = buckets.zeros()
        self._slice_bytes = self._sum.nbytes
        last_round = self._exchange.slices[: (shards - 1) % group.size + 1]
        self._terms = [self._sum, *last_round] if shards > group.size else [*last_round]
        self._presummed: list[Array] = []
        self.seconds = 0.0
        """The total time spent on exchanges, without waiting."""

    def reduce(
        self, compute: Callable[[int, Array, int], object], shards: Sequence[Shard], rows: int
    ) -> list[float]:
        """Have each shard of a batch computed into `message`, and return the metrics' sums."""
        for first in range(0, self._shards, self._group.size):
            if (number := first + self._group.rank) < len(shards):
                compute(number, *shards[number])
                if self._shards > 1:
                    # Shards average their changes, so that equal ones, as of a counter, stay exact.
                    for current, sent in self._sent_buffers:
                        sent[:] = (sent - current) * len(shards[number][0])
            elif number < self._shards:  # a short batch leaves this shard empty
                self.message.fill(0)
            self._exchange_round(first)
        if self._shards > 1:
            for current, change in self.new_buffers:
                change[:] = current + change / rows
        sums: list[float] = self._metric_sums.tolist()
        return sums

    def _exchange_round(self, first: int) -> None:
        """Receive the shards from number `first` on, one from each rank that has one."""
        group, started = self._group, self.busy_clock()
        senders = min(group.size, self._shards - first)
        self._trailer[self._pause_index] = self._pause.on_this_rank()
        trailers = self._gather_trailers(self._trailer)
        self._pause.on_any_rank = any(trailers[:, self._pause_index].tolist())
        if not first:
            self._totals[:] = trailers[0]
        for trailer in trailers[0 if first else 1 : senders]:
            self._totals += trailer
        self._exchange.deliver(senders)
        for gradient in self._sparse:
            gradient.exchange(first, senders)
        group.bytes_received += (senders - (group.rank < senders)) * self._slice_bytes
        if first + group.size < self._shards:  # the next round overwrites the messages
            self._add([self._sum, *self._exchange.slices] if first else self._exchange.slices)
            group.barrier()
        self.seconds += self.busy_clock() - started

    def operands(self, most: int) -> list[Array]:
        """Return at most `most` arrays whose sum, after `presum`, is this rank's gradient slice.

        The update's kernel can add the last shard itself, which saves a pass over memory.
        """
        if len(self._terms) <= most:
            return self._terms
        count = len(self._terms) - most + 1
        self._presummed = self._terms[:count]
        return [self._sum, *self._terms[count:]]

    def presum(self) -> None:
        self._add(self._presummed)

    def summed_slice(self) -> Array:
        """Return a copy of this rank's gradient slice. Call it before `presum`, on all ranks."""
        total: Array = functools.reduce(np.add, self._terms[1:], self._terms[0].copy())
        self._group.barrier()  # or another rank's next shard could overwrite what this one reads
        return total

    def busy_clock(self) -> float:
        """Return the time on a clock that stops while this rank waits for others."""
        return time.perf_counter() - self._group.wait_seconds

    def _add(self, terms: Sequence[Array]) -> None:
        """Write the sum of `terms`, from left to right, into the running sum."""
        if len(terms) == 1:
            self._sum[:] = terms[0]
        for index, term in enumerate(terms[1:]):
            np.add(self._sum if index else terms[0], term, out=self._sum)


def _buffer_pairs(graph: StepGraph, weights: Weights, trailer: Array) -> list[tuple[Array, Array]]:
    """Pair each buffer in the weights with the region of its new value in `trailer`."""
    region, spans = graph.trailer.view(trailer, "buffers"), graph.buffers.slices
    return [(weights.layout.view(weights.flat, path), region[spans[path]]) for path in spans]
