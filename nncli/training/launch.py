"""From a recipe to a team that is ready to train: the folder, the data and the choices."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from nncli.data.encoders import encoder_from_state
from nncli.diagnostics import Diagnostic, NncliError, Report
from nncli.parallel.machine import cores_of
from nncli.parallel.process_group import Team
from nncli.recipe.recipe import Recipe
from nncli.runtime.launcher import Crew
from nncli.storage.run_folder import RunFolder
from nncli.training.events import Listener, Notice
from nncli.training.execution import Computing, choose_computing
from nncli.training.plan import Plan, Rebuilding, make_plan, step_graphs
from nncli.training.resuming import Identity, check_resumable
from nncli.training.run_writer import Desk
from nncli.training.trainer import Run
from nncli.wording import counted


def launch(
    read: Callable[[Report], Recipe], out: Path | None, resume: bool, listener: Listener
) -> tuple[Plan, dict[str, Any]]:
    """With the summary. On the other ranks of an MPI job that has a `rank`, and nothing is told."""
    report = Report()
    with Crew(_follow) as crew:
        recipe = crew.assemble(lambda: read(report))
        team, folder = crew.team, crew.enter_context(RunFolder(out, Path(recipe.path).stem))
        checkpoint = team.each(lambda: folder.reopen() if resume and not team.rank else None)
        earlier = team.gather(checkpoint.about if checkpoint else {})[0]
        if earlier:
            recipe = recipe.with_data_rules(earlier["data_rules"])
        plan = _plan_on_hosts(team, recipe, report, earlier)
        graphs, cores = team.each(lambda: step_graphs(plan)), cores_of(team)
        kept = Computing(**earlier["computing"]) if earlier else None
        computing = team.each(lambda: choose_computing(plan, graphs, None, team, cores, kept))
        crew.hire(computing.workers)
        identity = Identity.of(plan, computing)
        _check_alike(team, identity)

        def open_desk() -> Desk:
            for warning in report.diagnostics:
                listener(warning)
            if earlier:
                listener(Notice(check_resumable(plan, identity, earlier)))
            for warning in _warnings(computing, cores):
                listener(replace(warning, severity="warning"))
            return Desk(plan, computing, identity, folder, listener, earlier)

        desk = team.each(lambda: None if team.rank else open_desk())
        plan = replace(plan, parallel=computing.settled(plan.parallel))
        team = crew.lead(computing.workers, computing)
        if team.backend == "processes":
            plan.adopt(team.share(Rebuilding.of(plan)))
        return plan, Run(plan, graphs, computing, team, desk).train(checkpoint)


def _follow(team: Team, computing: Computing) -> None:
    shared: Rebuilding = team.share(None)
    plan = shared.plan()
    Run(plan, step_graphs(plan), computing, team, None).train()


def _plan_on_hosts(team: Team, recipe: Recipe, report: Report, earlier: Mapping[str, Any]) -> Plan:
    """The first rank of each host reads the data, and the others map its copy."""

    def read() -> Plan:
        states = earlier.get("preprocessing", {}).items()
        resumed = {name: encoder_from_state(state) for name, state in states} if earlier else None
        plan = make_plan(recipe, report, with_data=True, resumed=resumed)
        report.raise_errors()
        plan = plan.resized(earlier.get("sizes", {}), report)
        report.raise_errors()
        return plan

    if team.size == 1:
        return read()
    # A rank that was told something else plans for itself, so that any difference comes to light.
    told = recipe.tree, recipe.data
    reads = team.share(told) != told or team.keeps_copy or report.errors
    own = team.each(lambda: read() if reads else None)
    shared = team.share(Rebuilding.of(own) if own else None)
    if own and team.keeps_copy:
        own.adopt(shared)
    return team.each(lambda: own or shared.plan())


def _check_alike(team: Team, identity: Identity) -> None:
    first, *others = team.gather(identity)
    for rank, other in enumerate(others, 1):
        if found := other.differences(first):
            advice = "give every rank the same command, recipe and files"
            raise NncliError(f"rank {rank} does not agree with rank 0: {found[0][1]}", help=advice)


def _warnings(computing: Computing, cores: int) -> Iterator[Diagnostic]:
    if computing.threads > 1 and (threads := computing.threads * computing.workers) > cores:
        yield Diagnostic(
            f"{threads} threads share {counted(cores, 'core')}, which is slow",
            help="lower `parallel.workers`, or `parallel.threads` in a new run",
        )
