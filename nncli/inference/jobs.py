"""A saved model's pass over some rows, on as many processes as it is worth."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from nncli.data.dataset import Rows
from nncli.diagnostics import NncliError, Report
from nncli.engine.cost_model import Work
from nncli.engine.threads import thread_limit, usable_threads
from nncli.inference.predictor import Predictor
from nncli.inference.saved_model import SavedModel
from nncli.ir.graph import Graph, Value
from nncli.parallel.machine import cores_of, launched_ranks
from nncli.parallel.process_group import ProcessGroup
from nncli.recipe.recipe import recipe_from_text
from nncli.recipe.tree import Item
from nncli.runtime.launcher import Launcher, ParallelOptions, requested_parallelism
from nncli.runtime.runner import chunk_rows
from nncli.runtime.worker_count import Workload, choose_workers

T = TypeVar("T")


@dataclass(frozen=True)
class InferenceJob(Generic[T]):
    predictor: Predictor
    rows: Rows
    values: Sequence[Value]
    """What `work` computes."""
    work: Callable[[Predictor, Rows], T]
    """Every member of the team calls it, so it must pickle."""

    def perform(self) -> T:
        with self.predictor.lock, Launcher(_follow) as launcher:  # thread limits are global
            return self._lead(launcher)

    def _lead(self, launcher: Launcher) -> T:
        asked, cores = _asked(self.predictor.saved), cores_of(launcher.group)
        size = chunk_rows(self.values, len(self.rows))
        chunks = -(-len(self.rows) // size)
        job = Workload(Work(Graph.of(self.values), size * chunks, 1))
        group = launcher.lead(min(chunks, choose_workers(asked, [job], cores)) if chunks > 1 else 1)
        threads = asked.threads or max(1, min(cores // group.size, usable_threads()))
        if group.size == 1:
            with thread_limit(threads):
                return self.work(self.predictor, self.rows)
        saved = self.predictor.saved
        parts = saved.recipe, saved.weights.saved(), saved.encoders
        return _follow(group, (parts, self.rows, self.work, threads))  # type: ignore[no-any-return]


def run_on_ranks(
    prepare: Callable[[], InferenceJob[T]], sets: Sequence[str], withs: Sequence[Path]
) -> T | None:
    """Under MPI, rank 0 alone reads the files and has a result."""
    with Launcher(_follow) as launcher:
        if launched_ranks():
            launcher.join(_backend(sets, withs))
        group = launcher.group
        if job := group.run_on_all(lambda: None if group.rank else prepare()):
            return job._lead(launcher)
        cores_of(group)
        _follow(group)
        return None


def _follow(group: ProcessGroup, job: Any = None) -> Any:
    (recipe, tensors, encoders), rows, work, threads = group.broadcast(job)
    saved = SavedModel.of(recipe, tensors, encoders, Report(), group)
    with thread_limit(threads):
        return work(Predictor(saved), rows)


def _asked(saved: SavedModel) -> ParallelOptions:
    """The threads and shards of training say nothing of this pass, unless they are set again."""
    recipe, report = saved.recipe, Report()
    given = (recipe.section("parallel") or Item({})).value
    entries = given.items() if isinstance(given, dict) else ()
    asked = requested_parallelism(
        recipe, report, [key for key, x in entries if x.span.file == recipe.path]
    )
    report.raise_errors()
    return asked


def _backend(sets: Sequence[str], withs: Sequence[Path]) -> str:
    """A saved recipe names none, and the other ranks may not see its file."""
    with suppress(NncliError):
        blank = recipe_from_text("version: 1", "", Path(), Report(), sets=sets, withs=withs)
        return requested_parallelism(blank, Report()).backend
    return "auto"
