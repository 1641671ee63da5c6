"""This module defines `Run`, the trained model of the Python API."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from nncli.api import explaining, generating, results
from nncli.api.arguments import Data, FileName, warn
from nncli.data.dataset import Given, InMemory
from nncli.data.text.chat import Messages
from nncli.diagnostics import NncliError, Report
from nncli.inference.evaluator import pooled
from nncli.inference.generation.answers import only_writes_text
from nncli.inference.generation.generated_text import GeneratedText
from nncli.inference.generation.generator import GenerationOptions, TextGenerator
from nncli.inference.own_splits import joined_folds
from nncli.inference.predictor import Predictor
from nncli.inference.saved_model import SavedModel
from nncli.sources.large import is_large
from nncli.storage.run_folder import folder_of, read_log, read_summary, read_trials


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

    def _repr_html_(self) -> str:
        """Show the scores and the curves in a notebook."""
        from nncli.export.report.notebook import run_html

        log, trials = [], []
        with suppress(OSError, ValueError, NncliError):  # a `Run` outlives its folder
            log, trials = read_log(folder_of(self.path)), self.trials
        return run_html(str(self.path), self.summary, log, trials)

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
            return results.greedy_answers(self._generator, *given, warn)
        jobs = results.prediction_jobs(self._predictor, _source(data), split, options, kept, warn)
        columns = joined_folds([job.perform() for job in jobs])
        columns = {name: np.array(x) if is_large(x) else x for name, x in columns.items()}
        return results.with_contributions(columns, self._predictor, jobs) if explain else columns

    def generate(self, prompt: str | Messages = "", **options: Any) -> str:
        """Return the text that continues or answers a prompt. The options are those of `stream`."""
        whole = "".join(text := self.stream(prompt, **options))
        if text.warning:
            warn(text.warning)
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
        report.flush(warn)
        return text

    def sample(
        self,
        rows: int,
        *,
        seed: int | None = None,
        given: Mapping[str, Any] | None = None,
        data: Data | None = None,
    ) -> dict[str, np.ndarray[Any, Any]]:
        """Return an array for each column that `nncli generate --rows` gives.

        `given` has a value, or a list of them, for each column that is a condition.
        """
        return generating.sample_table(self._predictor, rows, seed, given, _source(data), warn)

    def explain(self, data: Data | None = None) -> dict[str, Any]:
        """Return what `nncli explain --json` prints, for `data` or else the run's held-out rows."""
        return explaining.explanation(self._predictor, _source(data), warn)

    def evaluate(self, data: Data | None = None, *, split: str | None = None) -> dict[str, float]:
        """Score `data` or `split`, or else the first that exists of test, valid and train."""
        if data is not None and split:
            raise TypeError("give `data` or `split`, not both")
        _, jobs = results.evaluation_jobs(self._predictor, _source(data), split, (), warn)
        return dict(pooled([job.perform() for job in jobs])["metrics"])

    def export_hf(self, folder: FileName, *, adapter: bool = False) -> dict[str, Any]:
        """Write a new folder for `transformers`, and return what `export --hf --json` prints."""
        return results.exported_hf(self._predictor.saved, Path(folder), adapter, warn)


def _source(data: Data | InMemory | None) -> Given | None:
    if data is None or isinstance(data, InMemory):
        return data
    return Path(data) if isinstance(data, str | os.PathLike) else InMemory(data)
