"""A model's outputs for rows, as named columns in the user's own labels and units."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from nncli.data.dataset import Rows
from nncli.data.encoders import CategoryEncoder, NumberEncoder, TokensEncoder
from nncli.diagnostics import NncliError
from nncli.ir import composites, ops
from nncli.ir.graph import Value
from nncli.ir.types import FLOAT, Array, using
from nncli.runs.runner import Feeds, ShardedRunner, chunk_rows, chunks
from nncli.runs.saved import SavedModel

Columns = dict[str, Array]


@dataclass(frozen=True)
class Reading:
    """A value to compute, and how its rows become columns."""

    value: Value
    columns: Callable[[Array], Columns]


def as_computed(name: str, value: Value) -> Reading:
    return Reading(value, lambda rows: {name: rows})


def output_readings(saved: SavedModel, probabilities: bool) -> list[Reading]:
    objective = saved.model.objective
    if not objective.outputs:
        raise NncliError("the recipe has no `outputs`", help="name a node: `--output NAME=NODE`")
    readings = []
    for name, value in objective.outputs.items():
        target, encoder = objective.targets.get(name), saved.encoders.get(name)
        if target and isinstance(encoder, CategoryEncoder | TokensEncoder):
            with using(FLOAT, saved.model.dtype):
                readings += _decoded(name, target.prediction, encoder, probabilities)
        elif target and isinstance(encoder, NumberEncoder):
            readings.append(_restored(name, target.prediction, encoder))
        else:
            readings.append(as_computed(name, target.prediction if target else value))
    return readings


def _restored(name: str, prediction: Value, encoder: NumberEncoder) -> Reading:
    return Reading(prediction, lambda rows: {name: encoder.restore(rows)})


def _decoded(
    name: str, logits: Value, encoder: CategoryEncoder | TokensEncoder, every: bool
) -> list[Reading]:
    def by_class(rows: Array) -> Columns:
        labels = enumerate(encoder.labels)
        return {f"{name}_probability_{label}": rows[..., place] for place, label in labels}

    chances = composites.softmax(logits)
    return [
        Reading(ops.argmax(logits, -1), lambda rows: {name: np.array(encoder.labels)[rows]}),
        Reading(chances, by_class)
        if every
        else as_computed(f"{name}_probability", ops.reduce_max(chances, -1)),
    ]


def predict(saved: SavedModel, readings: list[Reading], rows: Rows) -> Columns:
    values = [ops.for_each_row(reading.value) for reading in readings]
    feeds = Feeds(saved.runtime(values, len(rows)), chunk_rows(values, len(rows)))
    runner = ShardedRunner(values, feeds)
    team, pieces = feeds.runtime.team, chunks(len(rows), feeds.capacity)
    runner.add_up_rows(rows, pieces)
    gathered = [value.type.zeros(0 if team.rank else len(rows)) for value in values]
    for first in range(0, len(pieces), team.size):
        dealt = pieces[first : first + team.size]
        if is_busy := team.rank < len(dealt):
            runner.run(rows, *dealt[team.rank])
        found = team.collect(runner.results if is_busy else [])
        for (indices, start), results in zip(dealt, found, strict=False):
            for whole, part in zip(gathered, results, strict=True):
                whole[start : start + len(indices)] = part[: len(indices)]
    if team.rank:
        return {}
    columns: Columns = {}
    for reading, whole in zip(readings, gathered, strict=True):
        columns |= reading.columns(whole)
    columns = _beside(rows.kept, columns)
    if not rows.is_windowed:
        return columns
    as_in_file = rows.source_rows.argsort(kind="stable")  # windows come series by series
    return {name: column[as_in_file] for name, column in columns.items()}


def _beside(kept: Mapping[str, Array], columns: Columns) -> Columns:
    """A kept target would share its prediction's name."""
    return {f"{name}_actual" if name in columns else name: x for name, x in kept.items()} | columns
