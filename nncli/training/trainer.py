"""A whole run: fit, train each stage, score and save. Every member of the team runs it, in step."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from nncli.engine.program import Engine
from nncli.engine.threads import thread_limit as limiting_threads
from nncli.inference.evaluator import Evaluator
from nncli.ir.types import Array
from nncli.parallel.process_group import ProcessGroup
from nncli.runtime.runner import Runtime
from nncli.runtime.weights import Weights
from nncli.storage.checkpoint import Checkpoint
from nncli.storage.own_files import BEST_FILE
from nncli.training.divergence import Diverged
from nncli.training.events import Callback
from nncli.training.execution import ExecutionConfig
from nncli.training.fitting.online import Online
from nncli.training.loop import BEST, StageLoop, TrainerState
from nncli.training.plan import Plan, step_graphs
from nncli.training.run_writer import RunWriter
from nncli.training.stage_start import begin_stage, final_tensors, fitted
from nncli.training.steps.graph import StepGraph
from nncli.training.steps.lbfgs import step_type


class Trainer:
    def __init__(
        self,
        plan: Plan,
        graphs: Mapping[str, StepGraph],
        thread_limit: ExecutionConfig,
        group: ProcessGroup,
        writer: RunWriter | None,
    ) -> None:
        """Member 0 alone has the `writer`."""
        self._plan, self._graphs, self._execution = plan, graphs, thread_limit
        self._group, self._writer, self._history = group, writer, TrainerState()
        self._callback: Callback = writer.callback if writer else lambda _: None

    def train(self, checkpoint: Checkpoint | None = None) -> dict[str, Any]:
        """The summary. If a signal stopped the run, its number is under `signal`."""
        with limiting_threads(self._execution.threads):
            resumed = self._begin(checkpoint)
            history, stages = self._history, self._plan.stages
            with _noting_signals(history):
                for number in range(resumed.about["stage"] if resumed else 0, len(stages)):
                    evaluator, resumed = self._train_stage(number, resumed), None
                    if history.signal:
                        break
                self._at_desk(lambda writer: writer.save(self._tensors()))
                held_out = () if history.signal else stages[-1].splits.items()
                scores = {name: evaluator(rows) for name, rows in held_out if name != "train"}
            summary = self._summarise({"train": history.train_scores, **scores})
            for name, found in scores.items():
                if np.isnan(list(found.values())).any():
                    evaluator.checked(stages[-1].splits[name])  # it names a row that failed
        return summary

    def _begin(self, checkpoint: Checkpoint | None) -> Checkpoint | None:
        """Make the weights. Member 0 gives the checkpoint, and all get what they need of it."""
        group, plan = self._group, self._plan
        resumed = group.all_gather_object(checkpoint and _without_weights(checkpoint))[0]
        if resumed:
            model = plan.stages[resumed.about["stage"]].evaluation
            weights = Weights(model.tensors, model.dtype, group)
            saved = checkpoint.arrays if checkpoint else {}
            weights.write_on_root(
                lambda: weights.assign({path: saved[path] for path in model.tensors})
            )
            self._history.restore(resumed.about["history"])
        else:
            self._plan = plan = fitted(plan, self._callback, group)
            self._graphs = self._graphs or step_graphs(plan)
            weights = plan.initial_weights(plan.stages[0], group)
        self._runtime = Runtime(Engine(self._execution.engine), weights, plan.recipe.seed)
        self._at_desk(lambda writer: writer.announce(plan))
        return checkpoint or resumed

    def _train_stage(self, number: int, resumed: Checkpoint | None) -> Evaluator:
        plan, stage, history = self._plan, self._plan.stages[number], self._history
        if not resumed:
            weights = begin_stage(plan, number, self._runtime.weights, self._callback)
            self._runtime = replace(self._runtime, weights=weights)
        evaluator, graph = Evaluator(stage.evaluation, plan.encoders), self._graphs.get(stage.name)
        is_solved = not graph and stage.evaluation.fit_tasks  # then no epoch gives a training score
        scored = [len(rows) for name, rows in stage.splits.items() if name != "train" or is_solved]
        if scored:
            evaluator.start(self._runtime, max(scored))
        if not graph:
            self._checkpoint(number, {}, None)
            if is_solved:
                history.train_scores = evaluator(stage.splits["train"])
            history.share_signal(self._group)
            return evaluator

        runtime = replace(self._runtime, seed=stage.seed)
        rows, shards = stage.splits["train"], self._execution.shards
        train_step = step_type(stage)(stage, graph, runtime, rows, stage.batches(), shards)
        online = Online.of(stage, plan.encoders, self._runtime, shards)
        log = self._writer.log if self._writer else lambda _: None
        loop = StageLoop(stage, train_step, evaluator, history, log, self._callback, online)
        if resumed and resumed.about["position"]:
            loop.restore(resumed.arrays, resumed.about["position"])
        try:
            loop.run(lambda: self._checkpoint(number, *loop.state()))
        except Diverged as error:
            raise self._salvaged(error, loop) from None
        return evaluator

    def _checkpoint(self, stage: int, arrays: dict[str, Array], position: Any) -> None:
        about = {"stage": stage, "position": position, "history": self._history.state()}
        weights = self._runtime.weights
        self._at_desk(lambda writer: writer.checkpoint(weights.saved() | arrays, about))

    def _salvaged(self, error: Diverged, loop: StageLoop) -> Diverged:
        self._history.kept_step, fault = error.good_steps, error.diagnostics[0]
        previous = self._at_desk(RunWriter.keep_previous_model)
        last = self._at_desk(lambda writer: writer.save(self._tensors(), diverged=fault.message))
        kept = f"The last finite weights are in {last}"
        if loop.at.has_best:
            loop.take_best()
            best = self._at_desk(lambda writer: writer.save(self._tensors(), BEST_FILE))
            kept += f", and the best in {best.name} beside it"
        if previous:
            kept += f". The model from before `--resume` is now {previous.name}"
        self._summarise({}, error=fault.message)
        error.diagnostics = [replace(fault, help=f"{fault.help}. {kept}")]
        return error

    def _tensors(self) -> Mapping[str, Array]:
        return final_tensors(self._plan, self._runtime.weights)

    def _summarise(self, metrics: dict[str, dict[str, float]], **more: str) -> dict[str, Any]:
        history = self._history
        costs = np.mean(self._group.all_gather_object(history.costs()), axis=0).tolist()
        summary = self._at_desk(lambda writer: writer.summarise(history, costs, metrics, **more))
        return {**summary, "rank": self._group.rank} if self._group.rank else dict(summary)

    def _at_desk(self, work: Callable[[RunWriter], Any]) -> Any:
        """The others wait for it, so the weights hold still."""
        return self._group.run_on_root(lambda: self._writer and work(self._writer))


def _without_weights(checkpoint: Checkpoint) -> Checkpoint:
    arrays = {name: x for name, x in checkpoint.arrays.items() if "/" in name and name != BEST}
    return replace(checkpoint, arrays=arrays)


@contextmanager
def _noting_signals(history: TrainerState) -> Iterator[None]:
    """Ctrl-C or SIGTERM lets the step finish and the model be saved. A second Ctrl-C does not.

    A second SIGTERM is no sign of impatience: a scheduler and its launcher may each send one.
    """

    def note(number: int, _: object) -> None:
        history.heard = number
        signal.signal(signal.SIGINT, before[signal.SIGINT])

    may_listen = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if may_listen else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
