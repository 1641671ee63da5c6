"""This module is the training loop of one stage: steps, evaluations, checkpoints, early stopping.

Every rank runs the loop, and makes the same calls in the same order.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping

import numpy as np

from nncli.inference.evaluator import Evaluator
from nncli.ir.types import Array
from nncli.runtime.runner import split
from nncli.storage.checkpoint import BEST_WEIGHTS, StoredStageState
from nncli.training.divergence import Diverged, DivergenceCheck
from nncli.training.events import Callback, Evaluated, Notice, StageStarted, StepEnded
from nncli.training.fitting.online import OnlineFitter
from nncli.training.schedules import ScheduleState
from nncli.training.state import StageState, TrainerState
from nncli.training.steps.protocol import Batch, StepSetup, TrainStep
from nncli.wording import counted

_SNAPSHOT_STEPS = 128  # this affects rounding, as a snapshot also flushes denormals
_REPORT_SECONDS = 0.1
_CHECKPOINT_SECONDS = 60


class StageLoop:
    """A `StageLoop` drives a `TrainStep` through one stage.

    `online` refits the layers that are fitted after every epoch, if there are any.
    """

    def __init__(
        self,
        setup: StepSetup,
        train_step: TrainStep,
        evaluator: Evaluator,
        online: OnlineFitter | None,
        run_state: TrainerState,
        callback: Callback,
    ) -> None:
        self._setup, self._train_step, self._evaluator = setup, train_step, evaluator
        self._online, self._run_state, self._callback = online, run_state, callback
        self._stage = stage = setup.stage
        self._group, self._batches, self._pause = setup.runtime.group, setup.batches, setup.pause
        self._steps = stage.steps()
        self.state = StageState(ScheduleState(stage.peak_lr))
        self._best_weights: Array = np.zeros(0, stage.evaluation.dtype)
        self._scored: dict[int, dict[str, float]] = {}
        """The metrics of each evaluation, by the run's steps until then."""
        self._ahead = stage.splits["train"].ahead
        self._read_until = 0 if self._ahead else self._steps
        """The first step whose rows have not been read ahead."""

    def kept_metrics(self) -> dict[str, dict[str, float]]:
        """Return the kept weights' metrics on the validation rows, if this loop computed them."""
        found = self._scored.get(self._run_state.kept_step)
        return {"valid": found} if found and "valid" in self._stage.splits else {}

    def state_dict(self) -> dict[str, Array]:
        """Return the arrays that a checkpoint needs beside the weights, complete on rank 0."""
        arrays = self._train_step.state_dict() | {BEST_WEIGHTS: self._best_weights}
        return arrays | self._online.state_dict() if self._online else arrays

    def load_state_dict(self, arrays: Mapping[str, Array], state: StoredStageState) -> None:
        self._train_step.load_state_dict(arrays)
        if self._online:
            self._online.load_state_dict(arrays)
        if self._group.rank == 0:
            self._best_weights = arrays[BEST_WEIGHTS]
        self.state.restore(state)

    def run(self, checkpoint: Callable[[], None]) -> None:
        """Train until the stage ends or a signal stops it, and leave the weights to keep."""
        stage, run, state, steps = self._stage, self._run_state, self.state, self._steps
        epoch = self._batches.steps_per_epoch
        evaluate_every = stage.options.evaluate_every or epoch
        checkpoint_every = stage.options.checkpoint_every or steps
        divergence = DivergenceCheck(
            self._train_step, self._setup, state.steps, run.steps - state.steps
        )
        self._divergence = divergence
        self._started, self._first_step, self._reported = time.perf_counter(), state.steps, 0.0
        self._schedule_checkpoint()
        self._callback(StageStarted(stage.name, steps, epoch, state.steps))
        valid = stage.splits.get("valid")
        if stage.options.evaluate_at_start and valid and not (state.steps or run.signal):
            self._track_best(self._evaluator(valid))
        patience = stage.options.patience or math.inf
        while state.steps < steps and not run.signal and state.evaluations_since_best < patience:
            if state.steps % epoch == 0:
                self._train_step.reset_metrics()
            periods = (epoch, evaluate_every, checkpoint_every)
            paused = self._train_until(min(steps, *((state.steps // x + 1) * x for x in periods)))
            if self._online and state.steps % epoch == 0:
                divergence.check_weights()
                self._online.solve(self._callback)
                self._train_step.reload_weights()
                divergence.restart(state.steps)  # a replay could not repeat the fit
            if state.steps % evaluate_every == 0:
                self._evaluate()
            run.signal = max(self._group.all_gather_object(self._pause.signal))
            is_due = paused or state.steps % checkpoint_every == 0
            if is_due and state.steps < steps and not run.signal:
                divergence.check_weights()
                checkpoint()
                self._schedule_checkpoint()
        # A longer run would not evaluate here, so the checkpoint comes before the last evaluation.
        divergence.check_weights()
        checkpoint()
        if self._ahead:
            self._ahead.expect(np.arange(0))
        self._finish()

    def _finish(self) -> None:
        """Evaluate for the last time, choose the weights to keep, and refuse any that blew up."""
        run, state = self._run_state, self.state
        if run.signal:
            run.train_metrics = self._train_step.metrics()
        elif state.evaluated_step < state.steps:
            self._evaluate()
        if state.steps < self._steps and not run.signal:
            waited = counted(state.evaluations_since_best, "evaluation")
            metric = self._stage.options.monitor.metric
            self._callback(Notice(f"Stopped early: no better {metric} in {waited}."))
        if state.has_best and state.steps and run.kept_step == run.steps - state.steps:
            metric = self._stage.options.monitor.metric
            self._callback(Notice(f"Kept the stage's first weights: no later {metric} was better."))
        if state.has_best:
            self.load_best_weights()
        else:
            self._train_step.swap_average()
            run.kept_step = run.steps
        first_loss = state.first_loss
        if first_loss is not None and (error := self._divergence.growth_error(first_loss)):
            state.has_best = False
            raise Diverged(error, run.kept_step)

    def load_best_weights(self) -> None:
        self._train_step.load_weights(self._best_weights)

    def _schedule_checkpoint(self) -> None:
        by_steps = self._stage.options.checkpoint_every
        self._pause.deadline = math.inf if by_steps else time.perf_counter() + _CHECKPOINT_SECONDS

    def _train_until(self, end: int) -> bool:
        """Take steps up to number `end`, and return True early if a rank requests a pause.

        A step of a small model takes tens of microseconds, so this loop makes few calls.
        """
        run, state, group, pause = self._run_state, self.state, self._group, self._pause
        train_step, divergence, online = self._train_step, self._divergence, self._online
        steps, peak_lr, is_single = self._steps, state.schedule.lr, group.size == 1
        rate, indices = self._stage.options.schedule.rate, self._batches.indices
        now, step_seconds, rates = time.perf_counter, run.step_seconds, divergence.learning_rates
        exchanged, waited = train_step.exchange_seconds(), group.wait_seconds
        received = group.bytes_received
        for step in range(state.steps, end):
            if step >= self._read_until:
                self._read_ahead(step)
            started = now()
            batch, lr = Batch(indices(step), step, step / steps), rate(peak_lr, step, steps)
            if online:
                train_step.sync_weights()
                online.partial_fit(batch.indices)
            rates.append(lr)
            if step % _SNAPSHOT_STEPS:
                loss = train_step.step(batch, lr)
            elif step:
                loss = divergence.step_with_snapshot(batch, lr)
            else:
                loss = state.first_loss = train_step.step(batch, lr)
            if not math.isfinite(loss):
                raise divergence.replay()
            ended = now()
            step_seconds.append(ended - started)
            paused = (pause.signal or ended > pause.deadline) if is_single else pause.on_any_rank
            if paused:
                break
            if ended - self._reported > _REPORT_SECONDS and step + 1 < end:
                self._reported = ended
                self._callback(self._progress(step + 1, loss))
        run.steps += step + 1 - state.steps
        run.exchange_seconds += train_step.exchange_seconds() - exchanged
        run.wait_seconds += group.wait_seconds - waited
        run.bytes_received += group.bytes_received - received
        state.steps, state.lr = step + 1, lr
        return bool(paused)

    def _read_ahead(self, first: int) -> None:
        """Announce this rank's rows for as many steps from `first` on as memory has room for."""
        assert self._ahead
        batches, rank, size = self._batches, self._group.rank, self._group.size
        if batches.rows <= self._ahead.capacity:
            self._ahead.expect(np.arange(batches.rows))
            self._read_until = self._steps
            return
        epoch_end = (first // batches.steps_per_epoch + 1) * batches.steps_per_epoch
        last = min(first + self._ahead.capacity * size // batches.batch, epoch_end, self._steps)
        shards = (split(batches.indices(step), self._setup.shards) for step in range(first, last))
        own = (indices for each in shards for indices, _ in each[rank::size])
        self._ahead.expect(np.concatenate([np.arange(0), *own]))
        self._read_until = last

    def _progress(self, step: int, loss: float) -> StepEnded:
        batch = min(self._batches.batch, self._batches.rows / self._batches.steps_per_epoch)
        rows = (step - self._first_step) * batch
        return StepEnded(step, loss, rows / (time.perf_counter() - self._started))

    def _evaluate(self) -> None:
        """Report the training and validation metrics, and track the monitored one."""
        stage, run, state = self._stage, self._run_state, self.state
        self._divergence.check_weights()
        run.train_metrics = self._train_step.metrics()
        self._train_step.swap_average()
        metrics, valid = {"train": run.train_metrics}, stage.splits.get("valid")
        if valid is not None:
            metrics["valid"] = self._evaluator(valid)
        record = {
            **({"stage": stage.name} if stage.name else {}),
            "step": run.steps,
            "epoch": -(-state.steps // self._batches.steps_per_epoch),
            "seconds": round(time.perf_counter() - run.started, 4),
            "lr": state.lr,
            **metrics,
        }
        self._callback(Evaluated(self._progress(state.steps, run.train_metrics["loss"]), record))
        if valid is not None and (loss := stage.evaluation.objective.loss):
            mean = metrics["valid"]["loss"]
            self._divergence.check_validation(loss.total, valid, mean, run.steps)

        judged = metrics.get("valid", run.train_metrics)
        state.schedule = stage.options.schedule.observe(state.schedule, self._monitored(judged))
        state.evaluated_step = state.steps
        state.evaluations_since_best += 1
        self._track_best(judged)
        self._train_step.swap_average()

    def _monitored(self, metrics: Mapping[str, float]) -> float:
        """Return the monitored metric, such that lower is better."""
        score = metrics[self._stage.options.monitor.metric]
        return (-score if self._stage.maximises else score) if math.isfinite(score) else math.inf

    def _track_best(self, metrics: dict[str, float]) -> None:
        stage, run, state = self._stage, self._run_state, self.state
        score, self._scored[run.steps] = self._monitored(metrics), metrics
        if score < state.best_score or state.best_score == math.inf:
            state.best_score, state.evaluations_since_best = score, 0
            if stage.keeps_best:
                state.has_best, run.kept_step = True, run.steps
                del self._best_weights  # or memory would hold both copies
                self._best_weights = self._train_step.copy_weights()
