"""This module runs `nncli search`: it chooses trials, records them, and saves the best as one run.

Without a time budget, a trial depends only on a fixed number of earlier ones, and waits for those.
The result is then the same for any number of workers, and after any kill.
"""

from __future__ import annotations

import json
import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nncli.data.cache import DataCache
from nncli.diagnostics import NncliError, Report
from nncli.experiments.budget import SearchBudget
from nncli.experiments.members import check_last_fold, member_execution, recipe_text
from nncli.experiments.pool import Outcome, without_model
from nncli.experiments.result import Result
from nncli.experiments.selection import greedy_weights
from nncli.experiments.space import PREDICTION_LOSS, Interval, SearchSpace, Settings, read_space
from nncli.experiments.study import Record, suggest_settings
from nncli.experiments.trial import WITH_MODEL, TrialResult, TrialTask, TrialWork
from nncli.recipe.recipe import Recipe
from nncli.recipe.yaml_io.writing import dump_yaml
from nncli.runtime.launcher import Launcher
from nncli.storage.experiment_folder import TRIALS, ExperimentFolder
from nncli.storage.model_file import Member, ModelFile
from nncli.storage.run_folder import TRIALS_FILE
from nncli.training import events
from nncli.training.plan import make_plan, step_graphs
from nncli.training.resolved import resolved_settings
from nncli.training.resuming import check_same_search, run_identity
from nncli.wording import counted

_CANDIDATES = 20  # the best trials, whose models are kept for the ensemble
_HISTORY = 150  # the latest trials, which Optuna sees beside the best ones
_MIN_LAG, _MIN_HISTORY = 7, 5


