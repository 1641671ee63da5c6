"""This module implements the `generate` command, which continues a text or forecasts a series."""

from collections.abc import Iterator
from pathlib import Path

from nncli.api.results import open_run
from nncli.diagnostics import NncliError, Report
from nncli.inference.generation import forecast as forecasting
from nncli.inference.generation.rollout import Sampling
from nncli.inference.generation.text import continue_text
from nncli.inference.predictor import Predictor
from nncli.recipe.overrides import NO_OVERRIDES, Overrides
from nncli.storage.result_files import Columns
from nncli.training.events import Callback, ignore

_TEXT_STEPS, _MAX_STEPS = 500, 10_000_000


def generate_text(
    run: Path,
    prompt: str = "",
    overrides: Overrides = NO_OVERRIDES,
    *,
    steps: int | None = None,
    temperature: float = 1,
    top_k: int | None = None,
    seed: int | None = None,
    callback: Callback = ignore,
) -> Iterator[str]:
    """Return an iterator of the text that follows `prompt`, a character or word at a time."""
    predictor, report = _open(run, overrides, steps, callback), Report()
    sampling = Sampling(predictor.saved.recipe.seed if seed is None else seed, temperature, top_k)
    pieces = continue_text(predictor, prompt, steps or _TEXT_STEPS, sampling, report)
    report.flush(callback)
    return pieces


def forecast(
    run: Path,
    data: Path,
    overrides: Overrides = NO_OVERRIDES,
    *,
    steps: int | None = None,
    temperature: float = 0,
    top_k: int | None = None,
    seed: int | None = None,
    interval: float | None = None,
    callback: Callback = ignore,
) -> Columns:
    """Continue each series in `data`, and return a row for each generated step.

    `interval` is the level of the bounds. It is 0.9 where the run allows, and 0 gives none.
    """
    predictor, report = _open(run, overrides, steps, callback), Report()
    sampling = Sampling(predictor.saved.recipe.seed if seed is None else seed, temperature, top_k)
    columns = forecasting.forecast(predictor, data, steps, sampling, interval, report)
    report.flush(callback)
    return columns


def _open(run: Path, overrides: Overrides, steps: int | None, callback: Callback) -> Predictor:
    """Check the number of steps, and open the run."""
    if steps is not None and not 1 <= steps <= _MAX_STEPS:
        raise NncliError(f"cannot generate {steps:,} steps", help=f"give 1 to {_MAX_STEPS:,}")
    return Predictor(open_run(run, overrides, callback))
