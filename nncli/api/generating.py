"""The `generate` command, which continues a text or forecasts a series."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from nncli.api.common import NO_OVERRIDES, Overrides, flush_report, ignore
from nncli.api.results import open_run
from nncli.diagnostics import NncliError, Report
from nncli.inference.generation import forecast as forecasting
from nncli.inference.generation.sampling import Sampling
from nncli.inference.generation.text import continue_text
from nncli.inference.predictor import Predictor
from nncli.storage.result_files import Columns
from nncli.training.events import Callback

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
    report = Report()
    predictor, sampling = _open(run, overrides, callback, steps, temperature, top_k, seed)
    pieces = continue_text(predictor, prompt, steps or _TEXT_STEPS, sampling, report)
    flush_report(report, callback)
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
    callback: Callback = ignore,
) -> Columns:
    """Continue each series in `data`, and return a row for each generated step."""
    report = Report()
    predictor, sampling = _open(run, overrides, callback, steps, temperature, top_k, seed)
    columns = forecasting.forecast(predictor, data, steps, sampling, report)
    flush_report(report, callback)
    return columns


def _open(
    run: Path,
    overrides: Overrides,
    callback: Callback,
    steps: int | None,
    temperature: float,
    top_k: int | None,
    seed: int | None,
) -> tuple[Predictor, Sampling]:
    """Check the options that text and forecasts share, and open the run."""
    if steps is not None and not 1 <= steps <= _MAX_STEPS:
        raise NncliError(f"cannot generate {steps:,} steps", help=f"give 1 to {_MAX_STEPS:,}")
    saved = open_run(run, overrides, callback)
    seed = saved.recipe.seed if seed is None else seed
    return Predictor(saved), Sampling(seed, temperature, top_k)
