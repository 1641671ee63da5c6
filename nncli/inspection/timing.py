"""Measured times of a training step, node by node."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from nncli.data.batches import BatchOrder
from nncli.engine.choice import computing
from nncli.engine.program import Clock, CompiledProgram, Engine
from nncli.inspection.subject import Subject
from nncli.ir.graph import Graph
from nncli.runs.runner import Feeds, Runner, Runtime
from nncli.training.descent import Descent, StepGraph
from nncli.training.run import choose_computing

_SECONDS = 0.3
_LEAST_RUNS = 5


@dataclass(frozen=True)
class Timings:
    """Medians, in milliseconds."""

    by_origin: dict[tuple[str, bool], float]
    """By a node's path, and whether it is the backward work."""
    step_ms: float
    """The real step: gathering rows, the program with all its fusion, and the update."""
    update_ms: float


class Bench:
    """The programs that `train` would run, for one batch of one stage, on a copy of the weights."""

    def __init__(self, subject: Subject) -> None:
        plan, stage = subject.plan, subject.stage
        self._subject, self._rows = subject, subject.rows
        batch = min(stage.batches(len(self._rows)).batch, len(self._rows))
        self.rows = -(-batch // plan.parallel.shards)
        graphs = {s.name: StepGraph(s, plan.encoders) for s in plan.stages if s.trainable}
        self._graph = graphs.get(stage.name)
        self.engine, self.threads = choose_computing(plan, graphs, len(self._rows))
        self._runtime = Runtime(self.engine, plan.initial_weights(), plan.recipe.seed)
        model = stage.evaluation
        last = [node.value for node in model.root.nodes[-1:] if node.value]
        forward = [*model.objective.outputs.values()] or last
        self._outputs = self._graph.outputs if self._graph else forward

    def program(self) -> CompiledProgram:
        """`reference` generates no code, so in its place this is the `numpy` engine's."""
        engine = self.engine if self.engine.name == "fused" else Engine("numpy")
        return CompiledProgram(Graph.of(self._outputs), self.rows, {}, engine)

    def measure(self) -> Timings:
        with computing(self.threads):
            by_origin = self._by_origin()
            if self._graph is None:
                return Timings(by_origin, _median_ms(self._runner(None)[1]), 0)
            stage, rows = self._subject.stage, self._rows
            batches = BatchOrder(len(rows), self.rows, shuffle=True, last_batch="keep", seed=0)
            descent = Descent(stage, self._graph, self._runtime, rows, batches, shards=1)

            def step() -> None:
                descent.compute(0, 0)
                descent.apply(0, lr=0)

            return Timings(by_origin, _median_ms(step), _median_ms(lambda: descent.apply(0, lr=0)))

    def _runner(self, clock: Clock | None) -> tuple[Runner, Callable[[], None]]:
        engine = replace(self.engine, timed=clock is not None)
        feeds = Feeds(replace(self._runtime, engine=engine, clock=clock), self.rows)
        runner, indices = Runner(self._outputs, feeds), np.arange(self.rows)
        return runner, lambda: runner.run(self._rows, indices)

    def _by_origin(self) -> dict[tuple[str, bool], float]:
        ticks: list[float] = []
        runner, run = self._runner(ticks.append)
        _median_ms(run)
        origins = runner.program.origins
        by_step = np.median(np.diff(np.reshape(ticks, (-1, len(origins) + 1))), axis=0)
        found: defaultdict[tuple[str, bool], float] = defaultdict(float)
        for origin, seconds in zip(origins, by_step.tolist(), strict=True):
            found[origin.path, origin.backward] += 1e3 * seconds
        return dict(found)


def _median_ms(run: Callable[[], None]) -> float:
    run()  # compiles, and touches the memory
    ticks = [time.perf_counter()]
    while len(ticks) <= _LEAST_RUNS or ticks[-1] - ticks[0] < _SECONDS:
        run()
        ticks.append(time.perf_counter())
    return 1e3 * float(np.median(np.diff(ticks)))
