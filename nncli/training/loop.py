"""The training loop of one stage."""

from __future__ import annotations

import math
import time
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nncli.ir.types import Array
from nncli.training.descent import Descent
from nncli.training.divergence import Guard
from nncli.training.events import Evaluated, Listener, Notice, StageStarted, Stepped
from nncli.training.scores import Evaluator
from nncli.training.stage import Stage

_SAVE_EVERY = 128  # steps
_REPORT_EVERY = 0.1  # seconds


@dataclass
class History:
    """What the stages so far have done."""

    started: float = field(default_factory=time.perf_counter)
    steps: int = 0
    step_seconds: array[float] = field(default_factory=lambda: array("d"))
    train_scores: dict[str, float] = field(default_factory=dict)
    kept_step: int = 0
    signal: int = 0
    """The number of a signal that asks the run to stop."""


class StageLoop:
    def __init__(
        self,
        stage: Stage,
        descent: Descent,
        evaluator: Evaluator,
        history: History,
        log: Callable[[dict[str, Any]], None],
        listener: Listener,
    ) -> None:
        self._stage, self._descent, self._evaluator = stage, descent, evaluator
        self._history, self._log, self._listener = history, log, listener
        self._steps = stage.steps()
        self._weights = descent.feeds.runtime.weights.flat
        self._guard = Guard(descent, stage.splits["train"], self._steps, history.steps)
        self._keeps_best = (
            stage.options.keep or ("best" if "valid" in stage.splits else "last")
        ) == "best"
        self._monitored: list[float] = []  # lower is better
        self._best_place = 0
        self.best: Array | None = None
        self._started = time.perf_counter()

    def run(self) -> None:
        """Afterwards the weights are the kept ones."""
        stage, descent, guard, history = self._stage, self._descent, self._guard, self._history
        options, steps, scores = stage.options, self._steps, descent.graph.scores
        epoch = descent.batches.steps_per_epoch
        evaluate_every = options.evaluate_every or epoch
        self._listener(StageStarted(stage.name, steps, epoch))
        peak, rate, now = options.optimizer.lr, options.schedule.rate, time.perf_counter
        reported = 0.0
        for step in range(steps):
            if step % epoch == 0:
                scores.reset()
            start = now()
            loss, lr = descent.compute(step, step / steps), rate(peak, step, steps)
            if not math.isfinite(loss):
                guard.rates.append(lr)
                raise guard.explain()
            if len(guard.rates) == _SAVE_EVERY:
                guard.save()
            guard.rates.append(lr)
            descent.apply(step, lr)
            end = now()
            history.step_seconds.append(end - start)
            history.steps += 1

            done = step + 1
            if done % evaluate_every == 0 or done == steps:
                self._evaluate(done, lr)
                peak = options.schedule.peak(options.optimizer.lr, self._monitored)
                if self._is_out_of_patience() and done < steps:
                    break
            elif end - reported > _REPORT_EVERY:
                reported = end
                self._listener(self._progress(done, loss))
            if history.signal:
                guard.check_weights()
                history.train_scores = scores.result()
                break
        if self.best is None:
            history.kept_step = history.steps
        else:
            np.copyto(self._weights, self.best)

    def _progress(self, done: int, loss: float) -> Stepped:
        batches = self._descent.batches
        rows_a_step = min(batches.batch, batches.rows / batches.steps_per_epoch)
        return Stepped(done, loss, done * rows_a_step / (time.perf_counter() - self._started))

    def _evaluate(self, done: int, lr: float) -> None:
        stage, history = self._stage, self._history
        self._guard.check_weights()
        history.train_scores = self._descent.graph.scores.result()
        found = {"train": history.train_scores}
        if "valid" in stage.splits:
            found["valid"] = self._evaluator(stage.splits["valid"])
        record = {
            **({"stage": stage.name} if stage.name else {}),
            "step": history.steps,
            "epoch": -(-done // self._descent.batches.steps_per_epoch),
            "seconds": round(time.perf_counter() - history.started, 4),
            "lr": lr,
            **found,
        }
        self._log(record)
        self._listener(Evaluated(self._progress(done, history.train_scores["loss"]), record))
        if "valid" in found and (loss := stage.evaluation.objective.loss):
            rows, mean = stage.splits["valid"], found["valid"]["loss"]
            self._guard.check_validation(loss.total, rows, mean, history.steps)

        score = found.get("valid", found["train"])[stage.options.monitor.metric]
        score = math.inf if math.isnan(score) else -score if stage.maximises else score
        self._monitored.append(score)
        best_score = self._monitored[self._best_place]
        if len(self._monitored) == 1 or score < best_score or best_score == math.inf:
            self._best_place = len(self._monitored) - 1
            if self._keeps_best:
                self.best, history.kept_step = self._weights.copy(), history.steps

    def _is_out_of_patience(self) -> bool:
        options = self._stage.options
        if options.patience and len(self._monitored) - 1 - self._best_place >= options.patience:
            self._listener(
                Notice(
                    f"Stopped early: no better {options.monitor.metric} "
                    f"in {options.patience} evaluation{'s' * (options.patience > 1)}."
                )
            )
            return True
        return False
