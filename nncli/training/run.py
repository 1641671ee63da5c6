"""A whole run: choose how to compute, train each stage, score and save."""

from __future__ import annotations

import signal
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from nncli.engine.choice import Work, choose_engine, choose_threads, computing
from nncli.engine.program import Engine
from nncli.ir.graph import Graph
from nncli.runs.folder import RunFolder
from nncli.runs.loading import some
from nncli.runs.model_file import ModelFile
from nncli.runs.runner import Runtime
from nncli.training.descent import StepGraph
from nncli.training.divergence import Diverged
from nncli.training.events import Listener, Notice
from nncli.training.fitting.online import Online
from nncli.training.fitting.stages import begin_stage, final_tensors, fitted, fitting_works
from nncli.training.lbfgs import descent_type
from nncli.training.loop import History, StageLoop
from nncli.training.optimizers import Lbfgs
from nncli.training.plan import Plan
from nncli.training.resolved import resolved_recipe
from nncli.training.scores import Evaluator
from nncli.training.stage import Stage
from nncli.training.update import update_graph

_BEST_FILE = "best.safetensors"


def choose_computing(
    plan: Plan, graphs: dict[str, StepGraph], rows_at_hand: int | None = None
) -> tuple[Engine, int]:
    """The engine and the threads. `graphs` has the steps of the stages that train."""
    works = []
    for stage in plan.stages:
        if graph := graphs.get(stage.name):
            shards, count = plan.parallel.shards, len(stage.splits.get("train", ())) or rows_at_hand
            rows, steps = -(-stage.batches(count).batch // shards), stage.steps(count)
            entries = sum(gradient.type.size for gradient in graph.gradients.values())
            works.append(Work(Graph.of(graph.outputs), rows, steps * shards))
            if not isinstance(optimizer := stage.options.optimizer, Lbfgs):
                works.append(Work(update_graph(optimizer, plan.recipe.dtype), entries, steps))
    threads = plan.parallel.threads or max(
        map(choose_threads, works + fitting_works(plan)), default=1
    )
    return Engine(choose_engine(plan.recipe.engine, works)), threads


def step_graphs(plan: Plan) -> dict[str, StepGraph]:
    """Of the stages that train. There are none yet while fitting has still to tell a size."""
    stages = plan.stages if plan.model.is_sized else []
    return {stage.name: StepGraph(stage, plan.encoders) for stage in stages if stage.steps()}


class Run:
    def __init__(self, plan: Plan, out: Path | None, listener: Listener) -> None:
        self._plan, self._listener, self._history = plan, listener, History()
        self._graphs = step_graphs(plan)
        self._engine, self._threads = choose_computing(plan, self._graphs)
        self._recipe = resolved_recipe(plan, self._engine.name, self._threads)
        self._folder = RunFolder.create(out, Path(plan.recipe.path).stem, self._recipe)

    def train(self) -> dict[str, Any]:
        """The summary. If a signal stopped the run, its number is under `signal`."""
        try:
            self._begin()
            with computing(self._threads), _noting_signals(self._history):
                for number, stage in enumerate(self._plan.stages):
                    evaluator = self._train_stage(number, stage)
                    if self._history.signal:
                        break
                self._save(self._folder.model)
                held_out = () if self._history.signal else stage.splits.items()
                scores = {name: evaluator(rows) for name, rows in held_out if name != "train"}
        except BaseException:
            self._folder.release_if_unused()
            raise
        summary = self._summary({"train": self._history.train_scores, **scores})
        self._folder.summarise(summary)
        return summary

    def _begin(self) -> None:
        with computing(self._threads):
            self._plan = plan = fitted(self._plan, self._listener)
        self._graphs = self._graphs or step_graphs(plan)
        weights = plan.initial_weights(plan.stages[0])
        self._runtime = Runtime(self._engine, weights, plan.recipe.seed)
        self._announce()

    def _train_stage(self, number: int, stage: Stage) -> Evaluator:
        plan = self._plan
        weights = begin_stage(plan, number, self._runtime.weights, self._listener)
        self._runtime = replace(self._runtime, weights=weights)
        evaluator, graph = Evaluator(stage.evaluation, plan.encoders), self._graphs.get(stage.name)
        # Where layers are only solved, no epoch gives a training score.
        is_solved = not graph and stage.evaluation.sites and evaluator.outputs
        scored = [len(rows) for name, rows in stage.splits.items() if name != "train" or is_solved]
        if scored:
            evaluator.start(self._runtime, max(scored))
        if is_solved:
            self._history.train_scores = evaluator(stage.splits["train"])
        if graph:
            runtime = replace(self._runtime, seed=stage.seed)
            rows, shards = stage.splits["train"], plan.parallel.shards
            descent = descent_type(stage)(stage, graph, runtime, rows, stage.batches(), shards)
            online = Online.of(stage, plan.encoders, self._runtime, shards)
            loop = StageLoop(
                stage, descent, evaluator, self._history, self._folder.log, self._listener, online
            )
            try:
                loop.run(checkpoint=lambda: None)
            except Diverged as error:
                raise self._salvaged(error, loop) from None
        return evaluator

    def _salvaged(self, error: Diverged, loop: StageLoop) -> Diverged:
        self._history.kept_step = error.good_steps
        self._save(self._folder.model)
        kept = f"The last good weights are in {self._folder.model}"
        if loop.at.has_best:
            loop.take_best()
            self._save(self._folder.path / _BEST_FILE)
            kept += f", and the best in {_BEST_FILE} beside it"
        fault = error.diagnostics[0]
        self._folder.summarise(self._summary({}) | {"error": fault.message})
        error.diagnostics = [replace(fault, help=f"{fault.help}. {kept}")]
        return error

    def _save(self, path: Path) -> None:
        tensors = final_tensors(self._plan, self._runtime.weights)
        ModelFile(tensors, self._recipe, self._plan.encoders).write(path)

    def _announce(self) -> None:
        plan, engine = self._plan, self._runtime.engine.name
        for source in plan.loaded.sources:
            loaded, left_over = source["loaded"], source["left_over"]
            text = f"Loaded {len(loaded)} tensors from {source['source']}"
            self._listener(Notice(f"{text}; left over: {some(left_over)}."))
        if plan.loads:
            self._listener(Notice(f"Newly initialised: {some(self._initialised())}."))
        rows = ", ".join(f"{len(each):,} {name}" for name, each in plan.stages[0].splits.items())
        threads = f"{self._threads} thread{'s' * (self._threads > 1)}"
        text = f"{self._parameters():,} parameters; rows: {rows}; {engine} engine, {threads}."
        self._listener(Notice(text))

    def _example_data(self) -> str:
        """A path to try `predict` on, if a source is one."""
        data = self._plan.stages[-1].data
        source = data and (data.test or data.train)
        can_predict = self._plan.model.objective.outputs and data and data.blanks != "drop"
        if not (can_predict and isinstance(source, Path)):
            return "DATA"
        return str(source.relative_to(Path.cwd()) if source.is_relative_to(Path.cwd()) else source)

    def _initialised(self) -> list[str]:
        return [path for path in self._plan.start.tensors if path not in self._plan.loaded.tensors]

    def _parameters(self) -> int:
        return sum(tensor.size for tensor in self._plan.model.root.parameters())

    def _summary(self, metrics: dict[str, dict[str, float]]) -> dict[str, Any]:
        history, plan = self._history, self._plan
        summary = {
            "run": str(self._folder.path),
            "steps": history.steps,
            "seconds": time.perf_counter() - history.started,
            "step_ms": 1e3 * statistics.median(history.step_seconds or [0]),
            "metrics": metrics,
            "data": self._example_data(),
            "kept_step": history.kept_step,
            "parameters": self._parameters(),
            "rows": {name: len(rows) for name, rows in plan.stages[-1].splits.items()},
            "engine": self._runtime.engine.name,
            "threads": self._threads,
            "shards": plan.parallel.shards,
        }
        if plan.loads:
            summary["load"] = {"sources": plan.loaded.sources, "initialised": self._initialised()}
        return summary | ({"signal": history.signal} if history.signal else {})


@contextmanager
def _noting_signals(history: History) -> Iterator[None]:
    """Ctrl-C or SIGTERM lets the step finish and the model be saved; a second one does not."""

    def note(number: int, _: object) -> None:
        history.heard = number
        signal.signal(number, before[signal.Signals(number)])

    may_listen = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if may_listen else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
