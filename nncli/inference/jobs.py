"""This module runs `evaluate` and `predict` on as many processes as their rows are worth."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from nncli.data.dataset import Rows
from nncli.diagnostics import NncliError, Report
from nncli.engine.cost_model import Work
from nncli.engine.threads import thread_limit, usable_threads
from nncli.inference.predictor import Predictor
from nncli.inference.saved_model import SavedModel
from nncli.ir.graph import Graph, Value
from nncli.parallel.machine import cores_of, launched_ranks
from nncli.parallel.process_group import ProcessGroup
from nncli.recipe.overrides import Overrides
from nncli.recipe.recipe import recipe_from_text
from nncli.runtime.launcher import Launcher, requested_parallelism
from nncli.runtime.runner import token_share
from nncli.runtime.worker_count import Workload, choose_workers

T = TypeVar("T")


@dataclass(frozen=True)
class InferenceJob(Generic[T]):
    """An `InferenceJob` is one pass of a saved model over some rows."""

    predictor: Predictor
    rows: Rows
    values: tuple[Value, ...]
    """The graph values that `work` computes, from which its cost is estimated."""
    work: Callable[[Predictor, Rows], T]
    """The function that every rank calls. It must be picklable."""

    def perform(self) -> T:
        """Run the job in this process, and in spawned workers if they pay.

        It holds the predictor's lock, because limits on threads apply to the whole process.
        """
        with self.predictor.lock, Launcher(preload=__name__) as launcher:
            return _launch(launcher, self)


def run_on_ranks(prepare: Callable[[], Sequence[InferenceJob[T]]], overrides: Overrides) -> list[T]:
    """Prepare jobs and run them. Under MPI, only rank 0 calls `prepare` and gets the results."""
    with Launcher(preload=__name__) as launcher:
        if launched_ranks():
            launcher.join(_backend(overrides))
        if (group := launcher.group).size == 1:
            return [job.perform() for job in prepare()]
        jobs = group.run_on_all(lambda: [] if group.rank else prepare())
        count = group.all_gather_object(len(jobs))[0]
        results = [_launch(launcher, None if group.rank else jobs[at]) for at in range(count)]
        return [] if group.rank else results


def _launch(launcher: Launcher, job: InferenceJob[T] | None) -> T:
    cores = cores_of(launcher.group)
    sent = launcher.group.run_on_all(lambda: _for_ranks(job, launcher, cores) if job else None)
    return launcher.run(_infer_on_rank, sent)


@dataclass(frozen=True)
class _RankJob(Generic[T]):
    """A `_RankJob` is an `InferenceJob` in the form that goes to every rank."""

    predictor: Predictor | Callable[[ProcessGroup], SavedModel]
    """The predictor of a single process, or a function that opens the model on shared weights."""
    rows: Rows
    work: Callable[[Predictor, Rows], T]
    threads: int


def _infer_on_rank(group: ProcessGroup, job: _RankJob[T], _: object) -> T:
    given = job.predictor
    predictor = given if isinstance(given, Predictor) else Predictor(given(group))
    with thread_limit(job.threads):
        return job.work(predictor, job.rows)


def _for_ranks(job: InferenceJob[T], launcher: Launcher, cores: int) -> _RankJob[T]:
    """Spawn the workers that the job is worth, and return what to send them."""
    saved, size = job.predictor.saved, job.predictor.capacity(job.values, len(job.rows))
    asked, chunks = saved.parallel, -(-len(job.rows) // size)
    if chunks > 1 and job.predictor.engine(job.values, len(job.rows)).name != "xla":
        share = token_share(job.values, job.rows)
        workload = Workload(Work(Graph.of(job.values), size * chunks, 1, share))
        launcher.spawn(min(chunks, choose_workers(asked, [workload], cores)))
    threads = asked.threads or max(1, min(cores // launcher.size, usable_threads()))
    if launcher.size == 1:
        return _RankJob(job.predictor, job.rows, job.work, threads)
    return _RankJob(saved.opener(), job.rows, job.work, threads)


def _backend(overrides: Overrides) -> str:
    """Return the backend that `--set` and `--with` name, as only rank 0 may see the run's file."""
    with suppress(NncliError):
        blank = recipe_from_text("version: 1", "", Path(), Report(), overrides)
        return requested_parallelism(blank, Report()).backend
    return "auto"
