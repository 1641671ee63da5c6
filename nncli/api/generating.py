"""This module implements the `generate` command, which writes a text or forecasts a series.

The `options` of its functions are those of `GenerationOptions`.
"""

from pathlib import Path
from typing import Any

from nncli.api.results import open_run
from nncli.data.text.chat import Messages
from nncli.diagnostics import NncliError, Report
from nncli.inference.generation import forecast as forecasting
from nncli.inference.generation.answers import answer_rows
from nncli.inference.generation.generated_text import GeneratedText
from nncli.inference.generation.generator import GenerationOptions, TextGenerator
from nncli.inference.generation.language import language_field
from nncli.inference.predictor import Predictor
from nncli.recipe.overrides import NO_OVERRIDES, Overrides
from nncli.storage.result_files import Columns
from nncli.training.events import Callback, ignore


def generate_text(
    run: Path,
    prompt: str | Messages = "",
    overrides: Overrides = NO_OVERRIDES,
    *,
    callback: Callback = ignore,
    **options: Any,
) -> GeneratedText:
    """Return an iterator of the text that continues or answers `prompt`, piece by piece."""
    checked, report = GenerationOptions(**options), Report()
    generator = TextGenerator(Predictor(open_run(run, overrides, callback)))
    text = generator.generate(prompt, checked, report)
    report.flush(callback)
    return text


def forecast(
    run: Path,
    data: Path,
    overrides: Overrides = NO_OVERRIDES,
    *,
    temperature: float = 0,
    interval: float | None = None,
    callback: Callback = ignore,
    **options: Any,
) -> Columns:
    """Return a row for each step of each series in `data`, or a language model's for each prompt.

    `interval` is the level of the bounds. It is 0.9 where the run allows, and 0 gives none.
    """
    checked, report = GenerationOptions(temperature=temperature, **options), Report()
    predictor = Predictor(open_run(run, overrides, callback))
    if language_field(predictor.saved):
        if interval is not None:
            raise NncliError("a language model has no intervals", help="remove `--interval`")
        columns = answer_rows(TextGenerator(predictor), data, None, (), checked, report)
    else:
        if checked.stops or checked.system is not None or checked.raw:
            message = "`--stop`, `--system` and `--raw` are for text, and this is a forecast"
            raise NncliError(message, help="remove them, or give `--prompt`")
        sampling = checked.sampling(predictor.saved.recipe.seed)
        columns = forecasting.forecast(predictor, data, checked.steps, sampling, interval, report)
    report.flush(callback)
    return columns
