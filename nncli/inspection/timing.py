"""Measured times of a training step, node by node."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median

import numpy as np

from nncli.data.batches import BatchOrder
from nncli.diagnostics import NncliError
from nncli.engine.program import CompiledProgram, Engine
from nncli.engine.threads import thread_limit
from nncli.inspection.subject import Subject
from nncli.ir.graph import Graph
from nncli.ir.types import Origin
from nncli.runtime.runner import Feeds, Runner, Runtime
from nncli.training.execution import choose_execution
from nncli.training.steps.graph import StepGraph
from nncli.training.steps.lbfgs import step_type
from nncli.training.steps.protocol import Batch, PauseRequest

_SECONDS = 0.6
_LEAST_ROUNDS = 3


@dataclass(frozen=True)
class Timings:
    """Medians, in milliseconds."""

    by_origin: dict[tuple[str, bool], float]
    """By a node's path, and whether it is the backward work."""
    step_ms: float
    """The real step: gathering rows, the program with all its fusion, and the update."""
    update_ms: float
    data_ms: float
    """Gathering the rows."""


class Bench:
    """The programs that `train` would run, for one batch of one stage, on a copy of the weights."""

    def __init__(self, subject: Subject) -> None:
        plan, stage = subject.plan, subject.stage
        self._subject, self._rows = subject, subject.rows
        batch = min(stage.batches(len(self._rows)).batch, len(self._rows))
        graphs = {}
        for each in plan.stages:
            if each.trainable:
                with suppress(NncliError):  # no gradient leaves its loss
                    graphs[each.name] = StepGraph(each, plan.encoders)
        self.graph = graphs.get(stage.name)
        chosen = choose_execution(plan, graphs, len(self._rows))
        self.engine, self.threads = Engine(chosen.engine), chosen.threads
        self.rows = -(-batch // chosen.shards)
        self._runtime = Runtime(self.engine, plan.initial_weights(subject.stage), plan.recipe.seed)
        model = stage.evaluation
        last = [node.value for node in model.root.nodes[-1:] if node.value]
        forward = [*model.objective.outputs.values()] or last
        self._outputs = self.graph.outputs if self.graph else forward

    def program(self) -> CompiledProgram:
        """`reference` generates no code, so in its place this is the `numpy` engine's."""
        engine = self.engine if self.engine.name == "fused" else Engine("numpy")
        return CompiledProgram(Graph.of(self._outputs), self.rows, engine, {}, ())

    def measure(self, seconds: float = _SECONDS) -> Timings:
        """Its parts take turns, so that a change in the machine's load meets all of them alike."""
        rows, stopwatch = self._rows, _Stopwatch()
        batches = BatchOrder(len(rows), self.rows, shuffle=True, last_batch="keep", seed=0)
        indices = batches.indices(0)
        timed = replace(self._runtime, engine=replace(self.engine, timed=True), clock=stopwatch)
        runner = Runner(self._outputs, Feeds(timed, self.rows))
        fill, run_timed = runner.prepare(self.rows)

        def by_node() -> None:
            run_timed()
            stopwatch.end_round()

        turns: list[Callable[[], object]] = [lambda: fill(rows, indices, 0), by_node]
        if self.graph:
            stage = self._subject.stage
            train_step = step_type(stage)(
                stage, self.graph, self._runtime, rows, self.rows, 1, PauseRequest()
            )
            batch = Batch(indices, 0, 0)
            turns += [lambda: train_step.loss(batch), lambda: train_step.update(batch, lr=0)]
        else:
            forward = Runner(self._outputs, Feeds(self._runtime, self.rows))
            turns.append(lambda: forward.run(rows, indices))
        with thread_limit(self.threads):
            data_ms, _, computing_ms, *update_ms = _medians_ms(turns, seconds)
        step_ms = computing_ms + sum(update_ms)
        return Timings(stopwatch.medians_ms(), step_ms, sum(update_ms), data_ms)


class _Stopwatch:
    """A program's clock. It adds the ticks up only afterwards, so as to disturb little."""

    def __init__(self) -> None:
        self._ticks: list[tuple[Origin | None, float]] = []
        self._rounds: list[defaultdict[tuple[str, bool], float]] = []

    def __call__(self, origin: Origin | None) -> None:
        self._ticks.append((origin, time.perf_counter()))

    def end_round(self) -> None:
        self._rounds.append(seconds := defaultdict[tuple[str, bool], float](float))
        for (_, start), (origin, end) in pairwise(self._ticks):
            if origin:
                seconds[origin.path, origin.backward] += end - start
        self._ticks.clear()

    def medians_ms(self) -> dict[tuple[str, bool], float]:
        warm = self._rounds[1:]
        return {key: 1e3 * median([each[key] for each in warm]) for key in list(warm[0])}


def _medians_ms(turns: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    for run in turns:
        run()  # compiles, and touches the memory
    ticks, rounds = [time.perf_counter()], 0
    while rounds < _LEAST_ROUNDS or ticks[-1] - ticks[0] < seconds:
        rounds += 1
        for run in turns:
            run()
            ticks.append(time.perf_counter())
    medians: list[float] = (1e3 * np.median(np.diff(ticks).reshape(rounds, -1), axis=0)).tolist()
    return medians
