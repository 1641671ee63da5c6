"""This module chooses a run's engine, device, threads, shards and workers, if they are `auto`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from nncli.diagnostics import NncliError, Report
from nncli.engine.cost_model import Work, choose_engine, choose_threads, time_estimator
from nncli.engine.program import Engine, EngineName, Precision
from nncli.engine.threads import usable_threads
from nncli.engine.xla.devices import device_error, devices
from nncli.ir.graph import Graph
from nncli.model.model import Model
from nncli.parallel.machine import cores_of, memory_shortage
from nncli.parallel.process_group import SINGLE_PROCESS, ProcessGroup
from nncli.runtime.engine_choice import xla_engine
from nncli.runtime.runner import token_share
from nncli.runtime.worker_count import Workload, choose_workers
from nncli.storage.checkpoint import StoredExecution
from nncli.training.optimizers import Lbfgs, update_graph
from nncli.training.plan import Plan, step_graphs
from nncli.training.stage import Stage
from nncli.training.stage_start import fitting_works
from nncli.training.steps.graph import StepGraph
from nncli.unknown import Unknown
from nncli.wording import counted

_LIKELY_UNITS = 32
_KERNEL_THREADS = 4  # for each that BLAS would keep busy, as those of kernels need no waking
_SECONDS_PER_STEP = 3e-5  # beyond its arithmetic


@dataclass(frozen=True)
class ExecutionConfig:
    """An `ExecutionConfig` says how a run executes.

    `engine`, `threads` and `shards` affect rounding, so a resumed run keeps them if it can.
    """

    engine: EngineName
    threads: int
    shards: int
    backend: str
    workers: int
    device: Literal["cpu", "gpu"] = "cpu"
    precision: Precision = "float32"

    def make_engine(self) -> Engine:
        return Engine(self.engine, device=self.device, precision=self.precision)

    def stored(self) -> StoredExecution:
        stored: StoredExecution = {
            "engine": self.engine,
            "threads": self.threads,
            "shards": self.shards,
            "backend": self.backend,
            "workers": self.workers,
        }
        if self.engine == "xla":
            stored["device"], stored["precision"] = self.device, self.precision
        return stored

    def __str__(self) -> str:
        text = counted(self.threads, "thread")
        if self.engine == "xla":
            text = counted(
                len(devices(self.device)), "GPU" if self.device == "gpu" else "CPU device"
            )
            text += ", bfloat16 products" if self.precision == "bfloat16" else ""
        if self.backend != "none":
            rank = "MPI rank" if self.backend == "mpi" else "worker"
            text = f"{counted(self.workers, rank)} of {text}"
        if self.shards != self.workers:
            text += f", {counted(self.shards, 'shard')}"
        return f"{self.engine} engine, {text}"


def choose_execution(
    plan: Plan,
    graphs: Mapping[str, list[StepGraph]],
    default_rows: int | None = None,
    group: ProcessGroup = SINGLE_PROCESS,
    cores: int = 0,
    kept: StoredExecution | None = None,
    members: int = 0,
) -> ExecutionConfig:
    """Settle every `auto` from the estimated work of `graphs`, the stages' step graphs.

    `group` is the MPI job, if any, and `cores` counts its cores. `default_rows` stands in for the
    training rows if no data was read. A resumed run takes what the recipe leaves open from `kept`.
    `members` counts the folds or trials that train side by side, with the same compiled kernels.
    """
    if not plan.model.is_sized:
        plan, graphs = _with_guessed_sizes(plan)
    asked, cores = plan.parallel, cores or cores_of(SINGLE_PROCESS)
    workloads, updates = [], []
    for stage in plan.stages:
        for graph in graphs.get(stage.name, ()):
            workloads.append(each := _workload(stage, graph, default_rows, members or 1))
            if not isinstance(optimizer := graph.update.optimizer, Lbfgs):
                update = update_graph(optimizer.elementwise, plan.recipe.dtype)
                updates.append(Work(update, each.gradient_size + each.table_size, each.work.runs))

    xla = _xla_engine(plan, [x.work for x in workloads] + updates, group, cores, kept, members)
    engine = xla.name if xla else plan.recipe.engine
    if kept:
        engine = kept["engine"] if engine == "auto" and kept["engine"] != "xla" else engine
        threads = asked.threads or (kept["threads"] if engine == kept["engine"] else None)
        # Shards that only served workers would slow a GPU down, as it runs them in turn.
        has_own_batches = plan.recipe.data and plan.recipe.data.rules == 1
        loses_workers = xla and workloads and kept["shards"] == kept.get("workers")
        shards = asked.shards or (1 if loses_workers and not has_own_batches else kept["shards"])
        asked = asked.model_copy(update={"threads": threads, "shards": shards})

    fitting = fitting_works(plan) if plan.model.is_sized else []
    if xla and workloads:
        backend, workers = "none", 1
    elif group.backend == "mpi":
        backend, workers = "mpi", group.size
    else:
        passes = [Workload(Work(work.graph, work.rows * work.runs, 1)) for work in fitting]
        workers = choose_workers(asked, workloads + passes, cores)
        backend = "processes" if workers > 1 else "none"
    if workers == group.host_size or backend == "processes":
        _check_memory(workloads, workers)
    shards = asked.shards or workers
    works = [workload.of_shards(shards) for workload in workloads] + updates
    # Once the shards are set, the threads must not depend on how many workers take them.
    share = max(1, cores // max(shards, workers))
    wanted = [*map(choose_threads, works + fitting if share > 1 else [])]
    wanted += [usable_threads() for workload in workloads if workload.table_size]
    busy, name = max(wanted, default=1), xla.name if xla else choose_engine(engine, works)
    if name == "fused" and busy > 1:
        busy = min(_KERNEL_THREADS * busy, usable_threads())
    config = ExecutionConfig(name, asked.threads or min(share, busy), shards, backend, workers)
    return replace(config, device=xla.device, precision=xla.precision) if xla else config


def _xla_engine(
    plan: Plan,
    works: Sequence[Work],
    group: ProcessGroup,
    cores: int,
    kept: StoredExecution | None,
    members: int,
) -> Engine | None:
    """Return the `xla` engine if the run should have it. Its steps run in one process."""
    recipe, asked = plan.recipe, plan.parallel
    has_workers = (asked.workers or (2 if asked.backend == "processes" else 1)) > 1
    if group.size > 1 or (has_workers and asked.backend != "none"):
        if not recipe.needs_xla:
            return None
        if not works:  # ranks can share fitting and evaluation
            return xla_engine(recipe, works, cores)
        section = recipe.section("parallel")
        raise NncliError(
            "the `xla` engine trains a model in one process, "
            + ("but MPI has started several" if group.size > 1 else "but `parallel` asks for more"),
            section.key_span if section else None,
            help="one process uses all GPUs of its host; for workers, set `engine: auto`, "
            "`device: cpu` and `precision: float32`",
        )
    if kept and recipe.engine in ("auto", "xla"):
        device = kept.get("device")
        if device and recipe.device in ("auto", device) and not device_error(device):
            return Engine("xla", device=device, precision=recipe.precision)
    # Members would share the GPU unasked, and a resumed run would change its rounding.
    return xla_engine(recipe, [] if members or (kept and not recipe.needs_xla) else works, cores)


def _check_memory(workloads: Sequence[Workload], workers: int) -> None:
    """Refuse workers on one machine whose gradients don't fit. Planning has checked for one."""
    needed = max((each.least_bytes(workers) for each in workloads), default=0)
    if workers > 1 and (shortage := memory_shortage(needed)):
        raise NncliError(
            f"the model is too large for memory: with a gradient in each of {workers} workers, "
            f"it {shortage}",
            help="lower `parallel.workers`, or under MPI the ranks; `parallel.shards` can stay",
        )


