"""This module is where `nncli train` starts.

`launch` reads the data, chooses how to execute, and opens the run folder. Then
every rank runs `train_on_rank`, be it a single process, a spawned worker or an MPI rank.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from nncli.data.cache import DataCache
from nncli.data.encoders import encoder_from_state
from nncli.diagnostics import Diagnostic, Report
from nncli.inference.column_summaries import summarise_columns
from nncli.parallel.machine import cores_of
from nncli.parallel.process_group import ProcessGroup
from nncli.recipe.recipe import Recipe
from nncli.runtime.launcher import Launcher
from nncli.runtime.precomputed import PrecomputedCache
from nncli.runtime.weights import located
from nncli.sources.mapped_tensors import only_mapped
from nncli.storage.checkpoint import CheckpointMetadata
from nncli.storage.model_statistics import ColumnSummary
from nncli.storage.run_folder import RunFolder
from nncli.training.divergence import Diverged
from nncli.training.events import Callback, Notice, RunStarted
from nncli.training.execution import ExecutionConfig, choose_execution
from nncli.training.plan import Plan, make_plan, share_plan, step_graphs
from nncli.training.resuming import check_ranks_agree, check_resumable, run_identity
from nncli.training.run_writer import RunWriter
from nncli.training.steps.protocol import PauseRequest
from nncli.training.trainer import Trainer, TrainingJob
from nncli.wording import counted


def train_on_rank(group: ProcessGroup, job: TrainingJob, callbacks: Sequence[Callback]) -> None:
    """Train every stage of `job`. Only rank 0 has callbacks."""
    Trainer(group, job, callbacks).train(job.checkpoint)


class Sharing(NamedTuple):
    """A `Sharing` is what a run has in common with the other members of its ensemble."""

    cache: DataCache
    execution: ExecutionConfig
    pause: PauseRequest
    precomputed: PrecomputedCache


def launch(
    launcher: Launcher,
    recipe: Recipe,
    report: Report,
    out: Path | None,
    resume: bool,
    callback: Callback,
    sharing: Sharing | None = None,
) -> tuple[Plan, dict[str, Any]]:
    """Train a recipe whose errors so far are in `report`, and return its plan and the summary.

    Under MPI every rank calls this. Ranks other than 0 get no events, and a summary with `rank`.
    """
    group, is_root = launcher.group, launcher.group.rank == 0
    outer = out.parents[1] if sharing and out else None  # a member is in `folds/NUMBER`
    folder = launcher.enter_context(RunFolder(out, Path(recipe.path).stem, outer))
    checkpoint = group.run_on_all(lambda: folder.reopen() if resume and is_root else None)
    resumed = group.all_gather_object(checkpoint.metadata if checkpoint else None)[0]
    cache = sharing.cache if sharing else DataCache(0)
    plan = plan_on_each_host(group, recipe, report, resumed, cache)
    summaries = group.run_on_all(
        lambda: None if sharing or not is_root else _summaries(plan, cache)
    )
    cache = DataCache(0)  # which frees the source's columns
    graphs, cores = group.run_on_all(lambda: step_graphs(plan)), cores_of(group)
    kept = resumed["computing"] if resumed else None
    if sharing:
        plan = replace(plan, parallel=plan.parallel.model_copy(update={"backend": "none"}))
        kept = kept or sharing.execution.stored()
    execution = group.run_on_all(lambda: choose_execution(plan, graphs, None, group, cores, kept))
    launcher.spawn(execution.workers)
    identity = run_identity(plan, execution)
    check_ranks_agree(group, identity)

    def open_writer() -> RunWriter:
        report.flush(callback)
        if checkpoint:
            notice = check_resumable(plan, identity, checkpoint.metadata)
            located(only_mapped(checkpoint.tensors), plan.model.tensors)  # before any file changes
            callback(Notice(notice))
        if execution.threads > 1 and (busy := execution.threads * execution.workers) > cores:
            message = f"{busy} threads share {counted(cores, 'core')}, which is slow"
            advice = "lower `parallel.workers`, or `parallel.threads` in a new run"
            callback(Diagnostic(message, help=advice, severity="warning"))
        writer = RunWriter(plan, execution, identity, folder, resumed, summaries)
        callback(RunStarted(folder.path, writer.saved_recipe, resumed=bool(resumed)))
        return writer

    writer = group.run_on_all(lambda: open_writer() if is_root else None)
    chosen = {"threads": execution.threads, "shards": execution.shards}
    plan = replace(plan, parallel=plan.parallel.model_copy(update=chosen))
    job = TrainingJob(execution, plan, graphs, checkpoint)
    if sharing:
        job = replace(job, pause=sharing.pause, precomputed=sharing.precomputed)
    try:
        launcher.run(train_on_rank, job, root_callbacks=[writer, callback])
    except Diverged as diverged:
        (error,), notes = diverged.diagnostics, writer.saved_after_divergence if writer else []
        diverged.diagnostics = [replace(error, help=". ".join([error.help or "", *notes]))]
        raise
    summary = group.all_gather_object(writer.summary if writer else {})[0]
    return plan, summary if is_root else {**summary, "rank": group.rank}


def _summaries(plan: Plan, cache: DataCache) -> dict[str, ColumnSummary]:
    last, targets = plan.stages[-1], plan.model.objective.targets
    assert last.data
    return summarise_columns(
        last.data, plan.encoders, targets, last.splits["train"].source_rows, cache
    )


def plan_on_each_host(
    group: ProcessGroup,
    recipe: Recipe,
    report: Report,
    resumed: CheckpointMetadata | None,
    cache: DataCache,
) -> Plan:
    """Make the plan on the first rank of each host, whose other ranks map its copy of the data."""
    encoders, sizes = None, resumed["sizes"] if resumed else {}
    if resumed:
        recipe = recipe.with_data_rules(resumed["data_rules"])
        encoders = {name: encoder_from_state(x) for name, x in resumed["preprocessing"].items()}

    def read() -> Plan:
        plan = make_plan(recipe, report, with_data=True, resumed=encoders, cache=cache)
        report.raise_errors()
        plan = plan.resized(sizes, report)
        report.raise_errors()
        return plan

    # A rank with another recipe plans for itself, so that `check_ranks_agree` sees the difference.
    own = recipe.tree, recipe.data
    must_read = group.broadcast_on_host(own) != own or group.is_host_root or report.errors
    return share_plan(group, group.run_on_all(lambda: read() if must_read else None))
