"""Continuing the series in a file."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from nncli.data.reader import DatasetReader
from nncli.data.series.examples import as_series
from nncli.diagnostics import Report
from nncli.inference.generation.feedback import Feedback
from nncli.inference.generation.rollout import roll_out
from nncli.inference.generation.sampling import Sampling
from nncli.inference.generation.timeline import GeneratedSeries
from nncli.inference.saved_model import SavedModel
from nncli.storage.result_files import Columns


def forecast(
    saved: SavedModel, data: Path, steps: int | None, sampling: Sampling, report: Report
) -> Columns:
    """A row for each step of each series: its group, its `step`, and the predicted columns."""
    feedback, options = Feedback.of(saved), saved.data
    reader = DatasetReader(options, (), saved.recipe.dtype, predicting=True, report=report)
    source = reader.open(data, None, list(dict.fromkeys(feedback.read.values())))
    (series,) = as_series(source, [np.arange(len(source))], options, report)
    report.raise_errors()
    timeline = GeneratedSeries(feedback, source, series, steps)
    timeline.check(options.group)
    timeline.check_gaps(options.order)

    if not feedback.draws and (sampling.temperature or sampling.top_k):
        report.warn("temperature and top-k apply only to categories", help="leave them out")
    passes = list(roll_out(saved, timeline, sampling, report))
    predicted = {}
    for track, name in feedback.predicted.items():
        cells = np.concatenate([new[track] for new in passes], axis=1)
        predicted[name] = cells.reshape(-1, *cells.shape[2:])

    rows = timeline.rows[:, feedback.depth :][:, : timeline.steps].ravel()
    is_dated = timeline.future.min() >= timeline.steps
    labelling = filter(None, [options.group, options.order if is_dated else None])
    columns = {name: source.column(name).raw_text()[rows] for name in labelling}
    counter = "step"
    while counter in columns | predicted:
        counter += "_ahead"
    return columns | {counter: np.tile(np.arange(timeline.steps) + 1, len(timeline))} | predicted
