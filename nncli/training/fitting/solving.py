"""Solving fitted layers: from their collected statistics to their tensors."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nncli.data.encoders import CategoryEncoder, Encoder
from nncli.diagnostics import NncliError, Report
from nncli.ir.types import Array
from nncli.model.estimators import FitProblem, FitTask, Solution, Statistics, as_arrays, of_copy
from nncli.model.model import Model
from nncli.parallel.machine import memory_shortage
from nncli.training.fitting.collector import TaskStatistics
from nncli.unknown import Unknown

_HELD_AT_ONCE = 8  # sets of statistics: a total, a block's, their merge, and the solver's space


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
