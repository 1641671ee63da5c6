"""This module asks Optuna which settings to try next, and whether to prune a trial.

Each answer comes from a new study of the finished trials that it is given, and a seed. So it does
not depend on timing, and a resumed search needs only `trials.jsonl`.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from nncli.experiments.space import Dimension, Interval, SearchSpace, Settings

Record = Mapping[str, Any]
"""A line of `trials.jsonl`."""

_RANDOM_TRIALS = 6  # before the sampler and the pruner go by the scores
_ATTEMPTS = 20  # to find settings that no earlier trial had
_STATES = {"complete": TrialState.COMPLETE, "running": TrialState.RUNNING}
_SILENCING = threading.Lock()  # both settings belong to the whole process


def suggest_settings(
    space: SearchSpace,
    history: Sequence[Record],
    pending: Sequence[Settings],
    tried: Sequence[Settings],
) -> Settings:
    """Return the settings of the trial that follows those `tried`, and differ from them if it can.

    The scores of the `pending` trials are not known yet, so the sampler keeps away from them.
    """
    distributions = {path: _distribution(x) for path, x in space.dimensions.items()}
    seeds = (
        np.random.SeedSequence([space.recipe.seed, len(tried)]).generate_state(_ATTEMPTS).tolist()
    )
    with _quiet():
        running = [{"state": "running", "settings": each, "curve": []} for each in pending]
        study = _study(space, [*history, *running])
        study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS, seed=seeds[0], multivariate=True, constant_liar=True
        )
        for seed in seeds:
            found = study.ask(distributions).params
            settings = {path: _value(x, found[path]) for path, x in space.dimensions.items()}
            if settings not in tried:
                break
            study.sampler = optuna.samplers.RandomSampler(seed)
    return settings


class Pruner:
    """A `Pruner` compares a running trial's scores with the median of those in `history`."""

    def __init__(self, space: SearchSpace, history: Sequence[Record]) -> None:
        self._trial = None
        # A time budget may allow only a few whole trials, and must not spend them on weak ones.
        needed = 1 if space.options.seconds else _RANDOM_TRIALS - 1
        if space.options.prune and len(history) >= needed:
            with _quiet():
                study = _study(space, history)
                study.pruner = optuna.pruners.MedianPruner(needed, n_min_trials=min(needed, 3))
                self._trial = study.ask()

    def should_prune(self, step: int, score: float) -> bool:
        if not self._trial:
            return False
        self._trial.report(score, step)
        return self._trial.should_prune()


def _study(space: SearchSpace, history: Sequence[Record]) -> optuna.Study:
    study = optuna.create_study(
        direction="maximize" if space.maximises else "minimize",
        sampler=optuna.samplers.RandomSampler(0),
    )
    study.add_trials(_frozen(space, record) for record in history)
    return study


def _frozen(space: SearchSpace, record: Record) -> FrozenTrial:
    """Return a trial for Optuna. One that failed counts as pruned at once, which ranks it last."""
    parameters: Settings = {}
    for path, value in record["settings"].items():
        values = space.dimensions[path]
        if isinstance(values, list):
            parameters |= {path: values.index(value)} if value in values else {}
        elif type(value) in (int, float) and _distribution(values)._contains(value):
            parameters[path] = value  # the recipe as written may lie outside the space
    state = _STATES.get(record["state"], TrialState.PRUNED)
    return optuna.trial.create_trial(
        state=state,
        value=record["score"] if state is TrialState.COMPLETE else None,
        params=parameters,
        distributions={path: _distribution(space.dimensions[path]) for path in parameters},
        intermediate_values={at: x for at, x in enumerate(record["curve"]) if x is not None},
    )


def _distribution(values: Dimension) -> BaseDistribution:
    if isinstance(values, list):  # by index, as a choice may be a list or a mapping
        return CategoricalDistribution(range(len(values)))
    if isinstance(values.low, int):
        return IntDistribution(values.low, int(values.high), values.log, int(values.step or 1))
    return FloatDistribution(values.low, values.high, values.log, values.step)


def _value(values: Dimension, sampled: Any) -> Any:
    """Return a sampled value as a person would write it."""
    if isinstance(values, list):
        return values[sampled]
    if isinstance(sampled, int):
        return sampled
    digits = 12 if values.step else 4 + max(0, round(np.log10(_relative_size(values))))
    return min(max(float(f"{sampled:.{digits}g}"), values.low), values.high)


def _relative_size(values: Interval) -> float:
    """Return how large an interval's bounds are for its width, as those of 0.999 to 0.9999 are."""
    return float(max(abs(values.low), abs(values.high), 1e-300) / (values.high - values.low or 1))


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence Optuna's log, and its warnings of options that it calls experimental."""
    with _SILENCING, warnings.catch_warnings(action="ignore"):
        level = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            yield
        finally:
            optuna.logging.set_verbosity(level)
