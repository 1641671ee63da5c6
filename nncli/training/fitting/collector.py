"""Computing the inputs of fitted layers for blocks of rows, and reducing them to statistics."""

from collections.abc import Sequence

import numpy as np

from nncli.ir.graph import Value
from nncli.ir.types import Array
from nncli.model.estimators import FitTask, Sample, Statistics
from nncli.runtime.runner import Feeds, RowSource, Runner, Runtime, chunk_rows

_MIN_ROWS = 16
_CHUNKS_IN_CACHE = 4  # a chunk's values are read several times over, so they should stay there

TaskStatistics = list[Statistics]
"""The statistics of each `FitTask`, in order."""


def task_values(tasks: Sequence[FitTask]) -> list[Value]:
    """Return the graph values from which the statistics of `tasks` are collected."""
    return [value for task in tasks for value in task.values.values()]


class StatisticsCollector:
    """A `StatisticsCollector` computes `outputs`, which start with `task_values(tasks)`."""

    def __init__(
        self, tasks: Sequence[FitTask], outputs: Sequence[Value], runtime: Runtime, rows: int
    ) -> None:
        self.tasks, self._outputs = tasks, outputs
        chunk = chunk_rows(outputs, _CHUNKS_IN_CACHE * rows) // _CHUNKS_IN_CACHE
        self._chunk = min(max(chunk, _MIN_ROWS), chunk_rows(outputs, rows + 1))
        self._runner = Runner(outputs, Feeds(runtime, self._chunk))
        # A merge costs a few passes over the statistics, so a block should outweigh them.
        statistics_size = sum(len(task.owners) * task.layer.statistics_size(task) for task in tasks)
        row_size = sum(value.type.size for value in task_values(tasks))
        self.block = max(self._chunk, _MIN_ROWS, min(statistics_size, 1 << 25) // row_size)
        """The best number of rows to compute at once."""

    def compute(self, rows: RowSource, indices: Array, first: int) -> list[Array]:
        """Return each output for the rows `indices`. The next call may overwrite the arrays."""
        if len(indices) <= self._chunk:
            self._runner.run(rows, indices, first)
            return [result[: len(indices)] for result in self._runner.results]
        arrays = [np.empty((len(indices), *x.shape), x.type.dtype) for x in self._outputs]
        for start in range(0, len(indices), self._chunk):
            part = slice(start, start + self._chunk)
            results = self.compute(rows, indices[part], first + start)
            for array, result in zip(arrays, results, strict=True):
                array[part] = result
        return arrays

    def statistics(
        self, now: Sequence[Array], before: Sequence[Array], follows: Array
    ) -> TaskStatistics:
        """Reduce the outputs `now`. `before` has each row's predecessor, where it `follows` one."""
        pairs, collected = zip(now, before, strict=True), []
        for task in self.tasks:
            own = dict(zip(task.values, pairs, strict=False))
            arrays = {name: _by_copy(array) for name, (array, _) in own.items()}
            if "known" in arrays:
                arrays["known"] = np.asarray(arrays["known"].all(axis=2))
            if task.layer.reads_time:
                arrays["earlier"] = _by_copy(own["x"][1])
                arrays["follows"] = follows.repeat(task.values["x"].shape[1])
            collected.append(task.layer.statistics(Sample(**arrays), task))
        return collected


def merge(
    tasks: Sequence[FitTask], a: TaskStatistics | None, b: TaskStatistics | None
) -> TaskStatistics | None:
    """Combine the statistics of two sets of rows. None stands for no rows."""
    if a is None or b is None:
        return a or b
    return [task.layer.merge(x, y) for task, x, y in zip(tasks, a, b, strict=True)]


def _by_copy(array: Array) -> Array:
    """Reshape `[rows, copies, slices, width]` to `[copies, samples, width]`, floats in float64."""
    _, copies, _, width = array.shape
    dtype = np.float64 if array.dtype.kind == "f" else array.dtype
    return array.swapaxes(0, 1).astype(dtype, copy=False).reshape(copies, -1, width)
