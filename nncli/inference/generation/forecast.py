"""This module forecasts: it continues each series in a file by a number of steps."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from nncli.data.reader import DatasetReader
from nncli.data.series.examples import as_series
from nncli.diagnostics import NncliError, Report
from nncli.inference.calibrating import intervals_of
from nncli.inference.generation.feedback import Feedback
from nncli.inference.generation.future_times import future_times
from nncli.inference.generation.generated_series import GeneratedSeries
from nncli.inference.generation.rollout import rollout
from nncli.inference.generation.sampling import Sampling
from nncli.inference.generation.unusable_series import usable_series
from nncli.inference.intervals import Intervals
from nncli.inference.predictor import Predictor
from nncli.storage.result_files import Columns

_USUAL_LEVEL = 0.9


def forecast(
    predictor: Predictor,
    data: Path,
    steps: int | None,
    sampling: Sampling,
    interval: float | None,
    report: Report,
) -> Columns:
    """Return a row for each step of each series: its group, time, `step` and predictions."""
    saved = predictor.saved
    feedback, options = Feedback(saved), saved.data
    reader = DatasetReader(options, (), saved.recipe.dtype, predicting=True, report=report)
    source = reader.open(data, None, list(dict.fromkeys(feedback.read_columns.values())))
    (series,) = as_series(source, {"test": np.arange(len(source))}, options, report)
    report.raise_errors()
    generated = GeneratedSeries(feedback, source, series, steps)
    if not (is_usable := usable_series(generated, options, report)).all():
        generated = GeneratedSeries(feedback, source, series.of_runs(is_usable), steps)
    generated.check_future(options.group)

    if not feedback.samples and (sampling.temperature or sampling.top_k):
        report.warn("temperature and top-k apply only to categories", help="leave them out")
    intervals = _intervals(predictor, interval, generated, report)
    passes = list(rollout(predictor, generated, sampling, report, intervals))
    predicted = {}
    for key, name in feedback.predicted_columns.items():
        cells = np.concatenate([new.cells[key] for new in passes], axis=1)
        predicted[name] = cells.reshape(-1, *cells.shape[2:])
        for side, ends in passes[0].bounds.items():
            if key in ends:
                bound, label = np.full(cells.shape, np.nan), f"{name}_{side}"
                bound[:, : feedback.stride] = ends[key]
                while label in (*feedback.predicted_columns.values(), options.group, options.order):
                    label += "_bound"
                predicted[label] = bound.reshape(predicted[name].shape)

    columns = {}
    if options.group:
        labels = source.column(options.group).raw_text()[generated.rows[:, 0]]
        columns[options.group] = labels.repeat(generated.steps, axis=0)
    times = future_times(generated.series, generated.step_positions)
    if options.order and times is not None:
        columns[options.order] = times.ravel()
    counter = "step"
    while counter in columns | predicted:
        counter += "_ahead"
    return columns | {counter: np.tile(np.arange(generated.steps) + 1, len(generated))} | predicted


def _intervals(
    predictor: Predictor, level: float | None, generated: GeneratedSeries, report: Report
) -> Intervals | None:
    """Return the intervals at `level`. By default they cover all steps, or there are none."""
    reach = generated.feedback.stride
    if level is None:
        with suppress(NncliError):  # there are too few held-out values
            is_covered = generated.steps <= reach
            return Intervals(_USUAL_LEVEL, predictor.calibrations) if is_covered else None
    if not level:
        return None
    if generated.steps > reach:
        report.warn(
            f"the intervals are NaN after step {reach:,}, as later errors were never measured",
            help=f"train with a target `window` of {generated.steps:,}",
        )
    return intervals_of(predictor, level)
