"""This module computes a stage's frozen part once, for its steps and evaluations to read."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from nncli.engine.threads import thread_limit, usable_threads
from nncli.inference.evaluator import Evaluator
from nncli.ir.graph import Value
from nncli.model.feeds import FeedKind, fed_inputs
from nncli.model.modules import is_within
from nncli.runtime.frozen_part import frozen_border
from nncli.runtime.precomputed import PrecomputedCache, content_keys, reading
from nncli.runtime.runner import RowSource, Runtime
from nncli.training.events import Callback, Precomputing
from nncli.training.execution import ExecutionConfig
from nncli.training.fitting.online import online_layers
from nncli.training.plan import Plan
from nncli.training.stage import Stage
from nncli.training.steps.graph import StepGraph

_REPORT_SECONDS = 0.1

Borders = dict[str, list[Value]]
"""The values to precompute for each split that has any."""


def step_border(stage: Stage, graphs: Sequence[StepGraph], rows: RowSource) -> list[Value]:
    """Return the values that the steps read precomputed. Less than an epoch would not use all."""
    if stage.steps(len(rows)) < stage.batches(len(rows)).steps_per_epoch:
        return []
    outputs = [value for graph in graphs for value in graph.outputs]
    return frozen_border(outputs, _changing(stage, graphs), rows)


def stage_borders(
    stage: Stage, graphs: Sequence[StepGraph], evaluator: Evaluator, with_test: bool
) -> Borders:
    """Choose what to precompute. Evaluation has no random draws, so its part may be longer."""
    borders = {"train": step_border(stage, graphs, stage.splits["train"])}
    names = [name for name in ("valid", "test")[: 1 + with_test] if name in stage.splits]
    if held_out := [stage.splits[name] for name in names]:  # one program scores them all
        border = frozen_border(evaluator.outputs, _changing(stage, graphs), max(held_out, key=len))
        borders |= dict.fromkeys(names, border)
    return {name: border for name, border in borders.items() if border}


def _changing(stage: Stage, graphs: Sequence[StepGraph]) -> Collection[str]:
    """Return the paths of the tensors that change in the course of the stage."""
    online = online_layers(stage)
    fitted = (x for x in stage.evaluation.tensors if any(is_within(x, layer) for layer in online))
    return {*stage.trainable, *(x for graph in graphs for x in graph.buffers.slices), *fitted}


@dataclass
class Precomputer:
    """A `Precomputer` computes a stage's `borders`, or finds them in `cache`. Each rank has one."""

    borders: Borders
    runtime: Runtime
    cache: PrecomputedCache
    callback: Callback
    must_stop: Callable[[], bool] = lambda: False
    """The collective call that tells whether a signal has come."""

    def __post_init__(self) -> None:
        values = [value for border in self.borders.values() for value in border]
        self._keys, self._reported = content_keys(values, self.runtime.weights), 0.0

    def extended(self, stage: Stage) -> Stage:
        """Return the stage with rows that hold the precomputed values as further fields."""
        # Folds divide the same rows in different ways, but all have the same test rows.
        groups: dict[tuple[bool, frozenset[str]], list[str]] = {}
        for name, border in self.borders.items():
            keys = frozenset(self._keys[value] for value in border)
            groups.setdefault((name == "test", keys), []).append(name)
        splits = dict(stage.splits)
        for names in groups.values():
            values = {self._keys[value]: value for value in self.borders[names[0]]}
            rows = [splits[name] for name in names]
            extended = self.cache.extended(values, rows, self.runtime, self._proceed)
            splits.update(zip(names, extended, strict=True))
        return replace(stage, splits=splits)

    def step_graph(self, graph: StepGraph) -> StepGraph:
        """Return a graph whose step reads the training rows' values."""
        graph = copy.copy(graph)
        graph.outputs = list(self._reading(graph.outputs, self.borders.get("train", ())))
        return graph

    def adapt(self, evaluator: Evaluator) -> None:
        """Make an evaluator that has not started read the held-out rows' values."""
        border = self.borders.get("valid") or self.borders.get("test") or []
        evaluator.outputs = self._reading(evaluator.outputs, border)

    def _reading(self, outputs: Sequence[Value], border: Sequence[Value]) -> tuple[Value, ...]:
        return reading(outputs, {x: self._keys[x] for x in border}, self.runtime.weights.dtype)

    def _proceed(self, done: int, rows: int) -> bool:
        if done in (0, rows) or time.monotonic() - self._reported > _REPORT_SECONDS:
            self._reported = time.monotonic()
            self.callback(Precomputing(done, rows))
        return not self.must_stop()


def precompute_for_members(
    plan: Plan,
    graphs: Mapping[str, list[StepGraph]],
    execution: ExecutionConfig,
    callback: Callback,
) -> PrecomputedCache:
    """Compute what the first stage of a member's `plan` needs, for all members to start with."""
    stage, cache = plan.stages[0], PrecomputedCache()
    if not (own := graphs.get(stage.name)):
        return cache
    with_test = plan.stages[-1].frozen >= stage.frozen
    borders = stage_borders(stage, own, Evaluator(stage.evaluation, plan.encoders), with_test)
    read = fed_inputs((x for border in borders.values() for x in border), FeedKind.TENSOR)
    tensors = stage.evaluation.tensors
    if not borders or any(tensors[x].role == "fitted" or x in stage.reset for x in read):
        return cache
    runtime = Runtime(execution.make_engine(), plan.initial_weights(stage), plan.recipe.seed)
    threads = execution.threads
    if execution.engine == "fused":  # whose results do not depend on the threads
        threads = min(usable_threads(), threads * execution.workers)
    with thread_limit(threads):
        Precomputer(borders, runtime, cache, callback).extended(stage)
    return cache
