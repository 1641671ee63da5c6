"""Rows to the statistics of some fitted layers, a block at a time."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nncli.ir.graph import Value
from nncli.ir.types import Array
from nncli.model.estimators.estimator import FitTask
from nncli.model.estimators.statistics import Sample, Statistics
from nncli.runtime.runner import Feeds, RowSource, Runner, Runtime, chunk_rows

_FEWEST_ROWS = 16
_CHUNKS_IN_CACHE = 4  # a chunk's values are read several times over, so they should stay there

Gathered = list[Statistics]
"""For each site."""


def site_values(fit_tasks: Sequence[FitTask]) -> list[Value]:
    return [value for site in fit_tasks for value in site.values.values()]


class Gatherer:
    """`outputs` start with `site_values(fit_tasks)`, or with values that equal them."""

    def __init__(
        self, fit_tasks: Sequence[FitTask], outputs: Sequence[Value], runtime: Runtime, rows: int
    ) -> None:
        self.fit_tasks, self._outputs = fit_tasks, outputs
        chunk = chunk_rows(outputs, _CHUNKS_IN_CACHE * rows) // _CHUNKS_IN_CACHE
        self._chunk = min(max(chunk, _FEWEST_ROWS), chunk_rows(outputs, rows + 1))
        self._runner = Runner(outputs, Feeds(runtime, self._chunk))
        # A merge costs a few passes over the statistics, so a block should outweigh them.
        entries = sum(len(site.owners) * site.layer.statistics_size(site) for site in fit_tasks)
        a_row = sum(value.type.size for value in site_values(fit_tasks))
        self.block = max(self._chunk, _FEWEST_ROWS, min(entries, 1 << 25) // a_row)
        """How many rows are best computed at once."""

    def computed(self, rows: RowSource, indices: Array, first: int) -> list[Array]:
        """Each output for those rows. The next call may overwrite them."""
        if len(indices) <= self._chunk:
            self._runner.run(rows, indices, first)
            return [result[: len(indices)] for result in self._runner.results]
        arrays = [np.empty((len(indices), *x.shape), x.type.dtype) for x in self._outputs]
        for start in range(0, len(indices), self._chunk):
            part = slice(start, start + self._chunk)
            results = self.computed(rows, indices[part], first + start)
            for array, result in zip(arrays, results, strict=True):
                array[part] = result
        return arrays

    def statistics(self, now: Sequence[Array], before: Sequence[Array], follows: Array) -> Gathered:
        """`before` has the outputs for the row before each of `now`, where it `follows` one."""
        pairs, gathered = zip(now, before, strict=True), []
        for site in self.fit_tasks:
            own = dict(zip(site.values, pairs, strict=False))
            arrays = {name: _by_copy(array) for name, (array, _) in own.items()}
            if "known" in arrays:
                arrays["known"] = np.asarray(arrays["known"].all(axis=2))
            if site.layer.reads_time:
                arrays["earlier"] = _by_copy(own["x"][1])
                arrays["follows"] = follows.repeat(site.values["x"].shape[1])
            gathered.append(site.layer.statistics(Sample(**arrays), site))
        return gathered


def merged(fit_tasks: Sequence[FitTask], a: Gathered | None, b: Gathered | None) -> Gathered | None:
    if a is None or b is None:
        return a or b
    return [site.layer.merge(x, y) for site, x, y in zip(fit_tasks, a, b, strict=True)]


def _by_copy(array: Array) -> Array:
    """`[rows, copies, slices, entries]` as `[copies, samples, entries]`."""
    _, copies, _, entries = array.shape
    dtype = np.float64 if array.dtype.kind == "f" else array.dtype
    return array.swapaxes(0, 1).astype(dtype, copy=False).reshape(copies, -1, entries)
