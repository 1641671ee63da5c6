"""This module forecasts: it continues each series in a file by a number of steps."""

from pathlib import Path

import numpy as np

from nncli.data.reader import DatasetReader
from nncli.data.series.examples import as_series
from nncli.diagnostics import Report
from nncli.inference.generation.feedback import Feedback
from nncli.inference.generation.generated_series import GeneratedSeries
from nncli.inference.generation.rollout import Sampling, rollout
from nncli.inference.predictor import Predictor
from nncli.storage.result_files import Columns


def forecast(
    predictor: Predictor, data: Path, steps: int | None, sampling: Sampling, report: Report
) -> Columns:
    """Return a row for each step of each series: its group, `step` and the predicted columns."""
    saved = predictor.saved
    feedback, options = Feedback(saved), saved.data
    reader = DatasetReader(options, (), saved.recipe.dtype, predicting=True, report=report)
    source = reader.open(data, None, list(dict.fromkeys(feedback.read_columns.values())))
    (series,) = as_series(source, {"test": np.arange(len(source))}, options, report)
    report.raise_errors()
    generated = GeneratedSeries(feedback, source, series, steps)
    generated.check(options.group)
    generated.check_gaps()

    if not feedback.samples and (sampling.temperature or sampling.top_k):
        report.warn("temperature and top-k apply only to categories", help="leave them out")
    passes = list(rollout(predictor, generated, sampling, report))
    predicted = {}
    for key, name in feedback.predicted_columns.items():
        cells = np.concatenate([new[key] for new in passes], axis=1)
        predicted[name] = cells.reshape(-1, *cells.shape[2:])

    rows = generated.rows[:, feedback.context_rows :][:, : generated.steps].ravel()
    is_dated = generated.future.min() >= generated.steps
    label_columns = filter(None, [options.group, options.order if is_dated else None])
    columns = {name: source.column(name).raw_text()[rows] for name in label_columns}
    counter = "step"
    while counter in columns | predicted:
        counter += "_ahead"
    return columns | {counter: np.tile(np.arange(generated.steps) + 1, len(generated))} | predicted
