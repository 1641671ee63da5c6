"""This module is the Python API that `nncli` exports. Unlike the rest of `api`, it is stable."""

import json
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from nncli.api import explaining, recipes, results
from nncli.data.dataset import Given, InMemory
from nncli.data.text.chat import Messages
from nncli.diagnostics import Diagnostic, Report
from nncli.inference.evaluator import pooled
from nncli.inference.generation.answers import only_writes_text
from nncli.inference.generation.generated_text import GeneratedText
from nncli.inference.generation.generator import GenerationOptions, TextGenerator
from nncli.inference.own_splits import joined_folds
from nncli.inference.predictor import Predictor
from nncli.inference.saved_model import SavedModel
from nncli.model.layer_types.plugins import load_files
from nncli.recipe.overrides import Overrides
from nncli.sources.large import is_large
from nncli.storage.run_folder import read_summary, read_trials
from nncli.training.events import Callback, Evaluated, Event, TrialEnded

_PACKAGE = str(Path(__file__).parents[1]) + os.sep

FileName = str | os.PathLike[str]
Files = FileName | Iterable[FileName]


class Frame(Protocol):
    """A `Frame` is a table of pandas, Polars or Arrow."""

    @property
    def columns(self) -> Any: ...


Data = FileName | Frame | Mapping[str, Any] | Sequence[Any] | np.ndarray[Any, Any]


class NncliWarning(UserWarning):
    """An `NncliWarning` carries what a command would print as a warning."""


class Run:
    """A `Run` is a trained model in memory. It also serves as the path that it was loaded from.

    It compiles its programs on first use, and several threads may share it.
    """

    def __init__(self, path: Path, saved: SavedModel) -> None:
        self.path = path
        self.summary: dict[str, Any] = read_summary(path)
        """The content of `summary.json`. It is empty for a model file on its own."""
        self._predictor = Predictor(saved)
        self._generator = TextGenerator(self._predictor)

    @property
    def trials(self) -> list[dict[str, Any]]:
        """The lines of `trials.jsonl`. Only the folder of a search has any."""
        return read_trials(self.path)

    @property
    def tensors(self) -> dict[str, np.ndarray[Any, Any]]:
        """A copy of every tensor by its path, with those that the run leaves in its base."""
        weights = self._predictor.saved.weights
        saved = weights.saved()
        return {
            path: np.array(weights[path] if path in weights.mapped else saved[path])
            for path in saved
        }

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<nncli.Run {str(self.path)!r}>"

    def predict(
        self,
        data: Data | None = None,
        *,
        split: str | None = None,
        keep: str | Sequence[str] = (),
        outputs: Mapping[str, str] | None = None,
        probabilities: bool = False,
        interval: float | None = None,
        explain: bool = False,
    ) -> dict[str, np.ndarray[Any, Any]]:
        """Return an array for each column that `nncli predict` gives, with one element a row.

        `outputs` maps names to expressions, which are computed in place of the recipe's outputs.
        `interval` is a level such as 0.9, and `explain` adds each row's leading columns.
        """
        if (data is None) == (split is None):
            raise TypeError("give either `data` or `split`")
        expressions = tuple(f"{name}={text}" for name, text in (outputs or {}).items())
        options = results.output_options(
            self._predictor, expressions, probabilities, interval, explain
        )
        kept = [keep] if isinstance(keep, str) else keep
        if not outputs and only_writes_text(self._predictor.saved):
            given = _source(data), split, kept, options, explain
            return results.greedy_answers(self._generator, *given, _warn)
        jobs = results.prediction_jobs(self._predictor, _source(data), split, options, kept, _warn)
        columns = joined_folds([job.perform() for job in jobs])
        columns = {name: np.array(x) if is_large(x) else x for name, x in columns.items()}
        return results.with_contributions(columns, self._predictor, jobs) if explain else columns

    def generate(self, prompt: str | Messages = "", **options: Any) -> str:
        """Return the text that continues or answers a prompt. The options are those of `stream`."""
        whole = "".join(text := self.stream(prompt, **options))
        if text.warning:
            _warn(text.warning)
        return whole

    def stream(
        self,
        prompt: str | Messages = "",
        *,
        steps: int | None = None,
        temperature: float = 1,
        top_k: int | None = None,
        top_p: float = 1,
        seed: int | None = None,
        stop: str | Sequence[str] = (),
        system: str | None = None,
        raw: bool = False,
    ) -> GeneratedText:
        """Return an iterator of the pieces of text that `nncli generate` prints after a prompt.

        It has `prompt_tokens`, `new_tokens` and, once it has ended, a `finish_reason`.
        """
        options = GenerationOptions(steps, temperature, top_k, top_p, seed, stop, system, raw)
        text = self._generator.generate(prompt, options, report := Report())
        report.flush(_warn)
        return text

    def explain(self, data: Data | None = None) -> dict[str, Any]:
        """Return what `nncli explain --json` prints, for `data` or else the run's held-out rows."""
        return explaining.explanation(self._predictor, _source(data), _warn)

    def evaluate(self, data: Data | None = None, *, split: str | None = None) -> dict[str, float]:
        """Score `data` or `split`, or else the first that exists of test, valid and train."""
        if data is not None and split:
            raise TypeError("give `data` or `split`, not both")
        _, jobs = results.evaluation_jobs(self._predictor, _source(data), split, (), _warn)
        return dict(pooled([job.perform() for job in jobs])["metrics"])

    def export_hf(self, folder: FileName, *, adapter: bool = False) -> dict[str, Any]:
        """Write a new folder for `transformers`, and return what `export --hf --json` prints."""
        return results.exported_hf(self._predictor.saved, Path(folder), adapter, _warn)


