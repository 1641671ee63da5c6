"""From a recipe to a team that is ready to train: the folder, the data and the choices."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from nncli.data.encoders import encoder_from_state
from nncli.diagnostics import Diagnostic, NncliError, Report
from nncli.parallel.machine import cores_of
from nncli.parallel.process_group import ProcessGroup
from nncli.recipe.recipe import Recipe
from nncli.runtime.launcher import Launcher
from nncli.storage.run_folder import RunFolder
from nncli.training.events import Callback, Notice
from nncli.training.execution import ExecutionConfig, choose_execution
from nncli.training.plan import Plan, Rebuilding, make_plan, step_graphs
from nncli.training.resuming import RunIdentity, check_resumable
from nncli.training.run_writer import RunWriter
from nncli.training.trainer import Trainer
from nncli.wording import counted


def launch(
    read: Callable[[Report], Recipe], out: Path | None, resume: bool, callback: Callback
) -> tuple[Plan, dict[str, Any]]:
    """With the summary. On the other ranks of an MPI job that has a `rank`, and nothing is told."""
    report = Report()
    with Launcher(_follow) as launcher:
        recipe = launcher.assemble(lambda: read(report))
        group, folder = (
            launcher.group,
            launcher.enter_context(RunFolder(out, Path(recipe.path).stem)),
        )
        checkpoint = group.run_on_all(
            lambda: folder.reopen() if resume and not group.rank else None
        )
        earlier = group.all_gather_object(checkpoint.about if checkpoint else {})[0]
        if earlier:
            recipe = recipe.with_data_rules(earlier["data_rules"])
        plan = _plan_on_hosts(group, recipe, report, earlier)
        graphs, cores = group.run_on_all(lambda: step_graphs(plan)), cores_of(group)
        kept = ExecutionConfig(**earlier["computing"]) if earlier else None
        execution = group.run_on_all(
            lambda: choose_execution(plan, graphs, None, group, cores, kept)
        )
        launcher.spawn(execution.workers)
        identity = RunIdentity.of(plan, execution)
        _check_alike(group, identity)

        def open_desk() -> RunWriter:
            for warning in report.diagnostics:
                callback(warning)
            if earlier:
                callback(Notice(check_resumable(plan, identity, earlier)))
            for warning in _warnings(execution, cores):
                callback(replace(warning, severity="warning"))
            return RunWriter(plan, execution, identity, folder, callback, earlier)

        writer = group.run_on_all(lambda: None if group.rank else open_desk())
        plan = replace(plan, parallel=execution.settled(plan.parallel))
        group = launcher.lead(execution.workers, execution)
        if group.backend == "processes":
            plan.adopt(group.broadcast_on_host(Rebuilding.of(plan)))
        return plan, Trainer(plan, graphs, execution, group, writer).train(checkpoint)


def _follow(group: ProcessGroup, execution: ExecutionConfig) -> None:
    shared: Rebuilding = group.broadcast_on_host(None)
    plan = shared.plan()
    Trainer(plan, step_graphs(plan), execution, group, None).train()


def _plan_on_hosts(
    group: ProcessGroup, recipe: Recipe, report: Report, earlier: Mapping[str, Any]
) -> Plan:
    """The first rank of each host reads the data, and the others map its copy."""

    def read() -> Plan:
        states = earlier.get("preprocessing", {}).items()
        resumed = {name: encoder_from_state(state) for name, state in states} if earlier else None
        plan = make_plan(recipe, report, with_data=True, resumed=resumed)
        report.raise_errors()
        plan = plan.resized(earlier.get("sizes", {}), report)
        report.raise_errors()
        return plan

    if group.size == 1:
        return read()
    # A rank that was told something else plans for itself, so that any difference comes to light.
    told = recipe.tree, recipe.data
    reads = group.broadcast_on_host(told) != told or group.is_host_root or report.errors
    own = group.run_on_all(lambda: read() if reads else None)
    shared = group.broadcast_on_host(Rebuilding.of(own) if own else None)
    if own and group.is_host_root:
        own.adopt(shared)
    return group.run_on_all(lambda: own or shared.plan())


def _check_alike(group: ProcessGroup, identity: RunIdentity) -> None:
    first, *others = group.all_gather_object(identity)
    for rank, other in enumerate(others, 1):
        if found := other.differences(first):
            advice = "give every rank the same command, recipe and files"
            raise NncliError(f"rank {rank} does not agree with rank 0: {found[0][1]}", help=advice)


def _warnings(execution: ExecutionConfig, cores: int) -> Iterator[Diagnostic]:
    if execution.threads > 1 and (threads := execution.threads * execution.workers) > cores:
        yield Diagnostic(
            f"{threads} threads share {counted(cores, 'core')}, which is slow",
            help="lower `parallel.workers`, or `parallel.threads` in a new run",
        )
