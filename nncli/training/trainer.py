"""This module runs a whole training run on one rank: fitting, every stage, and the final metrics.

The trainer writes no file. It sends events, and `RunWriter` is the callback that saves them.
"""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nncli.engine.threads import thread_limit
from nncli.inference.evaluator import Evaluator
from nncli.parallel.machine import stop_signals
from nncli.parallel.process_group import ProcessGroup
from nncli.runtime.precomputed import PrecomputedCache
from nncli.runtime.runner import Runtime
from nncli.runtime.weights import Weights, located
from nncli.sources.mapped_tensors import only_mapped
from nncli.storage.checkpoint import Checkpoint
from nncli.training import events
from nncli.training.constant_tensors import constant_tensors
from nncli.training.divergence import Diverged
from nncli.training.execution import ExecutionConfig
from nncli.training.fitting.online import OnlineFitter, online_layers
from nncli.training.loop import StageLoop
from nncli.training.plan import Plan, share_plan, step_graphs
from nncli.training.precomputing import Precomputer, stage_borders
from nncli.training.stage import Stage
from nncli.training.stage_start import begin_stage, fitted, tensors_for
from nncli.training.state import TrainerState
from nncli.training.steps.composite import make_step
from nncli.training.steps.graph import StepGraph
from nncli.training.steps.protocol import PauseRequest, StepSetup
from nncli.wording import some


@dataclass(frozen=True)
class TrainingJob:
    """A `TrainingJob` holds what a rank needs to train.

    Only `execution` is pickled for a spawned worker, which gets the rest by collective calls.
    """

    execution: ExecutionConfig
    plan: Plan | None = None
    graphs: Mapping[str, list[StepGraph]] = field(default_factory=dict)
    """The plan's `step_graphs`, or empty to have them built again."""
    checkpoint: Checkpoint | None = None
    pause: PauseRequest = field(default_factory=PauseRequest)
    """A callback that sets its `signal` stops the training, as a signal would."""
    precomputed: PrecomputedCache = field(default_factory=PrecomputedCache)
    """The outputs of frozen layers that a job in one process shares with others."""

    def __reduce__(self) -> tuple[Any, ...]:
        return TrainingJob, (self.execution,)


