"""This module times a training step as a whole and node by node, for `inspect` and the report."""

import copy
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from statistics import median

import numpy as np

from nncli.data.batches import BatchOrder
from nncli.diagnostics import NncliError
from nncli.engine.program import CompiledProgram, Engine
from nncli.engine.threads import thread_limit
from nncli.inspection.inspected_model import InspectedModel
from nncli.ir.types import Origin
from nncli.model.feeds import FeedKind
from nncli.runtime.precomputed import reading
from nncli.runtime.runner import Feeds, Runner, Runtime, token_share
from nncli.training.execution import choose_execution
from nncli.training.precomputing import step_border
from nncli.training.steps.average import WeightAverage
from nncli.training.steps.composite import host_step, make_step
from nncli.training.steps.graph import graphs_of
from nncli.training.steps.protocol import Batch, StepSetup

_SECONDS = 0.6
_MIN_ROUNDS = 3


@dataclass(frozen=True)
class Timings:
    """`Timings` holds the median times of one step, in milliseconds."""

    forward_ms: dict[str, float]
    """The time of each node's own forward work, by its path."""
    backward_ms: dict[str, float]
    step_ms: float
    """The real step: gathering rows, the program with all its fusion, and the update."""
    update_ms: float
    """It is 0 on `xla`, whose step is one function."""
    data_ms: float
    """The time to gather the rows."""

    @property
    def program_ms(self) -> float:
        """The time of all nodes, the loss and the metrics, with fusion cut at their borders."""
        return sum(self.forward_ms.values()) + sum(self.backward_ms.values())


class StepBenchmark:
    """A `StepBenchmark` runs a stage's step as `train` would, on a copy of the weights.

    It is a step in which all of the stage's updates are due.
    """

    def __init__(self, inspected: InspectedModel) -> None:
        plan, stage = inspected.plan, inspected.stage
        self._inspected, self._rows = inspected, inspected.rows
        batch = min(stage.batches(len(self._rows)).batch, len(self._rows))
        graphs = {}
        for each in plan.stages:
            if each.trainable:
                with suppress(NncliError):  # its loss has no gradient
                    graphs[each.name] = graphs_of(each, plan.encoders)
        self.graphs = [copy.copy(graph) for graph in graphs.get(stage.name, ())]
        """The graph of each update. There is none if nothing trains: the forward pass is timed."""
        if self.graphs and (border := step_border(stage, self.graphs, self._rows)):
            # Training reads these precomputed. Zeros stand in for them here.
            names, dtype = {x: str(n) for n, x in enumerate(border)}, plan.recipe.dtype
            for graph in self.graphs:
                graph.outputs = list(reading(graph.outputs, names, dtype, FeedKind.INTERNAL))
        execution = choose_execution(plan, graphs, len(self._rows))
        self.engine, self.threads = execution.make_engine(), execution.threads
        self.rows = -(-batch // execution.shards)
        self._by_node = Engine("numpy") if self.engine.name == "xla" else self.engine
        """The engine that times each node. XLA's program has no borders between them."""
        weights = plan.initial_weights(stage, writable=stage.trainable)
        self._runtime = Runtime(self.engine, weights, plan.recipe.seed)
        model = stage.evaluation
        last = [node.value for node in model.root.nodes[-1:] if node.value]
        forward = [*model.objective.outputs.values()] or last
        self._outputs = [graph.outputs for graph in self.graphs] or [forward]

    def programs(self) -> list[CompiledProgram]:
        """Compile each update. `numpy` stands in for the engines that generate no Python."""
        engine = self.engine if self.engine.name == "fused" else Engine("numpy")
        graphs = map(Feeds(self._runtime, self.rows).graph_of, self._outputs)
        return [CompiledProgram(graph, self.rows, engine, {}, ()) for graph in graphs]

    def buffer_bytes(self) -> int:
        """Estimate the memory of the step's values, with texts as long as the rows' average."""
        pairs = zip(self.programs(), self._outputs, strict=True)
        return sum(x.needed_bytes(token_share(outputs, self._rows)) for x, outputs in pairs)

    def measure(self, seconds: float = _SECONDS) -> Timings:
        """Time the step's phases in turns, so that a change in load affects them all alike."""
        rows, stopwatch = self._rows, _Stopwatch()
        batches = BatchOrder(len(rows), self.rows, shuffle=True, last_batch="keep", seed=0)
        indices = batches.indices(0)
        timed = replace(self._runtime, engine=replace(self._by_node, timed=True), clock=stopwatch)
        runners = [Runner(outputs, Feeds(timed, self.rows)) for outputs in self._outputs]
        prepared = [runner.prepare(self.rows) for runner in runners]

        def gather() -> None:
            for fill, _ in prepared:
                fill(rows, indices, 0)

        def by_node() -> None:
            for _, run in prepared:
                run()
            stopwatch.end_round()

        computing: list[Callable[[], object]] = []
        updating: list[Callable[[], object]] = []
        setup = StepSetup(self._inspected.stage, self.graphs, self._runtime, rows, batches)
        batch, is_one_call = Batch(indices, 0, 0), bool(self.graphs) and self.engine.name == "xla"
        if is_one_call:
            computing.append(partial(make_step(setup).step, batch, 0))
        for graph in () if is_one_call else self.graphs:
            train_step = host_step(setup, graph)
            computing.append(partial(train_step.loss, batch))
            updating.append(partial(train_step.update, batch, 0))
        if not self.graphs:
            forward = Runner(self._outputs[0], Feeds(self._runtime, self.rows))
            computing.append(partial(forward.run, rows, indices))
        elif not is_one_call and (decay := setup.stage.options.ema) is not None:
            updating.append(WeightAverage(setup, decay).update)
        with thread_limit(self.threads):
            data_ms, _, *own_ms = _medians_ms([gather, by_node, *computing, *updating], seconds)
        step_ms, update_ms = sum(own_ms), own_ms[len(computing) :]
        forward_ms, backward_ms = (stopwatch.medians_ms(backward=x) for x in (False, True))
        return Timings(forward_ms, backward_ms, step_ms, sum(update_ms), data_ms)


class _Stopwatch:
    """A `_Stopwatch` is a program's clock. It sums the ticks later, so as to disturb little."""

    def __init__(self) -> None:
        self._ticks: list[tuple[Origin | None, float]] = []
        self._rounds: list[defaultdict[Origin, float]] = []

    def __call__(self, origin: Origin | None) -> None:
        self._ticks.append((origin, time.perf_counter()))

    def end_round(self) -> None:
        self._rounds.append(seconds := defaultdict[Origin, float](float))
        for (_, start), (origin, end) in pairwise(self._ticks):
            if origin:
                seconds[Origin(origin.path, backward=origin.backward)] += end - start
        self._ticks.clear()

    def medians_ms(self, backward: bool) -> dict[str, float]:
        warm = self._rounds[1:]
        origins = [origin for origin in warm[0] if origin.backward == backward]
        return {x.path: 1e3 * median([each[x] for each in warm]) for x in origins}


def _medians_ms(phases: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """Run the `phases` in turns for about `seconds`, and return the median time of each."""
    for run in phases:
        run()  # compiles, and touches the memory
    ticks, rounds = [time.perf_counter()], 0
    while rounds < _MIN_ROUNDS or ticks[-1] - ticks[0] < seconds:
        rounds += 1
        for run in phases:
            run()
            ticks.append(time.perf_counter())
    medians: list[float] = (1e3 * np.median(np.diff(ticks).reshape(rounds, -1), axis=0)).tolist()
    return medians
