"""How a run computes: its engine, threads, shards and workers, with every `auto` settled."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from nncli.diagnostics import Report
from nncli.engine.cost_model import Work, choose_engine, choose_threads
from nncli.engine.program import EngineName
from nncli.ir.graph import Graph
from nncli.model.model import Model
from nncli.parallel.machine import cores_of
from nncli.parallel.process_group import SINGLE_PROCESS, ProcessGroup
from nncli.runtime.launcher import ParallelOptions
from nncli.runtime.worker_count import Workload, choose_workers
from nncli.training.optimizers import Lbfgs
from nncli.training.plan import Plan, step_graphs
from nncli.training.stage_start import fitting_works
from nncli.training.steps.graph import StepGraph
from nncli.training.steps.update import update_graph
from nncli.unknown import Unknown
from nncli.wording import counted

_LIKELY_UNITS = 32


@dataclass(frozen=True)
class ExecutionConfig:
    """The first three decide the bits, so a run keeps them for good."""

    engine: EngineName
    threads: int
    shards: int
    backend: str
    workers: int

    def settled(self, asked: ParallelOptions) -> ParallelOptions:
        return asked.model_copy(update={"threads": self.threads, "shards": self.shards})

    def __str__(self) -> str:
        member = "MPI rank" if self.backend == "mpi" else "worker"
        members = f"{counted(self.workers, member)} of " * (self.backend != "none")
        shards = f", {counted(self.shards, 'shard')}" * (self.shards != self.workers)
        return f"{self.engine} engine, {members}{counted(self.threads, 'thread')}{shards}"


def choose_execution(
    plan: Plan,
    graphs: Mapping[str, StepGraph],
    rows_at_hand: int | None = None,
    group: ProcessGroup = SINGLE_PROCESS,
    cores: int = 0,
    kept: ExecutionConfig | None = None,
) -> ExecutionConfig:
    """`graphs` has the steps of the stages that train. `group` is MPI's, with all its `cores`.

    A resumed run takes whatever the recipe leaves open from `kept`.
    """
    if not plan.model.is_sized:
        plan, graphs = _guessed(plan)
    asked, engine, cores = plan.parallel, plan.recipe.engine, cores or cores_of(SINGLE_PROCESS)
    if kept:
        given = {"threads": asked.threads or kept.threads, "shards": asked.shards or kept.shards}
        asked, engine = asked.model_copy(update=given), kept.engine if engine == "auto" else engine
    jobs, updates = [], []
    for stage in plan.stages:
        if graph := graphs.get(stage.name):
            count = len(stage.splits.get("train", ())) or rows_at_hand
            batch, steps = stage.batches(count).batch, stage.steps(count)
            entries = sum(gradient.type.size for gradient in graph.gradients.values())
            jobs.append(
                Workload(Work(Graph.of(graph.outputs), batch, steps), entries, graph.exchanges)
            )
            if not isinstance(optimizer := stage.options.optimizer, Lbfgs):
                updates.append(Work(update_graph(optimizer, plan.recipe.dtype), entries, steps))

    fitting = fitting_works(plan) if plan.model.is_sized else []
    if group.backend == "mpi":
        backend, workers = "mpi", group.size
    else:
        passes = [Workload(Work(work.graph, work.rows * work.runs, 1)) for work in fitting]
        workers = choose_workers(asked, jobs + passes, cores)
        backend = "processes" if workers > 1 else "none"
    shards = asked.shards or workers
    works = [job.of_shards(shards) for job in jobs] + updates
    # Once the shards are set, the threads must not depend on how many workers take them.
    share = max(1, cores // max(shards, workers))
    wanted = map(choose_threads, works + fitting if share > 1 else [])
    threads = asked.threads or min(share, max(wanted, default=1))
    return ExecutionConfig(choose_engine(engine, works), threads, shards, backend, workers)


def _guessed(plan: Plan) -> tuple[Plan, dict[str, StepGraph]]:
    """With likely sizes where only fitting will tell, if the model can be built with those."""
    guess, report = plan, Report()
    with report.catching():
        while sizes := _likely_sizes(guess.model):
            guess = guess.resized(sizes, report)
            report.raise_errors()
        return guess, step_graphs(guess)
    return plan, {}


def _likely_sizes(model: Model) -> dict[str, int]:
    unsized = (x for x in model.fit_tasks if isinstance(model.units(x.owners[0]), Unknown))
    widths = {site.family: site.values["x"].shape[-1] for site in unsized}
    return {name: min(x, _LIKELY_UNITS) for name, x in widths.items() if type(x) is int}
