"""This module gives each forecast row its time: the file's own, or one that follows from those."""

from contextlib import suppress

import numpy as np

from nncli.data.series.examples import Series
from nncli.data.series.time_labels import date_labels, number_labels
from nncli.data.series.time_step import find_step, instants
from nncli.sources.chunks import Array

_EXAMPLES = 500  # of labels, from which their notation is learned


def future_times(series: Series, positions: Array) -> Array | None:
    """Return the labels for `positions`, which are `[series, steps]` and may pass the end of a run.

    Return None if some must be made up, but the file's times are irregular.
    """
    column, times = series.order, series.times
    if column is None or times is None:
        return None
    lasts = series.starts + series.sizes - 1
    beyond = positions - lasts[:, None]
    own = column.raw_text()[series.rows[np.minimum(positions, lasts[:, None])]]
    if beyond.max() <= 0:
        return np.asarray(own)
    step, _ = find_step(times, series.starts)
    if step is None:
        return None
    values = instants(times)
    ahead = [values[lasts]]
    for _ in range(beyond.max()):
        ahead.append(step.after(ahead[-1]))
    wanted = np.take_along_axis(np.stack(ahead, 1), beyond.clip(1), 1)
    new, indices = np.unique(wanted, return_inverse=True)

    examples = np.unique(values, return_index=True)[1][-_EXAMPLES:]
    texts = [column.cell(row, 0) for row in series.rows[examples].tolist()]
    numbers = new.astype(np.int64) * (times.day / 86_400_000) if times.day else new
    labels = number_labels(numbers, times.values[examples], texts)  # seconds since 1970, too
    if labels is None and times.day:
        is_date = column.kind(series.rows) == "date"
        zone = "Z" if is_date and column.notation("date").zone in ("utc", "offset") else ""
        labels = date_labels(new, values[examples], texts, zone)
    made = np.array(new.tolist() if labels is None else labels)[indices.reshape(wanted.shape)]
    if own.dtype.kind in "iuf":  # an array file has numbers, and not their texts
        with suppress(ValueError):
            return np.where(beyond > 0, made.astype(np.float64).astype(own.dtype), own)
    return np.where(beyond > 0, made.astype(str), own.astype(str))
