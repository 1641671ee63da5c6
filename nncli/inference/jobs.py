"""A saved model's pass over some rows, on as many processes as it is worth."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from nncli.data.dataset import Rows
from nncli.diagnostics import NncliError, Report
from nncli.engine.choice import Work
from nncli.engine.threads import computing, usable_threads
from nncli.inference.saved_model import SavedModel
from nncli.ir.graph import Graph, Value
from nncli.parallel.machine import cores_of, launched_ranks
from nncli.parallel.process_group import Team
from nncli.recipe.recipe import recipe_from_text
from nncli.recipe.tree import Item
from nncli.runtime.launcher import Crew, ParallelOptions, asked_for
from nncli.runtime.runner import chunk_rows
from nncli.runtime.worker_count import Job, choose_workers

T = TypeVar("T")


@dataclass(frozen=True)
class Errand(Generic[T]):
    saved: SavedModel
    rows: Rows
    values: Sequence[Value]
    """What `work` computes."""
    work: Callable[[SavedModel, Rows], T]
    """Every member of the team calls it, so it must pickle."""

    def perform(self) -> T:
        with Crew(_follow) as crew:
            return self._lead(crew)

    def _lead(self, crew: Crew) -> T:
        asked, cores = _asked(self.saved), cores_of(crew.team)
        size = chunk_rows(self.values, len(self.rows))
        chunks = -(-len(self.rows) // size)
        job = Job(Work(Graph.of(self.values), size * chunks, 1))
        team = crew.lead(min(chunks, choose_workers(asked, [job], cores)))
        threads = asked.threads or max(1, min(cores // team.size, usable_threads()))
        if team.size == 1:
            with computing(threads):
                return self.work(self.saved, self.rows)
        saved = self.saved
        parts = saved.recipe, saved.weights.saved(), saved.encoders
        return _follow(team, (parts, self.rows, self.work, threads))  # type: ignore[no-any-return]


def perform_launched(
    prepare: Callable[[], Errand[T]], sets: Sequence[str], withs: Sequence[Path]
) -> T | None:
    """Under MPI, rank 0 alone reads the files and has a result."""
    with Crew(_follow) as crew:
        if launched_ranks():
            crew.join(_backend(sets, withs))
        team = crew.team
        if errand := team.each(lambda: None if team.rank else prepare()):
            return errand._lead(crew)
        cores_of(team)
        _follow(team)
        return None


def _follow(team: Team, errand: Any = None) -> Any:
    (recipe, tensors, encoders), rows, work, threads = team.spread(errand)
    saved = SavedModel.of(recipe, tensors, encoders, Report(), team)
    with computing(threads):
        return work(saved, rows)


def _asked(saved: SavedModel) -> ParallelOptions:
    """The threads and shards of training say nothing of this pass, unless they are set again."""
    recipe, report = saved.recipe, Report()
    given = (recipe.section("parallel") or Item({})).value
    entries = given.items() if isinstance(given, dict) else ()
    asked = asked_for(recipe, report, [key for key, x in entries if x.span.file == recipe.path])
    report.raise_errors()
    return asked


def _backend(sets: Sequence[str], withs: Sequence[Path]) -> str:
    """A saved recipe names none, and the other ranks may not see its file."""
    with suppress(NncliError):
        blank = recipe_from_text("version: 1", "", Path(), Report(), sets=sets, withs=withs)
        return asked_for(blank, Report()).backend
    return "auto"
