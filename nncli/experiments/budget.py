"""This module divides a search's `seconds` between its trials and the work that follows them."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from nncli.experiments.study import Record
from nncli.training.plan import Plan
from nncli.training.schedules import Schedule

_CLOSING_SECONDS = 1.5  # for the report, and for Python to start and end
_LIKELY_TRIALS = 5  # in an ensemble, beside the one that is about to start
_MARGIN, _FIRST_MARGIN = 0.02, 0.1  # of the budget; the second holds until a trial has been timed
_MOST_RESERVED = 0.4
_GRACE = 0.1  # of a member's time, so that a slow start alone changes no learning rate


@dataclass(frozen=True)
class SearchBudget:
    """A `SearchBudget` is the clock of a search. `leaders` are its best trials, the best first."""

    seconds: float | None
    started: float
    """The `time.perf_counter()` at which the search began, had it never been interrupted."""
    encoding_seconds: float = 0
    """The time that scoring the result takes to encode the rows of its folds again."""

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.started

    def for_trials(self, leaders: Sequence[Record], is_ensemble: bool) -> float:
        """Return the time that is left for trials, if the ensemble is to be of a likely size."""
        if not self.seconds:
            return math.inf
        likely = [*leaders[:_LIKELY_TRIALS], *leaders[:1]] if is_ensemble else leaders[:1]
        reserve = _CLOSING_SECONDS + self.encoding_seconds + sum(x["final_seconds"] for x in likely)
        reserve += self.seconds * (_MARGIN if leaders else _FIRST_MARGIN)
        return self.seconds - min(reserve, _MOST_RESERVED * self.seconds) - self.elapsed

    def for_ensemble(self) -> float:
        """Return the time that the `final_seconds` of the ensemble's trials may add up to."""
        return (self.seconds or math.inf) - _CLOSING_SECONDS - self.encoding_seconds - self.elapsed


class TimedSchedule:
    """A `TimedSchedule` follows the clock whenever the steps are too slow to end by the deadline.

    So a member that runs out of time has still lowered its learning rate, which is worth more than
    the steps that it lacks.
    """

    def __init__(self, schedule: Schedule, deadline: Callable[[], float]) -> None:
        self._rate, self.observe = schedule.rate, schedule.observe
        self._deadline, self._started = deadline, 0.0

    def rate(self, lr: float, step: int, steps: int) -> float:
        now, deadline = time.perf_counter(), self._deadline()
        if step <= 1:  # the first step compiles
            self._started = now + _GRACE * (deadline - now)
        elif now >= deadline:
            step = steps - 1
        elif now > self._started:
            step = max(step, int(steps * (now - self._started) / (deadline - self._started)))
        return self._rate(lr, step, steps)


def ending_by(plan: Plan, deadline: Callable[[], float]) -> Plan:
    """Return the plan with a last stage whose schedule ends by that `time.perf_counter()`."""
    *earlier, last = plan.stages
    schedule = TimedSchedule(last.options.schedule, deadline)
    last = replace(last, options=last.options.model_copy(update={"schedule": schedule}))
    return replace(plan, stages=[*earlier, last])
