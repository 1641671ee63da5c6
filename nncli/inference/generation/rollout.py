"""This module is the loop of a forecast: encode the last window, predict, and append the result."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nncli.data.encoders import CategoryEncoder, NumberEncoder
from nncli.data.reader import DatasetReader
from nncli.data.rows import Rows
from nncli.diagnostics import NncliError, Report
from nncli.engine.cost_model import Work, choose_threads
from nncli.engine.threads import thread_limit
from nncli.inference.generation.feedback import ColumnKey, WindowField
from nncli.inference.generation.generated_series import GeneratedSeries
from nncli.inference.generation.sampling import Sampling
from nncli.inference.intervals import Intervals
from nncli.inference.predictor import Predictor
from nncli.inference.saved_model import SavedModel
from nncli.ir import ops
from nncli.ir.graph import Graph
from nncli.ir.types import Array


class NewRows(NamedTuple):
    """`NewRows` holds what one pass of the model adds, as `[series, rows, ...]` for each column."""

    cells: dict[ColumnKey, Array]
    bounds: dict[str, dict[ColumnKey, Array]]
    """The `lower` and `upper` ends of the intervals, for the columns that have any."""


def rollout(
    predictor: Predictor,
    series: GeneratedSeries,
    sampling: Sampling,
    report: Report,
    intervals: Intervals | None = None,
) -> Iterator[NewRows]:
    """Yield the rows of each pass. Only the first has intervals, as only it reads true values."""
    saved, feedback, count = predictor.saved, series.feedback, len(series)
    targets = saved.model.objective.targets
    values = tuple(ops.for_each_row(targets[field.name].prediction) for field in feedback.targets)
    passes, seed = range(0, series.steps, feedback.stride), sampling.seed % 2**63
    work = Work(Graph.of(values), min(count, predictor.capacity(values, count)), 1)
    # The products of a single row are brief, and threads would mostly wait for each other.
    with thread_limit(min(count, choose_threads(work))):
        for call, step in enumerate(passes):
            rows = _encode_windows(saved, series, step, report)
            results = predictor.compute(values, rows, seed=seed, call=call, calls=len(passes))
            offsets = step - series.window_starts(step) + feedback.first_offset
            wanted = np.add.outer(offsets, np.arange(min(feedback.stride, series.steps - step)))
            new = NewRows({}, {"lower": {}, "upper": {}})
            for number, (field, result) in enumerate(zip(feedback.targets, results, strict=True)):
                cells = decode(field, _chosen(field, result, wanted), sampling, step, number)
                new.cells.update(_by_column(field, cells, series))
                if intervals and step == 0 and field.name in intervals.calibrations:
                    assert isinstance(field.encoder, NumberEncoder)
                    ends = intervals.bounds(field.name, field.encoder.inverse_transform(result))
                    for side, end in zip(new.bounds.values(), ends, strict=True):
                        side.update(_by_column(field, _chosen(field, end, wanted), series))
            series.extend(step, new.cells)
            yield new


def _chosen(field: WindowField, values: Array, offsets: Array) -> Array:
    """Return the rows of a target's `values` that lie at each series' `offsets` in its example."""
    windows = values if field.options.window else values[:, None]
    return np.asarray(windows[np.arange(len(values))[:, None], offsets - field.options.offset])


def _encode_windows(saved: SavedModel, series: GeneratedSeries, step: int, report: Report) -> Rows:
    """Encode the inputs for `step` from raw cells, so a target's own scaling does not matter."""
    arrays = {}
    for field in series.feedback.inputs:
        reader = DatasetReader(saved.data, (), saved.recipe.dtype, predicting=True)
        columns = dict(zip(field.encoder.columns, series.window(field, step), strict=True))
        window = (field.options.window,) if field.options.window else ()
        rows = np.arange(len(series) * math.prod(window))
        data = reader.field_data(field.name, columns, rows)
        for name, encoded in field.encoder.transform(data).items():
            arrays[name] = np.empty((len(series), *window, *encoded.shape), encoded.dtype)
            encoded.fill(rows, arrays[name])
        if all(earlier.span != data.span for earlier in report.diagnostics):  # windows overlap
            reader.finish(report)
    last_rows = series.rows[:, series.feedback.context_rows - 1]
    return Rows(arrays, series.source.origin, last_rows, is_windowed=True)


def decode(field: WindowField, values: Array, sampling: Sampling, step: int, number: int) -> Array:
    """Turn a target's values into its columns' units, or sample labels from its logits."""
    encoder = field.encoder
    if isinstance(encoder, NumberEncoder):
        cells = encoder.inverse_transform(values)
        is_finite = np.abs(cells) <= min(float(np.finfo(values.dtype).max), 1e150)
    else:
        assert isinstance(encoder, CategoryEncoder)
        logits = np.where(_allowed_classes(encoder), values, -np.inf)
        is_finite = np.isfinite(logits.max(-1))
        cells = np.array(encoder.labels, object)[sampling.draw(logits, step, number)]
    if not is_finite.all():
        raise NncliError(
            f"the prediction of `{field.name}` is not finite at step {step + 1:,}",
            help="a model that is fed its own errors can run away: "
            "lower `--steps`, or train it further",
        )
    return cells


def _allowed_classes(encoder: CategoryEncoder) -> Array:
    """Return a mask of the classes that each element may take: its own column's, never unknown."""
    owners = np.arange(len(encoder.classes)).repeat(list(map(len, encoder.classes)))
    owners = np.append(owners, np.full(int(encoder.unknown), -1))
    if len(encoder.classes) == 1:
        return np.asarray(owners == 0)
    columns = np.arange(len(encoder.classes)).repeat(encoder.shape[0] // len(encoder.classes))
    return np.asarray(owners == columns[:, None])


def _by_column(field: WindowField, cells: Array, series: GeneratedSeries) -> dict[ColumnKey, Array]:
    """Split a field's cells into its columns, which it holds side by side."""
    names = field.column_names
    if len(names) == 1:
        return dict.fromkeys(names, cells)
    flat = cells.reshape(*cells.shape[:2], -1)
    shapes: list[tuple[int, ...]] = [()] * len(names)
    if flat.shape[-1] > len(names):
        shapes = [series.source.column(name).row_shape for name in names.values()]
    parts = np.split(flat, np.cumsum(list(map(math.prod, shapes)))[:-1], -1)
    return {
        key: part.reshape(*flat.shape[:2], *shape)
        for key, part, shape in zip(names, parts, shapes, strict=True)
    }
