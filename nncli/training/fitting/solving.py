"""Gathered statistics to tensors."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nncli.data.encoders import CategoryEncoder, Encoder
from nncli.diagnostics import NncliError, Report
from nncli.ir.types import Array
from nncli.model.estimators.estimator import FitProblem, FitTask, Solution
from nncli.model.estimators.statistics import Statistics, as_arrays, of_copy
from nncli.model.model import Model
from nncli.parallel.machine import memory_shortage
from nncli.training.fitting.gathering import Gathered
from nncli.unknown import Unknown

_HELD_AT_ONCE = 8  # sets of statistics: a total, a block's, their merge, and the solver's space


def check_memory(model: Model) -> None:
    for site in model.fit_tasks:
        _check_memory(site, model)


def _check_memory(site: FitTask, model: Model) -> None:
    needed = 8 * _HELD_AT_ONCE * len(site.owners) * site.layer.statistics_size(site)
    if shortage := memory_shortage(needed):
        part = next(part for part in model.root.walk() if part.path == site.owners[0])
        feeders = [each for each in part.reads if each.type == "expand"]
        source = f"the expansion `{feeders[0].path}`" if feeders else "its input"
        raise NncliError(
            f"`{site.name}` is too large for memory: {source} has {site.width:,} entries, so "
            f"solving {shortage}",
            site.span,
            help="lower `degree`, or put a `pca` or `sfa` with fewer `units` before the expansion"
            if feeders
            else "make its input smaller, as with `patches` and a `clone`",
        )


def solve(
    fit_tasks: Sequence[FitTask],
    gathered: Gathered,
    wanted: Collection[str],
    model: Model,
    encoders: Mapping[str, Encoder],
) -> dict[str, Array]:
    """The tensors of the `wanted` copies, by path."""
    report = Report()
    tensors: dict[str, Array] = {}
    for site, statistics in zip(fit_tasks, gathered, strict=True):
        encoder = encoders.get(site.field or "")
        labels = encoder.labels if isinstance(encoder, CategoryEncoder) else ()
        units = None if isinstance(size := model.units(site.owners[0]), Unknown) else size
        copies = {
            FitProblem(site, owner, model.dtype, units, labels): of_copy(statistics, number)
            for number, owner in enumerate(site.owners)
            if owner in wanted
        }
        with report.catching(site.span):
            for problem, solution in zip(copies, _of_one_size(copies), strict=True):
                tensors |= {f"{problem.path}.{name}": x for name, x in solution.items()}
    report.raise_errors()
    return tensors


def _of_one_size(copies: Mapping[FitProblem, Statistics]) -> list[Solution]:
    """Where the data sets the size, every copy gets the largest that any asks for."""
    solutions = [_solution(*copy) for copy in copies.items()]
    sizes = {len(each["weight"]) for each in solutions if "weight" in each}
    if len(sizes) < 2:
        return solutions
    return [_solution(replace(problem, units=max(sizes)), x) for problem, x in copies.items()]


def _solution(problem: FitProblem, statistics: Statistics) -> Solution:
    if not all(np.isfinite(array).all() for array in as_arrays(statistics).values()):
        raise problem.error(
            "gets numbers that are not finite from some training rows",
            "look for a `log`, `sqrt` or division before it, or `standardize` before an `expand`",
        )
    solution = problem.task.layer.solve(statistics, problem)
    return {name: np.asarray(x, problem.dtype) for name, x in solution.items()}
