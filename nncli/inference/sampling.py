"""This module chooses how many held-out rows a computation gets, and which.

It reads the cost model and a fixed seed, and never a clock, so a result repeats.
"""

from __future__ import annotations

from collections.abc import Sequence, Sized
from dataclasses import dataclass

import numpy as np

from nncli.engine.cost_model import Work, time_estimator
from nncli.ir.graph import Graph, Value
from nncli.ir.types import Array
from nncli.model.feeds import FeedKind, fed_inputs
from nncli.runtime.runner import RowSource

_BATCH = 1024
_SECONDS_TO_GATHER = 3e-9  # for each element of a row


def affordable_rows(values: Sequence[Value], seconds: float) -> int:
    """Estimate for how many rows one core computes `values` in `seconds`."""
    estimate = time_estimator(Work(Graph.of(values), _BATCH, 1))(_BATCH)
    elements = sum(value.type.size for value in fed_inputs(values, FeedKind.FIELD).values())
    return int(seconds / (estimate / _BATCH + _SECONDS_TO_GATHER * (elements + 1)))


def sampled_indices(parts: Sequence[tuple[object, Sized]], count: int) -> list[Array]:
    """Return about `count` random rows in all, as sorted indices into each part's rows."""
    sizes, generator = [len(rows) for _, rows in parts], np.random.default_rng(0)
    counts = (min(size, -(-count * size // sum(sizes))) for size in sizes)
    pairs = zip(sizes, counts, strict=True)
    return [np.sort(generator.choice(size, own, replace=False)) for size, own in pairs]


@dataclass(frozen=True)
class RowSubset:
    """A `RowSubset` is a `RowSource` of some of the rows of another."""

    rows: RowSource
    indices: Array

    def __len__(self) -> int:
        return len(self.indices)

    def gather(self, name: str, indices: Array, out: Array) -> None:
        self.rows.gather(name, self.indices[indices], out)

    def describe(self, index: int) -> str:
        return self.rows.describe(int(self.indices[index]))