class Trainer:
    """A `Trainer` trains every stage of a job. Each rank of `group` has one."""

    def __init__(
        self, group: ProcessGroup, job: TrainingJob, callbacks: Sequence[events.Callback]
    ) -> None:
        self._group, self._callbacks, self._execution = group, callbacks, job.execution
        self._plan, self._graphs = share_plan(group, job.plan), job.graphs
        self._state, self._pause = TrainerState(), job.pause
        self._precomputed = job.precomputed
        self._known: dict[str, dict[str, float]] = {}
        """The metrics of the present weights, on the splits that their stage has scored them on."""

    def train(self, checkpoint: Checkpoint | None = None) -> None:
        """Train from the start, or from the checkpoint that rank 0 gives."""
        shared = self._group.all_gather_object(checkpoint and checkpoint.without_weights())[0]
        resumed = checkpoint or shared
        with thread_limit(self._execution.threads):
            self._initialise(resumed)
            state, stages = self._state, self._plan.stages
            with deferring_signals(self._pause):
                for number in range(resumed.metadata["stage"] if resumed else 0, len(stages)):
                    (stage, evaluator), resumed = self._train_stage(number, resumed), None
                    if state.signal:
                        break
                self._offer_weights()
                splits = {} if state.signal else stage.splits
                held_out = (name for name in splits if name != "train")
                metrics = {x: self._known.get(x) or evaluator(splits[x]) for x in held_out}
            self._end({"train": state.train_metrics, **metrics})
            for name, found in metrics.items():
                if np.isnan(list(found.values())).any():
                    evaluator.checked(splits[name])  # it raises an error that names a failed row

    def _initialise(self, resumed: Checkpoint | None) -> None:
        """Restore the weights from the checkpoint, or else draw, load and fit them."""
        group, plan = self._group, self._plan
        if resumed:
            model = plan.stages[resumed.metadata["stage"]].evaluation
            mapped = group.run_on_root(lambda: located(only_mapped(resumed.tensors), model.tensors))
            # A stage that had no steps may have been given some.
            kept = {path: mapped[path] for path in constant_tensors(plan.stages) if path in mapped}
            weights = Weights(model.tensors, model.dtype, group, kept)
            weights.load({**resumed.tensors, **mapped})
            self._state.restore(resumed.metadata["history"])
        else:
            self._plan = plan = fitted(plan, self._emit, group)
            weights = plan.initial_weights(plan.stages[0], group)
        self._graphs = self._graphs or step_graphs(plan)
        self._runtime = Runtime(self._execution.make_engine(), weights, plan.recipe.seed)

        given = plan.loaded.tensors.keys() | plan.solved
        plan.loaded.tensors.clear()  # the weights have them now
        given |= {path for path, tensor in plan.start.tensors.items() if tensor.pretrained}
        initialised = [path for path in plan.start.tensors if path not in given]
        parameters = sum(tensor.size for tensor in plan.model.root.parameters())
        self._emit(events.ModelBuilt(parameters, dict(plan.model_spec.sizes), initialised))
        for source in plan.loaded.sources:
            text = f"Loaded {len(source['loaded'])} tensors from {source['source']}"
            self._emit(events.Notice(f"{text}; left over: {some(source['left_over'])}."))
        if plan.loads and not resumed:
            self._emit(events.Notice(f"Newly initialised: {some(initialised)}."))
        rows = ", ".join(f"{len(each):,} {name}" for name, each in plan.stages[0].splits.items())
        self._emit(events.Notice(f"{parameters:,} parameters; rows: {rows}; {self._execution}."))

    def _train_stage(self, number: int, resumed: Checkpoint | None) -> tuple[Stage, Evaluator]:
        """Train one stage, and return its evaluator after the stage with the rows to give it."""
        plan, stage, state, pause = self._plan, self._plan.stages[number], self._state, self._pause
        self._known = {}
        if not resumed:
            weights = begin_stage(plan, number, self._runtime.weights, self._emit)
            self._runtime = replace(self._runtime, weights=weights)
        evaluator, graphs = Evaluator(stage.evaluation, plan.encoders), self._graphs.get(stage.name)
        if graphs and state.precomputes:
            stage, graphs = self._precompute(stage, graphs, evaluator)
        only_fits = not graphs and stage.evaluation.fit_tasks  # so no epoch gives training scores
        sizes = [len(rows) for name, rows in stage.splits.items() if name != "train" or only_fits]
        if sizes:
            evaluator.start(self._runtime, max(sizes))
        rows, shards = stage.splits["train"], self._execution.shards
        if not graphs:
            self._offer_checkpoint(number, None)
            if only_fits:
                state.train_metrics = evaluator(rows)
            self._is_stopped()
            return stage, evaluator

        runtime = replace(self._runtime, seed=stage.seed)
        setup = StepSetup(stage, graphs, runtime, rows, stage.batches(), shards, pause)
        step = make_step(setup)
        online = None
        if online_layers(stage):
            online = OnlineFitter(stage, plan.encoders, self._runtime, shards)
        loop = StageLoop(setup, step, evaluator, online, state, self._emit)
        if resumed and (stage_state := resumed.metadata["position"]):
            loop.load_state_dict(resumed.arrays, stage_state)
            resumed.tensors.clear()  # or memory would hold all the state twice
        try:
            loop.run(lambda: self._offer_checkpoint(number, loop))
        except Diverged as error:
            state.kept_step, message = error.good_steps, error.diagnostics[0].message
            self._offer_weights(diverged=message)
            if loop.state.has_best:
                loop.load_best_weights()
                self._offer_weights(best=True)
            self._end({}, message)
            raise
        self._known = loop.kept_metrics()
        return stage, evaluator

    def _precompute(
        self, stage: Stage, graphs: list[StepGraph], evaluator: Evaluator
    ) -> tuple[Stage, list[StepGraph]]:
        """Compute the frozen part once. The results, and `evaluator` from now on, only read it."""
        is_last = stage is self._plan.stages[-1]
        if not (borders := stage_borders(stage, graphs, evaluator, is_last)):
            return stage, graphs
        once = Precomputer(borders, self._runtime, self._precomputed, self._emit, self._is_stopped)
        once.adapt(evaluator)
        return once.extended(stage), list(map(once.step_graph, graphs))

    def _is_stopped(self) -> bool:
        """Tell all ranks of a signal that one has received."""
        self._state.signal = max(self._group.all_gather_object(self._pause.signal))
        return bool(self._state.signal)

    def _offer_checkpoint(self, stage: int, loop: StageLoop | None) -> None:
        arrays = self._runtime.weights.saved() | (loop.state_dict() if loop else {})
        progress, run = loop.state.stored() if loop else None, self._state.stored()
        self._emit_and_wait(events.CheckpointReady(arrays, stage, progress, run))

    def _offer_weights(self, diverged: str | None = None, best: bool = False) -> None:
        """Send the weights in the last stage's shapes, even if the run stopped before it."""
        tensors = {} if self._group.rank else tensors_for(self._plan.model, self._runtime.weights)
        self._emit_and_wait(events.WeightsReady(tensors, diverged, best))

    def _end(self, metrics: dict[str, dict[str, float]], error: str | None = None) -> None:
        costs = np.mean(self._group.all_gather_object(self._state.costs()), axis=0).tolist()
        self._emit_and_wait(events.RunEnded(self._state, costs, metrics, error))

    def _emit(self, event: events.Event) -> None:
        for callback in self._callbacks:
            callback(event)

    def _emit_and_wait(self, event: events.Event) -> None:
        """Send an event while the other ranks wait, so that no weight changes and errors spread."""
        self._group.run_on_root(lambda: self._emit(event))


@contextmanager
def deferring_signals(pause: PauseRequest) -> Iterator[None]:
    """Turn Ctrl-C and SIGTERM into a request to stop, so that the model is saved first.

    A second Ctrl-C interrupts at once. A second SIGTERM does not, since a scheduler and its
    launcher may each send one.
    """

    def request_stop(number: int, _: object) -> None:
        pause.signal = number
        signal.signal(signal.SIGINT, before[signal.SIGINT])

    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = stop_signals() if is_main_thread else []
    before = {number: signal.signal(number, request_stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