def train(
    recipe: FileName,
    out: FileName | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    merge: Files = (),
    plugins: Files = (),
    resume: bool = False,
    on_evaluation: Callable[[dict[str, Any]], object] | None = None,
) -> Run:
    """Train a recipe into a run folder, as `nncli train` does.

    `settings` is `--set`, as in `{"train.epochs": 5}`, and `merge` is `--with`. `on_evaluation`
    gets each line of `metrics.jsonl` as it is written.
    """
    callback = _forwarding(Evaluated, on_evaluation)
    return _run(recipes.train, recipe, out, _overrides(settings, merge), plugins, resume, callback)


def search(
    recipe: FileName,
    out: FileName | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    merge: Files = (),
    plugins: Files = (),
    resume: bool = False,
    on_trial: Callable[[dict[str, Any]], object] | None = None,
) -> Run:
    """Search a recipe's settings into a run folder, as `nncli search` does.

    `on_trial` gets each line of `trials.jsonl` as it is written. The rest is as for `train`.
    """
    callback = _forwarding(TrialEnded, on_trial)
    return _run(recipes.search, recipe, out, _overrides(settings, merge), plugins, resume, callback)


def _forwarding(
    kind: type[Evaluated | TrialEnded], on_record: Callable[[dict[str, Any]], object] | None
) -> Callback:
    """Return a callback that warns of diagnostics, and passes on the records of one kind."""

    def callback(event: Event) -> None:
        _warn(event)
        if on_record and isinstance(event, kind):
            on_record(event.record)

    return callback


def _run(
    command: Callable[..., Mapping[str, Any]],
    recipe: FileName,
    out: FileName | None,
    overrides: Overrides,
    plugins: Files,
    resume: bool,
    callback: Callback,
) -> Run:
    load_files(_paths(plugins))
    folder = None if out is None else Path(out)
    summary = command(Path(recipe), overrides, out=folder, resume=resume, callback=callback)
    if "signal" in summary:  # training deferred it until its work was saved
        signal.raise_signal(summary["signal"])
    return load(summary["run"])


def load(run: FileName, *, settings: Mapping[str, Any] | None = None, plugins: Files = ()) -> Run:
    """Open a run folder, its `model.safetensors`, or a pretrained language model."""
    load_files(_paths(plugins))
    return Run(Path(run), results.open_run(Path(run), _overrides(settings, ()), _warn))


def validate(
    recipe: FileName,
    *,
    data: bool = True,
    settings: Mapping[str, Any] | None = None,
    merge: Files = (),
    plugins: Files = (),
) -> list[Diagnostic]:
    """Return every error and warning of a recipe. With `data=False`, no data file is opened."""
    load_files(_paths(plugins))
    return recipes.validate(Path(recipe), _overrides(settings, merge), data=data)


def _source(data: Data | None) -> Given | None:
    if data is None:
        return None
    return Path(data) if isinstance(data, str | os.PathLike) else InMemory(data)


def _paths(files: Files) -> list[Path]:
    return [Path(files)] if isinstance(files, str | os.PathLike) else list(map(Path, files))


def _overrides(settings: Mapping[str, Any] | None, merge: Files) -> Overrides:
    """Turn Python values into the text of `--set`."""

    def plain(value: Any) -> Any:
        return value.tolist() if isinstance(value, np.generic | np.ndarray) else os.fspath(value)

    sets = [  # JSON is YAML
        f"{key}={json.dumps(value, ensure_ascii=False, default=plain)}"
        for key, value in (settings or {}).items()
    ]
    return Overrides(sets, _paths(merge))


def _warn(event: Event) -> None:
    """Issue a diagnostic as a Python warning, attributed to the first caller outside nncli."""
    if isinstance(event, Diagnostic):
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
        depth = next(n for n, file in enumerate(files, 1) if not file.startswith(_PACKAGE))
        warnings.warn(str(event), NncliWarning, stacklevel=depth)
