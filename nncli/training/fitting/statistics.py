"""This module reduces the inputs of fitted layers to statistics, and solves the layers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nncli.data.encoders import CategoryEncoder, Encoder
from nncli.diagnostics import NncliError, Report
from nncli.ir.graph import Value
from nncli.ir.types import Array
from nncli.model.estimators import (
    FitProblem,
    FitTask,
    Sample,
    Solution,
    Statistics,
    as_arrays,
    of_copy,
)
from nncli.model.model import Model
from nncli.parallel.machine import memory_shortage
from nncli.runtime.runner import Feeds, RowSource, Runner, Runtime, chunk_rows
from nncli.unknown import Unknown

_MIN_ROWS = 16
_CHUNKS_IN_CACHE = 4  # a chunk's values are read several times over, so they should stay there
_HELD_AT_ONCE = 8  # sets of statistics: a total, a block's, their merge, and the solver's space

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
        chunk = (
            chunk_rows(outputs, _CHUNKS_IN_CACHE * rows, runtime.engine.name) // _CHUNKS_IN_CACHE
        )
        self._chunk = min(max(chunk, _MIN_ROWS), chunk_rows(outputs, rows + 1, runtime.engine.name))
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


def check_memory(model: Model) -> None:
    """Refuse a fitted layer whose statistics would not fit in memory."""
    for task in model.fit_tasks:
        needed = 8 * _HELD_AT_ONCE * len(task.owners) * task.layer.statistics_size(task)
        if shortage := memory_shortage(needed):
            source, advice = "its input", "make its input smaller, as with `patches` and a `clone`"
            module = next(each for each in model.root.walk() if each.path == task.owners[0])
            if expansions := [each for each in module.reads if each.type == "expand"]:
                source = f"the expansion `{expansions[0].path}`"
                advice = "lower `degree`, or put a `pca` or `sfa` with fewer `units` before it"
            message = f"`{task.name}` is too large for memory: {source} has {task.width:,} elements"
            raise NncliError(f"{message}, so solving {shortage}", task.span, help=advice)


def solve(
    tasks: Sequence[FitTask],
    collected: TaskStatistics,
    wanted: Collection[str],
    model: Model,
    encoders: Mapping[str, Encoder],
) -> dict[str, Array]:
    """Return the tensors, by path, of the layer copies at the paths `wanted`."""
    report = Report()
    tensors: dict[str, Array] = {}
    for task, statistics in zip(tasks, collected, strict=True):
        encoder = encoders.get(task.field or "")
        labels = encoder.labels if isinstance(encoder, CategoryEncoder) else ()
        units = None if isinstance(size := model.units(task.owners[0]), Unknown) else size
        copies = {
            FitProblem(task, owner, model.dtype, units, labels): of_copy(statistics, number)
            for number, owner in enumerate(task.owners)
            if owner in wanted
        }
        with report.catching(task.span):
            for problem, solution in zip(copies, _solve_copies(copies), strict=True):
                tensors |= {f"{problem.path}.{name}": x for name, x in solution.items()}
    report.raise_errors()
    return tensors


def _solve_copies(copies: Mapping[FitProblem, Statistics]) -> list[Solution]:
    """Solve a layer's copies. If the data sets the size, all get the largest that any needs."""
    solutions = [_solve_copy(*copy) for copy in copies.items()]
    sizes = {len(each["weight"]) for each in solutions if "weight" in each}
    if len(sizes) < 2:
        return solutions
    return [_solve_copy(replace(problem, units=max(sizes)), x) for problem, x in copies.items()]


def _solve_copy(problem: FitProblem, statistics: Statistics) -> Solution:
    if not all(np.isfinite(array).all() for array in as_arrays(statistics).values()):
        raise problem.error(
            "gets numbers that are not finite from some training rows",
            "look for a `log`, `sqrt` or division before it, or `standardize` before an `expand`",
        )
    solution = problem.task.layer.solve(statistics, problem)
    return {name: np.asarray(x, problem.dtype) for name, x in solution.items()}