def visible_trials(number: int) -> int:
    """Return how many of the first trials a trial depends on. The others may still be running."""
    count = number - max(_MIN_LAG, number // 3)
    return count if count >= _MIN_HISTORY else 0


class SearchCoordinator:
    """A `SearchCoordinator` checks the recipe, claims the folder, and then chooses the trials."""

    def __init__(
        self,
        launcher: Launcher,
        recipe: Recipe,
        report: Report,
        out: Path | None,
        resume: bool,
        callback: events.Callback,
        started: float,
    ) -> None:
        folder = launcher.enter_context(ExperimentFolder(out, Path(recipe.path).stem, TRIALS))
        self._launcher, self._folder, self._callback = launcher, folder, callback
        cache = DataCache()
        fold = 0 if recipe.data and recipe.data.split.member_folds else None
        plan = make_plan(recipe.for_fold(fold), report, with_data=True, cache=cache)
        space = read_space(recipe, report)
        report.flush(callback)
        assert space and recipe.data
        checked = time.perf_counter()
        check_last_fold(recipe, cache)
        # The result encodes each fold again, and once more for the test and for the report.
        encoding = (time.perf_counter() - checked) * (len(recipe.data.split.member_folds) + 2)
        self._space, self._options, self.work = space, space.options, TrialWork(space, cache)
        execution = member_execution(plan, step_graphs(plan), 1, 1)
        resolved = resolved_settings(plan, execution)
        self._written = space.as_written(resolved)

        identity = run_identity(plan, execution)
        identity["settings"] |= {"engine": recipe.engine, "search": _stored(space)}
        if resume:
            folder.reopen()
        if before := folder.stored_search(resume):
            check_same_search(plan, identity, before)
        folder.begin(recipe_text(recipe, plan, execution))
        finished = folder.begin_search({"identity": identity})
        section = {key: getattr(space.options, key) for key in ("trials", "seconds", "ensemble")}
        text = dump_yaml({"search": section | _stored(space)})
        callback(events.RunStarted(folder.path, text, bool(before), finished))
        self._records: dict[int, Record] = {record["trial"]: record for record in finished}
        self._running: dict[int, Settings] = {}
        spent = max((record["elapsed"] for record in finished), default=0)
        self._budget = SearchBudget(space.options.seconds, started - spent, encoding)
        self._next = 0
        if finished:
            callback(events.Notice(f"Resuming after {counted(len(finished), 'trial')}."))
        workers = counted(launcher.size, "MPI rank" if launcher.backend == "mpi" else "worker")
        callback(
            events.Notice(f"Searching {counted(len(space.dimensions), 'setting')}; {workers}.")
        )

    def next_task(self) -> TrialTask | None:
        while self._next in self._records or self._next in self._running:
            self._next += 1
        number, records, options = self._next, self._records, self._options
        if number >= (options.trials or math.inf):
            return None
        seconds = self._budget.for_trials(self._leaders, options.ensemble)
        if options.seconds:
            if number and seconds < self._typical_seconds() / 2:
                return None
            earlier = sorted(records)
        else:
            earlier = list(range(visible_trials(number)))
            if not records.keys() >= set(earlier):
                return None
        best = self._ranked([records[each] for each in earlier])
        chosen = {*earlier[-_HISTORY:], *(each["trial"] for each in best)}
        history = [records[each] for each in sorted(chosen)]
        # Earlier trials have all begun, so their settings do not depend on timing.
        tried = [
            records[x]["settings"] if x in records else self._running[x] for x in range(number)
        ]
        pending = [*self._running.values()] if options.seconds else tried[len(earlier) :]
        settings = suggest_settings(self._space, history, pending, tried) if number else {}
        self._running[number] = settings or self._written
        return TrialTask(number, settings, history, seconds)

    def _typical_seconds(self) -> float:
        """Return the median time of the trials that gave a model, or else 0."""
        times = [x["seconds"] for x in self._records.values() if x["state"] in WITH_MODEL]
        return float(statistics.median(times or [0]))

    def receive(self, result: TrialResult | None) -> None:
        if result:
            settings = self._running.pop(result.number)
            if result.state != "interrupted":
                self._record(result, settings)
        options, count, elapsed = self._options, len(self._records), self._budget.elapsed
        shares = count / (options.trials or math.inf), elapsed / (options.seconds or math.inf)
        done = min(1, max(shares))
        self._callback(events.SearchProgress(count, done, self._space.metric, self._leaders))

    def _record(self, result: TrialResult, settings: Settings) -> None:
        record = {
            "trial": result.number,
            "state": result.state,
            "score": result.score,
            "settings": settings,
            **({"error": result.error} if result.error else {}),
            "steps": result.steps,
            "seconds": round(result.seconds, 4),
            "step_seconds": round(result.step_seconds, 4),
            "final_seconds": round(result.final_seconds, 4),
            "elapsed": round(self._budget.elapsed, 4),
            "curve": [x if x is not None and math.isfinite(x) else None for x in result.curve],
        }
        before = {each["trial"] for each in self._leaders}
        self._records[result.number] = record
        leaders = {each["trial"] for each in self._leaders}
        if result.file and result.number in leaders:
            self._folder.save_candidate(result.number, result.file, result.errors, result.facts)
        self._folder.log_trial(record)
        for number in before - leaders:
            self._folder.remove_candidate(number)
        self._callback(events.TrialEnded(record, result.log))

    def finish(self, signal: int) -> Outcome:
        """Choose the ensemble, and only then score the test rows."""
        records, space = [each for _, each in sorted(self._records.items())], self._space
        self._folder.save_trials(records)
        steps = sum(each["steps"] for each in records)
        if not (leaders := self._leaders):
            if signal:
                totals = {"trials": len(records), "steps": steps}
                return without_model(self._folder, signal, self._budget.started, **totals)
            raise NncliError(
                f"none of the {counted(len(records), 'trial')} gave a model; "
                f"the first is {records[0]['state']}: {records[0].get('error')}",
                help=f"{self._folder.path / TRIALS_FILE} has the error of each",
            )
        best = leaders[0]
        result, weights, facts = self._choose(leaders)
        summary = {
            "steps": steps,
            "step_ms": 1e3 * best["step_seconds"] / max(1, best["steps"]),
            "metrics": {},
            "kept_step": facts["kept_step"],
            "rows": {"train": facts["rows"]},
            **{key: facts[key] for key in ("engine", "threads", "shards")},
            "backend": self._launcher.backend,
            "workers": self._launcher.size,
            "trials": len(records),
            "metric": space.metric,
            "goal": "max" if space.maximises else "min",
            "best": {key: best[key] for key in ("trial", "score", "settings")},
            "ensemble": [{"trial": number, "weight": x} for number, x in weights.items()],
            **({"signal": signal} if signal else {}),
        }
        return result, result.save(facts["log"], summary, self._budget.started)

    def _choose(self, leaders: Sequence[Record]) -> tuple[Result, dict[int, float], dict[str, Any]]:
        """Return the model, the weights of its trials, and the facts of the best trial."""
        folder, space, best = self._folder, self._space, leaders[0]
        errors, facts = folder.candidate_errors(best["trial"])
        if self._options.ensemble and errors:
            stored = {each["trial"]: folder.candidate_errors(each["trial"]) for each in leaders}
            alike = {
                n: x for n, (x, own) in stored.items() if own["interface"] == facts["interface"]
            }
            costs = {each["trial"]: each["final_seconds"] for each in leaders}
            weights = greedy_weights(alike, costs, self._budget.for_ensemble())
            if len(weights) > 1:
                result = self._result(weights)
                if space.metric == PREDICTION_LOSS:
                    return result, weights, facts
                # The monitored metric, and not the prediction loss, has the last word.
                gain = result.score("valid")["metrics"][space.metric] - best["score"]
                if (gain if space.maximises else -gain) >= 0:
                    return result, weights, facts
        return self._result(alone := {best["trial"]: 1.0}), alone, facts

    def _result(self, weights: dict[int, float]) -> Result:
        members = []
        for number, weight in weights.items():
            file = self._folder.candidate_model(number)
            own = file.members or [Member(file, 1, None)]
            members += [member._replace(weight=weight / len(own)) for member in own]
        return Result(ModelFile.of_members(members), self._folder, self.work.cache)

    @property
    def _leaders(self) -> list[Record]:
        return self._ranked([*self._records.values()])

    def _ranked(self, records: Sequence[Record]) -> list[Record]:
        """Return the best of the trials that have a model, the best first, without repeats."""
        sign = -1 if self._space.maximises else 1
        scored = [each for each in records if each["state"] in WITH_MODEL]
        distinct: dict[str, Record] = {}
        for each in sorted(scored, key=lambda x: (sign * x["score"], x["trial"])):
            distinct.setdefault(json.dumps(each["settings"]), each)
            if len(distinct) == _CANDIDATES:
                break
        return list(distinct.values())


def _stored(space: SearchSpace) -> dict[str, Any]:
    """Return the options that a resumed search must keep. Its length and `ensemble` may change."""
    dimensions = {
        path: asdict(values) if isinstance(values, Interval) else values
        for path, values in space.dimensions.items()
    }
    stored: dict[str, Any] = json.loads(json.dumps({"space": dimensions}))
    return stored | {"prune": space.options.prune}
