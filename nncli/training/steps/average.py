"""This module keeps the exponential moving average of the weights, for `train.ema`.

Rank 0 alone holds it, so the number of ranks cannot change a bit. The others start the next step
meanwhile, and write no weight before rank 0 has sent its gradients.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import accumulate

import numpy as np

from nncli.engine.arena import aligned_zeros
from nncli.ir.graph import Graph, Input
from nncli.ir.types import FLOAT, ORIGIN, Array, Origin, Type, using
from nncli.training.steps.buckets import LARGEST_BUCKET, pieces
from nncli.training.steps.protocol import StepSetup


def average_graph(decay: float, dtype: str) -> Graph:
    """Build the graph from (average, weight) to the new average. Each element is a row."""
    element = Type((), dtype, batched=True)
    with using(FLOAT, dtype), using(ORIGIN, Origin("optimizer")):
        average, weight = Input("average", element)(), Input("weight", element)()
        # In this form, rounding `decay` cannot pull the average away from a constant weight.
        return Graph((average, weight), (average + (weight - average) * (1 - decay),))


def averaged_paths(setup: StepSetup) -> set[str]:
    """Return the parameters and buffers that the steps of a stage change."""
    tensors = setup.runtime.weights.tensors
    buffers = (path for graph in setup.graphs for path in graph.buffers.slices)
    return {*setup.stage.trainable, *(x for x in buffers if tensors[x].role == "buffer")}


class WeightAverage:
    """A `WeightAverage` follows the tensors of `averaged_paths`, in the order of the weights."""

    def __init__(self, setup: StepSetup, decay: float) -> None:
        self._weights = weights = setup.runtime.weights
        current = [] if weights.group.rank else list(pieces(weights.parts(averaged_paths(setup))))
        ends = list(accumulate(map(len, current), initial=0))
        self._flat = aligned_zeros(ends[-1], weights.dtype)
        self._pairs = list(zip(np.split(self._flat, ends[1:]), current, strict=False))
        for average, weight in self._pairs:
            average[:] = weight
        engine = replace(setup.runtime.engine, timed=False)
        program = engine.compile(average_graph(decay, weights.dtype), LARGEST_BUCKET, {0: 0})
        self._runs = [program.bind(pair, pair[:1], len(pair[0])) for pair in self._pairs]

    def update(self) -> None:
        for run in self._runs:
            run()

    def swap(self) -> None:
        """Exchange the weights and their average. Every rank calls this."""

        def exchange() -> None:
            for average, weight in self._pairs:
                average[:], weight[:] = weight.copy(), average.copy()

        self._weights.write_on_root(exchange)

    def saved(self) -> Array:
        """Return the average. On ranks other than 0 it is empty."""
        return self._flat

    def load(self, flat: Array) -> None:
        self._flat[:] = flat
