"""The training loop of one stage. Every member of the team runs it, in step."""

from __future__ import annotations

import math
import statistics
import time
from array import array
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nncli.diagnostics import Diagnostic
from nncli.inference.evaluator import Evaluator
from nncli.ir.types import Array
from nncli.parallel.process_group import ProcessGroup
from nncli.training.divergence import SLOW_DOWN, Diverged, DivergenceCheck
from nncli.training.events import Callback, Evaluated, Notice, StageStarted, StepEnded
from nncli.training.fitting.online import Online
from nncli.training.schedules import Peak
from nncli.training.stage import Stage
from nncli.training.steps.graph import GradientStep
from nncli.wording import counted

BEST = "best/weights"
_MOST_GROWTH = 1e4  # of the loss, in a run that has not diverged
_SAVE_EVERY = 128  # steps
_REPORT_EVERY = 0.1  # seconds
_CHECKPOINT_EVERY = 60  # seconds
_CHECKPOINT_DUE = 1  # as an alarm; the higher ones are signals


@dataclass
class TrainerState:
    """What the stages so far have done."""

    started: float = field(default_factory=time.perf_counter)
    steps: int = 0
    train_scores: dict[str, float] = field(default_factory=dict)
    kept_step: int = 0
    step_seconds: array[float] = field(default_factory=lambda: array("d"))
    """Since this process started."""
    earlier_step: float = 0
    """Their median before the run was resumed."""
    exchanged: float = 0
    """The seconds of those steps that went on the exchange."""
    waited: float = 0
    moved: int = 0
    heard: int = 0
    """The number of a signal that this member has had."""
    signal: int = 0
    """The same, once the whole team knows of it and stops."""

    def share_signal(self, group: ProcessGroup) -> None:
        self.signal = max(group.all_gather_object(self.heard))

    def costs(self) -> list[float]:
        """This member's seconds of compute, exchange and waiting, and its bytes a step."""
        compute = sum(self.step_seconds) - self.exchanged - self.waited
        return [compute, self.exchanged, self.waited, self.moved / max(1, len(self.step_seconds))]

    def state(self) -> dict[str, Any]:
        return {
            "seconds": time.perf_counter() - self.started,
            "steps": self.steps,
            "train_scores": self.train_scores,
            "kept_step": self.kept_step,
            "step": statistics.median(self.step_seconds[-1000:] or [self.earlier_step]),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self.started -= state["seconds"]
        self.steps, self.kept_step = state["steps"], state["kept_step"]
        self.train_scores, self.earlier_step = state["train_scores"], state["step"]


@dataclass
class StageState:
    """How far a stage has come. A step's rows and random draws follow from its number alone."""

    peak: Peak
    done: int = 0
    evaluated: int = 0
    """The step of the last evaluation."""
    lr: float = 0
    best_score: float = math.inf
    """Of the monitor, with lower being better."""
    since_best: int = 0
    """Evaluations."""
    has_best: bool = False
    """Whether weights were put by."""
    first_loss: float | None = None
    """The loss of the stage's first batch, before any update."""


class StageLoop:
    def __init__(
        self,
        stage: Stage,
        train_step: GradientStep,
        evaluator: Evaluator,
        history: TrainerState,
        log: Callable[[dict[str, Any]], None],
        callback: Callback,
        online: Online | None = None,
    ) -> None:
        self._online = online
        self._stage, self._train_step, self._evaluator = stage, train_step, evaluator
        self._history, self._log, self._callback = history, log, callback
        self._steps, self._group = stage.steps(), train_step.group
        self._weights = train_step.feeds.runtime.weights
        self._keeps_best = (
            stage.options.keep or ("best" if "valid" in stage.splits else "last")
        ) == "best"
        self.at = StageState(Peak(stage.options.optimizer.lr))
        self._best: Array = self._weights.flat[:0]  # member 0 holds them

    def state(self) -> tuple[dict[str, Array], dict[str, Any]]:
        """What `restore` takes. The arrays are whole on member 0 only."""
        gathered = self._online.state() if self._online else {}
        return self._train_step.state() | gathered | {BEST: self._best}, dict(vars(self.at))

    def restore(self, arrays: Mapping[str, Array], about: Mapping[str, Any]) -> None:
        self._train_step.restore(arrays)
        if self._online:
            self._online.restore(arrays)
        self._best = self._best if self._group.rank else arrays[BEST]
        self.at = StageState(**{**about, "peak": Peak(*about["peak"])})

    def run(self, checkpoint: Callable[[], None]) -> None:
        """Afterwards the weights are the kept ones."""
        stage, history, at, steps = self._stage, self._history, self.at, self._steps
        epoch = self._train_step.batches.steps_per_epoch
        evaluate_every = stage.options.evaluate_every or epoch
        checkpoint_every = stage.options.checkpoint_every or steps
        rows, before = stage.splits["train"], history.steps - at.done
        self._guard = DivergenceCheck(self._train_step, rows, steps, before, at.done)
        self._started, self._first = time.perf_counter(), at.done
        self._reported, self._checkpointed = 0.0, self._started
        self._callback(StageStarted(stage.name, steps, epoch, at.done))
        while at.done < steps and not history.signal and not self._is_out_of_patience():
            if at.done % epoch == 0:
                self._train_step.reset_scores()
            periods = (epoch, evaluate_every, checkpoint_every)
            alarm = self._descend(min(steps, *((at.done // x + 1) * x for x in periods)))
            if self._online and at.done % epoch == 0:
                self._guard.check_weights()
                self._online.solve(self._callback)
                self._guard = DivergenceCheck(
                    self._train_step, rows, steps, before, at.done
                )  # it cannot replay that
            if at.done % evaluate_every == 0:
                self._evaluate()
            history.share_signal(self._group)
            if (
                (alarm or at.done % checkpoint_every == 0)
                and at.done < steps
                and not history.signal
            ):
                self._guard.check_weights()
                checkpoint()
                self._checkpointed = time.perf_counter()

        # A longer run would not evaluate here, so the checkpoint must not know of it.
        self._guard.check_weights()
        checkpoint()
        if history.signal:
            history.train_scores = self._train_step.train_scores()
        elif at.evaluated < at.done:
            self._evaluate()
        if at.done < steps and not history.signal:
            self._callback(Notice(self._early_stop()))
        if at.has_best:
            self.take_best()
        else:
            history.kept_step = history.steps
        if at.first_loss is not None:
            self._check_growth(at.first_loss)

    def _check_growth(self, first_loss: float) -> None:
        """Refuse kept weights that blew up, even though they are still finite."""
        loss = self._train_step.compute(0, 0.0)
        if loss > _MOST_GROWTH * max(1.0, abs(first_loss)):
            self.at.has_best = False
            message = f"the loss of the first batch grew from {first_loss:.4g} to {loss:.4g}"
            raise Diverged(Diagnostic(message, help=SLOW_DOWN), self._history.kept_step)

    def take_best(self) -> None:
        self._weights.write_on_root(lambda: np.copyto(self._weights.flat, self._best))

    def _descend(self, until: int) -> bool:
        """Train up to that step, or to the end of one in which a member raised an alarm."""
        train_step, guard, history, group = (
            self._train_step,
            self._guard,
            self._history,
            self._group,
        )
        options, steps, peak = self._stage.options, self._steps, self.at.peak.lr
        rate, now, step_seconds = options.schedule.rate, time.perf_counter, history.step_seconds
        due = math.inf if options.checkpoint_every else self._checkpointed + _CHECKPOINT_EVERY
        train_step.own_alarm = lambda: history.heard or (_CHECKPOINT_DUE if now() > due else 0)
        is_alone = group.size == 1
        waited, moved, train_step.exchanged = group.waited, group.moved, 0
        for step in range(self.at.done, until):
            start = now()
            if self._online:
                self._online.gather(train_step.batches.indices(step))
            loss, lr = train_step.compute(step, step / steps), rate(peak, step, steps)
            if not math.isfinite(loss):
                guard.rates.append(lr)
                raise guard.explain()
            if step % _SAVE_EVERY == 0:
                if step:
                    guard.save()
                else:
                    self.at.first_loss = loss
            guard.rates.append(lr)
            train_step.apply(step, lr)
            end = now()
            step_seconds.append(end - start)
            if alarm := (history.heard or end > due) if is_alone else train_step.alarm:
                break
            if end - self._reported > _REPORT_EVERY and step + 1 < until:
                self._reported = end
                self._callback(self._progress(step + 1, loss))
        history.steps += step + 1 - self.at.done
        history.exchanged += train_step.exchanged
        history.waited += group.waited - waited
        history.moved += group.moved - moved
        self.at.done, self.at.lr = step + 1, lr
        return bool(alarm)

    def _progress(self, done: int, loss: float) -> StepEnded:
        batches = self._train_step.batches
        rows = (done - self._first) * min(batches.batch, batches.rows / batches.steps_per_epoch)
        return StepEnded(done, loss, rows / (time.perf_counter() - self._started))

    def _evaluate(self) -> None:
        stage, history, at = self._stage, self._history, self.at
        self._guard.check_weights()
        history.train_scores = self._train_step.train_scores()
        found = {"train": history.train_scores}
        if "valid" in stage.splits:
            found["valid"] = self._evaluator(stage.splits["valid"])
        record = {
            **({"stage": stage.name} if stage.name else {}),
            "step": history.steps,
            "epoch": -(-at.done // self._train_step.batches.steps_per_epoch),
            "seconds": round(time.perf_counter() - history.started, 4),
            "lr": at.lr,
            **found,
        }
        self._log(record)
        self._callback(Evaluated(self._progress(at.done, history.train_scores["loss"]), record))
        if "valid" in found and (loss := stage.evaluation.objective.loss):
            rows, mean = stage.splits["valid"], found["valid"]["loss"]
            self._guard.check_validation(loss.total, rows, mean, history.steps)

        score = found.get("valid", found["train"])[stage.options.monitor.metric]
        score = (-score if stage.maximises else score) if math.isfinite(score) else math.inf
        at.evaluated, at.peak = at.done, stage.options.schedule.observe(at.peak, score)
        at.since_best += 1
        if score < at.best_score or at.best_score == math.inf:
            at.best_score, at.since_best, at.has_best = score, 0, self._keeps_best
            if self._keeps_best:
                history.kept_step = history.steps
                self._best = self._best if self._group.rank else self._weights.flat.copy()

    def _is_out_of_patience(self) -> bool:
        return self.at.since_best >= (self._stage.options.patience or math.inf)

    def _early_stop(self) -> str:
        metric, count = self._stage.options.monitor.metric, self.at.since_best
        return f"Stopped early: no better {metric} in {counted(count, 'evaluation')}."
