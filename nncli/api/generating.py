"""This module implements the `generate` command, which gives a text, a forecast or samples.

The `options` of the first two are those of `GenerationOptions`.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nncli.api.results import open_run
from nncli.data.dataset import Given
from nncli.data.text.chat import Messages
from nncli.diagnostics import NncliError, Report
from nncli.engine.threads import thread_limit
from nncli.inference.generation import forecast as forecasting
from nncli.inference.generation.answers import answer_rows
from nncli.inference.generation.generated_text import GeneratedText
from nncli.inference.generation.generator import GenerationOptions, TextGenerator
from nncli.inference.generation.language import language_field
from nncli.inference.generation.samples import Sampler, Samples
from nncli.inference.predictor import Predictor
from nncli.recipe.overrides import NO_OVERRIDES, Overrides
from nncli.storage.atomic_files import check_unused
from nncli.storage.output_checks import check_output
from nncli.storage.result_files import Columns, save_samples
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
    generator = TextGenerator(_open_to_continue(run, overrides, callback))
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
    predictor = _open_to_continue(run, overrides, callback)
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


def _open_to_continue(run: Path, overrides: Overrides, callback: Callback) -> Predictor:
    saved = open_run(run, overrides, callback, "targets")
    if not saved.model.objective.targets:
        raise NncliError(
            "the model has no target, so it cannot continue a text or a series",
            help="`--rows N` draws samples from a model such as a VAE or a GAN",
        )
    return Predictor(saved)


def sample(
    run: Path,
    rows: int,
    overrides: Overrides = NO_OVERRIDES,
    *,
    seed: int | None = None,
    given: Mapping[str, Sequence[Any]] | None = None,
    data: Path | None = None,
    folder: Path | None = None,
    callback: Callback = ignore,
) -> Columns:
    """Return a table of `rows` samples. With a new `folder`, write their pictures there instead."""
    if folder:
        check_output(folder, run, data, overrides)
        check_unused(folder)
    predictor = Predictor(open_run(run, overrides, callback, None))
    sampler = Sampler(predictor.saved, given, data)
    if folder and not any(each.picture_shape for each in sampler.decoders):
        raise NncliError(
            f"{folder} names a folder, but no sample is a picture",
            help="end the name in .csv, .parquet or .npz, "
            "or `reshape` a sample to [height, width, 1 or 3]",
        )
    samples = _drawn(predictor, sampler, rows, seed, callback)
    if not folder:
        return samples.table()
    save_samples(folder, rows, samples.pictures(), samples.table(pictures=False))
    return {}


def sample_table(
    predictor: Predictor,
    rows: int,
    seed: int | None,
    given: Mapping[str, Any] | None,
    data: Given | None,
    callback: Callback,
) -> Columns:
    """Return a table of samples in memory. `given` has a value for a column, or a list of them."""
    lists = {name: [x] if np.ndim(x) == 0 else list(x) for name, x in (given or {}).items()}
    table = _drawn(predictor, Sampler(predictor.saved, lists, data), rows, seed, callback).table()
    return {name: np.array(column) for name, column in table.items()}


def _drawn(
    predictor: Predictor, sampler: Sampler, rows: int, seed: int | None, callback: Callback
) -> Samples:
    with predictor.lock, thread_limit(predictor.saved.parallel.threads):
        samples = sampler.draw(rows, seed, report := Report())
    report.flush(callback)
    return samples
