"""This module divides a search's `seconds` between its trials and the work that follows them."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from nncli.experiments.study import Record

_CLOSING_SECONDS = 1.5  # for the report, and for Python to start and end
_LIKELY_TRIALS = 4  # in an ensemble
_MARGIN, _FIRST_MARGIN = 0.02, 0.1  # of the budget; the second holds until a trial has been timed
_MOST_RESERVED = 0.4


@dataclass(frozen=True)
class SearchBudget:
    """A `SearchBudget` is the clock of a search. `leaders` are its best trials, the best first."""

    seconds: float | None
    started: float
    """The `time.perf_counter()` at which the search began, had it never been interrupted."""

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.started

    def for_trials(self, leaders: Sequence[Record], is_ensemble: bool) -> float:
        """Return the time that is left for trials, if the ensemble is to be of a likely size."""
        if not self.seconds:
            return math.inf
        likely = leaders[: _LIKELY_TRIALS if is_ensemble else 1]
        reserve = self._closing(leaders) + sum(each["final_seconds"] for each in likely)
        return self.seconds - min(reserve, _MOST_RESERVED * self.seconds) - self.elapsed

    def for_ensemble(self, leaders: Sequence[Record]) -> float:
        """Return the time that the `final_seconds` of the ensemble's trials may add up to."""
        return self.seconds - self._closing(leaders) - self.elapsed if self.seconds else math.inf

    def _closing(self, leaders: Sequence[Record]) -> float:
        return _CLOSING_SECONDS + (self.seconds or 0) * (_MARGIN if leaders else _FIRST_MARGIN)