def estimated_bytes(plan: Plan, graphs: Mapping[str, list[StepGraph]]) -> float:
    """Estimate roughly the memory for the steps of a plan that has its data, in one process."""
    by_stage = ([_workload(x, graph) for graph in graphs.get(x.name, ())] for x in plan.stages)
    return max(sum(x.likely_bytes(plan.parallel.shards or 1, 1) for x in own) for own in by_stage)


def estimated_seconds(plan: Plan, graphs: Mapping[str, list[StepGraph]]) -> float:
    """Estimate roughly how long one process takes for all the steps of a plan that has its data."""
    works = fitting_works(plan) if plan.model.is_sized else []
    for stage in plan.stages:
        for graph in graphs.get(stage.name, ()):
            works.append(_work(stage, graph, stage.batches().batch, stage.steps()))
    return sum(time_estimator(x)(x.rows) + x.runs * _SECONDS_PER_STEP for x in works)


def _workload(
    stage: Stage, graph: StepGraph, default_rows: int | None = None, repeats: int = 1
) -> Workload:
    count, optimizer = len(stage.splits.get("train", ())) or default_rows, graph.update.optimizer
    work = _work(stage, graph, stage.batches(count).batch, stage.steps(count) * repeats)
    updated = graph.dense if optimizer.is_lazy else graph.gradients
    sent, changed = (sum(x.type.size for x in y.values()) for y in (graph.dense, updated))
    tensors, itemsize = stage.evaluation.tensors, np.dtype(stage.evaluation.dtype).itemsize
    held = sum(x.size for path, x in tensors.items() if path in stage.trainable or not x.pretrained)
    shared = (held + (optimizer.state_size + bool(stage.options.ema)) * changed) * itemsize
    return Workload(work, sent, graph.exchanges, changed - sent, shared, sent * itemsize)


def _work(stage: Stage, graph: StepGraph, batch: int, steps: int) -> Work:
    """Return the work of one update in a stage's steps, without the padding that they skip."""
    share = token_share([graph.loss], stage.splits["train"]) if "train" in stage.splits else 1
    return Work(Graph.of(graph.outputs), batch, -(-steps // graph.update.every), share)


def _with_guessed_sizes(plan: Plan) -> tuple[Plan, dict[str, list[StepGraph]]]:
    """Return the plan and its graphs with guesses for the sizes that fitting will decide."""
    guess, report = plan, Report()
    with report.catching():
        while sizes := _likely_sizes(guess.model):
            guess = guess.resized(sizes, report)
            report.raise_errors()
        return guess, step_graphs(guess)
    return plan, {}


def _likely_sizes(model: Model) -> dict[str, int]:
    unsized = (x for x in model.fit_tasks if isinstance(model.units(x.owners[0]), Unknown))
    widths = {task.family: task.values["x"].shape[-1] for task in unsized}
    return {name: min(x, _LIKELY_UNITS) for name, x in widths.items() if type(x) is int}
