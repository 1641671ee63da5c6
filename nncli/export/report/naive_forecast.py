"""This module scores the seasonal naive forecast, which repeats the last cycle that a model saw.

It is read from the model's own input windows, so both are scored on exactly the same rows.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nncli.data.encoders import NumberEncoder
from nncli.data.rows import Rows
from nncli.export.report.trained_run import TrainedRun
from nncli.inference.metrics import NumberAccumulator
from nncli.inference.saved_model import SavedModel
from nncli.sources.chunks import Array, slices
from nncli.sources.source import normalized_name
from nncli.wording import counted


class NaiveForecast(NamedTuple):
    """A `NaiveForecast` has the scores of a run's forecast targets, as `TARGET.METRIC`."""

    season: int
    scores: dict[str, float]

    @property
    def title(self) -> str:
        return "seasonal naive" if self.season > 1 else "naive"

    @property
    def explanation(self) -> str:
        if self.season > 1:
            return f"The seasonal naive forecast repeats the last {counted(self.season, 'row')}."
        return "The naive forecast repeats the last row. With `data.season` it repeats a cycle."


def naive_forecast(run: TrainedRun) -> NaiveForecast:
    """Score each target that continues an input whose window holds a whole season."""
    first = run.parts[0][0].saved
    season = first.data.season or 1
    scores: dict[str, float] = {}
    for target in first.model.objective.targets:
        if (past := _past_field(first, target, season)) is None:
            continue
        accumulator = NumberAccumulator()
        for predictor, rows in run.parts:
            saved = predictor.saved
            size = sum(np.prod(saved.model_spec.specs[x].shape or ()) for x in (past, target))
            for part in slices(len(rows), int(size)):
                indices = np.arange(*part.indices(len(rows)))
                window, actual = (_values(saved, rows, x, indices) for x in (past, target))
                ahead = saved.data.fields[target].offset - saved.data.fields[past].end
                guess = _repeated(window, season, ahead + np.arange(actual.shape[1]))
                known = ~np.isnan(actual) & ~np.isnan(guess)
                accumulator.add(np.nan_to_num(actual), np.nan_to_num(guess), known)
        scores |= {f"{target}.{metric}": x for metric, x in accumulator.result().items()}
    return NaiveForecast(season, scores)


def _past_field(saved: SavedModel, target: str, season: int) -> str | None:
    """Return the input with the latest earlier rows of the target's columns, if there is one."""

    def columns(name: str) -> object:
        encoder = saved.encoders[name]
        is_number = isinstance(encoder, NumberEncoder)
        return is_number and list(map(normalized_name, encoder.columns))

    fields = saved.data.without_variants().fields
    found = [
        name
        for name, field in fields.items()
        if name not in saved.model.objective.targets and columns(name) == columns(target)
        if field.end <= fields[target].offset and (field.window or 1) >= season
    ]
    return max(found, key=lambda name: fields[name].end) if found and columns(target) else None


def _values(saved: SavedModel, rows: Rows, name: str, indices: Array) -> Array:
    """Return a field as `[examples, steps, elements]` in its own units, with NaN for blanks."""
    spec, encoder = saved.model_spec.specs[name], saved.encoders[name]
    assert isinstance(encoder, NumberEncoder)
    batch = np.empty((len(indices), *(spec.shape or ())), saved.recipe.dtype)
    rows.gather(name, indices, batch)
    values = encoder.inverse_transform(batch)
    if spec.masked:
        rows.gather(f"{name}.known", indices, known := np.empty(batch.shape, bool))
        values[~known] = np.nan
    return values.reshape(len(indices), saved.data.fields[name].window or 1, -1)


def _repeated(window: Array, season: int, steps: Array) -> Array:
    """Forecast `steps` after each window. For a blank take an earlier cycle, or the last value."""
    length = window.shape[1]
    latest = (~np.isnan(window) * np.arange(length)[:, None]).argmax(1)
    cycle = np.take_along_axis(window, latest[:, None], 1).repeat(season, 1)
    for start in range(length % season, length, season):
        own = window[:, start : start + season]
        cycle = np.where(np.isnan(own), cycle, own)
    return np.asarray(cycle[:, steps % season])
